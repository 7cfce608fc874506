//! An erasure holds when a database goes back to before it.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{IDS, SECRET, places_with};
use crate::harness::*;
use crate::persons::call;
use crate::services::{Services, wait_for};

const POSTGRES_TABLES: [&str; 4] = ["entities", "entity_positions", "documents", "leases"];
const CLICKHOUSE_TABLES: [&str; 2] = ["event_rows", "erased_ids"];

fn set(id: &str, properties: Value) -> String {
    call("$set", id, json!({"$set": properties}))
}

fn on_postgres(services: &Services, statement: &str) {
    services.postgres(&POSTGRES_TABLES.map(|it| statement.replace("{}", it)).join(";")).unwrap();
}

fn wait_until_done(weir: &Weir, repeats: u64) {
    until("the erasure is done", || {
        let list = weir.cli(&["person", "erasures"]);
        let order: Value = serde_json::from_str(list.lines().next()?).unwrap();
        (order["stage"] == "done" && order["repeats"].as_u64() >= Some(repeats)).then_some(())
    });
}

/// Until Kafka has dropped the person's changes and their tombstone, as it does after a day.
fn compact_changelog(weir: &Weir) {
    let (services, topic) = (weir.services(), weir.services().topic("identity"));
    let config = AlterConfig::new(ResourceSpecifier::Topic(&topic))
        .set("cleanup.policy", "compact")
        .set("max.message.bytes", "4194304")
        .set("delete.retention.ms", "1")
        .set("min.cleanable.dirty.ratio", "0")
        .set("segment.ms", "100");
    wait_for(services.admin().alter_configs([&config], &AdminOptions::new())).unwrap()[0]
        .as_ref()
        .unwrap();
    let mut round = 0;
    until("the changelog is compacted", || {
        // Only a segment that is closed is compacted, and only a write closes one.
        round += 1;
        weir.send(&[set("other", json!({"round": round}))]);
        let reader: BaseConsumer =
            services.kafka(&[("group.id", &topic), ("enable.partition.eof", "true")]);
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
        reader.assign(&start).unwrap();
        loop {
            match reader.poll(Duration::from_secs(5))? {
                Ok(change) if change.key().unwrap().ends_with(SECRET.as_bytes()) => return None,
                Ok(_) => {}
                Err(KafkaError::PartitionEOF(_)) => return Some(()),
                Err(error) => panic!("{error}"),
            }
        }
    });
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn a_postgres_backup_from_before_an_erasure_and_its_tombstones_brings_nobody_back() {
    let mut weir = Weir::in_cluster().with("IDENTITY_PARTITIONS", "1").started();
    let services = weir.services().clone();
    weir.send(&[set(SECRET, json!({"city": "zq-secret-town"}))]);
    weir.cli(&["overflow", "force", "zq-secret"]);
    until("PostgreSQL has them", || {
        places_with(&weir, "zq-secret-town").contains("weir_entities").then_some(())
    });
    on_postgres(&services, "CREATE TABLE backup_{} AS TABLE weir_{}");
    // An erasure would rightly wait for the node whose directory is lost below.
    services.postgres("DELETE FROM backup_documents WHERE key LIKE 'nodes/%'").unwrap();
    let restore =
        || on_postgres(&services, "DELETE FROM weir_{}; INSERT INTO weir_{} TABLE backup_{}");
    let assert_erased =
        |weir: &Weir| weir.assert_fails(&["person", "show", SECRET], "no event has");
    weir.cli(&["person", "erase", SECRET, "--yes"]);
    compact_changelog(&weir);

    println!("it is restored while Weir is stopped");
    weir.stop_gently();
    restore();
    weir.launch();
    until("persons can be read", || {
        weir.run(&["person", "show", "other"]).status.success().then_some(())
    });
    assert_erased(&weir);
    wait_until_done(&weir, 1);
    assert_eq!(places_with(&weir, SECRET), [].into());

    println!("it is restored while Weir runs");
    restore();
    wait_until_done(&weir, 2);
    assert_erased(&weir);

    println!("the data directory is lost too");
    weir.stop_gently();
    restore();
    let weir = Weir::on(&services).with("IDENTITY_PARTITIONS", "1").started();
    wait_until_done(&weir, 1);
    assert_erased(&weir);
    weir.write("old", format!("event,distinct_id,timestamp\nold,{SECRET},2020-01-01"));
    weir.cli(&["import", "old"]);
    assert_eq!(places_with(&weir, SECRET), [].into());
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn a_clickhouse_backup_from_before_an_erasure_brings_nobody_back() {
    let mut weir = Weir::in_cluster().started();
    let services = weir.services().clone();
    let on_tables = |statement: &str| {
        for table in CLICKHOUSE_TABLES.into_iter().chain(["profile_rows"]) {
            services.clickhouse(&statement.replace("{}", table));
        }
    };
    weir.send(&[set(SECRET, json!({"city": "Bonn"})), set("other", json!({"city": "Köln"}))]);
    weir.wait_for_rows("SELECT count(*) FROM persons", json!([[2]]));
    weir.accounts();
    on_tables("CREATE TABLE db.backup_{} AS db.{};\nINSERT INTO db.backup_{} SELECT * FROM db.{}");
    weir.cli(&["person", "erase", SECRET, "--yes"]);
    weir.stop_gently();
    on_tables("EXCHANGE TABLES db.{} AND db.backup_{};\nDROP TABLE db.backup_{}");
    weir.launch();
    weir.wait_for_rows(IDS, json!([["other"]]));
    assert_eq!(weir.values("SELECT distinct_ids FROM persons"), json!([[["other"]]]));
}

#[test]
fn an_embedded_store_that_lay_unused_is_erased_when_it_is_used_again() {
    let (mut weir, services) = (Weir::start(), Services::shared());
    weir.send(&[set(SECRET, json!({"city": "Bonn"})), set("other", json!({}))]);
    weir.accounts();
    weir.set("CLICKHOUSE_URL", &services.clickhouse_url);
    weir.set("CLICKHOUSE_DATABASE", &services.name);
    weir.restart();
    assert!(weir.cli(&["person", "erase", SECRET, "--yes"]).contains("store was not searched"));
    weir.set("CLICKHOUSE_URL", "");
    weir.restart();
    weir.wait_for_rows(IDS, json!([["other"]]));
    weir.assert_fails(&["person", "show", SECRET], "no event has");
}
