use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_core::{
    DedupKey, Event, Frontier, Loss, PartitionId, Record, Rejected, SystemClock, Timestamp, Topic,
    Warnings, derived_person_id, uuid_from_parts,
};
use weir_fs::OsFs;
use weir_identity::follower::EmbeddedFollower;
use weir_query::{ClickHouseRunner, Runner};
use weir_store::sql::{Engine, Limits, Queries, Query};
use weir_store::{Batch, DropKind, DroppedEvent, Entry, Quarantined, Store};
use weir_store_clickhouse::{ClickHouseSql, ClickHouseStore};
use weir_store_parquet::ParquetStore;
use weir_store_parquet::summaries::EmbeddedSummaries;

use crate::harness::time;
use crate::services::{Services, wait_for};

pub enum Place {
    Parquet(TempDir),
    ClickHouse(Arc<Services>),
}

pub struct Rig {
    pub store: Arc<dyn Store>,
    queries: Arc<Queries>,
    /// As far as anything was written.
    pub committed: Frontier,
}

impl Place {
    pub fn open(&self, committed: Frontier) -> Rig {
        let (registry, day) = (&mut Registry::default(), Duration::from_secs(86_400));
        let spill = weir_query::SpillOptions { dir: "".into(), max_bytes: 0, reserve_bytes: 0 };
        let program = env!("CARGO_BIN_EXE_weir").into();
        let worker = weir_query::Worker { program, argument: "query-worker", spill };
        let (store, engine): (Arc<dyn Store>, Box<dyn Engine>) = match self {
            Self::Parquet(dir) => {
                let store = ParquetStore::open(
                    Arc::new(OsFs),
                    Arc::new(SystemClock),
                    dir.path(),
                    day,
                    registry,
                );
                let store = Arc::new(store.unwrap());
                let persons = Arc::new(EmbeddedFollower::new(dir.path().join("persons.redb"), ""));
                let summaries = Arc::new(EmbeddedSummaries::new(dir.path().join("summaries.redb")));
                let windows = weir_core::Windows { size: day, lateness: day };
                (
                    store.clone(),
                    Box::new(Runner {
                        erasures: Default::default(),
                        store,
                        persons,
                        summaries,
                        windows,
                        worker,
                    }),
                )
            }
            Self::ClickHouse(services) => {
                let options = services.clickhouse_options();
                let sql = Box::new(ClickHouseRunner {
                    server: ClickHouseSql::new(&options).unwrap(),
                    worker,
                });
                (
                    Arc::new(ClickHouseStore::new(options, "log".into(), None, registry).unwrap()),
                    sql,
                )
            }
        };
        let limits = Limits { memory_bytes: 1 << 30, time: day, concurrent: 1 };
        Rig { store, queries: Arc::new(Queries::new(engine, limits)), committed }
    }
}

impl Rig {
    pub async fn write(&mut self, topic: &Topic, first: u64, records: &[Record<'_>]) {
        let entries =
            (first..).zip(records).map(|(offset, it)| Entry { partition: 1, offset, record: *it });
        self.store.write(&Batch::of(topic, &Vec::from_iter(entries))).await.unwrap();
        let end = self.committed.entry(topic.clone()).or_default().entry(1).or_default();
        *end = (first + records.len() as u64).max(*end);
    }

    /// Stored, duplicate and quarantined.
    pub async fn counts(&self) -> [u64; 3] {
        let tally = self.store.tally(&self.committed).await.unwrap();
        assert_eq!(tally.covered, self.committed);
        [tally.stored, tally.duplicate, tally.quarantined]
    }

    /// The names of the columns, and then the rows.
    async fn select(&self, sql: &str) -> Vec<Value> {
        let answer = self.queries.clone().run(Query { sql: sql.into(), ..Query::default() });
        let text = answer.collect::<Vec<_>>().await.concat();
        let mut lines: Vec<Value> =
            serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect();
        lines.retain(|line| line.get("types").is_none());
        assert_eq!(lines.pop(), Some(json!({"rows": lines.len().saturating_sub(1)})));
        lines
    }
}

/// Copies of one number differ in `received_at`, which is `copy` microseconds.
pub fn event(number: u64, copy: i64) -> Event<'static> {
    let uuid = uuid_from_parts(&[&number.to_le_bytes()]);
    Event {
        received_at: Timestamp(copy),
        project: "shop",
        key_name: "web",
        dedup_key: DedupKey::of("shop", uuid, "paid", "user-1", None),
        uuid,
        timestamp: Timestamp(number as i64),
        name: "paid",
        distinct_id: "user-1",
        ..Event::BLANK
    }
}

const JUNK: Record = Record::Rejected(Rejected {
    received_at: Timestamp(0),
    project: "shop",
    key_name: "web",
    source: "segment",
    reason: "not_an_object",
    detail: "a number",
    original: b"7\xff",
    request: r#"{"sent_at":null}"#,
});

async fn the_tables_have_the_same_columns_and_values(place: &Place) {
    let (mut rig, warnings) =
        (place.open(Frontier::new()), Warnings::INVALID_UTF8 | Warnings::FUTURE_TIMESTAMP);
    let sent = Event {
        client_timestamp: Some(Timestamp(-3)),
        warnings,
        reference_version: 7,
        properties: r#"{"a": "/"}"#,
        ..event(1, 2)
    };
    rig.write(&Topic::events(), 0, &[Record::Event(sent), JUNK]).await;

    let events = rig.select("SELECT * FROM events").await;
    let names = "project uuid event distinct_id person_id timestamp client_timestamp received_at properties warnings key_name reference_data_version";
    let row = json!([
        "shop",
        sent.uuid,
        "paid",
        "user-1",
        derived_person_id("shop", "user-1"),
        "1970-01-01T00:00:00.000001Z",
        "1969-12-31T23:59:59.999997Z",
        "1970-01-01T00:00:00.000002Z",
        sent.properties,
        ["invalid_utf8", "future_timestamp"],
        "web",
        7,
    ]);
    assert_eq!(events, [json!({"columns": Vec::from_iter(names.split(' '))}), row]);

    let mut quarantine = rig.select("SELECT * FROM quarantine").await;
    assert_eq!(time(&quarantine[1][2].take()), Timestamp(0));
    let names = "id project received_at key_name source reason detail original original_bytes";
    let row = json!([
        "events/1/1",
        "shop",
        null,
        "web",
        "segment",
        "not_an_object",
        "a number",
        "7\u{fffd}",
        "37ff"
    ]);
    assert_eq!(quarantine, [json!({"columns": Vec::from_iter(names.split(' '))}), row]);
}

async fn every_table_has_its_declared_columns(place: &Place) {
    let rig = place.open(Frontier::new());
    // ClickHouse gets its tables at the first call.
    rig.store.tally(&Frontier::new()).await.unwrap();
    for (table, columns) in weir_core::tables::user_tables() {
        let names = Vec::from_iter(columns.iter().map(|column| column.name));
        let answer = rig.select(&format!("SELECT * FROM {table} LIMIT 0")).await;
        assert_eq!(answer, [json!({"columns": names})], "{table}");
    }
}

async fn copies_replays_seals_and_restarts_agree_with_a_model(place: &Place) {
    let (mut rig, mut rng) = (place.open(Frontier::new()), fastrand::Rng::with_seed(5));
    let mut logs = [(Topic::events(), Vec::new()), (Topic::historical(), Vec::new())];
    let (mut first_copies, mut expected) = (BTreeMap::new(), [0; 3]);
    for _ in 0..25 {
        let (topic, log) = &mut logs[rng.usize(..2)];
        // From before the end, as after a lost reply or a crash before the commit.
        let first = rng.usize(log.len().saturating_sub(6)..=log.len());
        for _ in 0..rng.usize(1..8) {
            let (number, copy) = (rng.u64(..45), rng.i64(..) & 0xffff_ffff);
            let outcome = if number >= 40 {
                2
            } else {
                usize::from(*first_copies.entry(number).or_insert(copy) != copy)
            };
            log.push(if outcome == 2 { JUNK } else { Record::Event(event(number, copy)) });
            expected[outcome] += 1;
        }
        rig.write(topic, first as u64, &log[first..]).await;
        match rng.u8(..4) {
            0 => rig.store.seal(&rig.committed).await.unwrap(),
            1 => rig = place.open(rig.committed.clone()),
            _ => {}
        }
        assert_eq!(rig.counts().await, expected);
    }
    let rows = rig.select("SELECT timestamp, received_at FROM events ORDER BY 1").await;
    let rows =
        Vec::from_iter(rows[1..].iter().map(|row| (time(&row[0]).0 as u64, time(&row[1]).0)));
    assert_eq!(rows, Vec::from_iter(first_copies));
    assert_eq!(rig.select("SELECT count(*) FROM quarantine").await[1], json!([expected[2]]));
}

async fn a_loss_is_remembered_once_and_explains_nothing(place: &Place) {
    let (topic, rig) = (Topic::events(), place.open(Frontier::new()));
    let place_in_log = PartitionId { topic: topic.clone(), partition: 1 };
    let losses = [Loss { place: place_in_log, offsets: 0..9, cause: "it's gone".into() }];
    for _ in 0..2 {
        rig.store.write(&Batch { losses: &losses, ..Batch::of(&topic, &[]) }).await.unwrap();
    }
    let rig = place.open([(topic, [(1, 9)].into())].into());
    assert_eq!(rig.store.tally(&rig.committed).await.unwrap().losses, losses);
    assert_eq!(rig.counts().await, [0; 3]);
}

async fn drops_and_releases_count_once_and_outlive_a_seal(place: &Place) {
    let (topic, mut rig) = (Topic::events(), place.open(Frontier::new()));
    rig.write(&topic, 0, &[JUNK; 3]).await;
    let event = |offset, outcome| DroppedEvent {
        partition: 1,
        offset,
        dedup_key: DedupKey(7),
        outcome,
        reason: "r",
    };
    let dropped =
        [event(5, DropKind::Filtered), event(4, DropKind::Retried), event(3, DropKind::Filtered)];
    let place_in_log = PartitionId { topic: topic.clone(), partition: 1 };
    let item = |offset, at| Quarantined {
        offset,
        place: place_in_log.clone(),
        received_at: Timestamp(at),
    };
    rig.committed.insert(topic.clone(), [(1, 6)].into());
    for _ in 0..2 {
        rig.store.write(&Batch { dropped: &dropped, ..Batch::of(&topic, &[]) }).await.unwrap();
        rig.store
            .release(&[item(0, 0), item(0, 0), item(1, 9), item(2, 0), item(8, 0)])
            .await
            .unwrap();
        let it = rig.store.tally(&rig.committed).await.unwrap();
        assert_eq!(
            [it.filtered, it.retried, it.quarantined, it.replayed, it.duplicate],
            [2, 1, 1, 2, 0]
        );
        rig.store.seal(&rig.committed).await.unwrap();
    }
    assert_eq!(rig.select("SELECT id FROM quarantine").await[1..], [json!(["events/1/1"])]);
}

macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        mod parquet {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::Parquet(tempfile::tempdir().unwrap()))) })*
        }
        mod clickhouse {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::ClickHouse(Services::shared()))) })*
        }
    };
}

on_every_store!(
    the_tables_have_the_same_columns_and_values,
    every_table_has_its_declared_columns,
    copies_replays_seals_and_restarts_agree_with_a_model,
    a_loss_is_remembered_once_and_explains_nothing,
    drops_and_releases_count_once_and_outlive_a_seal,
);
