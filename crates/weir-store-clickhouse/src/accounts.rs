//! Counts events by outcome, from saved totals (seals), newer rows, corrections and removals.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_core::erasure::Removed;
use weir_core::{Canary, Frontier, Loss, PartitionId, Timestamp};
use weir_store::{Outcome, Tally};

use super::connection::Result;
use super::database::{Database, IS_RELEASED};
use super::seals::{Totals, totals_below};
use super::tail::count;

const MAX_LOSSES: usize = 256;

pub(super) struct Accounts {
    pub db: Arc<Database>,
}

impl Accounts {
    pub async fn tally_below(&self, frontier: &Frontier) -> Result<Tally> {
        let ours = format!("FINAL WHERE origin_log = {}", self.db.log_literal());
        let losses = format!(
            "SELECT origin_topic, (origin_partition, origin_offset, end_offset, cause)
             FROM losses {ours} ORDER BY noticed_at DESC LIMIT {MAX_LOSSES}"
        );
        let missing = format!("SELECT origin_topic, arrayJoin(ranges) FROM findings {ours}");
        let mut tally = Tally {
            losses: self.losses(&losses).await?.into_iter().rev().collect(),
            echoes: self.echoes().await?,
            missing: self.losses(&missing).await?,
            may_count_missing: true,
            ..Tally::default()
        };
        let totals = totals_below(&self.db, frontier).await?;
        // Transform workers finish records out of order, so also count those stored past the
        // commit.
        let with_workers = frontier.iter().filter(|(topic, _)| topic.project().is_some());
        let beyond = with_workers.flat_map(|(topic, offsets)| {
            offsets.keys().map(|&partition| {
                let id = PartitionId { topic: topic.clone(), partition };
                let next = totals.get(&id).map_or(0, |it| it.next);
                (id, next..u64::MAX)
            })
        });
        let ahead = count(&self.db, &Vec::from_iter(beyond)).await?;
        let ahead = ahead.iter().map(|(id, it)| (id, &it.counts));
        let ahead = Vec::from_iter(ahead.filter(|it| *it.1 != [0; 7]));
        tally.ahead.extend(ahead.iter().map(|&(id, counts)| (id.clone(), counts.iter().sum())));
        for (id, Totals { next, .. }) in &totals {
            tally.covered.entry(id.topic.clone()).or_default().insert(id.partition, *next);
        }
        for (id, counts) in totals.iter().map(|(id, it)| (id, &it.counts)).chain(ahead) {
            tally.stored += counts[0];
            tally.duplicate += counts[1];
            tally.quarantined += counts[2];
            tally.filtered += counts[3];
            tally.retried += counts[4];
            *tally.canaries.entry(id.clone()).or_default() += counts[5];
            tally.erased += counts[6];
        }
        self.correct(&mut tally).await?;
        // Saved totals miss rows deleted later, so cap the totals at what the tables hold now.
        let sql = format!(
            "SELECT (SELECT count() FROM event_rows WHERE project != ''),
             (SELECT count() FROM quarantine_rows), (
                 SELECT uniqExact(origin_topic, origin_partition, origin_offset, received_at)
                 FROM quarantine_rows WHERE origin_log = {} AND {IS_RELEASED}
             )",
            self.db.log_literal()
        );
        let rows = self.db.select::<(u64, u64, u64)>(&sql).await?;
        // Read removals after the row counts: each is recorded before its rows go, so none is
        // missed.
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

    pub async fn count_distinct(&self) -> Result<u64> {
        let log = self.db.log_literal();
        let sql = format!("SELECT count() FROM event_rows FINAL WHERE origin_log = {log}");
        let rows = self.db.select::<(u64,)>(&sql).await?.first().map_or(0, |row| row.0);
        Ok(rows + self.removed().await?[1].events)
    }

    /// How many of this log's rows were erased, and how many have expired.
    async fn removed(&self) -> Result<[Removed; 2]> {
        let sql = format!(
            "SELECT is_expiry, sum(events), sum(items) FROM removals FINAL WHERE origin_log = {}
             GROUP BY is_expiry",
            self.db.log_literal()
        );
        let mut removed = [Removed::default(); 2];
        for (is_expiry, events, items) in self.db.select::<(bool, _, _)>(&sql).await? {
            removed[usize::from(is_expiry)] = Removed { events, items };
        }
        Ok(removed)
    }

    async fn correct(&self, tally: &mut Tally) -> Result<()> {
        let sql = format!(
            "SELECT outcome, count(), countIf(was_stored) FROM corrections FINAL
             WHERE origin_log = {} GROUP BY outcome",
            self.db.log_literal()
        );
        for (rank, count, were_stored) in self.db.select::<(usize, u64, u64)>(&sql).await? {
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

    async fn echoes(&self) -> Result<BTreeMap<PartitionId, Canary>> {
        let sql = format!(
            "SELECT origin_topic, origin_partition, toUnixTimestamp64Micro(received_at), uuid,
                 distinct_id, properties
             FROM canary_rows FINAL WHERE origin_log = {}",
            self.db.log_literal()
        );
        let echo = |(topic, partition, micros, uuid, distinct_id, properties)| {
            let sent_at = Timestamp(micros);
            (PartitionId { topic, partition }, Canary { sent_at, uuid, distinct_id, properties })
        };
        Ok(self.db.select(&sql).await?.into_iter().map(echo).collect())
    }

    /// Runs a query whose rows are a topic and a tuple of partition, start, end and cause.
    async fn losses(&self, sql: &str) -> Result<Vec<Loss>> {
        let loss = |(topic, (partition, start, end, cause))| Loss {
            place: PartitionId { topic, partition },
            offsets: start..end,
            cause,
        };
        Ok(self.db.select::<(_, (_, u64, u64, _))>(sql).await?.into_iter().map(loss).collect())
    }
}
