//! Rules hold beside workers, reach nested paths, and survive a retry with the event's origin.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::harness::*;
use crate::persons::{call, identify};
use crate::transforms::scripted::{Reply, Scripted};
use crate::transforms::set_workers;

crate::in_every_mode!(
    rules_hold_before_and_after_a_worker,
    rules_reach_nested_paths_and_what_segment_renames,
    an_import_that_is_retried_is_still_overridden_by_a_split,
);

fn rules_hold_before_and_after_a_worker(weir: Weir) {
    let weir = weir.with("RULES_REDACT_PROPERTIES", "password");
    let weir = weir.with("RULES_DROP_EVENTS", "debug").started();
    let worker = Scripted::start(|event| match text(&event["event"]) {
        "changed" => Reply::Properties(json!({"found": {"password": "from the worker"}})),
        _ => Reply::Action("keep"),
    });
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(
        &["changed", "debug", "kept"]
            .map(|name| call(name, "u", json!({"password": "hunter2", "$ip": null}))),
    );
    let kept = json!({"password": "[redacted]", "$ip": null});
    let stored = Vec::from_iter(weir.events().iter().map(properties));
    assert_eq!(stored, [json!({"found": {"password": "[redacted]"}}), kept.clone()]);
    let seen =
        Vec::from_iter(worker.controls.seen.lock().iter().map(|it| it["properties"].clone()));
    assert_eq!(seen, [kept.clone(), kept]);
}

fn rules_reach_nested_paths_and_what_segment_renames(weir: Weir) {
    let weir = weir.with("RULES_REDACT_PROPERTIES", "email,url,card.number,name");
    let weir = weir.with("RULES_DROP_WHERE", "consent.analytics=false");
    let weir = weir.with("CAPTURE_RECORD_IP", "false").started();
    let refusal = json!({"consent": {"analytics": false}});
    weir.send(&[call("dropped", "u", refusal.clone())]);
    let batch = json!([
        {"type": "track", "event": "dropped", "userId": "u", "context": refusal},
        {
            "type": "track", "event": "kept", "userId": "u",
            "properties": {"card": {"number": 4242}, "number": 7, "consent": {"analytics": true}},
            "context": {"email": "a@b.example", "os": {"name": "iOS"}},
        },
    ]);
    let context = json!({"page": {"url": "https://shop.example/reset/abc"}});
    weir.post(
        "/v1/batch",
        json!({"writeKey": KEY, "context": context, "batch": batch}).to_string(),
    );
    let expected = json!({
        "card": {"number": "[redacted]"}, "number": 7, "consent": {"analytics": true},
        "segment_email": "[redacted]", "$os": "iOS", "segment_os": {"name": "[redacted]"},
        "$current_url": "[redacted]", "segment_page": {"url": "[redacted]"},
    });
    assert_eq!(Vec::from_iter(weir.events().iter().map(properties)), [expected]);
}

#[test]
fn the_other_rules_still_see_a_value_that_is_redacted() {
    let weir = Weir::new().with("RULES_REDACT_PROPERTIES", "email,$user_agent");
    let weir = weir.with("RULES_DROP_WHERE", "email=qa@shop.example,$ip=192.0.2.7");
    let weir = weir.with("RULES_TRUNCATE_IPS", "true").with("RULES_LABEL_BOTS", "true").started();
    let sent = [
        json!({"email": "qa@shop.example"}),
        json!({"$ip": "192.0.2.7"}),
        json!({"$ip": "192.0.2.8", "$user_agent": "Googlebot/2.1"}),
    ];
    weir.send(&sent.map(|it| call("e", "u", it)));
    let kept = json!({"$ip": "192.0.2.0", "$user_agent": "[redacted]", "$is_bot": true});
    assert_eq!(Vec::from_iter(weir.events().iter().map(properties)), [kept]);
}

fn an_import_that_is_retried_is_still_overridden_by_a_split(weir: Weir) {
    let weir = weir.started();
    weir.send(&[identify("user", "laptop")]);
    weir.accounts();
    weir.cli(&["person", "split", "laptop"]);
    let has_failed = AtomicBool::new(false);
    let worker = Scripted::start(move |_| {
        Reply::Action(if has_failed.swap(true, SeqCst) { "keep" } else { "retry" })
    });
    set_workers(&weir, &[&worker.url], &[]);
    let old = json!({"event": "$identify", "distinct_id": "user", "at": "2026-01-01", "$anon_distinct_id": "laptop"});
    weir.write("old.ndjson", old.to_string());
    weir.cli(&["import", "old.ndjson", "--timestamp-from", "at"]);
    assert_eq!((weir.accounts()[0], worker.verdicts_on("$identify")), (2, 2));
    let warnings = weir.values("SELECT warnings FROM events ORDER BY timestamp");
    assert_eq!(warnings, json!([[["cannot_merge_after_split"]], [[]]]));
}
