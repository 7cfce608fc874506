//! The accounts: sealed totals, plus the tail behind them counted from receipts and rows.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_core::{Frontier, Loss, PartitionId, Ranges, Topic};

use super::canaries::FIRST_EVENT_IDENTITY;
use super::connection::{Failure, literal};
use super::evidence::IS_RELEASED;
use super::rows::{self, Origin, chunks};
use super::{ClickHouseStore, schema};
use weir_store::{StoreError, Tally};

/// Half as dear to carry through a join as the four columns.
const ORIGIN: &str = "cityHash64(origin_log, origin_topic, origin_partition, origin_offset)";
/// Offsets of each partition, so that a backlog is sealed in queries of bounded memory.
const SEAL_STEP: u64 = 50_000;
/// In one query, which ClickHouse limits to 256 KiB.
const MAX_RANGES: usize = 256;
const MAX_LOSSES: usize = 256;

/// Stored, duplicate, quarantined, filtered, retried, canaries and erased, of all offsets below `next`.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    next: u64,
    counts: [u64; 7],
    /// How far the seal reaches on which they build.
    sealed: u64,
    /// How many offsets they count behind that.
    unsealed: u64,
}

pub(super) type AllTotals = BTreeMap<PartitionId, Totals>;

type TotalsRow = (Topic, u32, u64, [u64; 7]);

impl ClickHouseStore {
    pub(super) async fn tally_below(&self, frontier: &Frontier) -> Result<Tally, StoreError> {
        let mut tally = Tally {
            losses: self.losses().await?,
            echoes: self.echoes().await?,
            missing: self.missing().await?,
            may_count_missing: true,
            ..Tally::default()
        };
        let counted = self.counted.lock().clone();
        let totals = self.totals_below(frontier, &counted, u64::MAX).await?;
        self.counted.lock().clone_from(&totals);
        // Records that workers see finish out of order, so many may be done beyond a commit.
        let with_workers = frontier.iter().filter(|(topic, _)| topic.project().is_some());
        let beyond = with_workers.flat_map(|(topic, offsets)| {
            offsets.keys().map(|&partition| {
                let id = PartitionId { topic: topic.clone(), partition };
                let next = totals.get(&id).map_or(0, |it| it.next);
                (id, next..u64::MAX)
            })
        });
        let ahead = self.count(&Vec::from_iter(beyond)).await?;
        tally.ahead.extend(ahead.iter().map(|(id, counts)| (id.clone(), counts.iter().sum())));
        for (id, Totals { next, .. }) in &totals {
            tally.covered.entry(id.topic.clone()).or_default().insert(id.partition, *next);
        }
        for (id, counts) in totals.iter().map(|(id, it)| (id, &it.counts)).chain(&ahead) {
            tally.stored += counts[0];
            tally.duplicate += counts[1];
            tally.quarantined += counts[2];
            tally.filtered += counts[3];
            tally.retried += counts[4];
            *tally.canaries.entry(id.clone()).or_default() += counts[5];
            tally.erased += counts[6];
        }
        self.correct(&mut tally).await?;
        // Only the audit looks sealed rows up again, but a table cannot hold more than it has.
        let sql = format!(
            "SELECT (SELECT count() FROM event_rows WHERE identity >= {FIRST_EVENT_IDENTITY}),
             (SELECT count() FROM quarantine_rows), (
                 SELECT uniqExact(origin_topic, origin_partition, origin_offset, received_at)
                 FROM quarantine_rows WHERE origin_log = {} AND {IS_RELEASED}
             )",
            literal(&self.log_id)
        );
        let rows = self.connection.select::<(u64, u64, u64)>(&sql).await?;
        // After the rows, since it is counted before they go.
        let [erased, expired] = self.removed().await?;
        (tally.erased, tally.expired) = (tally.erased + erased.total(), expired);
        for (events, items, released) in rows {
            let quarantined = tally.quarantined.saturating_sub(erased.items);
            tally.stored = tally.stored.saturating_sub(erased.events).min(events + expired.events);
            tally.replayed = quarantined.min(released);
            tally.quarantined = quarantined.min(items + expired.items).saturating_sub(released);
        }
        Ok(tally)
    }

    /// Returns whether more may be left.
    pub(super) async fn seal_a_step(&self, frontier: &Frontier) -> Result<bool, Failure> {
        let totals = self.totals_below(frontier, &AllTotals::new(), SEAL_STEP).await?;
        for (id, &Totals { next, sealed, unsealed, .. }) in &totals {
            if unsealed < next - sealed && !self.note_holes(id, sealed..next, unsealed).await? {
                return Ok(true);
            }
        }
        let seals =
            totals.iter().filter(|(_, totals)| totals.next > totals.sealed).map(|(id, totals)| {
                let (log, topic) = (&*self.log_id, id.topic.as_str());
                (Origin { log, topic, partition: id.partition, offset: totals.next }, totals.counts)
            });
        let seals = Vec::from_iter(seals);
        self.connection.insert(rows::SEALS, chunks(&seals, rows::seal)).await?;
        Ok(totals.values().any(|totals| totals.next - totals.sealed == SEAL_STEP))
    }

    /// Whether each of these offsets has its receipt, and the row that this promises.
    pub(super) async fn counts_all(&self, topic: &Topic, ranges: &Ranges) -> Result<bool, Failure> {
        let longest = ranges.values().map(|it| it.end - it.start).max().unwrap_or(0);
        for done in (0..longest).step_by(SEAL_STEP as usize) {
            let step = Vec::from_iter(ranges.iter().map(|(&partition, range)| {
                let [start, end] =
                    [done, done + SEAL_STEP].map(|it| range.end.min(range.start + it));
                (PartitionId { topic: topic.clone(), partition }, start..end)
            }));
            let counted: u64 = self.count(&step).await?.values().flatten().sum();
            if counted != step.iter().map(|(_, it)| it.end - it.start).sum::<u64>() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Drops the old days in which no receipt is unsealed.
    pub(super) async fn expire_receipts(&self) -> Result<(), StoreError> {
        let seconds = self.options.receipt_retention.as_secs();
        let sql = format!(
            "SELECT toString(written_on) FROM receipts
             LEFT JOIN (SELECT * FROM seals FINAL) AS seals USING (origin_log, origin_topic, origin_partition)
             WHERE written_on < toDate(now() - {seconds}, 'UTC')
             GROUP BY written_on HAVING countIf(origin_offset >= next_offset) = 0"
        );
        for (day,) in self.connection.select::<(String,)>(&sql).await? {
            let drop = format!("ALTER TABLE {{db}}.receipts DROP PARTITION {}", literal(&day));
            self.connection.execute(&schema::fill(&drop, &self.options)).await?;
        }
        Ok(())
    }

    /// Goes on from what was `counted` before, until a new seal replaces that. Or every look at
    /// the status would count the whole tail again.
    async fn totals_below(
        &self,
        frontier: &Frontier,
        counted: &AllTotals,
        most_offsets: u64,
    ) -> Result<AllTotals, Failure> {
        let log = literal(&self.log_id);
        let sql = format!(
            "SELECT origin_topic, origin_partition, next_offset,
                 [stored, duplicate, quarantined, filtered, retried, canaries, erased]
             FROM seals FINAL WHERE origin_log = {log}"
        );
        let mut totals = BTreeMap::new();
        for (topic, partition, next, counts) in self.connection.select::<TotalsRow>(&sql).await? {
            totals.insert(
                PartitionId { topic, partition },
                Totals { next, counts, sealed: next, unsealed: 0 },
            );
        }

        let mut ranges = Vec::new();
        for (topic, offsets) in frontier {
            for (&partition, &end) in offsets.iter().filter(|(_, end)| **end > 0) {
                let id = PartitionId { topic: topic.clone(), partition };
                let (earlier, known) = (counted.get(&id), totals.entry(id.clone()).or_default());
                *known = *earlier
                    .filter(|it| it.sealed == known.sealed && it.next <= end)
                    .unwrap_or(known);
                let end = end.min(known.next.saturating_add(most_offsets));
                if end > known.next {
                    ranges.push((id, known.next..end));
                    known.next = end;
                }
            }
        }
        for (id, tail) in self.count(&ranges).await? {
            let Totals { counts, unsealed, .. } = totals.entry(id).or_default();
            *unsealed += tail.iter().sum::<u64>();
            counts.iter_mut().zip(tail).for_each(|(count, more)| *count += more);
        }
        Ok(totals)
    }

    /// At most one range for each partition.
    async fn count(
        &self,
        ranges: &[(PartitionId, Range<u64>)],
    ) -> Result<BTreeMap<PartitionId, [u64; 7]>, Failure> {
        let mut counts = BTreeMap::new();
        for ranges in ranges.chunks(MAX_RANGES) {
            let rows = self.connection.select(&tail_query(&self.within(ranges))).await?.into_iter();
            counts
                .extend(rows.map(|(topic, partition, it)| (PartitionId { topic, partition }, it)));
        }
        Ok(counts)
    }

    /// A condition on the origin.
    pub(super) fn within(&self, ranges: &[(PartitionId, Range<u64>)]) -> String {
        let conditions =
            ranges.iter().map(|(PartitionId { topic, partition }, Range { start, end })| {
                format!(
                    "origin_topic = {} AND origin_partition = {partition} \
                 AND origin_offset >= {start} AND origin_offset < {end}",
                    literal(topic.as_str())
                )
            });
        format!(
            "origin_log = {} AND ({})",
            literal(&self.log_id),
            Vec::from_iter(conditions).join(" OR ")
        )
    }

    async fn losses(&self) -> Result<Vec<Loss>, Failure> {
        let sql = format!(
            "SELECT origin_topic, origin_partition, origin_offset, end_offset, cause FROM losses FINAL
             WHERE origin_log = {} ORDER BY noticed_at DESC LIMIT {MAX_LOSSES}",
            literal(&self.log_id)
        );
        let rows = self.connection.select::<(_, _, u64, u64, _)>(&sql).await?.into_iter().rev();
        let loss = |(topic, partition, start, end, cause)| Loss {
            place: PartitionId { topic, partition },
            offsets: start..end,
            cause,
        };
        Ok(rows.map(loss).collect())
    }
}

fn tail_query(in_tail: &str) -> String {
    format!(
        "SELECT origin_topic, origin_partition, [countIf(best = 0), countIf(best = 1),
             countIf(best = 2), countIf(best = 3), countIf(best = 4), countIf(best = 5),
             countIf(best = 7)]
         FROM ({}) GROUP BY origin_topic, origin_partition",
        ranks_query(in_tail)
    )
}

/// Gives each distinct origin its `best` outcome, so that copies can fill no hole. A receipt
/// whose row is gone has none.
pub(super) fn ranks_query(within: &str) -> String {
    format!(
        "WITH tail AS (SELECT * FROM receipts WHERE outcome = 'written' AND {within})
         SELECT origin_topic, origin_partition, origin_offset, min(rank) AS best
         FROM (
             SELECT origin_topic, origin_partition, origin_offset, if(survivor = {ORIGIN}, 0, 1) AS rank
             FROM tail INNER JOIN (
                 SELECT identity, argMax({ORIGIN}, version) AS survivor
                 FROM event_rows WHERE identity IN (SELECT identity FROM tail) GROUP BY identity
             ) AS survivors USING identity
             UNION ALL
             SELECT origin_topic, origin_partition, origin_offset, 2 FROM quarantine_rows WHERE {within}
             UNION ALL
             SELECT origin_topic, origin_partition, origin_offset, toUInt8(outcome)
             FROM receipts WHERE outcome != 'written' AND {within}
         )
         GROUP BY origin_topic, origin_partition, origin_offset"
    )
}
