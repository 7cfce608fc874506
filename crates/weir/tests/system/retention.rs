//! Retention, and the disk's budget.

use serde_json::json;

use crate::erasure::places_with;
use crate::harness::*;
use crate::persons::call;

crate::in_every_mode!(rows_expire_and_no_total_changes);

fn rows_expire_and_no_total_changes(weir: Weir) {
    let mut weir =
        weir.with("STORE_EVENT_RETENTION", "1h").with("STORE_QUARANTINE_RETENTION", "1h").started();
    let old = event("old", r#","uuid":"1","properties":{"note":"zq-old"}"#);
    weir.send(&[&old, &old, r#""zq-old""#]);
    assert_eq!(weir.accounts(), [1, 1, 1, 0]);
    weir.set("STORE_QUARANTINE_RETENTION", "1s");
    weir.restart();
    weir.wait_for_rows("SELECT id FROM quarantine", json!([]));
    assert_eq!(weir.values("SELECT event FROM events"), json!([["old"]]));
    weir.set("STORE_EVENT_RETENTION", "1s");
    weir.restart();
    weir.wait_for_rows("SELECT event FROM events", json!([]));
    assert_eq!((weir.accounts(), weir.erased()), ([1, 1, 1, 0], 0));
    assert!(weir.cli(&["status"]).contains("deleted 1 of the stored and 1 of the quarantined"));
    weir.assert_clean_audit();
    until("only the log has them", || {
        places_with(&weir, "zq-old").iter().all(|it| it == "log/events").then_some(())
    });
}

#[test]
fn a_budget_alerts_then_refuses_loses_nothing_and_is_fixed_by_deleting_junk() {
    let weir =
        Weir::new().with("DISK_MAX_SIZE", "16MiB").with("ALERTS_QUEUE_AFTER", "1s").started();
    let mut random = fastrand::Rng::with_seed(1);
    let mut junk = || {
        let noise = String::from_iter((0..100_000).map(|_| random.alphanumeric()));
        weir.post("/batch/", batch(&[call("junk", "bot", json!({"noise": noise}))]))
    };
    weir.send(&[event("good", "")]);
    let (queue, mut accepted) =
        (|name| weir.metric(&format!("weir_queue_{name}{{queue=\"disk\"}}")), 1);
    until("the disk is measured", || weir.try_metric("weir_queue_depth{queue=\"disk\"}"));
    while queue("depth") < 0.82 * queue("capacity") {
        accepted += i64::from(junk().status == 200);
        weir.accounts();
        // The gauge is a second old.
        if accepted > 130 {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
    weir.wait_for_problem("is full in about");
    assert_eq!(weir.post("/batch/", batch(&[event("good", "")])).status, 200);

    let refusal = loop {
        let answer = junk();
        accepted += i64::from(answer.status == 200);
        if answer.status != 200 && weir.accounts()[3] == 0 && queue("depth") >= queue("capacity") {
            break answer;
        }
    };
    assert!(refusal.status == 503 && refusal.headers.contains_key("retry-after"));
    weir.wait_for_problem("disk.max_size leaves no more");
    assert_eq!(weir.accounts(), [accepted + 1, 0, 0, 0]);
    let files = walkdir::WalkDir::new(weir.data(""))
        .into_iter()
        .flatten()
        .filter_map(|it| it.metadata().ok());
    assert!(files.filter(|it| it.is_file()).map(|it| it.len()).sum::<u64>() < 16 << 20);

    weir.cli(&["events", "delete", "--event", "junk", "--yes"]);
    until("it accepts again", || {
        (weir.post("/batch/", batch(&[event("good", "")])).status == 200).then_some(())
    });
    assert_eq!((weir.accounts(), weir.erased()), ([3, 0, 0, 0], accepted - 1));
}

#[test]
fn the_counts_of_expired_events_outlast_a_deletion_and_a_recompute() {
    let mut weir = Weir::start();
    let at = |name| event(name, r#","timestamp":"2020-01-01T00:00:00Z""#);
    weir.send(&[at("paid"), at("paid")]);
    weir.cli(&["windows", "recompute"]);
    weir.set("STORE_EVENT_RETENTION", "1s");
    weir.restart();
    weir.wait_for_rows("SELECT event FROM events", json!([]));
    weir.set("STORE_EVENT_RETENTION", "1h");
    weir.restart();
    weir.send(&[at("paid"), at("junk")]);
    weir.accounts();
    let told = weir.run(&["windows", "recompute"]).stderr;
    assert!(String::from_utf8_lossy(&told).contains("keep their counts"));
    weir.cli(&["events", "delete", "--all", "--yes"]);
    assert_eq!(weir.values("SELECT event, events FROM event_counts"), json!([["paid", 2]]));
}
