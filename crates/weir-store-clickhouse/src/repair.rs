//! Keeps event counts right through a repair, although saved totals (seals) never change.
//!
//! A row lost after its seal is already counted. A row missing at its seal is listed in `holes`,
//! and gets a row in `corrections`, as does an event for which a transform's outcome has changed.

use weir_core::{Frontier, PartitionId, Record, Topic};
use weir_store::{AuditLookup, Batch, Outcome, ranges_of};

use super::connection::Result;
use super::database::Database;
use super::evidence::look_up;
use super::rows;
use super::seals::seal;
use super::tail::ranks_query;

/// How many ranges of `holes` one query covers. Each can span 50,000 offsets, so this caps memory.
const HOLES_AT_ONCE: usize = 32;

/// Seals the batch's offsets before it is written, and saves corrections for changed outcomes.
pub(super) async fn prepare_repair(db: &Database, batch: &Batch<'_>) -> Result<()> {
    let entries = batch.entries.iter().map(|it| {
        let is_event = matches!(it.record, Record::Event(_));
        (it.partition, it.offset, (!is_event).then_some(Outcome::Quarantined))
    });
    let dropped =
        batch.dropped.iter().map(|it| (it.partition, it.offset, Some(it.outcome.outcome())));
    let all = Vec::from_iter(entries.chain(dropped));
    let ends = ranges_of(all.iter().map(|it| (it.0, it.1))).into_iter();
    let ends = ends.map(|(partition, it)| (partition, it.end)).collect();
    seal(db, &Frontier::from([(batch.topic.clone(), ends)])).await?;

    let (mut lookups, mut outcomes) = (Vec::new(), Vec::new());
    for (partition, offset, outcome) in all {
        lookups.extend(outcome.map(|_| AuditLookup { partition, offset, dedup_key: None }));
        outcomes.extend(outcome.map(|it| (db.origin(batch.topic, partition, offset), it)));
    }
    let found = outcomes.into_iter().zip(look_up(db, batch.topic, &lookups).await?);
    let changed = found.filter(|(_, it)| it.receipt == Some(Outcome::Stored));
    let changed = Vec::from_iter(changed.map(|(correction, _)| correction));
    db.insert(rows::CORRECTIONS, &changed, rows::correction).await
}

pub(super) async fn count_what_fills_holes(db: &Database) -> Result<()> {
    let log = db.log_literal();
    let sql = format!(
        "SELECT origin_topic, origin_partition, origin_offset, end_offset FROM holes FINAL
         WHERE origin_log = {log}"
    );
    let holes = db.select::<(Topic, u32, u64, u64)>(&sql).await?.into_iter();
    let holes =
        holes.map(|(topic, partition, start, end)| (PartitionId { topic, partition }, start..end));
    for holes in Vec::from_iter(holes).chunks(HOLES_AT_ONCE) {
        let sql = format!(
            "INSERT INTO {} SELECT best, false, {log}, origin_topic, origin_partition, origin_offset
             FROM ({})",
            rows::CORRECTIONS,
            ranks_query(&db.within(holes))
        );
        db.execute_in_database(&sql).await?;
    }
    Ok(())
}
