//! A replayed item becomes the row that it would have been, once.

use std::thread;

use serde_json::{Value, json};

use super::{HOUR, from_now, send_to};
use crate::harness::*;

crate::in_every_mode!(
    a_corrected_item_gets_what_its_request_would_have_given_it,
    an_erasure_finds_an_id_that_only_an_item_s_request_has,
    of_two_replays_of_one_item_at_once_one_is_refused,
);

fn a_corrected_item_gets_what_its_request_would_have_given_it(weir: Weir) {
    let (weir, at) = (weir.started(), from_now(-3 * HOUR - 60));
    let calls = |user: Value| json!({"event": "paid", "userId": user, "distinct_id": user, "timestamp": at});
    let (sent_at, batch) = (from_now(-3 * HOUR), [json!("sound"), json!(null)].map(calls));
    let context = json!({"locale": "de-DE", "library": {"name": "analytics-java"}});
    send_to(&weir, "/v1/track", json!({"sentAt": sent_at, "context": context, "batch": batch}));
    let headers = [
        ("user-agent", "posthog-go/2"),
        ("posthog-sdk-info", "posthog-go/2"),
        ("posthog-request-timestamp", &*sent_at.to_string()),
    ];
    let body = json!({"api_key": KEY, "batch": batch}).to_string();
    weir.request("POST", "/i/v1/analytics/events", &headers, body);
    assert_eq!(weir.accounts(), [2, 0, 2, 0]);

    let items = weir.sql("SELECT id FROM quarantine").into_iter();
    let lines =
        items.map(|it| format!("{}\n", json!({"id": it["id"], "original": calls(json!("fixed"))})));
    weir.write("items.ndjson", String::from_iter(lines));
    weir.cli(&["quarantine", "replay", "--file", "items.ndjson"]);
    assert_eq!(weir.accounts(), [4, 0, 0, 0]);
    let [sound, fixed] = ["sound", "fixed"].map(|user| {
        weir.sql(&format!(
            "SELECT event, timestamp, client_timestamp, received_at, properties, warnings, key_name
             FROM events WHERE distinct_id = '{user}' ORDER BY properties"
        ))
    });
    assert_eq!(fixed, sound);
}

fn an_erasure_finds_an_id_that_only_an_item_s_request_has(weir: Weir) {
    let (weir, context) = (weir.started(), json!({"traits": {"userId": "u7"}}));
    send_to(&weir, "/v1/batch", json!({"context": context, "batch": [{"type": "page"}]}));
    assert_eq!(weir.accounts(), [0, 0, 1, 0]);
    weir.cli(&["person", "erase", "u7", "--yes"]);
    assert_eq!(weir.erased(), 1);
}

fn of_two_replays_of_one_item_at_once_one_is_refused(weir: Weir) {
    let weir = weir.started();
    let other =
        (!weir.is_embedded()).then(|| Weir::on(weir.services()).with("ROLE", "capture").started());
    weir.send(&[r#"{"event":"paid"}"#]);
    weir.accounts();
    let item = weir.sql("SELECT id, received_at, key_name, source FROM quarantine").remove(0);
    let replay = |node: &Weir, user: &str| {
        let mut item = item.clone();
        item["original"] =
            hex::encode(json!({"event": "paid", "distinct_id": user}).to_string()).into();
        item["is_corrected"] = true.into();
        let body = json!({"project": "default", "items": [item], "is_dry_run": false}).to_string();
        let headers =
            [("authorization", &*format!("Bearer {TOKEN}")), ("content-type", "application/json")];
        let url = format!("{}/api/quarantine/replay", node.admin_url);
        request("POST", &url, &headers, body.as_bytes()).unwrap().text
    };
    let mut answers = thread::scope(|scope| {
        let second = scope.spawn(|| replay(other.as_ref().unwrap_or(&weir), "second"));
        [replay(&weir, "first"), second.join().unwrap()]
    });
    answers.sort();
    assert!(answers[0].contains("not_in_quarantine") && answers[1] == "[null]", "{answers:?}");
    assert_eq!(weir.accounts(), [1, 0, 0, 0]);
}
