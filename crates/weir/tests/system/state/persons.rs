//! A damaged store of persons, and `weir person rebuild`.

use std::fs::{self, OpenOptions};

use rustix::process::Signal;
use serde_json::json;

use super::{PLAN, findings, flip_bit_in, make_persons, wait_for_health};
use crate::export::contents;
use crate::harness::*;
use crate::persons::{call, identify, send_in_turn};

crate::in_every_mode!(a_rebuild_of_whole_persons_changes_nothing,);

const FILE: &str = "identity/persons.redb";
const PLANS: &str = "SELECT properties->>'plan' FROM persons WHERE properties LIKE '%plan%'";

fn a_rebuild_of_whole_persons_changes_nothing(weir: Weir) {
    let weir = weir.started();
    make_persons(&weir);
    let before = contents(&weir);
    assert!(weir.cli(&["person", "check"]).contains("whole, with 10 ids"));
    assert_eq!(weir.cli(&["person", "rebuild"]), "Rebuilt the persons from 11 stored events.\n");
    assert_eq!(contents(&weir), before);
}

#[test]
fn a_changed_bit_in_a_person_is_neither_served_nor_backed_up_and_a_rebuild_undoes_it() {
    let mut weir = Weir::start();
    make_persons(&weir);
    let before = contents(&weir);
    weir.stop_gently();
    flip_bit_in(&weir.data(FILE), PLAN);
    weir.launch();
    let readers: [&[&str]; 4] = [
        &["sql", PLANS],
        &["sql", "SELECT count(DISTINCT person_id) FROM events"],
        &["person", "show", "ann"],
        &["reference", "persons", "plan"],
    ];
    readers.into_iter().for_each(|it| weir.assert_fails(it, "persons.redb is damaged"));
    weir.wait_for_problem("persons.redb is damaged");
    assert!(findings(&weir, &["person", "check"]).contains("persons.redb is damaged"));
    assert!(findings(&weir, &["backup", "shelf"]).contains("persons.redb is damaged"));
    weir.cli(&["person", "rebuild"]);
    assert_eq!(contents(&weir), before);
    assert!(!weir.data("rebuild").exists());

    let copy = Weir::new().with("KEY", "");
    let name = weir.cli(&["backup", "list", "shelf"]).split(' ').next().unwrap().to_owned();
    findings(&copy, &["backup", "restore", &weir.path("shelf"), "--backup", &name]);
    let copy = copy.started();
    copy.wait_for_problem("identity/persons.redb went missing");
    copy.cli(&["person", "rebuild"]);
    assert_eq!(contents(&copy), before);
}

#[test]
fn persons_that_are_cut_short_under_the_server_are_a_fault_and_their_events_wait() {
    let mut weir = Weir::start();
    make_persons(&weir);
    let ids = "SELECT person_id, distinct_ids FROM persons";
    let before = weir.sql(ids);
    OpenOptions::new().write(true).open(weir.data(FILE)).unwrap().set_len(8_192).unwrap();
    for round in 0..2 {
        until("health names the file", || {
            assert!(!weir.output("stderr").contains("panicked"));
            weir.status()["problems"].to_string().contains("persons.redb is damaged").then_some(())
        });
        weir.send(&[call("$set", "ann", json!({"$set": {"plan": round}}))]);
        if round == 0 {
            weir.stop(Signal::KILL);
            weir.launch();
        }
    }
    weir.cli(&["person", "rebuild"]);
    weir.wait_for_rows(PLANS, json!([["1"]]));
    assert_eq!((weir.sql(ids), weir.accounts()), (before, [13, 0, 0, 0]));
    assert!(!weir.output("stderr").contains("panicked"));
}

#[test]
fn a_bit_that_changes_behind_the_cache_is_found_by_itself() {
    let weir = Weir::start();
    send_in_turn(&weir, &[call("paid", "ann", json!({"$set": {"plan": PLAN}}))]);
    assert_eq!(weir.values(PLANS), json!([[PLAN]]));
    flip_bit_in(&weir.data(FILE), PLAN);
    weir.wait_for_problem("persons.redb is damaged");
    weir.cli(&["person", "rebuild"]);
    assert_eq!(weir.values(PLANS), json!([[PLAN]]));
    wait_for_health(&weir);
}

#[test]
fn a_damaged_change_that_only_the_changelog_had_is_a_fault_until_a_rebuild() {
    let mut weir = Weir::start();
    send_in_turn(&weir, &[identify("ann", "phone")]);
    weir.sql(PLANS);
    // Put back below, as if the server had died before saving the next changes.
    weir.restart();
    weir.stop_gently();
    let earlier = fs::read(weir.data(FILE)).unwrap();
    weir.launch();
    let plan = call("paid", "ann", json!({"$set": {"plan": PLAN}}));
    send_in_turn(&weir, &[plan, identify("bob", "laptop")]);
    let before = contents(&weir);
    weir.stop_gently();
    fs::write(weir.data(FILE), earlier).unwrap();
    flip_bit_in(weir.files("identity/changelog/identity", "", ".log").last().unwrap(), "tinum");
    for _ in 0..2 {
        weir.launch();
        weir.wait_for_problem("the changelog of persons has lost changes");
        weir.assert_fails(&["sql", PLANS], "has lost changes");
        weir.stop_gently();
    }
    weir.launch();
    weir.cli(&["person", "rebuild"]);
    assert_eq!(contents(&weir), before);
}

#[test]
fn a_rebuild_from_an_older_file_keeps_what_no_event_has_and_later_splits_and_erasures() {
    let mut weir = Weir::start();
    let junk = call("junk", "ann", json!({"$set": {"plan": PLAN}}));
    send_in_turn(&weir, &[junk, identify("ann", "phone"), identify("gone", "pager")]);
    weir.cli(&["events", "delete", "--event", "junk", "--yes"]);
    weir.cli(&["backup", "shelf"]);
    weir.cli(&["person", "split", "phone"]);
    weir.cli(&["person", "erase", "gone", "--yes"]);
    let before = contents(&weir);
    weir.stop_gently();
    weir.cli(&["backup", "restore", "shelf", "--data", "older"]);
    fs::copy(weir.path(&format!("older/{FILE}")), weir.data(FILE)).unwrap();
    weir.launch();
    weir.wait_for_problem("weir person rebuild");
    assert_eq!(weir.cli(&["person", "rebuild"]), "Rebuilt the persons from 1 stored event.\n");
    assert_eq!(contents(&weir), before);
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn lost_persons_are_rebuilt_from_clickhouse() {
    let mut weir = Weir::in_cluster();
    weir.settings.retain(|name, _| !name.contains("KAFKA") && !name.contains("POSTGRES"));
    weir.launch();
    make_persons(&weir);
    weir.cli(&["person", "check"]);
    let show = |weir: &Weir| ["ann", "tablet", "kiosk"].map(|id| weir.cli(&["person", "show", id]));
    let before = (contents(&weir), show(&weir));
    weir.stop_gently();
    fs::remove_dir_all(weir.data("identity-for-clickhouse")).unwrap();
    weir.services().clickhouse("TRUNCATE TABLE db.profile_rows");
    weir.launch();
    weir.wait_for_problem("identity-for-clickhouse/persons.redb");
    weir.cli(&["person", "rebuild"]);
    assert_eq!((contents(&weir), show(&weir)), before);
}

#[test]
fn a_rebuild_after_a_restore_lists_an_id_whose_link_the_new_changelog_has() {
    let (weir, copy) = (Weir::start(), Weir::new());
    send_in_turn(&weir, &[identify("ann", "phone")]);
    weir.cli(&["backup", "shelf"]);
    copy.cli(&["backup", "restore", &weir.path("shelf")]);
    let mut copy = copy.started();
    send_in_turn(&copy, &[call("$set", "phone", json!({"$set": {"theme": "dark"}}))]);
    copy.stop_gently();
    fs::remove_file(copy.data(FILE)).unwrap();
    copy.launch();
    copy.cli(&["person", "rebuild"]);
    copy.cli(&["person", "erase", "ann", "--yes"]);
    assert_eq!(copy.erased(), 2);
}

#[test]
fn a_rebuild_that_meets_a_damaged_part_tells_health_and_the_next_says_that_it_is_incomplete() {
    let weir = Weir::start();
    send_in_turn(&weir, &[identify("ann", "phone")]);
    flip_bit_in(&weir.files("store/parts", "events-", ".parquet")[0], "received_at");
    assert!(!weir.run(&["person", "rebuild"]).status.success());
    assert!(weir.status()["problems"].to_string().contains("A part of `events` is damaged"));
    assert!(findings(&weir, &["person", "rebuild"]).contains("rebuild again once they are back"));
}
