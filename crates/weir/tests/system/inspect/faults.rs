//! Each fault is planted, and must be found with nothing else beside it.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::admin::AdminOptions;
use rdkafka::producer::Producer as _;
use serde_json::json;
use weir_core::partition_of;

use super::pipeline::{PARTITIONS, PATIENCE, Pipeline, click, minutes_ago, send};
use crate::harness::until;
use crate::services::wait_for;

fn home_of(key: &str) -> i32 {
    partition_of(key.as_bytes(), PARTITIONS as u32) as i32
}

/// The engine has stored and committed 400 clicks.
fn running() -> Pipeline {
    let pipeline = Pipeline::new();
    pipeline.send_clicks(&pipeline.producer(&[]), 0..400);
    pipeline.start_engine();
    pipeline.wait_until_all_is_committed();
    pipeline
}

#[test]
fn skipped_messages_are_holes_though_duplicates_balance_the_count_and_a_non_event_is_a_1970_row() {
    let pipeline = Pipeline::new();
    let (producer, good) = (pipeline.transactional_producer(), click("1"));
    let values = [&good, "not JSON", &good, r#"{"time":"soon"}"#, r#"{"hello":"world"}"#, &good];
    for value in values {
        producer.begin_transaction().unwrap();
        send(&producer, [pipeline.record(value).partition(1)]);
        producer.commit_transaction(PATIENCE).unwrap();
    }
    pipeline.start_engine();
    // Every other offset is a transaction's marker.
    until("the engine has caught up", || (pipeline.commits()[1] == Some(11)).then_some(()));
    pipeline.services.clickhouse("INSERT INTO db.events SELECT * FROM db.events WHERE _offset < 5");
    assert_eq!(pipeline.number("SELECT count() FROM db.events"), values.len() as i64);

    pipeline.inspect(&["--table", &pipeline.table()]).assert_finds(&[
        ("holes", &[1], "lacks 2 (at 2, 6). A plain count is padded there by 2 duplicate rows"),
        ("default_rows", &[1], r#"1 row whose "time" is in 1970 or before, as from offset 8"#),
    ]);
}

#[test]
fn hot_empty_and_crc32_keys_and_giant_values_are_found() {
    const HOT: &str = "tenant\u{1b}[2J\n7";
    let pipeline = running();
    let (producer, good) = (pipeline.producer(&[]), click("1"));
    let giant = json!({"time": "2026-01-01 00:00:00", "event": "x".repeat(30_000)}).to_string();
    send(&producer, (0..2_000).map(|_| pipeline.record(&good).key(HOT)));
    send(&producer, (0..3).map(|_| pipeline.record(&good).key("")));
    send(&producer, [pipeline.record(&giant).key(HOT)]);
    // With librdkafka's own default.
    pipeline.send_clicks(&pipeline.services.kafka(&[]), 0..100);
    pipeline.wait_until_all_is_committed();

    let table = pipeline.table();
    let report = pipeline.inspect(&["--table", &table]);
    report.assert_finds(&[
        ("byte_skew", &[home_of(HOT)], r#"by bytes: "tenant\u{1b}[2J\n7" 9"#),
        ("empty_keys", &[home_of("")], "empty in 3 of 2,504 sampled records"),
        ("crc32_keys", &[], "seen in both places"),
        ("size_spread", &[], "in 1 value of 100 times the median"),
    ]);
    assert_eq!(report.0["facts"]["sample"]["placement"]["elsewhere"], 0);

    let output = pipeline.run(&["--table", &table, "--ignore", "crc32_keys,size_spread"]);
    let said = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(said.contains(&format!("\nbyte_skew (partition {})\n", home_of(HOT))), "{said}");
    assert!(said.ends_with("\n2 findings.\n") && !said.contains('\u{1b}'), "{said}");
}

#[test]
fn a_message_that_the_view_throws_on_stalls_its_partition_until_it_ages_out() {
    let pipeline = running();
    let (producer, stuck_at) = (pipeline.producer(&[]), pipeline.end(3));
    let (poison, good) = (click("plenty"), click("1"));
    send(&producer, [pipeline.record(&poison).partition(3).timestamp(minutes_ago(50))]);
    send(&producer, (0..1_499).map(|_| pipeline.record(&good).key("bot").partition(3)));

    let stalled = format!("stayed at {stuck_at} for 1 s, with 1,500 offsets to read");
    pipeline.inspect(&["--table", &pipeline.table()]).assert_finds(&[
        ("aging_out", &[3], "min old, and the topic keeps records for 60 min"),
        ("stalled", &[3], &stalled),
        ("stale", &[3], &format!("Offset {stuck_at} of partition 3 is 5")),
        ("lag_skew", &[3], "lags by 1,500 offsets, and the others by 0"),
        ("byte_skew", &[3], r#""bot""#),
    ]);

    pipeline.services.clickhouse("DROP TABLE db.queue SYNC");
    let (admin, all) = (pipeline.services.admin(), pipeline.at(3, pipeline.end(3)));
    wait_for(admin.delete_records(&all, &AdminOptions::new())).unwrap();
    pipeline.inspect(&[]).assert_finds(&[("aged_out", &[3], "1,500 past the group's commit")]);
}

#[test]
fn a_commit_that_goes_back_or_lies_beyond_the_end_is_a_rewind() {
    let pipeline = Pipeline::new();
    pipeline.send_clicks(&pipeline.producer(&[]), 0..400);
    (0..PARTITIONS).for_each(|partition| pipeline.commit(partition, pipeline.end(partition)));
    let is_done = AtomicBool::new(false);
    let output = std::thread::scope(|scope| {
        // It keeps falling, so any two looks in a row but one see that.
        scope.spawn(|| {
            for offset in (0..50).rev().cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
                pipeline.commit(2, offset);
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
        });
        let output = pipeline.run(&["--watch", "3s"]);
        is_done.store(true, Ordering::Relaxed);
        output
    });
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        said.contains("rewound (partition 2)\n  The commit of partition 2 went back"),
        "{output:?}"
    );
    assert!(said.ends_with("\n1 finding.\n"), "{said}");

    pipeline.commit(2, 5_000);
    pipeline.inspect(&[]).assert_finds(&[("rewound", &[2], "before the group's commit of 5000")]);
}

#[test]
fn a_topic_that_was_created_anew_under_the_table_is_a_rewind() {
    let pipeline = running();
    pipeline.services.clickhouse("DROP TABLE db.queue SYNC");
    let admin = pipeline.services.admin();
    wait_for(admin.delete_topics(&[&pipeline.topic], &AdminOptions::new())).unwrap();
    pipeline.create_topic();
    pipeline.inspect(&["--table", &pipeline.table()]).assert_finds(&[
        ("rewound", &[0, 1, 2, 3], "ends at offset 0"),
        ("silent", &[], "from the last 60 min"),
    ]);
}

#[test]
fn a_silent_topic_and_a_transaction_left_open_are_found_though_nothing_readable_is_unread() {
    let pipeline = Pipeline::new();
    let good = click("1");
    let old = |partition| pipeline.record(&good).partition(partition).timestamp(minutes_ago(20));
    send(&pipeline.producer(&[]), (0..PARTITIONS).map(old));
    pipeline.start_engine();
    pipeline.wait_until_all_is_committed();
    let table = pipeline.table();
    let report = pipeline.inspect(&["--table", &table, "--max-silence", "10m", "--since", "15m"]);
    report.assert_finds(&[("silent", &[], "from the last 10 min")]);
    assert_eq!(report.0["facts"]["sample"]["records"], 0);

    let producer = pipeline.transactional_producer();
    producer.begin_transaction().unwrap();
    send(&producer, [old(0), pipeline.record(&good).partition(1)]);
    pipeline.inspect(&["--table", &table]).assert_finds(&[(
        "open_transaction",
        &[0],
        "at offset 1",
    )]);
    producer.abort_transaction(PATIENCE).unwrap();
}
