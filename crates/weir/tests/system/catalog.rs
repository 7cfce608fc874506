//! The names of events and properties.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use weir_core::{Event, Timestamp};
use weir_log::kafka::{KafkaLog, KafkaOptions};
use weir_pipeline::catalog::{Catalog, CatalogOptions, topic};
use weir_store::summaries::Summaries;
use weir_store_clickhouse::ClickHouseStore;

use crate::conformance::log::positions;
use crate::harness::*;
use crate::persons::call;
use crate::services::{Services, wait_for};

crate::in_every_mode!(
    names_are_listed_with_their_types_and_a_change_of_type_is_reported_with_its_sdk,
    a_sender_that_invents_names_hits_the_cap_and_its_events_are_stored_whole,
);

fn sent_by(version: &str, mut properties: Value) -> String {
    (properties["$lib"], properties["$lib_version"]) = ("web".into(), version.into());
    call("paid", "u", properties)
}

fn names_are_listed_with_their_types_and_a_change_of_type_is_reported_with_its_sdk(weir: Weir) {
    let mut weir = weir.with("CATALOG_PRECISION", "1s").started();
    weir.send(&[sent_by("1.0", json!({"total": 7, "coupon": null, "it's \"é\"": [1]}))]);
    let first = time(&weir.events()[0]["received_at"]);
    weir.stop(rustix::process::Signal::KILL);
    weir.launch();
    weir.send(&[sent_by("2.0", json!({"total": "7", "coupon": "A"}))]);
    weir.send(&[sent_by("3.0", json!({"total": "8"}))]);
    weir.wait_for_rows(
        "SELECT name, types, types_first_sdk FROM property_definitions WHERE name NOT LIKE '$%' ORDER BY name",
        json!([
            ["coupon", ["null", "string"], ["web 1.0", "web 2.0"]],
            ["it's \"é\"", ["array"], ["web 1.0"]],
            ["total", ["number", "string"], ["web 1.0", "web 2.0"]],
        ]),
    );
    let paid = until("last_seen moves", || {
        weir.send(&[sent_by("3.0", json!({}))]);
        weir.sql("SELECT * FROM event_definitions WHERE last_seen > first_seen").pop()
    });
    assert_eq!(
        (text(&paid["name"]), text(&paid["first_sdk"]), time(&paid["first_seen"])),
        ("paid", "web 1.0", first)
    );

    let changes = until("the change shows", || {
        Some(weir.status()["catalog"]["type_changes"].clone()).filter(|it| it != &json!([]))
    });
    assert_eq!(column(changes.as_array().unwrap(), "property"), ["total"]);
    for command in ["status", "doctor"] {
        let said = String::from_utf8(weir.run(&[command]).stdout).unwrap();
        assert!(
            said.contains("`total` in project `default` was number, and came as string")
                && said.contains("from web 2.0"),
            "{said}"
        );
    }
    weir.cli(&["project", "create", "other"]);
    for table in ["event_definitions", "property_definitions", "event_counts"] {
        let rows = |project| {
            weir.cli(&[
                "sql",
                &format!("SELECT * FROM {table}"),
                "--project",
                project,
                "--format",
                "json",
            ])
        };
        assert_eq!(
            [rows("default").is_empty(), rows("other").is_empty()],
            [false, true],
            "{table}"
        );
    }
}

fn a_sender_that_invents_names_hits_the_cap_and_its_events_are_stored_whole(weir: Weir) {
    let mut weir = weir.with("CATALOG_MAX_NAMES", "20").started();
    let invent = |numbers: std::ops::Range<u32>| {
        Vec::from_iter(numbers.map(|n| sent_by("6.6", json!({format!("junk-{n}"): n}))))
    };
    let types_of_total = "SELECT types FROM property_definitions WHERE name = 'total'";
    weir.send(&[sent_by("1.0", json!({"total": 7, "n".repeat(257): 1}))]);
    weir.wait_for_rows(types_of_total, json!([[["number"]]]));
    weir.send(&invent(0..500));
    let unlisted = until("both limits show", || {
        weir.status()["catalog"]["unlisted"].as_array().filter(|it| it.len() == 2).cloned()
    });
    assert_eq!(
        [column(&unlisted, "reason"), column(&unlisted, "first_sdk")],
        [["over_cap", "too_long"], ["web 6.6", "web 1.0"]]
    );
    assert!(weir.cli(&["status"]).contains("property names past catalog.max_names"));
    assert!(weir.metric("weir_catalog_sent_records_total") < 200.0);

    // The new process meets the invented names first.
    weir.restart();
    weir.send(&invent(500..600));
    until("a listed name is still watched", || {
        weir.send(&[sent_by("1.0", json!({"total": true}))]);
        (weir.values(types_of_total) == json!([[["number", "boolean"]]])).then_some(())
    });
    assert_eq!(weir.values("SELECT count(*) FROM property_definitions"), json!([[20]]));
    let rows = weir.events();
    assert!((0..600).all(|n| {
        rows.iter().any(|row| text(&row["properties"]).contains(&format!("\"junk-{n}\":{n},")))
    }));

    assert_eq!(weir.cli(&["catalog", "forget", "junk-"]), "Forgot 16 names.\n");
    until("there is space again", || {
        weir.send(&[sent_by("1.0", json!({"coupon": "A"}))]);
        weir.sql("SELECT * FROM property_definitions WHERE name = 'coupon'").pop()
    });
}

#[test]
fn a_catalog_that_cannot_be_written_holds_up_no_event_alerts_and_catches_up() {
    let weir = Weir::in_cluster().started();
    weir.accounts();
    weir.services().clickhouse("ALTER TABLE db.definition_rows ADD CONSTRAINT closed CHECK 0");
    weir.send(&[event("paid", "")]);
    weir.wait_for_problem("Weir fails at updating the catalog");
    assert_eq!(weir.accounts(), [1, 0, 0, 0]);
    weir.services().clickhouse("ALTER TABLE db.definition_rows DROP CONSTRAINT closed");
    weir.wait_for_rows("SELECT name FROM event_definitions", json!([["paid"]]));
}

const MINUTES: u64 = 8;
const EVENTS_A_MINUTE: u64 = 6_000;

/// For each event: what the first pass sends, which a single pass would write, and what the
/// second writes.
async fn records_per_event(services: &Services, instances: usize) -> [f64; 2] {
    let options = KafkaOptions { partitions: 12, ..services.kafka_options() };
    let log =
        Arc::new(KafkaLog::open(options, vec![topic()], &mut Registry::default()).await.unwrap());
    let store = ClickHouseStore::new(
        services.clickhouse_options(),
        "log".into(),
        None,
        &mut Registry::default(),
    );
    let (store, mut registry, stopping) =
        (Arc::new(store.unwrap().summaries()), Registry::default(), CancellationToken::new());
    let options = CatalogOptions { max_names: 10_000, precision: Duration::from_secs(60) };
    let catalogs = Vec::from_iter(
        (0..instances)
            .map(|_| Arc::new(Catalog::new(log.clone(), store.clone(), options, &mut registry))),
    );
    let readers = Vec::from_iter(catalogs.iter().cloned().map(|catalog| {
        let (runtime, stopping) = (tokio::runtime::Handle::current(), stopping.clone());
        std::thread::spawn(move || runtime.block_on(catalog.run_second_pass(&stopping)))
    }));

    let mut random = fastrand::Rng::with_seed(7);
    for minute in 0..MINUTES {
        let mut skewed = |count: f64| (count * random.f64().powi(3)) as u32;
        let texts = Vec::from_iter((0..EVENTS_A_MINUTE).map(|_| {
            (
                format!("event-{}", skewed(50.0)),
                json!({format!("a{}", skewed(300.0)): 1, format!("b{}", skewed(300.0)): ""})
                    .to_string(),
            )
        }));
        let events = Vec::from_iter((0..).zip(&texts).map(|(index, (name, properties))| {
            let received_at = Timestamp((minute * 60_000_000 + index * 1_000) as i64);
            Event {
                project: "shop",
                name,
                properties,
                received_at,
                ..crate::conformance::store::event(0, 1)
            }
        }));
        join_all(
            catalogs
                .iter()
                .enumerate()
                .map(|(index, it)| it.observe(events.iter().skip(index).step_by(instances))),
        )
        .await;
        let is_drained = async || positions(&*log).await.iter().all(|it| it.committed == it.end);
        let drained = tokio::time::timeout(Duration::from_secs(120), async {
            while !is_drained().await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        drained.await.unwrap();
    }
    stopping.cancel();
    readers.into_iter().for_each(|reader| reader.join().unwrap());
    assert_eq!(store.definitions(&["shop"]).await.unwrap().len(), 650);

    let mut metrics = String::new();
    prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
    let sum = |series: &str| {
        metrics
            .lines()
            .filter_map(|it| it.strip_prefix(series)?.trim().parse::<f64>().ok())
            .sum::<f64>()
    };
    ["catalog_sent_records_total", "catalog_written_records_total"]
        .map(|it| sum(it) / sum("catalog_events_total"))
}

#[test]
fn twelve_aggregators_write_no_more_than_one_and_a_single_pass_would() {
    let [[alone, one], [single_pass, twelve]] =
        [1, 12].map(|instances| wait_for(records_per_event(&Services::shared(), instances)));
    println!(
        "records per event with 1 and 12: {alone:.3} and {single_pass:.3} sent, {one:.3} and {twelve:.3} written"
    );
    assert!((0.9..=1.1).contains(&(twelve / one)), "{twelve} against {one}");
    assert!(single_pass > 3.0 * one, "{single_pass} against {one}");
}
