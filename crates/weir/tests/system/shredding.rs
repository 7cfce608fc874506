//! Properties as columns, in the real binary.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::persons::{call, identify, send_in_turn};

/// More than the store leaves as text.
const ENOUGH: usize = 4_200;

fn wait_until_shredded(weir: &Weir) {
    until("the events are shredded", || {
        let manifest = fs::read_to_string(weir.data("store/manifest.json")).unwrap();
        manifest.contains(r#""form":"shredded""#).then_some(())
    });
}

/// Has the stored events shredded, however few they are: with others, which are then deleted.
pub fn shred_events(weir: &Weir) {
    weir.send(&vec![event("filler", ""); ENOUGH]);
    wait_until_shredded(weir);
    weir.cli(&["events", "delete", "--event", "filler", "--yes"]);
    wait_until_shredded(weir);
}

fn order(n: usize) -> String {
    let text = format!(
        r#"{{"n": {n}, "total":1.0,"k{n}":1e400, "cart" : {{"sku":"s\u0031","u{}":null}}}}"#,
        n % 7
    );
    format!(r#"{{"event":"paid","distinct_id":"u{}","properties":{text}}}"#, n % 7)
}

fn with_shredded_orders(weir: Weir) -> Weir {
    let weir = weir.without_canaries().started();
    weir.send(&Vec::from_iter((0..ENOUGH).map(order)));
    wait_until_shredded(&weir);
    weir
}

fn plan_of(weir: &Weir, sql: &str) -> String {
    weir.values(&format!("EXPLAIN ANALYZE {sql}")).to_string()
}

#[test]
fn the_text_stays_and_a_query_reads_only_its_paths_and_row_groups() {
    let weir = with_shredded_orders(Weir::new());
    let one = weir.sql("SELECT properties FROM events WHERE properties->>'k9' IS NOT NULL");
    let sent = order(9);
    assert!(
        text(&one[0]["properties"])
            .starts_with(&sent[sent.find(r#"{"n""#).unwrap()..sent.len() - 2]),
        "{one:?}"
    );
    let paths = "SELECT count(*), sum((properties->>'n')::int), min(properties->>'total')
        FROM (SELECT * FROM events) AS e WHERE properties#>>'{cart,sku}' = 's1' AND properties @> '{\"total\": 1}'";
    assert_eq!(weir.values(paths), json!([[ENOUGH, ENOUGH * (ENOUGH - 1) / 2, "1.0"]]));
    assert!(
        !plan_of(&weir, paths).contains("properties,")
            && !plan_of(&weir, paths).contains("(properties)")
    );

    send_in_turn(&weir, &[identify("ann", "laptop"), identify("u3", "phone")]);
    let person = |id| {
        weir.values(&format!("SELECT person_id FROM events WHERE distinct_id = '{id}'"))[0][0]
            .take()
    };
    let of_person = |id| format!("person_id = '{}'", text(&person(id)));
    for (condition, count, groups) in [
        ("distinct_id = 'u35'".into(), 0, 0),
        ("event = 'paid' AND properties->>'n' = 'none'".into(), 0, 0),
        ("timestamp < '2020-01-01'".into(), 0, 0),
        (of_person("ann"), 1, 1),
        (of_person("u3"), ENOUGH / 7 + 1, 2),
        (of_person("u4"), ENOUGH / 7, 3),
    ] {
        let sql = format!("SELECT count(*) FROM events WHERE {condition}");
        assert_eq!(weir.values(&sql), json!([[count]]), "{sql}");
        assert!(
            plan_of(&weir, &sql).contains(&format!("row_groups_read={groups}")),
            "{}",
            plan_of(&weir, &sql)
        );
    }
}

#[test]
fn an_erasure_takes_a_persons_values_and_keys_and_a_repair_restores_a_damaged_part() {
    let mut weir = with_shredded_orders(Weir::new());
    let part = weir.files("store/parts", "events-", ".parquet").pop().unwrap();
    fs::write(part, "damaged").unwrap();
    weir.assert_fails(&["sql", "SELECT max(properties->>'n') FROM events"], "damaged");
    weir.run(&["audit", "--repair"]);
    wait_until_shredded(&weir);
    weir.assert_clean_audit();

    weir.cli(&["person", "erase", "u3", "--yes"]);
    weir.restart();
    let left = "SELECT count(*), count(properties->'cart'->'u3'), count(properties->'cart'->'u4') FROM events";
    assert_eq!(weir.values(left), json!([[ENOUGH / 7 * 6, 0, ENOUGH / 7]]));
    let has_column = |key: &str| {
        let parts = weir.files("store/parts", "events-", ".parquet").into_iter();
        parts
            .map(|it| fs::read(it).unwrap())
            .any(|it| String::from_utf8_lossy(&it).contains(&format!(r#""cart","{key}""#)))
    };
    assert_eq!(["u3", "u4"].map(has_column), [false, true]);
    weir.assert_clean_audit();
}

#[test]
fn retention_deletes_from_a_shredded_part() {
    let mut weir = with_shredded_orders(Weir::new());
    weir.set("STORE_EVENT_RETENTION", "1s");
    weir.restart();
    weir.wait_for_rows("SELECT count(*) FROM events", json!([[0]]));
    assert_eq!(weir.accounts(), [ENOUGH as i64, 0, 0, 0]);
}

#[test]
fn extremes_see_every_row_group_of_a_store_that_several_threads_read() {
    let (weir, mut random) =
        (Weir::new().without_canaries().started(), fastrand::Rng::with_seed(1));
    for (batch, coupon) in
        [json!(null), json!(null), json!(null), json!("b"), json!("a")].into_iter().enumerate()
    {
        let mut noise = || String::from_iter((0..1_024).map(|_| random.alphanumeric()));
        let event = |_| call("paid", "u", json!({"note": noise(), "coupon": coupon}));
        weir.send(&Vec::from_iter((0..600).map(event)));
        assert_eq!(weir.accounts()[0], 600 * (batch as i64 + 1));
    }
    let both = "SELECT min(properties->>'coupon') AS a, max(properties->>'coupon') AS b, min(timestamp) IS NULL FROM events";
    assert_eq!(weir.values(both), json!([["a", "b", false]]));
}
