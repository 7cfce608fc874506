//! `weir backup`.

use std::fs;

use serde_json::json;

use crate::checker::{rows, start_load, wait_for_requests};
use crate::export::contents;
use crate::harness::*;
use crate::persons::{call, identify, send_in_turn};

fn restored(from: &Weir, flags: &[&str]) -> Weir {
    let weir = Weir::new().with("KEY", "");
    weir.cli(&[&["backup", "restore", &from.path("shelf")], flags].concat());
    weir.started()
}

#[test]
fn a_backup_under_load_has_every_event_that_was_acknowledged_before_it_began() {
    // Some are then only in the log, and segments come and go.
    let weir = Weir::new()
        .with("BATCH_EVENTS_MAX_WAIT", "1s")
        .with("LOG_MAX_SIZE", "1MiB")
        .with("LOG_RETENTION", "1s")
        .started();
    weir.write("crm", "id,tier\nu,gold");
    weir.cli(&["reference", "load", "crm", "crm", "--key", "id", "--by", "distinct_id"]);
    let load = start_load(&weir);
    for round in 0..2 {
        wait_for_requests(&load, 120);
        weir.send(&[identify("u", &format!("device-{round}"))]);
        let before = load.history();
        weir.cli(&["backup", "shelf"]);
        let copy = restored(&weir, &[]);
        assert_eq!(copy.accounts()[3], 0);
        copy.assert_clean_audit();
        before.check_has_all(&rows(&copy)).unwrap();
        assert_eq!(
            copy.values("SELECT max(cardinality(distinct_ids)) FROM persons"),
            json!([[round + 2]])
        );
        copy.send(&[call("new", "u", json!({}))]);
        copy.wait_for_rows(
            "SELECT properties->>'crm_tier' FROM events WHERE event = 'new'",
            json!([["gold"]]),
        );
    }
    assert!(!weir.data("backup-stage").exists());
}

#[test]
fn a_backup_copies_only_what_is_new_and_damage_is_found() {
    let weir = Weir::new().without_canaries().started();
    send_in_turn(&weir, &[identify("u", "a"), "7".into()]);
    weir.cli(&["backup", "shelf"]);
    let part = fs::read(&weir.files("store/parts", "events-", ".parquet")[0]).unwrap();
    let files = || fs::read_dir(weir.path("shelf/files")).unwrap().map(|it| it.unwrap().path());
    let copy = files().find(|it| fs::read(it).unwrap() == part).unwrap();
    let written_at = || fs::metadata(&copy).unwrap().modified().unwrap();
    let first = written_at();
    send_in_turn(&weir, &[event("more", "")]);
    assert!(weir.cli(&["backup", "shelf", "--keep", "1"]).contains("Deleted 1 older backup"));
    assert_eq!(written_at(), first);
    assert_eq!(weir.cli(&["backup", "verify", "shelf"]).matches(": whole").count(), 1);
    let other = restored(&weir, &[]);
    assert_eq!((contents(&other), other.accounts()), (contents(&weir), [2, 0, 1, 0]));
    assert_eq!(
        other.sql("SELECT * FROM event_definitions"),
        weir.sql("SELECT * FROM event_definitions")
    );
    weir.assert_fails(&["backup", "restore", "shelf"], "is not empty");

    fs::write(&copy, vec![0; part.len()]).unwrap();
    let verdict = weir.run(&["backup", "verify", "shelf"]);
    assert!(
        verdict.status.code() == Some(3)
            && String::from_utf8_lossy(&verdict.stdout).contains("store/parts/events-")
    );
    weir.assert_fails(
        &["backup", "restore", "shelf", "--data", "half"],
        "does not match its checksum",
    );
    weir.assert_fails(&["serve", "--data", "half"], "did not finish");
    fs::remove_file(&copy).unwrap();
    weir.cli(&["backup", "shelf"]);
    weir.cli(&["backup", "verify", "shelf"]);
}

#[test]
fn an_old_backup_loses_who_has_been_erased_since() {
    let weir = Weir::start();
    send_in_turn(&weir, &[identify("u1", "a1"), identify("u2", "a2"), identify("u3", "a3")]);
    let old = weir.cli(&["backup", "shelf"]).split([' ', ':']).nth(1).unwrap().to_owned();
    weir.cli(&["person", "erase", "a1", "--yes"]);
    weir.cli(&["backup", "shelf"]);
    weir.cli(&["person", "erase", "u2", "--yes"]);
    weir.write("list", weir.cli(&["person", "erasures"]));

    let copy = restored(&weir, &["--backup", &old]);
    copy.wait_for_rows("SELECT distinct_id FROM events ORDER BY 1", json!([["u2"], ["u3"]]));
    let apply = || copy.cli(&["person", "erase", "--yes", "--list", &weir.path("list")]);
    assert!(apply().contains("1 of the list's 2 erasures") && apply().contains("already"));
    assert_eq!((contents(&copy), copy.erased()), (contents(&weir), 2));
    let returned = [&weir, &copy].map(|it| {
        it.send(&[call("back", "u2", json!({}))]);
        it.events()[1]["person_id"].clone()
    });
    assert_eq!(returned[0], returned[1]);
}

#[test]
fn a_damaged_list_costs_no_other_backup() {
    let weir = Weir::start();
    send_in_turn(&weir, &[event("first", "")]);
    let [_, newest] = [(); 2]
        .map(|()| weir.cli(&["backup", "shelf"]).split([' ', ':']).nth(1).unwrap().to_owned());
    weir.write(&format!("shelf/backups/{newest}.json"), "{");
    assert!(weir.cli(&["backup", "list", "shelf"]).ends_with("DAMAGED\n"));
    assert_eq!(restored(&weir, &[]).events().len(), 1);
    assert!(!weir.cli(&["backup", "shelf", "--keep", "2"]).contains("Deleted"));
    assert_eq!(weir.cli(&["backup", "list", "shelf"]).lines().count(), 3);
}
