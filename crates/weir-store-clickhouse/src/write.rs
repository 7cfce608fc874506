//! Writes a batch, and isolates the rows in it that ClickHouse rejects.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use weir_core::{DedupKey, Event, Purpose, Record, Rejected};
use weir_store::dedup::{Novelty, REUSED_ID};
use weir_store::{Batch, StoreError, ranges_of};

use super::block;
use super::canaries::write_canaries;
use super::claims::Claim;
use super::connection::{Failure, Result};
use super::database::{Database, key_list};
use super::dedup::{hide_copies_of, novelties, sorting_key};
use super::engine::Relay;
use super::repair::prepare_repair;
use super::rows::{self, EventRow, Origin};

/// How long health stays degraded after a materialized view has failed an insert.
const VIEW_FAILURE_TTL: Duration = Duration::from_secs(300);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// A known-good row, inserted to test the table. Views hide it, and merges collapse its copies.
const PROBE: Event = Event { name: "probe", distinct_id: "probe", ..Event::BLANK };

/// An event for quarantine, as JSON.
struct Refused<'a> {
    row: EventRow<'a>,
    /// The error of ClickHouse, or `None` if the event reuses an id.
    error: Option<String>,
    json: Vec<u8>,
}

pub(super) struct Writer {
    db: Arc<Database>,
    /// Set if events go through ClickHouse's Kafka engine.
    pub relay: Option<Relay>,
    view_failure: Mutex<Option<(Instant, String)>>,
    view_failures: Counter,
    probes: Counter,
    rejected_rows: Counter,
}

impl Writer {
    pub fn new(db: Arc<Database>, relay: Option<Relay>, registry: &mut Registry) -> Self {
        let [probes, rejected_rows, view_failures]: [Counter; 3] = Default::default();
        registry.register("probes", "Known-good rows tried after a failure", probes.clone());
        registry.register("rejected_rows", "Rows that failed alone", rejected_rows.clone());
        registry.register("view_failures", "Inserts that a view failed", view_failures.clone());
        Self { db, relay, view_failure: Mutex::default(), view_failures, probes, rejected_rows }
    }

    pub async fn write_batch(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        let at = |partition, offset| self.db.origin(batch.topic, partition, offset);
        let (mut events, mut rejected) = (Vec::new(), Vec::new());
        let earlier = match batch.is_repair {
            true => prepare_repair(&self.db, batch).await.map(|()| BTreeSet::new())?,
            false => self.earlier_outcomes(batch).await?,
        };
        for entry in batch.entries {
            let is_event = matches!(entry.record, Record::Event(_));
            match &entry.record {
                _ if earlier.contains(&(entry.partition, entry.offset, !is_event)) => {}
                Record::Event(event) => events.push((at(entry.partition, entry.offset), event)),
                Record::Rejected(item) => rejected.push((at(entry.partition, entry.offset), *item)),
            }
        }
        let canaries = Vec::from_iter(batch.canaries.iter().map(|it| (at(it.0, it.1), &it.2)));
        // The engine inserts into at most 100 partitions at once, and an import can span more.
        let is_relayed = !batch.is_repair && batch.topic.purpose() != Purpose::Historical;
        let relay = self.relay.as_ref().filter(|_| is_relayed);
        let refused = self.write_events(events, relay).await?;
        let unrelayed = match relay {
            Some(relay) => relay.send(&canaries).await?,
            None => canaries.clone(),
        };
        rejected.extend(refused.iter().map(Refused::for_quarantine));
        self.db.insert(rows::QUARANTINE, &rejected, rows::rejected).await?;
        let dropped = batch.dropped.iter().map(|it| (at(it.partition, it.offset), it));
        self.db.insert(rows::DROPPED, &Vec::from_iter(dropped), rows::dropped).await?;
        write_canaries(&self.db, &unrelayed, self.probe()).await?;
        if unrelayed.len() < canaries.len() {
            // Canaries sent through Kafka bypass `event_rows`, so test that table with the probe
            // row.
            self.probe().await?;
        }
        self.db.insert(rows::DROPPED, &canaries, rows::canary_receipt).await?;
        let losses = batch.losses.iter().map(|it| (at(it.place.partition, it.offsets.start), it));
        Ok(self.db.insert(rows::LOSSES, &Vec::from_iter(losses), rows::loss).await?)
    }

    /// Returns the batch's offsets that are already written, and whether each was an event. A
    /// transform worker may answer differently on redelivery. Its first answer is kept, or a record
    /// could be both stored and quarantined.
    async fn earlier_outcomes(&self, batch: &Batch<'_>) -> Result<BTreeSet<(u32, u64, bool)>> {
        if batch.topic.project().is_none() || batch.entries.is_empty() {
            return Ok(BTreeSet::new());
        }
        let ranges = ranges_of(batch.entries.iter().map(|it| (it.partition, it.offset)));
        let within = self.db.within_topic(batch.topic, ranges);
        let sql = format!(
            "SELECT origin_partition, origin_offset, false FROM quarantine_rows WHERE {within}
             UNION ALL
             SELECT origin_partition, origin_offset, true FROM receipts WHERE outcome = 'written' AND {within}"
        );
        Ok(self.db.select(&sql).await?.into_iter().collect())
    }

    /// Writes the new events, and receipts for them and for duplicates. Returns those for quarantine.
    async fn write_events<'a>(
        &self,
        mut events: Vec<EventRow<'a>>,
        relay: Option<&Relay>,
    ) -> Result<Vec<Refused<'a>>, StoreError> {
        let (mut written, mut refused) = (Vec::new(), Vec::new());
        while !events.is_empty() {
            let claim = Claim::make(&self.db, &events, relay.is_some()).await?;
            let novelties = novelties(&self.db, &events).await?;
            let (mut new, mut copies, mut unwritten) = (Vec::new(), Vec::new(), Vec::new());
            for (row, novelty) in events.drain(..).zip(novelties) {
                match novelty {
                    Novelty::New if claim.conflicts(&row) => unwritten.push(row),
                    Novelty::New => new.push(row),
                    _ => copies.push((row, novelty)),
                }
            }
            let has_conflicts = !unwritten.is_empty();
            events.extend(&unwritten);
            if let Some(relay) = relay {
                new = relay.send(&new).await?;
            }
            new.sort_by_cached_key(|it| sorting_key(it.1));
            let rejected = self.insert_events(&new, &mut written).await?;
            if claim.has_expired() {
                hide_copies_of(&self.db, &new).await?;
            }
            unwritten.extend(rejected.iter().map(|it| it.row));
            refused.extend(rejected);
            let rowless = BTreeSet::from_iter(unwritten.iter().map(|it| it.1.dedup_key));
            for (row, novelty) in copies {
                if rowless.contains(&row.1.dedup_key) {
                    // It is no copy of a stored event after all.
                    events.push(row);
                } else if let Novelty::ReusedId(dedup_key) = novelty {
                    refused.push(Refused::new(row, dedup_key, None));
                } else {
                    written.push(row);
                }
            }
            // Relayed rows are still on their way, so their claim is left to expire.
            if relay.is_none() || !unwritten.is_empty() {
                claim.release(&self.db).await?;
            }
            if has_conflicts {
                // Both writers may have backed off, so each waits for a time of its own.
                tokio::time::sleep(MAX_BACKOFF.mul_f64(fastrand::f64())).await;
            }
        }
        written.sort_unstable_by_key(|it| (it.0.partition, it.0.offset));
        self.db.insert(rows::RECEIPTS, &written, rows::receipt).await?;
        Ok(refused)
    }

    /// Bisects a failed insert, and returns the rejected rows.
    async fn insert_events<'a>(
        &self,
        events: &[EventRow<'a>],
        written: &mut Vec<EventRow<'a>>,
    ) -> Result<Vec<Refused<'a>>> {
        let (mut waiting, mut refused) = (vec![events], Vec::new());
        while let Some(part) = waiting.pop() {
            let Some(failure) = self.try_rows(part).await? else {
                written.extend_from_slice(part);
                continue;
            };
            self.probe().await?;
            // A view can fail after the table has taken the rows, which are then stored.
            if self.has_all(part).await? {
                self.note_view_failure(failure);
                written.extend_from_slice(part);
                continue;
            }
            let [row] = *part else {
                let (earlier, later) = part.split_at(part.len() / 2);
                waiting.extend([later, earlier]);
                continue;
            };
            // Try once more, in case the server has only just recovered.
            match self.try_rows(part).await? {
                Some(failure) if !self.has_all(part).await? => {
                    self.probe().await?;
                    self.rejected_rows.inc();
                    refused.push(Refused::new(row, row.1.dedup_key, Some(failure.message)));
                }
                _ => written.push(row),
            }
        }
        Ok(refused)
    }

    /// Inserts events. Returns `Ok(Some(_))` for a failure that the rows may have caused.
    async fn try_rows(&self, events: &[EventRow<'_>]) -> Result<Option<Failure>> {
        match self.db.insert_blocks("event_rows", block::stored(events)).await {
            Err(failure) if failure.may_be_the_rows() => Ok(Some(failure)),
            result => result.map(|()| None),
        }
    }

    async fn probe(&self) -> Result<()> {
        self.probes.inc();
        let row = (Origin { log: "", topic: "", partition: 0, offset: 0 }, &PROBE);
        self.db.insert_blocks("event_rows", block::stored(&[row])).await
    }

    /// Whether all these events are stored.
    async fn has_all(&self, events: &[EventRow<'_>]) -> Result<bool> {
        let dedup_keys = BTreeSet::from_iter(events.iter().map(|(_, event)| event.dedup_key));
        let list = key_list(dedup_keys.iter().copied());
        let sql = format!("SELECT uniqExact(identity) FROM event_rows WHERE identity IN ({list})");
        Ok(self.db.select::<(usize,)>(&sql).await? == [(dedup_keys.len(),)])
    }

    pub fn recent_view_failure(&self) -> Option<String> {
        let (at, message) = self.view_failure.lock().clone()?;
        (at.elapsed() < VIEW_FAILURE_TTL).then_some(message)
    }

    fn note_view_failure(&self, failure: Failure) {
        self.view_failures.inc();
        let message = format!(
            "A view on `event_rows` has failed. The events are stored, but that view and others \
             may lack them. ClickHouse: {}",
            failure.message
        );
        *self.view_failure.lock() = Some((Instant::now(), message));
    }
}

impl<'a> Refused<'a> {
    /// A replay stores the event under `dedup_key`.
    fn new(row: EventRow<'a>, dedup_key: DedupKey, error: Option<String>) -> Self {
        let mut json = Vec::new();
        Event { dedup_key, ..*row.1 }.write_json(&mut json);
        Self { row, error, json }
    }

    fn for_quarantine(&self) -> (Origin<'_>, Rejected<'_>) {
        let cause =
            self.error.as_deref().map_or(REUSED_ID, |it| ["store", "rejected_by_store", it]);
        (self.row.0, Rejected::of_event(self.row.1, cause, &self.json))
    }
}
