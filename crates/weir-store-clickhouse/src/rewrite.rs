//! Fixes. A rewritten event is inserted with a version above that of any copy that the pipeline
//! writes, so queries see it at once and a retry cannot displace it. The name is in the sorting key, so
//! a renamed event also needs a tombstone under its old name.

use std::collections::BTreeMap;

use async_trait::async_trait;
use weir_core::{DedupKey, Event};
use weir_store::Result;
use weir_store::feed::StoredEvent;
use weir_store::rewrite::{Change, FixId, StoreRewriter};

use super::ClickHouseStore;
use super::block::{Block, runs};
use super::connection::REQUEST_TIMEOUT;
use super::database::{Database, dedup_key, key_list};
use super::deletion::delete_events;
use super::feed::{COLUMNS, Row, event_of};
use super::rows::Origin;

const INSERT_BYTES: usize = 32 << 20;
/// What a row takes beside its properties, while it is held as strings.
const ROW_BYTES: usize = 400;

fn origin_of<'a>(
    &StoredEvent { log, topic, partition, offset, .. }: &StoredEvent<'a>,
) -> Origin<'a> {
    Origin { log, topic, partition, offset }
}

async fn insert_changed(
    db: &Database,
    originals: &[Row],
    change: Change<'_>,
    version: u128,
) -> Result<()> {
    let stored = Vec::from_iter(originals.iter().map(event_of));
    let contents =
        stored.iter().map(|it| change(&it.event)).collect::<std::io::Result<Vec<_>>>()?;
    let events =
        Vec::from_iter(stored.iter().zip(&contents).map(|(it, new)| new.applied_to(&it.event)));
    let (names, mut rows) = (names_of(db, &events).await?, Vec::new());
    for (stored, event) in stored.iter().zip(&events) {
        // In one insert and one partition, so that a query sees either the old name or the new.
        let others =
            names.get(&event.dedup_key).into_iter().flatten().filter(|it| *it != event.name);
        let tombstones = others.map(|name| (Event { name, properties: "", ..*event }, true));
        rows.extend(tombstones.chain([(*event, false)]).map(|it| (origin_of(stored), it.0, it.1)));
    }
    let blocks = runs(&rows, |it| it.1.properties.len()).map(|rows| {
        let versions = rows.iter().map(|it| (version - u128::from(it.2)).to_le_bytes());
        Block::for_event_rows(&Vec::from_iter(rows.iter().map(|it| (it.0, &it.1))))
            .with(("version", "UInt128"), versions)
            .with(("is_deleted", "UInt8"), rows.iter().map(|it| [it.2.into()]))
    });
    Ok(db.insert_blocks("event_rows", Vec::from_iter(blocks).into_iter()).await?)
}

/// The names under which each of these events has rows.
async fn names_of(db: &Database, events: &[Event<'_>]) -> Result<BTreeMap<DedupKey, Vec<String>>> {
    let sql = format!(
        "SELECT toString(identity), groupUniqArray(event) FROM event_rows WHERE identity IN ({}) GROUP BY identity",
        key_list(events.iter().map(|it| it.dedup_key))
    );
    let rows = db.select::<(String, _)>(&sql).await?;
    Ok(rows.into_iter().map(|(key, names)| (dedup_key(&key), names)).collect())
}

async fn rewrite(db: &Database, fix: FixId, change: Change<'_>) -> Result<u64> {
    // The server's clock orders the rewrites of one row, whichever node makes them.
    let now = db.select::<(u64,)>("SELECT toUnixTimestamp64Micro(now64(6))").await?[0].0;
    let version = u128::from(u64::MAX) << 64 | u128::from(now);
    let sql = format!("SELECT {COLUMNS} FROM original_rows FINAL WHERE fix = {fix}");
    let (mut stream, mut held, mut count) =
        (db.stream(&sql, REQUEST_TIMEOUT).await?, Vec::<Row>::new(), 0);
    let mut bytes = 0;
    while let Some(rows) = stream.next::<Row>().await? {
        count += rows.len() as u64;
        bytes += rows.iter().map(|it| ROW_BYTES + it.0[7].len()).sum::<usize>();
        held.extend(rows);
        if bytes >= INSERT_BYTES {
            insert_changed(db, &std::mem::take(&mut held), change, version).await?;
            bytes = 0;
        }
    }
    insert_changed(db, &held, change, version).await.map(|()| count)
}

#[async_trait]
impl StoreRewriter for ClickHouseStore {
    async fn keep_originals(&self, fix: FixId, events: &[StoredEvent<'_>]) -> Result<()> {
        let rows = Vec::from_iter(events.iter().map(|it| (origin_of(it), &it.event)));
        let blocks = Vec::from_iter(runs(&rows, |it| it.1.properties.len()).map(|rows| {
            Block::of(rows).with(("fix", "Int64"), rows.iter().map(|_| fix.to_le_bytes()))
        }));
        self.db.with_tables(self.db.insert_blocks("original_rows", blocks.into_iter())).await
    }

    async fn rewrite(&self, fix: FixId, change: Change<'_>) -> Result<u64> {
        self.db.with_tables(rewrite(&self.db, fix, change)).await
    }

    async fn purge_replaced(&self, fix: FixId) -> Result<()> {
        let keys = format!("SELECT identity FROM original_rows WHERE fix = {fix}");
        // A tombstone may go only with the row that it hides, and parts change one by one.
        let is_replaced = format!(
            "NOT is_deleted AND (identity, version) NOT IN (
                 SELECT identity, max(version) FROM event_rows WHERE identity IN ({keys}) GROUP BY identity
             )"
        );
        self.db.with_tables(delete_events(&self.db, &keys, &is_replaced)).await
    }

    async fn forget_originals(&self, fix: FixId) -> Result<()> {
        self.db.with_tables(self.db.mutate("original_rows", &format!("DROP PARTITION {fix}"))).await
    }
}
