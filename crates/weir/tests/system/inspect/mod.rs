//! `weir inspect` on pipelines that are not Weir.

mod faults;
mod pipeline;

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::producer::Producer as _;
use serde_json::json;

use self::pipeline::{PARTITIONS, PATIENCE, Pipeline, click, send};
use crate::harness::{assert_failed, until};

#[test]
fn a_healthy_pipeline_with_transactions_has_no_findings_busy_or_idle() {
    let pipeline = Pipeline::new();
    let (producer, table) = (pipeline.transactional_producer(), pipeline.table());
    let commit_and_abort = |first_user| {
        producer.begin_transaction().unwrap();
        pipeline.send_clicks(&producer, first_user..first_user + 400);
        producer.commit_transaction(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        pipeline.send_clicks(&producer, 0..100);
        producer.abort_transaction(PATIENCE).unwrap();
        first_user + 400
    };
    let mut users = commit_and_abort(commit_and_abort(0));
    pipeline.start_engine();
    until("the engine commits", || pipeline.commits().iter().all(Option::is_some).then_some(()));

    let is_done = AtomicBool::new(false);
    let busy = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                users = commit_and_abort(users);
            }
        });
        let output = pipeline.run(&["--table", &table, "--watch", "6s"]);
        is_done.store(true, Ordering::Relaxed);
        output
    });
    let said = String::from_utf8_lossy(&busy.stdout);
    assert!(busy.status.success() && said.ends_with("\nNothing found.\n"), "{said}{busy:?}");

    let read_to = "SELECT arrayStringConcat(groupArray(next), ' ') FROM
        (SELECT max(_offset) + 1 AS next FROM db.events GROUP BY _partition ORDER BY _partition)";
    until("every click is stored", || {
        (pipeline.number("SELECT uniqExact(_partition, _offset) FROM db.events")
            == i64::from(users))
        .then_some(())
    });
    let read_to = pipeline.services.clickhouse(read_to);
    let read_to = Vec::from_iter(read_to.split(' ').map(|it| it.parse().ok()));
    until("every click is committed", || (pipeline.commits() == read_to).then_some(()));
    let idle = pipeline.inspect(&["--table", &table, "--max-delay", "1s"]);
    idle.assert_finds(&[]);
    assert_eq!(idle.0["facts"]["notes"], json!([]));
    // Going by offsets alone, every partition would be stalled and full of holes.
    for partition in (0..4).map(|id| idle.partition(id)) {
        let distinct = partition["stored"]["distinct_offsets"].as_u64();
        assert!(Some(0) < distinct && distinct < partition["commit"].as_u64(), "{partition}");
        assert!(partition["commit"].as_u64() < partition["end"].as_u64(), "{partition}");
    }
}

#[test]
fn holes_are_exact_in_a_topic_that_is_only_sampled_and_a_table_with_odd_names() {
    let pipeline = Pipeline::new();
    let producer = pipeline.producer(&[]);
    for _ in 0..2 {
        send(&producer, (0..70_000).map(|_| pipeline.record("{}").partition(2)));
    }
    pipeline.commit(2, 139_990);
    // The rows of another topic would fill every hole. Those from the commit on are not due.
    pipeline.services.clickhouse(&format!(
        r"CREATE TABLE db.`it's \` odd?` (`a\\` Nullable(Int32), `{{b:Int8}} --` Int64, topic LowCardinality(String))
          ENGINE = Memory AS SELECT 2, number, arrayJoin(['{}', 'other']) AS topic FROM numbers(139995)
          WHERE topic = 'other' OR number NOT IN (0, 65535, 65536, 100000, 139989, 139990)",
        pipeline.topic
    ));
    let table = format!("{}.it's ` odd?", pipeline.services.name);
    let columns =
        ["--partition-column", r"a\", "--offset-column", "{b:Int8} --", "--topic-column", "topic"];
    let report =
        pipeline.inspect(&[&["--table", &table, "--ignore", "stalled"], &columns[..]].concat());
    report.assert_finds(&[
        ("holes", &[2], "lacks 5 (at 0, 65535, 65536, 100000, 139989)"),
        ("byte_skew", &[2], "No sampled key stands out"),
    ]);
    assert_eq!(report.0["facts"]["sample"]["records"], 50_000);
    assert_eq!(report.partition(2)["bytes"], 280_000);
    assert!(report.0["facts"]["notes"].to_string().contains("no time column"));
}

#[test]
fn holes_beyond_the_limits_are_declared_unchecked() {
    let pipeline = Pipeline::new();
    let producer = pipeline.producer(&[]);
    for _ in 0..3 {
        send(&producer, (0..70_000).map(|_| pipeline.record("{}").partition(0)));
    }
    pipeline.commit(0, 210_000);
    pipeline.services.clickhouse(
        "INSERT INTO db.events (time, _offset) SELECT now(), number FROM numbers(210000) WHERE number % 1010 != 0",
    );
    let report = pipeline.inspect(&["--table", &pipeline.table(), "--ignore", "byte_skew"]);
    report.assert_finds(&[("holes", &[0], "lacks 200 (at 0, 1010, 2020, 3030, 4040, ...)")]);
    assert!(report.0["facts"]["notes"].to_string().contains("8 offsets with no row unchecked"));
}

#[test]
fn it_leaves_no_commit_and_no_group_behind() {
    let pipeline = Pipeline::new();
    pipeline.send_clicks(&pipeline.producer(&[]), 0..100);
    pipeline.inspect(&[]).assert_finds(&[("stalled", &[0, 1, 2, 3], "has no commit")]);
    assert_eq!(pipeline.commits(), [None; PARTITIONS as usize]);
    let groups = pipeline.services.admin().inner().fetch_group_list(None, PATIENCE).unwrap();
    assert!(groups.groups().iter().all(|group| group.name() != pipeline.topic));
}

#[test]
fn what_cannot_be_inspected_is_a_failure_that_says_why_and_shows_no_secret() {
    let pipeline = Pipeline::new();
    let (table, database) = (pipeline.table(), &pipeline.services.name);
    send(&pipeline.producer(&[]), [pipeline.record(&click("1"))]);
    pipeline.start_engine();
    for (arguments, message) in [
        (&["--topic", &pipeline.services.topic("absent")][..], "Unknown topic"),
        (&["--table", &format!("{database}.queue")], "would consume its messages"),
        (&["--table", &format!("{table}' OR '1")], "there is no table `events' OR '1`"),
        (&["--table", &table, "--offset-column", "1; --"], "no column `1; --`"),
        (&["--table", &table, "--partition-column", "event"], "`event` is a String"),
    ] {
        assert_failed(pipeline.run(arguments), message);
    }
    let (_, server) = pipeline.services.clickhouse_url.rsplit_once('@').unwrap();
    let refused = pipeline.run(&[
        "--table",
        &table,
        "--clickhouse",
        &format!("http://weir:hunter2@{server}"),
    ]);
    assert!(!format!("{refused:?}").contains("hunter2"), "{refused:?}");
    assert_failed(refused, "Authentication failed");

    // The client's settings apply with --brokers too, and none of them can make it commit.
    let committing =
        pipeline.command(&[]).env("WEIR_KAFKA_CLIENT_ENABLE_AUTO_COMMIT", "true").output();
    assert_failed(committing.unwrap(), "`enable.auto.commit=true` is refused");
    assert_eq!(pipeline.run(&["--watch", "0s"]).status.code(), Some(2));
}
