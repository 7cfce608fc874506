//! From quarantine back into the pipeline.

use serde_json::json;

use crate::harness::*;

crate::in_every_mode!(
    a_replay_stores_what_is_an_event_now_once_and_leaves_the_rest,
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
    let mut weir = Weir::new().with("CAPTURE_MAX_EVENT", "10B").started();
    weir.send(&[event("e", "")]);
    weir.accounts();
    weir.cli(&["backup", "backups"]);
    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    let again = Weir::new();
    again.cli(&["backup", "restore", &weir.path("backups")]);
    let [first, second] = [weir, again.started()].map(|weir| {
        weir.cli(&["quarantine", "replay", "--all"]);
        weir.events()
    });
    assert_eq!((first.len(), &first), (1, &second));
}

#[test]
fn imported_rows_come_back_only_with_their_own_times_and_stay_as_many() {
    let weir = Weir::start();
    let file = weir.home.path().join("rows.ndjson");
    let rows =
        ["2020-01-01", "soon", "soon", "later"].map(|at| event("e", &format!(r#","ts":"{at}""#)));
    std::fs::write(&file, rows.join("\n")).unwrap();
    weir.cli(&["import", file.to_str().unwrap(), "--timestamp-from", "ts"]);
    assert!(weir.cli(&["quarantine", "replay", "--all"]).starts_with("Replayed 0"));

    // By the flags of the import, or by the standard columns.
    for (column, time, replayed) in
        [("at", "soon", 0), ("ts", "soon", 2), ("timestamp", "later", 1)]
    {
        let original = event("e", &format!(r#","{column}":"2020-01-02""#));
        let items = weir
            .sql(&format!("SELECT id FROM quarantine WHERE original LIKE '%{time}%'"))
            .into_iter();
        let lines = items.map(|it| format!("{}\n", json!({"id": it["id"], "original": original})));
        std::fs::write(&file, String::from_iter(lines)).unwrap();
        let summary = weir.cli(&["quarantine", "replay", "--file", file.to_str().unwrap()]);
        assert!(summary.starts_with(&format!("Replayed {replayed}")), "{summary}");
    }
    assert_eq!(weir.accounts(), [4, 0, 0, 0]);
}

#[test]
fn a_replayed_cookieless_visitor_is_who_it_would_have_been() {
    let mut weir = Weir::new().with("CAPTURE_MAX_EVENT", "40B").started();
    let send = |weir: &Weir, name: &str| {
        for agent in ["one browser", "another"] {
            let event = json!({"event": name, "distinct_id": "$posthog_cookieless"}).to_string();
            weir.request("POST", "/batch/", &[("user-agent", agent)], batch(&[event]));
        }
    };
    send(&weir, "replayed");
    assert_eq!(weir.accounts(), [0, 0, 2, 0]);
    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    send(&weir, "live");
    weir.cli(&["quarantine", "replay", "--all"]);
    let rows = weir.events();
    let ids = column(&rows, "distinct_id");
    assert!(ids[..2] == ids[2..] && ids[0] != ids[1], "{ids:?}");
    assert!(rows.iter().all(|row| properties(row) == json!({})));
}
