//! Counts by window of event time, and late events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use weir_core::{Clock, SystemClock, Timestamp};

use crate::harness::*;
use crate::transforms::scripted::{Reply, Scripted};
use crate::transforms::set_workers;

crate::in_every_mode!(
    each_closed_count_plus_its_late_events_equals_the_events_through_retries_and_restarts,
    a_backlog_holds_a_window_open_and_makes_nothing_late_and_a_future_clock_hastens_nothing,
    an_import_counts_as_its_file_does_and_a_late_event_only_after_a_recompute,
    an_event_that_was_received_in_time_and_replayed_later_corrects_its_closed_window,
    a_migration_and_its_replayed_items_are_counted_and_leave_other_windows_as_they_were,
);

const SIZE: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

/// By the window's start and the event's name.
type Counts = BTreeMap<(Timestamp, String), u64>;

fn with_short_windows(weir: Weir) -> Weir {
    weir.with("WINDOWS_SIZE", "2s")
        .with("WINDOWS_LATENESS", "1s")
        .with("CAPTURE_BODY_TIMEOUT", "1s")
}

fn event_at(name: &str, number: u64, at: Timestamp) -> String {
    json!({"event": name, "uuid": format!("{name}-{number}"), "distinct_id": format!("u{}", number % 7), "timestamp": at}).to_string()
}

fn closed_until(weir: &Weir) -> Timestamp {
    weir.status()["windows"]["closed_until"].as_str().and_then(Timestamp::parse).unwrap_or_default()
}

fn wait_until_closed(weir: &Weir, at: Timestamp) {
    until("the window closes", || (closed_until(weir) > at).then_some(()));
}

fn counts(weir: &Weir, query: &str) -> Counts {
    let mut counts = Counts::new();
    for row in weir.sql(query) {
        *counts.entry((time(&row["at"]).floor(SIZE), text(&row["event"]).into())).or_default() +=
            row["n"].as_u64().unwrap();
    }
    counts
}

const CLOSED: &str =
    "SELECT window_start AS at, event, events AS n FROM event_counts WHERE is_closed";

fn each_closed_count_plus_its_late_events_equals_the_events_through_retries_and_restarts(
    weir: Weir,
) {
    let on_etcd =
        |weir: Weir| with_short_windows(if weir.is_embedded() { weir } else { weir.with_etcd() });
    let (mut weir, mut random) = (on_etcd(weir).started(), fastrand::Rng::with_seed(3));
    let (mut batches, mut seen_closed, mut other) =
        (Vec::<Vec<String>>::new(), Counts::new(), None);
    for round in 0..8 {
        for _ in 0..5 {
            let (now, first) = (SystemClock.now(), batches.len() as u64 * 20);
            let event = |n| {
                event_at(
                    ["a", "b"][random.usize(..2)],
                    n,
                    now.minus(Duration::from_millis(random.u64(..6_000))),
                )
            };
            batches.push((first..first + 20).map(event).collect());
            weir.send(&batches[batches.len() - 1]);
            weir.send(&batches[random.usize(..batches.len())]);
        }
        match round {
            1 | 6 => weir.restart(),
            2 | 4 if !weir.is_embedded() => match other.take() {
                None => {
                    other =
                        Some(on_etcd(Weir::on(weir.services())).with("ROLE", "pipeline").started())
                }
                Some(mut other) => other.stop_gently(),
            },
            3 => {
                weir.stop(Signal::KILL);
                weir.launch();
            }
            5 | 7 => wait_until_closed(&weir, SystemClock.now()),
            _ => wait_until_closed(&weir, SystemClock.now().minus(6 * SECOND)),
        }
        for (window, count) in counts(&weir, CLOSED) {
            assert_eq!(
                *seen_closed.entry(window).or_insert(count),
                count,
                "a closed count has changed"
            );
        }
    }
    let [stored, duplicate, ..] = weir.accounts();
    assert_eq!([stored, duplicate], [800, 800]);
    wait_until_closed(&weir, SystemClock.now());

    let (mut sums, late) = (
        counts(&weir, CLOSED),
        counts(&weir, "SELECT window_start AS at, event, 1 AS n FROM late_events"),
    );
    assert!(seen_closed.len() > 3, "{seen_closed:?}");
    assert!(seen_closed.iter().all(|(window, count)| sums[window] == *count));
    let rows = weir.sql("SELECT timestamp, received_at FROM events");
    let is_late = |row: &&Value| {
        time(&row["received_at"]) >= time(&row["timestamp"]).floor(SIZE).plus(SIZE + SECOND)
    };
    assert_eq!(late.values().sum::<u64>(), rows.iter().filter(is_late).count() as u64);
    assert!(!late.is_empty());
    late.into_iter().for_each(|(window, count)| *sums.entry(window).or_default() += count);
    assert_eq!(sums, counts(&weir, "SELECT timestamp AS at, event, 1 AS n FROM events"));
}

fn a_backlog_holds_a_window_open_and_makes_nothing_late_and_a_future_clock_hastens_nothing(
    weir: Weir,
) {
    let weir =
        with_short_windows(weir).with("TRANSFORM_TIMEOUT", "10m").without_canaries().started();
    let [is_released, has_failed] = <[Arc<AtomicBool>; 2]>::default();
    let worker = Scripted::start({
        let is_released = is_released.clone();
        move |it| match text(&it["event"]) {
            "slow" if !has_failed.swap(true, SeqCst) => Reply::Action("retry"),
            "slow" if !is_released.load(SeqCst) => Reply::Hold,
            _ => Reply::Action("keep"),
        }
    });
    set_workers(&weir, &[&worker.url], &[]);
    weir.send(&[event("slow", ""), event_at("future", 1, SystemClock.now().plus(3_600 * SECOND))]);
    let sent_at = SystemClock.now();
    until("the window is long overdue, and waits for the retry", || {
        let waits_for = weir.status()["windows"]["waits_for"].to_string();
        (waits_for.contains("retry-1.default") && SystemClock.now() > sent_at.plus(10 * SECOND))
            .then_some(())
    });
    assert!(closed_until(&weir) <= sent_at);
    assert!(weir.cli(&["status"]).contains("the next waits for retry-1.default/"));

    is_released.store(true, SeqCst);
    wait_until_closed(&weir, sent_at);
    let all =
        weir.values("SELECT event, events, users, is_closed FROM event_counts ORDER BY event");
    assert_eq!(all, json!([["future", 1, 1, false], ["slow", 1, 1, true]]));
    assert_eq!(weir.values("SELECT * FROM late_events"), json!([]));
}

fn an_import_counts_as_its_file_does_and_a_late_event_only_after_a_recompute(weir: Weir) {
    let (mut weir, mut random, hour) =
        (weir.started(), fastrand::Rng::with_seed(5), 3_600 * SECOND);
    let (mut file, mut expected) =
        (String::new(), BTreeMap::<Timestamp, (u64, BTreeSet<u32>)>::new());
    for _ in 0..2_000 {
        // On both sides of 1970.
        let (at, user) =
            (Timestamp(random.i64(-36_000_000_000..36_000_000_000)), random.u32(..200));
        file += &format!("{}\n", json!({"distinct_id": user, "timestamp": at}));
        let (events, users) = expected.entry(at.floor(hour)).or_default();
        *events += 1;
        users.insert(user);
    }
    weir.write("edits.ndjson", file);
    weir.cli(&["import", "edits.ndjson", "--event", "edit"]);
    let totals = "SELECT (SELECT count(*) FROM late_events) AS late, (SELECT count(*) FROM event_counts) AS windows";
    assert_eq!(weir.values(totals), json!([[0, 20]]));
    let rows = weir.sql("SELECT * FROM event_counts WHERE is_closed ORDER BY window_start");
    let rows = rows.iter().map(|it| {
        (
            time(&it["window_start"]),
            time(&it["window_end"]),
            it["events"].clone(),
            it["users"].clone(),
        )
    });
    let expected = expected.iter().map(|(start, (events, users))| {
        (*start, start.plus(hour), json!(events), json!(users.len()))
    });
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected));

    let now = SystemClock.now();
    weir.send(&[
        event_at("edit", 0, Timestamp(1)),
        event_at("a", 1, now),
        event_at("a", 2, now),
        event_at("a", 3, now),
    ]);
    weir.wait_for_rows("SELECT distinct_id FROM late_events", json!([["u0"]]));
    let lateness = until("the lateness shows", || {
        Some(weir.status()["windows"]["lateness"].clone()).filter(|it| it["events"] == 4)
    });
    assert_eq!([&lateness["share_within_bound"], &lateness["late"]], [&json!(0.75), &json!(1)]);
    let years = now.0 as f64 / 1e6;
    assert!(
        lateness["p50_seconds"].as_f64() < Some(300.0)
            && (years..1.2 * years).contains(&lateness["p99_seconds"].as_f64().unwrap())
    );
    assert!(
        weir.cli(&["status"]).contains("The bound of 5 min catches 75%, and 1 missed their window")
    );

    weir.set("WINDOWS_LATENESS", "99years");
    weir.restart();
    until("the new bound is in use", || {
        (weir.status()["windows"]["bound_seconds"] != 300).then_some(())
    });
    assert_eq!(weir.values("SELECT count(*) FROM late_events"), json!([[1]]));
    let (before, after) = (
        ["windows", "recompute", "--until", "1969-12-31T23:01Z"],
        ["windows", "recompute", "--since", "1970-01-01T00:59Z"],
    );
    assert!(weir.cli(&before).contains("into 10 rows of event_counts"));
    assert_eq!(weir.values("SELECT count(*) FROM late_events"), json!([[1]]));
    weir.cli(&after);
    assert_eq!(weir.values("SELECT count(*) FROM late_events"), json!([[0]]));
    weir.set("WINDOWS_SIZE", "1d");
    weir.restart();
    weir.wait_for_rows(
        "SELECT count(*), sum(events) FROM event_counts WHERE event = 'edit'",
        json!([[2, 2_001]]),
    );
}

fn an_event_that_was_received_in_time_and_replayed_later_corrects_its_closed_window(weir: Weir) {
    let mut weir = with_short_windows(weir).with("CAPTURE_MAX_EVENT", "1KiB").started();
    weir.send(&[
        event("e", ""),
        event("e", &format!(r#","properties":{{"p":"{}"}}"#, "x".repeat(2_000))),
    ]);
    let query = "SELECT events FROM event_counts WHERE is_closed";
    weir.wait_for_rows(query, json!([[1]]));
    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    weir.cli(&["quarantine", "replay", "--all"]);
    weir.restart();
    weir.wait_for_rows(query, json!([[2]]));
    assert_eq!(weir.values("SELECT * FROM late_events"), json!([]));
}

fn a_migration_and_its_replayed_items_are_counted_and_leave_other_windows_as_they_were(weir: Weir) {
    let mut weir = weir.with("CAPTURE_MAX_EVENT", "1KiB").started();
    let on = |day: &str, padding| json!({"event": "e", "distinct_id": "u", "timestamp": day, "properties": {"p": "x".repeat(padding)}});
    weir.send(&[on("2019-01-02", 0).to_string()]);
    let batch = [on("2019-01-01", 0), on("2019-01-03", 0), on("2019-01-03", 2_000)];
    let body = json!({"api_key": KEY, "historical_migration": true, "batch": batch});
    assert_eq!(weir.post("/batch/", body.to_string()).status, 200);
    let query = "SELECT events FROM event_counts ORDER BY window_start";
    weir.wait_for_rows(query, json!([[1], [1]]));

    weir.set("CAPTURE_MAX_EVENT", "1MiB");
    weir.restart();
    weir.cli(&["quarantine", "replay", "--all"]);
    weir.stop(Signal::KILL);
    // Counting begins anew with another size, and must find the backfills again.
    for size in ["1h", "1d"] {
        weir.set("WINDOWS_SIZE", size);
        weir.launch();
        let counts = "SELECT window_start, window_end, events FROM event_counts ORDER BY 1";
        until("the replay is counted", || {
            let rows = weir.sql(counts);
            let has_size = |it: &Value| {
                time(&it["window_end"]).since(time(&it["window_start"]))
                    == humantime::parse_duration(size).unwrap()
            };
            (Value::from_iter(rows.iter().map(|it| it["events"].clone())) == json!([1, 2])
                && rows.iter().all(has_size))
            .then_some(())
        });
        assert_eq!(weir.values("SELECT count(*) FROM late_events"), json!([[1]]));
        weir.stop_gently();
    }
}

#[test]
fn a_window_with_more_names_than_fit_into_memory_is_counted_in_shares() {
    let weir =
        Weir::new().with("QUERY_MAX_MEMORY", "16MiB").with("QUERY_MAX_SPILL", "off").started();
    let row = |name| {
        format!(
            "{}\n",
            json!({"event": format!("{name:0>190}"), "distinct_id": 1, "timestamp": "2020-01-01"})
        )
    };
    weir.write("rows", String::from_iter((0..30_000).map(row)));
    weir.cli(&["import", "rows"]);
    let at_once = "SELECT event, count(*), count(DISTINCT person_id) FROM events GROUP BY 1";
    weir.assert_fails(&["sql", at_once], "query.max_memory");
    weir.wait_for_rows(
        "SELECT count(*), sum(events) FROM event_counts WHERE is_closed",
        json!([[30_000, 30_000]]),
    );
}
