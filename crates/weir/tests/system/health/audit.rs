//! Rows that vanish behind Weir's back.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::*;
use crate::persons::call;
use crate::transforms::scripted::{Reply, Scripted};
use crate::transforms::set_workers;

crate::in_every_mode!(
    the_audit_names_exactly_what_is_missing_among_duplicates_and_repair_brings_it_back,
    a_repair_goes_through_the_workers_and_leaves_what_they_filtered,
);

fn events(name: &str, count: u32) -> Vec<String> {
    let event = |n| json!({"event": name, "distinct_id": format!("u{}", n % 5), "uuid": format!("{name}-{n}"), "timestamp": "2026-01-01"});
    (0..count).map(|n| event(n).to_string()).collect()
}

/// Stores the items, and then destroys the rows of the events named `lost`. ClickHouse gets as
/// many copies of other rows.
fn store_and_destroy(weir: &Weir, items: &[String]) -> Vec<Value> {
    weir.accounts();
    let parts = || BTreeSet::from_iter(weir.files("store/parts", "events", ".parquet"));
    let earlier = if weir.is_embedded() { parts() } else { BTreeSet::new() };
    weir.send(items);
    let rows = weir.events();
    if weir.is_embedded() {
        parts().difference(&earlier).for_each(|part| fs::remove_file(part).unwrap());
        return rows;
    }
    weir.services().clickhouse(&format!(
        "ALTER TABLE db.event_rows DELETE WHERE event = 'lost' SETTINGS mutations_sync = 2;
         SYSTEM STOP MERGES db.event_rows;
         INSERT INTO db.event_rows SELECT * FROM db.event_rows WHERE project != '' LIMIT {};
         SELECT 1",
        rows.iter().filter(|it| it["event"] == "lost").count()
    ));
    rows
}

fn places_in(ranges: &Value) -> BTreeSet<(u64, u64)> {
    let number = |value: &Value| value.as_u64().unwrap();
    let places = ranges.as_array().unwrap().iter().flat_map(|it| {
        let offsets = number(&it["offsets"]["start"])..number(&it["offsets"]["end"]);
        offsets.map(|offset| (number(&it["partition"]), offset))
    });
    places.collect()
}

fn the_audit_names_exactly_what_is_missing_among_duplicates_and_repair_brings_it_back(weir: Weir) {
    let mut weir = watchful(weir).with("HEALTH_AUDIT_INTERVAL", "1h").started();
    let mut tail = super::trace::Tail::of(&weir, &["--event", "lost"]);
    weir.send(&events("kept", 30));
    weir.send(&events("kept", 20));
    let rows = store_and_destroy(&weir, &events("lost", 20));
    let place = |it: Value| (it["partition"].as_u64().unwrap(), it["offset"].as_u64().unwrap());
    let lost = BTreeSet::from_iter((0..20).map(|_| place(tail.next())));
    drop(tail);
    if !weir.is_embedded() {
        assert_eq!(
            weir.services().clickhouse("SELECT countIf(project != '') >= 50 FROM db.event_rows"),
            "1"
        );
    }

    let (found, code) = report(&weir, &["audit"]);
    assert_eq!(
        (code, &found["checked"], &found["missing"]),
        (3, &json!(70), &json!(20)),
        "{found}"
    );
    assert_eq!(places_in(&found["missing_ranges"]), lost);
    assert_eq!(report(&weir, &["trace", "lost-3"]).0["events"][0]["outcome"], "missing");
    weir.restart();
    assert_eq!(weir.accounts(), [30, 20, 0, 20]);
    assert_eq!(places_in(&weir.status()["missing"]), lost);

    let (fixed, code) = report(&weir, &["audit", "--repair"]);
    assert_eq!((code, &fixed["repaired"]), (0, &json!(20)), "{fixed}");
    assert_eq!((weir.accounts(), weir.events()), ([50, 20, 0, 0], rows));
    assert!(weir.cli(&["audit"]).contains("None of them is missing"));
    wait_until_well(&weir);
}

fn a_repair_goes_through_the_workers_and_leaves_what_they_filtered(weir: Weir) {
    let worker = Scripted::start(|event| {
        Reply::Action(if event["event"] == "noise" { "filter" } else { "keep" })
    });
    let weir = watchful(weir).started();
    set_workers(&weir, &[&worker.url], &[]);
    let rows = store_and_destroy(&weir, &[events("lost", 4), events("noise", 3)].concat());
    let (fixed, code) = report(&weir, &["audit", "--repair"]);
    assert_eq!((code, &fixed["missing"], &fixed["repaired"]), (0, &json!(4), &json!(4)), "{fixed}");
    assert_eq!([worker.verdicts_on("lost"), worker.verdicts_on("noise")], [8, 3]);
    assert_eq!((weir.events(), &weir.status()["accounting"]["filtered"]), (rows, &json!(3)));
}

#[test]
fn the_continuous_audit_finds_sealed_rows_missing_although_copies_make_up_the_count() {
    let weir = watchful(Weir::in_cluster()).with("HEALTH_AUDIT_INTERVAL", "200ms").started();
    weir.send(&[events("kept", 30), events("gone", 10)].concat());
    let services = weir.services();
    until("they are sealed", || {
        weir.accounts();
        (services.clickhouse("SELECT sum(stored) FROM db.seals FINAL") == "40").then_some(())
    });
    services.clickhouse(
        "INSERT INTO db.event_rows SELECT * REPLACE (identity + 1 AS identity) FROM db.event_rows WHERE event = 'gone';
         ALTER TABLE db.event_rows DELETE WHERE event = 'gone' AND identity IN (SELECT identity FROM db.receipts)
         SETTINGS mutations_sync = 2, allow_nondeterministic_mutations = 1",
    );
    assert_eq!(services.clickhouse("SELECT count() FROM db.events"), "40");
    wait_for_alert(&weir, "unexplained");
    until("all are found", || (weir.accounts() == [30, 0, 0, 10]).then_some(()));
    assert_eq!(report(&weir, &["audit", "--repair"]).1, 0);
    assert_eq!(weir.accounts(), [40, 0, 0, 0]);
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn rows_that_were_gone_when_their_offsets_were_sealed_count_again_after_a_repair() {
    let mut weir = watchful(Weir::in_cluster()).with("HEALTH_AUDIT_INTERVAL", "1h").started();
    wait_until_well(&weir);
    let services = weir.services().clone();
    services.clickhouse("ALTER TABLE db.seals ADD CONSTRAINT closed CHECK 0");
    weir.send(&events("kept", 10));
    let rows = store_and_destroy(&weir, &events("lost", 5));
    // The server has counted them while they were there.
    weir.restart();
    services.clickhouse("ALTER TABLE db.seals DROP CONSTRAINT closed");
    until("they are sealed", || {
        (services.clickhouse("SELECT sum(stored) FROM db.seals FINAL") == "10").then_some(())
    });
    assert_eq!(weir.accounts(), [10, 0, 0, 5]);
    for _ in 0..2 {
        assert_eq!(report(&weir, &["audit", "--repair"]).1, 0);
        assert_eq!((weir.accounts(), &weir.events()), ([15, 0, 0, 0], &rows));
    }
}

#[test]
fn what_the_log_no_longer_has_stays_unexplained_until_a_backup_brings_it_back() {
    let mut weir = Weir::start();
    weir.send(&[call("lost", "u", json!({}))]);
    weir.accounts();
    let (part, backup) =
        (weir.files("store/parts", "events", ".parquet").remove(0), weir.data("backup"));
    fs::rename(&part, &backup).unwrap();
    assert_eq!(report(&weir, &["audit"]).1, 3);
    weir.restart();
    weir.send(&events("kept", 1));
    weir.stop_gently();
    fs::remove_file(weir.files("log/events", "", ".log").remove(0)).unwrap();
    weir.launch();
    let (found, code) = report(&weir, &["audit", "--repair"]);
    assert_eq!(
        (code, places_in(&found["beyond_repair"]).len(), weir.accounts()),
        (3, 1, [1, 0, 0, 1]),
        "{found}"
    );
    fs::rename(backup, part).unwrap();
    weir.restart();
    until("it is back", || (weir.accounts() == [2, 0, 0, 0]).then_some(()));
    assert_eq!(report(&weir, &["audit"]).1, 0);
    wait_until_well(&weir);
}

#[test]
fn a_repair_fills_a_database_that_was_dropped() {
    let weir = watchful(Weir::in_cluster()).started();
    weir.send(&[events("e", 20), events("e", 5), vec!["7".into()]].concat());
    let rows = weir.events();
    weir.services().clickhouse(&format!("DROP DATABASE {} SYNC", weir.services().name));
    until("it is noticed", || (weir.accounts()[3] > 0).then_some(()));
    let (fixed, code) = report(&weir, &["audit", "--repair"]);
    assert_eq!((code, &fixed["repaired"]), (0, &json!(26)), "{fixed}");
    assert_eq!((weir.accounts(), weir.events()), ([20, 5, 1, 0], rows));
}

#[test]
fn lost_receipts_make_a_repair_store_nothing_that_was_filtered_or_rejected() {
    let worker = Scripted::start(|event| {
        Reply::Action(if event["event"] == "noise" { "filter" } else { "reject" })
    });
    let mut weir = Weir::start();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[events("noise", 3), events("bad", 2)].concat());
    assert_eq!(weir.accounts(), [0, 0, 2, 0]);
    weir.cli(&["transform", "off"]);
    weir.stop_gently();
    weir.files("store/parts", "receipts", ".parquet")
        .iter()
        .for_each(|it| fs::remove_file(it).unwrap());
    weir.launch();
    let (fixed, code) = report(&weir, &["audit", "--repair"]);
    assert_eq!(
        (code, &fixed["unverifiable"], weir.accounts()),
        (0, &json!(3), [0, 0, 2, 0]),
        "{fixed}"
    );
}

#[test]
fn a_repair_says_how_many_events_the_present_rules_have_dropped() {
    let mut weir = Weir::start();
    store_and_destroy(&weir, &[events("lost", 3), events("also", 2)].concat());
    weir.set("RULES_DROP_EVENTS", "lost");
    weir.restart();
    assert!(weir.cli(&["audit", "--repair"]).contains("But 3 of those have no row"));
    assert_eq!(
        (weir.accounts(), &weir.status()["accounting"]["filtered"]),
        ([2, 0, 0, 0], &json!(3))
    );
}
