//! From quarantine back into the pipeline.

use serde_json::json;

use crate::harness::*;

crate::in_every_mode!(
    a_replay_stores_what_is_an_event_now_once_and_leaves_the_rest;
    slow:
    a_spike_of_quarantined_items_alerts,
);

fn a_replay_stores_what_is_an_event_now_once_and_leaves_the_rest(weir: Weir) {
    let mut weir = weir.with("CAPTURE_MAX_EVENT", "1KiB").started();
    let large = event("large", &format!(r#","properties":{{"p":"{}"}}"#, "x".repeat(2_000)));
    weir.send(&[&large, &large, r#"{"event":"nobody's é"}"#, "7"]);
    weir.post("/v1/track", json!({"writeKey": KEY, "event": "tracked"}).to_string());
    weir.accounts();
    let groups = weir.cli(&["quarantine", "list", "--format", "csv"]);
    let groups =
        Vec::from_iter(groups.lines().map(|line| line.splitn(3, ',').take(2).collect::<String>()));
    assert_eq!(
        groups,
        ["reasonitems", "event_too_large2", "missing_distinct_id2", "not_an_object1"]
    );

    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    let replay = |arguments: &[&str]| weir.cli(&[&["quarantine", "replay"], arguments].concat());
    weir.assert_fails(&["quarantine", "replay"], "--all");
    assert_eq!(
        replay(&["--all", "--dry-run"]),
        "Would replay 2 items; 3 would stay in quarantine.\n"
    );
    assert!(replay(&["--until", "2020-01-01"]).starts_with("Replayed 0 items; 0"));
    assert_eq!(weir.accounts(), [0, 0, 5, 0]);
    let filter = ["--reason", "event_too_large", "--since", "2020-01-01T10:00Z"];
    assert_eq!(replay(&filter), "Replayed 2 items; 0 stay in quarantine.\n");
    assert!(replay(&filter).starts_with("Replayed 0 items"));
    assert_eq!(weir.accounts(), [2, 0, 3, 0]);

    let query =
        "SELECT id, original FROM quarantine WHERE reason = 'missing_distinct_id' ORDER BY source";
    let rows = weir.sql(query);
    let as_text = rows[0].to_string().replace(r#"{\"event"#, r#"{\"distinct_id\":\"u\",\"event"#);
    let as_object = json!({"id": rows[1]["id"], "original": {"type": "track", "event": "tracked", "userId": "u"}});
    let file = weir.home.path().join("corrected.ndjson");
    std::fs::write(&file, format!("{as_text}\n{{\"id\":1}}")).unwrap();
    let from_file = ["--file", file.to_str().unwrap()];
    weir.assert_fails(
        &[&["quarantine", "replay"], &from_file[..]].concat(),
        "line 2 is not of the form",
    );
    std::fs::write(&file, format!("\u{feff}{as_text}\r\n\r\n{as_object}\r\n")).unwrap();
    assert!(
        replay(&from_file).starts_with("Replayed 2 items")
            && replay(&from_file).starts_with("Replayed 0")
    );

    weir.restart();
    assert_eq!(column(&weir.events(), "event"), ["large", "large", "nobody's é", "tracked"]);
    assert_eq!(
        (weir.accounts(), weir.status()["accounting"]["accepted"].clone()),
        ([4, 0, 1, 0], json!(5))
    );
    assert_eq!(column(&weir.sql("SELECT original FROM quarantine"), "original"), ["7"]);
}

fn a_spike_of_quarantined_items_alerts(weir: Weir) {
    let weir = weir.started();
    weir.accounts();
    weir.send(&["7"; 99]);
    assert_eq!((weir.accounts()[2], weir.status()["health"].clone()), (99, json!("ok")));
    weir.send(&["7"]);
    weir.wait_for_problem("100 items were quarantined within a minute");
    assert_eq!(weir.metric(r#"weir_pipeline_quarantined_total{reason="not_an_object"}"#), 100.0);
}

/// As when it is repeated after a failure between its two steps.
#[test]
fn an_item_without_an_id_gives_the_same_event_each_time() {
    let weir = Weir::start();
    let item = json!({
        "id": "events/0/0",
        "received_at": "2026-01-01T00:00:00Z",
        "key_name": "web",
        "source": "posthog_v0",
        "original": hex::encode(event("e", "")),
        "is_corrected": false,
    });
    let body = json!({"project": "default", "items": [item], "is_dry_run": false}).to_string();
    let headers =
        [("authorization", &*format!("Bearer {TOKEN}")), ("content-type", "application/json")];
    for _ in 0..2 {
        let url = format!("{}/api/quarantine/replay", weir.admin_url);
        assert_eq!(request("POST", &url, &headers, body.as_bytes()).unwrap().text, "[null]");
    }
    assert_eq!(weir.accounts(), [1, 1, 0, 0]);
}

#[test]
fn imported_rows_come_back_only_with_their_own_times_and_stay_as_many() {
    let weir = Weir::start();
    let file = weir.home.path().join("rows.ndjson");
    let rows = ["2020-01-01", "soon", "soon"].map(|at| event("e", &format!(r#","ts":"{at}""#)));
    std::fs::write(&file, rows.join("\n")).unwrap();
    weir.cli(&["import", file.to_str().unwrap(), "--timestamp-from", "ts"]);
    assert!(weir.cli(&["quarantine", "replay", "--all"]).starts_with("Replayed 0"));

    for (column, replayed) in [("ts", 0), ("timestamp", 2)] {
        let original = event("e", &format!(r#","{column}":"2020-01-02""#));
        let items = weir.sql("SELECT id FROM quarantine").into_iter();
        let lines = items.map(|it| format!("{}\n", json!({"id": it["id"], "original": original})));
        std::fs::write(&file, String::from_iter(lines)).unwrap();
        let summary = weir.cli(&["quarantine", "replay", "--file", file.to_str().unwrap()]);
        assert!(summary.starts_with(&format!("Replayed {replayed}")), "{summary}");
    }
    assert_eq!(weir.accounts(), [3, 0, 0, 0]);
}

#[test]
fn replayed_cookieless_visitors_are_not_made_one() {
    let mut weir = Weir::new().with("CAPTURE_MAX_EVENT", "40B").started();
    weir.send(&[r#"{"event":"e","distinct_id":"$posthog_cookieless"}"#; 2]);
    assert_eq!(weir.accounts(), [0, 0, 2, 0]);
    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    weir.cli(&["quarantine", "replay", "--all"]);
    let rows = weir.events();
    assert_ne!(rows[0]["distinct_id"], rows[1]["distinct_id"]);
}
