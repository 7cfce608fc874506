//! Deletes events from disk, and touches only the partitions that have them.

use std::collections::BTreeMap;

use weir_core::Timestamp;

use super::connection::Result;
use super::database::{Database, dedup_key, key_list};
use super::rebuild::{self, Layout};
use super::schema::literal;

/// Each partition repeats the condition, and ClickHouse limits a statement to 256 KiB.
const PARTITIONS_AT_ONCE: usize = 100;
const KEYS_AT_ONCE: usize = 16;

/// Deletes the rows that meet the condition, among those whose dedup keys a subquery gives.
pub(super) async fn delete_events(db: &Database, keys: &str, condition: &str) -> Result<()> {
    let _rearranging = db.rearranging.lock().await;
    let layout = Layout::of(db).await?;
    if !layout.has_shadow {
        return delete_from(db, "event_rows", keys, condition).await;
    }
    // A copy may have outlived the node that began it. Any that begins later finds none of these rows.
    delete_from(db, layout.source(), keys, condition).await?;
    rebuild::cancel_copy(db).await?;
    delete_from(db, layout.target(), keys, condition).await?;
    // Another node may have exchanged the tables meanwhile, so that one of them was done twice.
    if Layout::of(db).await?.source() != layout.source() {
        delete_from(db, layout.target(), keys, condition).await?;
        delete_from(db, layout.source(), keys, condition).await?;
    }
    Ok(())
}

/// Deletes the hidden rows of erased persons whose dedup keys belong to somebody else's event.
pub(super) async fn delete_hidden_copies(db: &Database) -> Result<()> {
    let is_theirs = "derived_person_id IN (SELECT erased FROM erased_ids)";
    let sql = format!(
        "SELECT toString(identity) FROM event_rows
         WHERE identity IN (SELECT identity FROM event_rows WHERE is_deleted AND {is_theirs})
         GROUP BY identity HAVING uniqExact(derived_person_id) > 1"
    );
    for keys in db.select::<(String,)>(&sql).await?.chunks(KEYS_AT_ONCE) {
        let keys = key_list(keys.iter().map(|it| dedup_key(&it.0)));
        let has_lost = format!(
            "{is_theirs} AND (identity, derived_person_id) NOT IN (
                 SELECT identity, argMax(derived_person_id, version) FROM event_rows WHERE identity IN ({keys}) GROUP BY identity
             )"
        );
        // A tombstone goes only after the row that it hides.
        delete_events(db, &keys, &format!("NOT is_deleted AND {has_lost}")).await?;
        delete_events(db, &keys, &has_lost).await?;
    }
    Ok(())
}

async fn delete_from(db: &Database, table: &str, keys: &str, condition: &str) -> Result<()> {
    let sql = format!("SELECT DISTINCT _partition_id FROM {table} WHERE identity IN ({keys})");
    for partitions in db.select::<(String,)>(&sql).await?.chunks(PARTITIONS_AT_ONCE) {
        let delete = |(id,): &(String,)| {
            format!(
                "DELETE IN PARTITION ID {} WHERE identity IN ({keys}) AND {condition}",
                literal(id)
            )
        };
        db.mutate(table, &Vec::from_iter(partitions.iter().map(delete)).join(", ")).await?;
    }
    Ok(())
}

/// The partitions that were received before this time, and whose offsets have no receipts any more. A
/// receipt must learn that its row has expired, so the rows of other partitions go one by one.
pub(super) async fn droppable_partitions(db: &Database, before: Timestamp) -> Result<Vec<String>> {
    if Layout::of(db).await?.is_unfinished() {
        return Ok(Vec::new());
    }
    let place = "origin_log, origin_topic, origin_partition";
    let sql = format!(
        "SELECT _partition_id, cityHash64({place}) AS place, max(origin_offset) FROM event_rows
         WHERE project != '' AND received_at < toStartOfDay(toDateTime64({}, 6, 'UTC')) GROUP BY ALL",
        before.to_sql()
    );
    let ends = db.select::<(String, u64, u64)>(&sql).await?;
    if ends.is_empty() {
        return Ok(Vec::new());
    }
    let sql =
        format!("SELECT cityHash64({place}), min(origin_offset) FROM receipts GROUP BY {place}");
    let first_receipts = BTreeMap::from_iter(db.select::<(u64, u64)>(&sql).await?);
    let mut droppable = BTreeMap::new();
    for (partition, place, last) in ends {
        *droppable.entry(partition).or_insert(true) &=
            first_receipts.get(&place).is_none_or(|first| *first > last);
    }
    Ok(droppable.into_iter().filter(|it| it.1).map(|it| it.0).collect())
}
