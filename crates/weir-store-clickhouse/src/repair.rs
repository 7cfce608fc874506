//! Keeping the accounts right through a repair, although seals never change.
//!
//! A row that vanished after its seal needs nothing but to be back. One that was missing at its
//! seal lies in a hole, and gets a correction. So does one that a transform now treats otherwise.

use std::ops::Range;

use weir_core::{Frontier, PartitionId, Record, Topic};

use super::ClickHouseStore;
use super::connection::{Failure, literal};
use super::rows::{self, Origin, chunks};
use super::tally::ranks_query;
use weir_store::{AuditLookup, Batch, Outcome, Tally};

/// Each can be as long as a step of sealing.
const HOLES_AT_ONCE: usize = 32;

impl ClickHouseStore {
    /// Saves which offsets of a range are not among the `counted`. Returns whether those still
    /// are as many.
    pub(super) async fn note_holes(
        &self,
        id: &PartitionId,
        range: Range<u64>,
        counted: u64,
    ) -> Result<bool, Failure> {
        let ranks = ranks_query(&self.within(&[(id.clone(), range.clone())]));
        let sql = format!("SELECT origin_offset FROM ({ranks}) ORDER BY origin_offset");
        let offsets = self.connection.select::<(u64,)>(&sql).await?;
        if offsets.len() as u64 != counted {
            return Ok(false);
        }
        let (mut holes, mut next) = (Vec::new(), range.start);
        for (offset,) in offsets.into_iter().chain([(range.end,)]) {
            let (log, topic) = (&*self.log_id, id.topic.as_str());
            let start = Origin { log, topic, partition: id.partition, offset: next };
            holes.extend((offset > next).then_some((start, offset)));
            next = offset + 1;
        }
        self.connection.insert(rows::HOLES, chunks(&holes, rows::hole)).await.map(|()| true)
    }

    /// Comes before the batch is written, so that no seal is taken halfway through that.
    pub(super) async fn prepare_repair(&self, batch: &Batch<'_>) -> Result<(), Failure> {
        let entries = batch.entries.iter().map(|it| {
            let is_event = matches!(it.record, Record::Event(_));
            (it.partition, it.offset, (!is_event).then_some(Outcome::Quarantined))
        });
        let dropped =
            batch.dropped.iter().map(|it| (it.partition, it.offset, Some(it.outcome.outcome())));
        let all = Vec::from_iter(entries.chain(dropped));
        let seek = |&(partition, offset, _): &(u32, u64, _)| AuditLookup {
            partition,
            offset,
            dedup_key: None,
        };
        let ends = AuditLookup::ranges(&Vec::from_iter(all.iter().map(seek))).into_iter();
        let frontier =
            Frontier::from([(batch.topic.clone(), ends.map(|(id, it)| (id, it.end)).collect())]);
        while self.seal_a_step(&frontier).await? {}

        let rowless = Vec::from_iter(all.into_iter().filter(|(.., outcome)| outcome.is_some()));
        let standings =
            self.standings(batch.topic, &Vec::from_iter(rowless.iter().map(seek))).await?;
        let changed =
            rowless.into_iter().zip(standings).filter_map(|((partition, offset, outcome), it)| {
                let origin =
                    Origin { log: &self.log_id, topic: batch.topic.as_str(), partition, offset };
                outcome
                    .filter(|_| it.receipt == Some(Outcome::Stored))
                    .map(|outcome| (origin, outcome))
            });
        let changed = Vec::from_iter(changed);
        self.connection.insert(rows::CORRECTIONS, chunks(&changed, rows::correction)).await
    }

    pub(super) async fn count_what_fills_holes(&self) -> Result<(), Failure> {
        let log = literal(&self.log_id);
        let sql = format!(
            "SELECT origin_topic, origin_partition, origin_offset, end_offset FROM holes FINAL
             WHERE origin_log = {log}"
        );
        let holes = self.connection.select::<(Topic, u32, u64, u64)>(&sql).await?.into_iter();
        let holes = holes
            .map(|(topic, partition, start, end)| (PartitionId { topic, partition }, start..end));
        for holes in Vec::from_iter(holes).chunks(HOLES_AT_ONCE) {
            let sql = format!(
                "INSERT INTO {} SELECT best, false, {log}, origin_topic, origin_partition, origin_offset
                 FROM ({})",
                rows::CORRECTIONS,
                ranks_query(&self.within(holes))
            );
            self.connection.execute_in_database(&sql).await?;
        }
        Ok(())
    }

    pub(super) async fn correct(&self, tally: &mut Tally) -> Result<(), Failure> {
        let sql = format!(
            "SELECT outcome, count(), countIf(was_stored) FROM corrections FINAL
             WHERE origin_log = {} GROUP BY outcome",
            literal(&self.log_id)
        );
        for (rank, count, were_stored) in self.connection.select::<(usize, u64, u64)>(&sql).await? {
            let Tally { stored, duplicate, quarantined, filtered, retried, erased, .. } = tally;
            *stored = stored.saturating_sub(were_stored);
            if rank == Outcome::Erased as usize {
                *erased += count;
            } else if let Some(term) =
                [stored, duplicate, quarantined, filtered, retried].get_mut(rank)
            {
                **term += count;
            }
        }
        Ok(())
    }
}
