//! What the layout of `event_rows` promises: no duplicate, and work only where the rows are.

use std::sync::Arc;

use serde_json::json;
use weir_core::{Clock, Event, Frontier, Record, SystemClock, Timestamp, Topic};
use weir_store::Removal;

use crate::conformance::store::{Place, Rig, event};
use crate::harness::*;
use crate::services::{Services, wait_for};

const DAY: i64 = 86_400_000_000;

fn open() -> (Arc<Services>, Rig) {
    let services = Services::shared();
    (services.clone(), Place::ClickHouse(services).open(Frontier::new()))
}

#[test]
fn of_two_writers_with_copies_that_would_both_show_only_one_inserts() {
    let (services, mut rig) = open();
    let mut other = Place::ClickHouse(services.clone()).open(Frontier::new());
    let firsts = [0, 1, 2, 3].map(|number| event(number, 5 * DAY));
    let copies = [
        Event { timestamp: Timestamp(3 * DAY), ..firsts[0] },
        Event { received_at: Timestamp(6 * DAY), ..firsts[1] },
        Event { name: "renamed", ..firsts[2] },
        firsts[3],
    ];
    let [firsts, copies] = [firsts, copies].map(|it| it.map(Record::Event));
    wait_for(async {
        rig.counts().await;
        // Each looks for rows before the other's insert can have landed.
        services.clickhouse("ALTER TABLE db.event_rows ADD CONSTRAINT slow CHECK sleep(2) = 0");
        let (events, overflow) = (Topic::events(), Topic::new("overflow"));
        tokio::join!(rig.write(&events, 0, &firsts), other.write(&overflow, 0, &copies));
        assert_eq!(services.clickhouse("SELECT count() FROM db.events"), "4");
        rig.committed.extend(other.committed.clone());
        assert_eq!(rig.counts().await, [4, 4, 0]);
    });
}

#[test]
fn a_copy_with_another_day_name_or_id_gets_no_row_or_is_hidden_if_a_claim_has_expired() {
    let (services, mut rig) = open();
    let firsts = [0, 1, 2].map(|number| event(number, 5 * DAY));
    let copies = [
        Event { timestamp: Timestamp(3 * DAY), ..firsts[0] },
        Event { name: "renamed", received_at: Timestamp(6 * DAY), ..firsts[1] },
        Event { distinct_id: "other", ..firsts[2] },
    ];
    let shown = || {
        services
            .clickhouse("SELECT count(), countIf(origin_topic = 'events') FROM db.placed_events")
    };
    wait_for(async {
        rig.write(&Topic::events(), 0, &firsts.map(Record::Event)).await;
        rig.write(&Topic::events(), 3, &copies.map(Record::Event)).await;
        assert_eq!(services.clickhouse("SELECT count() FROM db.event_rows"), "3");

        // A writer that looks for the keys before the first insert has landed finds none.
        services.clickhouse("ALTER TABLE db.event_rows DETACH PARTITION ('1970-01-06', 0)");
        rig.write(&Topic::new("overflow"), 0, &copies.map(Record::Event)).await;
        services.clickhouse("ALTER TABLE db.event_rows ATTACH PARTITION ('1970-01-06', 0)");
        rig.store.seal(&rig.committed).await.unwrap();
        assert_eq!((&*shown(), rig.counts().await), ("3\t3", [3, 6, 0]));
        services.clickhouse("OPTIMIZE TABLE db.event_rows FINAL");
        assert_eq!(shown(), "3\t3");
    });
}

#[test]
fn a_record_that_a_worker_changes_otherwise_when_it_comes_again_keeps_its_first_row() {
    let (services, mut rig) = open();
    let firsts = [0, 1, 2, 3].map(|number| event(number, 5 * DAY));
    let again = [
        Event { timestamp: Timestamp(3 * DAY), ..firsts[0] },
        Event { name: "renamed", ..firsts[1] },
        Event { distinct_id: "other", ..firsts[2] },
        firsts[3],
    ];
    wait_for(async {
        rig.counts().await;
        services.clickhouse("SYSTEM STOP MERGES db.event_rows");
        rig.write(&Topic::events(), 0, &firsts.map(Record::Event)).await;
        rig.write(&Topic::events(), 0, &again.map(Record::Event)).await;
        assert_eq!(rig.counts().await, [4, 0, 0]);
    });
    // The unchanged one is inserted again, in case its first insert lacked its quorum.
    let rows = "SELECT (SELECT count() FROM db.events), count() FROM db.event_rows";
    assert_eq!(services.clickhouse(rows), "4\t5");
}

#[test]
fn an_erasure_takes_the_persons_hidden_copy_of_somebody_elses_event() {
    let weir = Weir::in_cluster().started();
    weir.send(&[json!({"event": "e", "distinct_id": "zq-victim"}).to_string()]);
    weir.accounts();
    let services = weir.services();
    services.clickhouse(
        "INSERT INTO db.event_rows SELECT * REPLACE ('winner' AS distinct_id, generateUUIDv4() AS derived_person_id, version + 1 AS version)
         FROM (SELECT * FROM db.event_rows WHERE distinct_id = 'zq-victim');
         INSERT INTO db.event_rows SELECT * REPLACE (1 AS is_deleted) FROM db.event_rows WHERE distinct_id = 'zq-victim'",
    );
    weir.cli(&["person", "erase", "zq-victim", "--yes"]);
    let ids = "SELECT DISTINCT distinct_id FROM db.event_rows WHERE project != ''";
    until("only the other is left", || (services.clickhouse(ids) == "winner").then_some(()));
    assert_eq!(weir.values("SELECT distinct_id FROM events"), json!([["winner"]]));
}

#[test]
fn the_copy_of_a_rejected_event_is_not_counted_as_a_duplicate() {
    let (services, mut rig) = open();
    wait_for(async {
        rig.counts().await;
        services.clickhouse("ALTER TABLE db.event_rows ADD CONSTRAINT odd CHECK toUnixTimestamp64Micro(received_at) != 1");
        rig.write(&Topic::events(), 0, &[1, 1, 2, 3].map(|copy| Record::Event(event(0, copy))))
            .await;
        assert_eq!(rig.counts().await, [1, 1, 2]);
    });
}

#[test]
fn retention_drops_whole_days_and_counts_their_events() {
    let (services, mut rig) = open();
    let records =
        Vec::from_iter((0..9).map(|it| Record::Event(event(it, (5 + it as i64 / 3) * DAY))));
    let expire = async |rig: &Rig, days| {
        let removal = Removal::Expired { events: Some(Timestamp(days * DAY)), items: None };
        rig.store.remove(removal, &rig.committed).await.unwrap().events
    };
    let mutations = format!(
        "SELECT count() FROM system.mutations WHERE database = '{}' AND table = 'event_rows'",
        services.name
    );
    wait_for(async {
        rig.write(&Topic::events(), 0, &records).await;
        rig.write(&Topic::events(), 0, &records).await;
        rig.store.seal(&rig.committed).await.unwrap();
        services.clickhouse(
            "ALTER TABLE db.receipts DELETE WHERE origin_offset < 5 SETTINGS mutations_sync = 1",
        );
        assert_eq!((expire(&rig, 6).await, &*services.clickhouse(&mutations)), (3, "0"));
        // This day still has a receipt, which must say that its row has expired.
        assert_eq!((expire(&rig, 7).await, &*services.clickhouse(&mutations)), (3, "1"));
        assert_eq!(
            services.clickhouse(
                "SELECT DISTINCT origin_offset FROM db.receipts WHERE reason = 'retention'"
            ),
            "5"
        );
        let tally = rig.store.tally(&rig.committed).await.unwrap();
        assert_eq!(
            [tally.stored, tally.expired.events, rig.store.recount().await.unwrap()],
            [9, 6, 9]
        );
    });
    assert_eq!(services.clickhouse("SELECT count() FROM db.events"), "3");
}

#[test]
fn an_erasure_rewrites_only_the_day_that_has_the_person() {
    let weir = Weir::in_cluster().started();
    let item = |days: i64, user: &str| json!({"event": "e", "distinct_id": user, "timestamp": Timestamp(SystemClock.now().0 - days * DAY)});
    let batch = Vec::from_iter((1..10).map(|days| item(days, "ann")).chain([item(4, "gone")]));
    let import = json!({"api_key": KEY, "historical_migration": true, "batch": batch});
    assert_eq!(weir.post("/batch/", import.to_string()).status, 200);
    assert_eq!(weir.accounts(), [10, 0, 0, 0]);
    let services = weir.services();
    let theirs =
        services.clickhouse("SELECT _partition_id FROM db.event_rows WHERE distinct_id = 'gone'");
    assert_eq!(
        services.clickhouse("SELECT uniq(_partition_id) FROM db.event_rows WHERE project != ''"),
        "9"
    );
    weir.cli(&["person", "erase", "gone", "--yes"]);
    let changed = format!(
        "SELECT DISTINCT extract(command, 'IN PARTITION ID .([0-9-]+)') FROM system.mutations
         WHERE database = '{}' AND table = 'event_rows'",
        services.name
    );
    assert_eq!(services.clickhouse(&changed), theirs);
    assert_eq!((weir.accounts(), weir.erased()), ([9, 0, 0, 0], 1));
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn a_past_day_becomes_one_part_and_today_is_left_to_clickhouse() {
    let weir = Weir::in_cluster().started();
    weir.accounts();
    let services = weir.services();
    // ClickHouse does not merge parts of such different sizes by itself.
    for rows in [20_000, 1] {
        services.clickhouse(&format!(
            "INSERT INTO db.event_rows (identity, project, received_at)
             SELECT rand64(), 'shop', now() - 86400 * arrayJoin([0, 2]) FROM numbers({rows})"
        ));
    }
    let parts = "SELECT groupArray(parts) FROM (
        SELECT uniq(_part) AS parts FROM db.event_rows WHERE project = 'shop' GROUP BY _partition_id ORDER BY _partition_id)";
    assert_eq!(services.clickhouse(parts), "[2,2]");
    until("it is compacted", || (services.clickhouse(parts) == "[1,2]").then_some(()));
}

#[test]
fn a_query_for_a_day_an_id_or_a_project_reads_a_small_part_of_the_table() {
    let (services, rig) = open();
    wait_for(rig.counts());
    services.clickhouse(
        "INSERT INTO db.event_rows (identity, project, event, distinct_id, timestamp, received_at)
         SELECT number, if(number % 997 = 0, 'small', 'shop'), toString(number % 5), toString(intDiv(number, 7) % 9000),
             toDateTime('2026-01-01', 'UTC') + number * 4 AS at, at FROM numbers(200000)",
    );
    for condition in [
        "project = 'shop' AND event = '1' AND timestamp >= '2026-01-03' AND timestamp < '2026-01-04'",
        "project = 'shop' AND distinct_id = '77'",
        "project = 'small'",
    ] {
        let sql = format!(
            "SELECT count() > 0 FROM db.events WHERE {condition} SETTINGS max_rows_to_read = 12000"
        );
        assert_eq!(services.clickhouse(&sql), "1");
    }
}

#[test]
fn a_table_that_drops_repeated_blocks_takes_a_lost_row_again() {
    let (services, mut rig) = open();
    wait_for(async {
        rig.counts().await;
        services.clickhouse(
            "ALTER TABLE db.event_rows MODIFY SETTING non_replicated_deduplication_window = 100",
        );
        for _ in 0..2 {
            services.clickhouse(
                "ALTER TABLE db.event_rows DELETE WHERE event = 'paid' SETTINGS mutations_sync = 1",
            );
            rig.write(&Topic::events(), 0, &[Record::Event(event(0, 1))]).await;
            assert_eq!(rig.counts().await, [1, 0, 0]);
        }
    });
}
