//! Keeps copies of an event out of `event_rows`, and hides those that were written at once.

use std::collections::BTreeMap;

use weir_core::{DedupKey, Event, Fingerprint};
use weir_store::dedup::{Copies, Novelty};

use super::connection::Result;
use super::database::{Database, MAX_LOOKED_UP, dedup_key, key_list};
use super::rows::EventRow;

/// A row's fingerprint, sorting hash, log, topic, partition and offset.
type Stored = (u32, u32, String, String, u32, u64);

/// Of the parts of the sorting key that a transform worker can change.
pub(super) fn sorting_hash(event: &Event) -> u32 {
    let (mut hash, mut day) = (crc32fast::Hasher::new(), itoa::Buffer::new());
    for part in [event.name, " ", day.format(event.timestamp.day()), " ", event.distinct_id] {
        hash.update(part.as_bytes());
    }
    hash.finalize()
}

/// The sorting key of `event_rows`. ClickHouse does not sort an insert that is in this order.
pub(super) fn sorting_key<'a>(event: &Event<'a>) -> impl Ord + use<'a> {
    (event.project, event.timestamp.day(), event.name, event.distinct_id, event.dedup_key)
}

async fn stored(db: &Database, keys: Vec<u128>) -> Result<BTreeMap<u128, Stored>> {
    if keys.is_empty() {
        return Ok(BTreeMap::new());
    }
    let sql = format!(
        "SELECT toString(identity),
             argMax((fingerprint, sorting_hash, origin_log, origin_topic, origin_partition, origin_offset), version)
         FROM event_rows WHERE identity IN ({}) GROUP BY identity",
        key_list(keys.into_iter().map(DedupKey))
    );
    let rows = db.select::<(String, Stored)>(&sql).await?;
    Ok(rows.into_iter().map(|(key, row)| (dedup_key(&key).0, row)).collect())
}

/// An event that finds its own row is new again: that insert was never confirmed, so it may lack its
/// quorum or its views.
pub(super) async fn novelties(db: &Database, events: &[EventRow<'_>]) -> Result<Vec<Novelty>> {
    let mut copies = Copies::of(events.iter().map(|it| Some(it.1)));
    let rows = stored(db, copies.keys()).await?;
    let variants =
        copies.compare(&Vec::from_iter(rows.iter().map(|(key, it)| (*key, Fingerprint(it.0)))));
    let mut novelties = copies.finish(&Vec::from_iter(stored(db, variants).await?.into_keys()));
    for ((origin, event), novelty) in events.iter().zip(&mut novelties) {
        let Some((_, hash, log, topic, partition, offset)) = rows.get(&event.dedup_key.0) else {
            continue;
        };
        if (&**log, &**topic, *partition, *offset)
            == (origin.log, origin.topic, origin.partition, origin.offset)
        {
            // With another sorting key it would be a second row.
            *novelty = if *hash == sorting_hash(event) { Novelty::New } else { Novelty::Duplicate };
        }
    }
    Ok(novelties)
}

/// For a writer whose claim expired before its insert ended.
pub(super) async fn hide_copies_of(db: &Database, rows: &[EventRow<'_>]) -> Result<()> {
    for rows in rows.chunks(MAX_LOOKED_UP) {
        let keys = key_list(rows.iter().map(|it| it.1.dedup_key));
        hide_copies(db, "event_rows", &format!("identity IN ({keys})")).await?;
    }
    Ok(())
}

/// Adds a tombstone for each row that has lost to another copy, among the dedup keys that meet the
/// condition. `FINAL` alone would show both if their partitions or sorting keys differ.
pub(super) async fn hide_copies(db: &Database, table: &str, condition: &str) -> Result<()> {
    let copy =
        "cityHash64(sorting_hash, origin_log, origin_topic, origin_partition, origin_offset)";
    let sql = format!(
        "SELECT toString(identity) FROM {table} WHERE {condition}
         GROUP BY identity HAVING min({copy}) != max({copy})"
    );
    let columns = "identity, version, project, event, distinct_id, derived_person_id, timestamp,
        received_at, origin_log, origin_topic, origin_partition, origin_offset";
    for keys in db.select::<(String,)>(&sql).await?.chunks(MAX_LOOKED_UP) {
        // Of two rows with one version, the later counts.
        let sql = format!(
            "INSERT INTO {table} ({columns}, is_deleted)
             WITH dedup_keys AS ({}),
                 copies AS (SELECT identity, version, origin_offset FROM {table} WHERE identity IN dedup_keys)
             SELECT {columns}, 1 FROM {table}
             WHERE identity IN dedup_keys AND origin_offset IN (SELECT origin_offset FROM copies)
                 AND (identity, version) NOT IN (SELECT identity, max(version) FROM copies GROUP BY identity)
             GROUP BY {columns} HAVING max(is_deleted) = 0",
            key_list(keys.iter().map(|it| dedup_key(&it.0)))
        );
        db.execute_in_database(&sql).await?;
    }
    Ok(())
}
