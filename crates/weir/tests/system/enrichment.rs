//! Properties that Weir derives, and the type of Segment's groups.

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::call;

const IPHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 \
    (KHTML, like Gecko) Version/17.4 Mobile/15E148 Safari/604.1";
const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:125.0) Gecko/20100101 Firefox/125.0";
const URL: &str = "https://shop.example/a?utm_source=news+letter&utm_term=caf%C3%A9&utm_source=b&utm_medium=#utm_content=c";
const DERIVED: &str = "SELECT event, properties->>'$browser' AS a, properties->>'$os' AS b, properties->>'$device_type' AS c,
    properties->>'utm_source' AS d, properties->>'utm_term' AS e, properties ?| '{utm_medium,utm_content}' AS f FROM events ORDER BY 1";

fn segment(weir: &Weir, calls: Value) {
    assert_eq!(
        weir.post("/v1/batch", json!({"writeKey": KEY, "batch": calls}).to_string()).status,
        200
    );
}

crate::in_every_mode!(
    what_the_sdk_has_not_sent_follows_from_the_user_agent_and_the_url,
    a_company_is_one_group_whichever_sdk_names_it,
);

fn what_the_sdk_has_not_sent_follows_from_the_user_agent_and_the_url(weir: Weir) {
    let weir = weir.started();
    weir.send(&[
        call("a relayed", "u", json!({"$raw_user_agent": IPHONE, "$current_url": URL})),
        call("b partly sent", "u", json!({"$useragent": IPHONE, "$os": null, "$browser": "Own", "$current_url": URL, "utm_campaign": "c"})),
        call("c of a server", "u", json!({"$raw_user_agent": "curl/8.5.0", "$current_url": 7})),
    ]);
    let context = json!({"userAgent": FIREFOX, "page": {"url": URL}});
    segment(
        &weir,
        json!([{"type": "track", "event": "d segment", "userId": "u", "context": context}]),
    );
    let retried = r#"{"event":"e direct","distinct_id":"u","uuid":"1","timestamp":"2026-01-01"}"#;
    for agent in [FIREFOX, IPHONE] {
        weir.request("POST", "/batch/", &[("user-agent", agent)], batch(&[retried]));
        weir.accounts();
    }
    weir.request(
        "POST",
        "/batch/",
        &[("user-agent", IPHONE)],
        batch(&[r#"{"event":"f replayed"}"#]),
    );
    assert_eq!(weir.accounts(), [5, 1, 1, 0]);
    let id = &weir.sql("SELECT id FROM quarantine")[0]["id"];
    weir.write("fixed", json!({"id": id, "original": event("f replayed", "")}).to_string());
    weir.cli(&["quarantine", "replay", "--file", "fixed"]);
    let expected = json!([
        ["a relayed", "Mobile Safari", "iOS", "Mobile", "news letter", "café", false],
        ["b partly sent", "Own", null, "Mobile", null, null, false],
        ["c of a server", null, null, null, null, null, false],
        ["d segment", "Firefox", "Linux", "Desktop", "news letter", "café", false],
        ["e direct", "Firefox", "Linux", "Desktop", null, null, false],
        ["f replayed", "Mobile Safari", "iOS", "Mobile", null, null, false],
    ]);
    weir.wait_for_rows(DERIVED, expected);
}

#[test]
fn rules_hold_for_derived_properties_and_nothing_follows_from_a_hidden_one() {
    let weir = Weir::new().with("RULES_REDACT_PROPERTIES", "utm_term").started();
    weir.write(
        "rules.yaml",
        "- {action: drop, event: a, property: $current_url}
- {action: drop, event: b, property: $os}
- {action: redact, event: b, property: utm_source}
- {action: drop, event: c, where: [utm_source=s, $os=Linux]}
- {action: drop, event: d, property: $raw_user_agent}",
    );
    weir.cli(&["rules", "apply", "rules.yaml"]);
    let sent = json!({"$raw_user_agent": FIREFOX, "$current_url": "https://a.example/?utm_source=s&utm_term=t"});
    let events = ["a", "b", "c", "d"].map(|name| call(name, "u", sent.clone()));
    let events = events.each_ref().map(String::as_str);
    weir.request("POST", "/batch/", &[("user-agent", FIREFOX)], batch(&events));
    let expected = json!([
        ["a", "Firefox", "Linux", "Desktop", null, null, false],
        ["b", "Firefox", null, "Desktop", "[redacted]", "[redacted]", false],
        ["d", null, null, null, "s", "[redacted]", false],
    ]);
    weir.wait_for_rows(DERIVED, expected);
}

fn a_company_is_one_group_whichever_sdk_names_it(weir: Weir) {
    let weir = weir.started();
    let before = json!({"type": "track", "event": "before", "userId": "u", "messageId": "1", "timestamp": "2026-01-01", "context": {"groupId": "acme"}});
    segment(&weir, json!([before]));
    weir.assert_fails(&["project", "set-group-type", "a\"b"], "no valid group type");
    weir.cli(&["project", "set-group-type", "company"]);
    assert!(weir.cli(&["setup"]).contains("segment_group_type: company"));
    weir.accounts();
    segment(
        &weir,
        json!([
            before,
            {"type": "group", "userId": "u", "groupId": "acme", "traits": {"name": "Acme"}},
            {"type": "track", "event": "paid", "userId": "u", "context": {"groupId": "acme"}, "properties": {"note": "segment_group"}},
        ]),
    );
    weir.send(&[call(
        "$groupidentify",
        "u",
        json!({"$group_type": "company", "$group_key": "acme", "$group_set": {"seats": 3}}),
    )]);
    assert_eq!(weir.accounts(), [4, 1, 0, 0]);
    let groups = "SELECT group_type, group_key, properties->>'name' AS a, properties->>'seats' AS b FROM groups";
    assert_eq!(weir.values(groups), json!([["company", "acme", "Acme", "3"]]));
    let paid = "SELECT properties->>'$groups' AS a, properties->>'note' AS b FROM events WHERE event = 'paid'";
    assert_eq!(weir.values(paid), json!([[r#"{"company": "acme"}"#, "segment_group"]]));
}
