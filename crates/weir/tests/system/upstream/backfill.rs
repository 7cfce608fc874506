//! Importing the old system's export of events that Weir forwarded to it.

use serde_json::{Value, json};

use super::beside;
use crate::harness::*;

crate::in_every_mode!(a_backfill_adds_no_event_that_was_forwarded,);

fn a_backfill_adds_no_event_that_was_forwarded(weir: Weir) {
    let weir = weir.started();
    let (posthog, segment) = (beside(&weir, "posthog"), beside(&weir, "segment"));
    let (past, clock) = ("2026-01-02T03:04:05Z", "2001-01-01T00:00:00Z");
    let id = |last| format!("0190aaaa-0000-7000-8000-00000000000{last}");
    let events = [
        json!({"event": "plain", "distinct_id": "u", "uuid": id(1), "timestamp": past}),
        json!({"event": "no time", "distinct_id": "u", "uuid": id(2)}),
        json!({"event": "no time or id", "distinct_id": "u"}),
        json!({"event": "cookieless", "distinct_id": "$posthog_cookieless", "timestamp": past}),
    ];
    weir.send(&events.map(|it| it.to_string()));
    let late = json!({"event": "wrong clock", "distinct_id": "v", "timestamp": clock});
    weir.post("/batch/", json!({"api_key": KEY, "sent_at": clock, "batch": [late]}).to_string());
    let calls = [
        json!({"type": "track", "event": "call with no time", "userId": "w"}),
        json!({"type": "track", "event": "call with a wrong clock", "userId": "w", "timestamp": clock}),
    ];
    weir.post("/v1/batch", json!({"writeKey": KEY, "sentAt": clock, "batch": calls}).to_string());
    let before = weir.events();

    let copies = || Some((posthog.events("/batch/"), segment.events("/v1/batch")));
    let (mut events, calls) = until("both have their copies", || {
        copies().filter(|(events, calls)| (events.len(), calls.len()) == (5, 2))
    });
    let plain = events.iter().find(|it| it["event"] == "plain").unwrap();
    assert_eq!(plain["properties"], json!({"$ip": "127.0.0.1"}));
    // As PostHog stores them.
    for event in &mut events {
        event["properties"]["$geoip_country_code"] = "DE".into();
        if event["distinct_id"] == "$posthog_cookieless" {
            event["distinct_id"] = "cookieless_dGhlaXJz".into();
        }
    }
    for (name, rows) in [("posthog.jsonl", events), ("segment.jsonl", calls)] {
        weir.write(name, String::from_iter(rows.iter().map(|row: &Value| format!("{row}\n"))));
        weir.cli(&["import", name]);
    }
    assert_eq!(weir.accounts(), [7, 7, 0, 0]);
    assert_eq!(column(&weir.events(), "uuid"), column(&before, "uuid"));
}
