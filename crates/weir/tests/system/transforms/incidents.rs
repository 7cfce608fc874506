//! Ways in which workers have brought pipelines down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use super::scripted::{Controls, Reply, Scripted};
use super::*;

crate::in_every_mode!(
    a_bare_500_for_one_event_stops_nobody_and_a_replay_brings_it_back,
    the_first_verdict_stands_and_counts_at_once_though_its_offset_is_not_committed,
    a_long_wait_delays_no_short_one_and_both_survive_a_restart,
    a_hot_key_drains_in_order_through_a_change_of_workers,
    with_all_workers_down_events_wait_and_other_projects_go_on,
    an_event_that_hangs_delays_no_other_key_even_through_a_crash,
    a_worker_slowed_twentyfold_raises_the_alert_and_all_is_undone_afterwards,
    a_slow_drain_is_never_timed_out_and_a_dead_one_is,
    a_sender_in_overflow_starves_nobody,
);

const TOPIC: &str = r#"{topic="events.default"}"#;

/// A switch that is on at first, and a worker whose script can look at it.
fn switched(script: fn(bool, &Value) -> Reply) -> (Arc<AtomicBool>, Scripted) {
    let is_on = Arc::new(AtomicBool::new(true));
    (is_on.clone(), Scripted::start(move |event| script(is_on.load(SeqCst), event)))
}

fn a_bare_500_for_one_event_stops_nobody_and_a_replay_brings_it_back(weir: Weir) {
    let (is_broken, worker) =
        switched(|is_broken, event| match event["properties"]["n"].as_u64() {
            Some(20) if is_broken => Reply::Status(500),
            Some(30) if is_broken => Reply::Status(422),
            _ => Reply::Action("keep"),
        });
    let weir = weir.with("TRANSFORM_RETRY_AFTER", "10ms,10ms,10ms,10ms,10ms").started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&numbered(0..60, |n| format!("u{}", n % 2)));
    assert_eq!((weir.accounts(), term(&weir, "accepted")), ([58, 0, 2, 0], json!(60)));
    let expected = [
        "rejected_by_worker: it answers 422 Unprocessable Entity",
        "retries_exhausted: it answers 500 Internal Server Error",
    ];
    assert_eq!(
        (quarantined(&weir), worker.verdicts_on("e")),
        (expected.map(String::from).into(), 58)
    );
    assert_eq!(weir.metric(r#"weir_pipeline_retried_total{topic="retry-4.default"}"#), 1.0);

    let original = weir.sql("SELECT original FROM quarantine ORDER BY reason").remove(1);
    let original: Value = serde_json::from_str(text(&original["original"])).unwrap();
    is_broken.store(false, SeqCst);
    weir.cli(&["quarantine", "replay", "--all"]);
    assert_eq!((weir.accounts(), term(&weir, "accepted")), ([60, 0, 0, 0], json!(60)));
    let row = weir.events().into_iter().find(|row| properties(row)["n"] == 20).unwrap();
    assert_eq!(
        (&row["uuid"], time(&row["timestamp"])),
        (&original["uuid"], time(&original["timestamp"]))
    );
}

fn a_long_wait_delays_no_short_one_and_both_survive_a_restart(weir: Weir) {
    let failures = parking_lot::Mutex::new(vec!["long", "long", "short"]);
    let worker = Scripted::start(move |event| {
        let mut failures = failures.lock();
        let failure = failures.iter().position(|name| event["event"] == *name);
        Reply::Action(failure.map(|at| failures.remove(at)).map_or("keep", |_| "retry"))
    });
    let mut weir = weir.with("TRANSFORM_RETRY_AFTER", "1s,1h,1h,1h,1h").started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[event("long", "")]);
    until("it waits an hour", || (pending_in(&weir, "retry-2.default") == 1).then_some(()));
    weir.send(&[event("short", ""), event("plain", "")]);
    wait_for_rows(&weir, "true", 2);
    until("only it is pending", || (term(&weir, "pending") == 1).then_some(()));

    weir.stop(Signal::KILL);
    weir.launch();
    weir.send(&[event("plain", "")]);
    let is_waiting = r#"weir_queue_depth{queue="workers:retry-2.default"}"#;
    wait_for_metric(&weir, is_waiting, |bytes| bytes > 0.0);
    wait_for_rows(&weir, "true", 3);
    assert_eq!(["long", "short"].map(|name| worker.verdicts_on(name)), [2, 2]);

    weir.set("TRANSFORM_RETRY_AFTER", "1s,1s,1h,1h,1h");
    weir.restart();
    assert_eq!((weir.accounts(), worker.verdicts_on("long")), ([4, 0, 0, 0], 3));
}

fn a_hot_key_drains_in_order_through_a_change_of_workers(weir: Weir) {
    let controls = Arc::new(Controls { delay_ms: 30.into(), ..Controls::default() });
    let workers = [(); 3].map(|()| Scripted::keeping(controls.clone()));
    let [a, b, c] = workers.each_ref().map(|worker| &*worker.url);
    let weir = weir.with("OVERFLOW_RATE", "0").with("TRANSFORM_MAX_EVENTS", "50").started();
    set_workers(&weir, &[a], &[]);
    let (mut sent, user) = (0, |n| if n % 4 == 0 { format!("u{}", n % 44) } else { "hot".into() });
    let mut send = |count| {
        weir.send(&numbered(sent..sent + count, user));
        sent += count;
        sent - controls.seen.lock().len() as u64
    };
    send(4);
    weir.accounts();
    send(4_000);
    for urls in [&[a, b, c][..], &[b, c]] {
        set_workers(&weir, urls, &[]);
        send(20);
    }
    until("the backlog has drained under traffic", || (send(4) < 50).then_some(()));

    assert_eq!(weir.accounts(), [sent as i64, 0, 0, 0]);
    let seen = controls.seen.lock().clone();
    let hot = seen
        .iter()
        .filter(|it| it["distinct_id"] == "hot")
        .map(|it| it["properties"]["n"].as_u64());
    assert!(hot.eq((0..sent).filter(|n| n % 4 != 0).map(Some)));
    let counts = ["order_violations", "consumer_failures"];
    assert_eq!(counts.map(|it| weir.metric(&format!("weir_pipeline_{it}_total{TOPIC}"))), [0.0; 2]);
}

fn a_slow_drain_is_never_timed_out_and_a_dead_one_is(weir: Weir) {
    let (is_dead, worker) =
        switched(|is_dead, _| if is_dead { Reply::Hold } else { Reply::Action("keep") });
    let weir = weir.with("TRANSFORM_PATIENCE", "3s").with("TRANSFORM_MAX_EVENTS", "1").started();
    let failures = || weir.metric(&format!("weir_pipeline_consumer_failures_total{TOPIC}"));
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&numbered(0..70, |_| "u".into()));
    let has_failed =
        |it: &Value| it["problems"].to_string().contains("no sub-batch has landed for 3s");
    assert_eq!(until("it fails", || Some(weir.status()).filter(has_failed))["health"], "stalled");

    worker.controls.delay_ms.store(100, SeqCst);
    is_dead.store(false, SeqCst);
    wait_for_rows(&weir, "properties LIKE '%\"n\":0,%'", 1);
    let before = failures();
    assert_eq!((weir.accounts(), failures()), ([70, 0, 0, 0], before));
}

fn with_all_workers_down_events_wait_and_other_projects_go_on(weir: Weir) {
    let controls = Arc::new(Controls { is_down: true.into(), ..Controls::default() });
    let workers = [(); 2].map(|()| Scripted::keeping(controls.clone()));
    let urls = workers.each_ref().map(|worker| &*worker.url);
    let weir = weir
        .with("TRANSFORM_RETRY_AFTER", "1ms,1ms,1ms,1ms,1ms")
        .with("TRANSFORM_QUEUE", "8KiB")
        .started();
    set_workers(&weir, &urls, &[]);
    weir.cli(&["project", "create", "other", "--key", "other_key"]);
    (0..10).for_each(|it| weir.send(&numbered(it * 30..it * 30 + 30, |n| format!("u{n}"))));
    weir.wait_for_problem("are down (2 of 2)");
    wait_for_metric(&weir, r#"weir_transform_workers{project="default",state="down"}"#, |it| {
        it == 2.0
    });
    weir.post("/e/", r#"{"api_key":"other_key","event":"e","distinct_id":"u"}"#);
    wait_for_rows(&weir, "project = 'other'", 1);
    assert_eq!((pending_in(&weir, "events.default"), term(&weir, "quarantined")), (300, json!(0)));

    controls.is_down.store(false, SeqCst);
    assert_eq!(weir.accounts(), [301, 0, 0, 0]);
    assert_eq!(weir.try_metric(&format!("weir_pipeline_retried_total{TOPIC}")), None);

    controls.is_down.store(true, SeqCst);
    set_workers(&weir, &urls, &["--project", "default", "--when-down", "quarantine"]);
    assert!(set_workers(&weir, &urls, &["--project", "default"]).contains("go to quarantine"));
    weir.send(&[event("e", "")]);
    assert_eq!(weir.accounts(), [301, 0, 1, 0]);
    assert!(quarantined(&weir)[0].starts_with("workers_down: it answers 502"));
}

#[test]
fn an_event_that_takes_its_worker_down_each_time_is_deferred_in_the_end() {
    let worker = Scripted::start(|event| match event["properties"]["n"] == 2 {
        true => Reply::Crash,
        false => Reply::Action("keep"),
    });
    // The search takes longer than the patience.
    let weir = Weir::new().with("TRANSFORM_RETRY_AFTER", "1h,1h,1h,1h,1h");
    let weir = weir.with("TRANSFORM_PATIENCE", "3s").started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&numbered(0..8, |_| "u".into()));
    wait_for_rows(&weir, "true", 7);
    assert_eq!(pending_in(&weir, "retry-1.default"), 1);
}

fn an_event_that_hangs_delays_no_other_key_even_through_a_crash(weir: Weir) {
    let (hangs, worker) = switched(|hangs, event| match hangs && event["event"] == "hangs" {
        true => Reply::Hold,
        false => Reply::Action("keep"),
    });
    let weir = weir.with("TRANSFORM_TIMEOUT", "10m").with("TRANSFORM_PATIENCE", "10m");
    let weir =
        weir.with("TRANSFORM_LATENCY_TARGET", "100ms").with("TRANSFORM_SPLIT_AFTER", "300ms");
    let mut weir = weir.with("TRANSFORM_MAX_EVENTS", "1").started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[event("hangs", ""), event("behind it", "")]);
    weir.send(&numbered(0..100, |n| format!("u{n}")));
    wait_for_rows(&weir, "true", 100);
    assert_eq!((term(&weir, "accepted"), term(&weir, "unexplained")), (json!(102), json!(0)));

    weir.stop(Signal::KILL);
    hangs.store(false, SeqCst);
    weir.launch();
    assert_eq!((weir.accounts(), weir.events().len()), ([102, 0, 0, 0], 102));
}

fn the_first_verdict_stands_and_counts_at_once_though_its_offset_is_not_committed(weir: Weir) {
    let (is_first, worker) = switched(|is_first, event| match (text(&event["event"]), is_first) {
        ("hangs", true) => Reply::Hold,
        ("bad at first", true) | ("good at first", false) => Reply::Action("reject"),
        ("later", _) => Reply::Action("retry"),
        _ => Reply::Action("keep"),
    });
    let weir = weir.with("TRANSFORM_TIMEOUT", "10m").with("TRANSFORM_PATIENCE", "10m");
    let weir = weir.with("TRANSFORM_RETRY_AFTER", "1h,1h,1h,1h,1h");
    let mut weir = weir.with("TRANSFORM_LATENCY_TARGET", "100ms").started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[event("hangs", "")]);
    wait_for_metric(&weir, r#"weir_queue_depth{queue="workers:events.default"}"#, |it| it > 0.0);
    let each = |name| Vec::from_iter((0..50).map(|n| call(name, &format!("u{n}"), json!({}))));
    weir.send(&["bad at first", "good at first", "later"].map(each).concat());
    let counts =
        |weir: &Weir| ["accepted", "stored", "quarantined", "pending"].map(|it| term(weir, it));
    until("all else has landed", || (counts(&weir) == [151, 50, 50, 51]).then_some(()));

    weir.stop(Signal::KILL);
    is_first.store(false, SeqCst);
    weir.launch();
    wait_for_rows(&weir, "event = 'hangs'", 1);
    weir.cli(&["transform", "off"]);
    weir.set("TRANSFORM_RETRY_AFTER", "1ms,1ms,1ms,1ms,1ms");
    weir.restart();
    let [stored, _, in_quarantine, _] = weir.accounts();
    assert_eq!([stored, in_quarantine], [101, 50]);
    assert_eq!([weir.events().len(), quarantined(&weir).len()], [101, 50]);
}

#[test]
fn a_worker_that_is_busy_or_has_the_wrong_secret_at_times_gets_its_calls_again_whole() {
    let refusals = parking_lot::Mutex::new(vec![429, 503, 401, 429]);
    let worker = Scripted::start(move |_| {
        refusals.lock().pop().map_or(Reply::Action("keep"), Reply::Status)
    });
    let weir = Weir::start();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&numbered(0..100, |_| "u".into()));
    assert_eq!(weir.accounts(), [100, 0, 0, 0]);
    let calls = |result| {
        weir.metric(&format!(
            r#"weir_transform_calls_total{{topic="events.default",result="{result}"}}"#
        ))
    };
    assert_eq!(["busy", "down", "ok"].map(calls), [3.0, 1.0, 1.0]);
}

fn a_worker_slowed_twentyfold_raises_the_alert_and_all_is_undone_afterwards(weir: Weir) {
    const QUEUE: &str = r#"{queue="workers:events.default"}"#;
    let worker =
        Scripted::keeping(Arc::new(Controls { delay_ms: 25.into(), ..Controls::default() }));
    let weir = weir.with("TRANSFORM_QUEUE", "2MiB").with("TRANSFORM_MAX_EVENTS", "20");
    let weir = weir.with("TRANSFORM_SCALE_AFTER", "1s").with("TRANSFORM_MAX_CONCURRENCY", "8");
    let weir = weir.with("TRANSFORM_SPLIT_AFTER", "1s").with("TRANSFORM_LATENCY_TARGET", "1s");
    let weir = weir.with("ALERTS_QUEUE_AFTER", "1s").started();
    set_workers(&weir, &[&worker.url], &[]);
    let (wanted, splits) = (
        r#"weir_transform_wanted_replicas{project="default"}"#,
        &format!("weir_transform_split_partitions{TOPIC}"),
    );
    weir.send(&numbered(0..100, |n| format!("u{n}")));
    weir.accounts();
    // A busy ClickHouse can miss one health check, which says nothing about the worker.
    let status =
        until("health is known", || Some(weir.status()).filter(|it| it["health"] != "unknown"));
    assert_eq!((&status["problems"], weir.metric(splits)), (&json!([]), 0.0));

    worker.controls.delay_ms.store(500, SeqCst);
    let padded = |n| call("e", &format!("u{n}"), json!({"pad": "x".repeat(2_000)}));
    (0..60).for_each(|it| weir.send(&Vec::from_iter((it * 100..it * 100 + 100).map(padded))));
    weir.wait_for_problem("The queue `workers:events.default` is at");
    wait_for_metric(&weir, wanted, |replicas| replicas == 2.0);
    wait_for_metric(&weir, splits, |count| count > 0.0);
    // The backlog is in the log. A poll may take the queue past its bound.
    let held = weir.metric(&format!("weir_queue_depth{QUEUE}"));
    assert!(held < 4e6 && pending_in(&weir, "events.default") as f64 * 2_000.0 > held, "{held}");

    worker.controls.delay_ms.store(25, SeqCst);
    assert_eq!(weir.accounts(), [6_100, 0, 0, 0]);
    wait_for_metric(&weir, wanted, |replicas| replicas == 1.0);
    wait_for_metric(&weir, splits, |count| count == 0.0);
    until("all is well", || (weir.status()["health"] == "ok").then_some(()));
}

fn a_sender_in_overflow_starves_nobody(weir: Weir) {
    let worker = Scripted::start(|it| {
        if it["distinct_id"] == "hot" { Reply::Hold } else { Reply::Action("keep") }
    });
    let weir = weir
        .with("OVERFLOW_RATE", "1")
        .with("OVERFLOW_BURST", "5")
        .with("TRANSFORM_QUEUE", "256KiB");
    let weir = weir
        .with("TRANSFORM_TIMEOUT", "1s")
        .with("TRANSFORM_RETRY_AFTER", "1h,1h,1h,1h,1h")
        .started();
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&numbered(0..5_000, |_| "hot".into()));
    weir.send(&numbered(0..100, |n| format!("u{n}")));
    wait_for_rows(&weir, "true", 100);
    assert!(pending_in(&weir, "overflow.default") > 4_800);
}

#[test]
fn a_log_that_is_full_still_takes_retries_and_drains() {
    let worker = Scripted::start(|event| {
        Reply::Action(if event["event"] == "e" { "keep" } else { "retry" })
    });
    let weir = Weir::new().with("LOG_MAX_SIZE", "64KiB").with("ALERTS_QUEUE_AFTER", "1ms");
    let weir = weir.with("TRANSFORM_RETRY_AFTER", "1ms,1ms,1ms,1ms,1ms").started();
    worker.controls.is_down.store(true, SeqCst);
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[event("fails", "")]);
    let noise = || {
        [call(
            "e",
            "u",
            json!({"n": String::from_iter((0..4_000).map(|_| fastrand::alphanumeric()))}),
        )]
    };
    let accepted = (0..).find(|_| weir.post("/batch/", batch(&noise())).status == 503).unwrap();
    weir.wait_for_problem("The queue `log/events.default` is at 100%");
    worker.controls.is_down.store(false, SeqCst);
    assert_eq!(weir.accounts(), [accepted, 0, 1, 0]);
}
