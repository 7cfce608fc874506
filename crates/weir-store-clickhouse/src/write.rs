//! Writing a batch, and finding the rows of it that ClickHouse will not take.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use weir_core::{Event, PartitionId, Record, Rejected};

use super::ClickHouseStore;
use super::connection::Failure;
use super::evidence::list;
use super::rows::{self, EventRow, Origin, chunks};
use weir_store::{Batch, Entry, StoreError};

/// ClickHouse takes a query of 256 KiB.
pub(super) const MAX_LOOKED_UP: usize = 4_096;

/// The views hide it, and its copies collapse.
const PROBE: Event = Event { name: "probe", distinct_id: "probe", ..Event::BLANK };

/// An event that ClickHouse will not take, with its words and the event as JSON.
struct Refused<'a> {
    row: EventRow<'a>,
    detail: String,
    json: Vec<u8>,
}

impl ClickHouseStore {
    pub(super) async fn write_batch(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        let (log, topic) = (&*self.log_id, batch.topic.as_str());
        let at = |partition, offset| Origin { log, topic, partition, offset };
        let (mut events, mut rejected) = (Vec::new(), Vec::new());
        let earlier = match batch.is_repair {
            true => self.prepare_repair(batch).await.map(|()| BTreeSet::new())?,
            false => self.earlier_verdicts(batch).await?,
        };
        for entry in batch.entries {
            let is_event = matches!(entry.record, Record::Event(_));
            match &entry.record {
                _ if earlier.contains(&(entry.partition, entry.offset, !is_event)) => {}
                Record::Event(event) => events.push((at(entry.partition, entry.offset), event)),
                Record::Rejected(item) => rejected.push((at(entry.partition, entry.offset), *item)),
            }
        }
        let canaries =
            batch.canaries.iter().map(|(partition, offset, it)| (at(*partition, *offset), it));
        let canaries = Vec::from_iter(canaries);
        let mut unrelayed = canaries.clone();
        if let Some(relay) = self.relay.as_ref().filter(|_| !batch.is_repair) {
            (events, unrelayed) = (relay.send(&events).await?, relay.send(&canaries).await?);
        }
        let refused = self.insert_events(&events).await?;
        rejected.extend(refused.iter().map(Refused::for_quarantine));
        self.connection.insert(rows::QUARANTINE, chunks(&rejected, rows::rejected)).await?;
        let dropped = batch.dropped.iter().map(|pass| (at(pass.partition, pass.offset), pass));
        self.connection.insert(rows::PASSES, chunks(&Vec::from_iter(dropped), rows::pass)).await?;
        self.write_canaries(&unrelayed).await?;
        if unrelayed.len() < canaries.len() {
            // The engine's views pass canaries by the table of events.
            self.probe().await?;
        }
        self.connection.insert(rows::PASSES, chunks(&canaries, rows::canary_receipt)).await?;
        let losses =
            batch.losses.iter().map(|loss| (at(loss.place.partition, loss.offsets.start), loss));
        Ok(self
            .connection
            .insert(rows::LOSSES, chunks(&Vec::from_iter(losses), rows::loss))
            .await?)
    }

    /// Partitions and offsets, and whether each was an event. A worker may answer differently when
    /// it gets one again, and the first answer stands, or it would be stored and quarantined too.
    async fn earlier_verdicts(
        &self,
        batch: &Batch<'_>,
    ) -> Result<BTreeSet<(u32, u64, bool)>, Failure> {
        if batch.topic.project().is_none() || batch.entries.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut ranges = BTreeMap::new();
        for &Entry { partition, offset, .. } in batch.entries {
            let id = PartitionId { topic: batch.topic.clone(), partition };
            let range = ranges.entry(id).or_insert(offset..offset);
            *range = range.start.min(offset)..range.end.max(offset + 1);
        }
        let within = self.within(&Vec::from_iter(ranges));
        let sql = format!(
            "SELECT origin_partition, origin_offset, false FROM quarantine_rows WHERE {within}
             UNION ALL
             SELECT origin_partition, origin_offset, true FROM receipts WHERE outcome = 'written' AND {within}"
        );
        Ok(self.connection.select(&sql).await?.into_iter().collect())
    }

    /// Halves what fails until the rows to blame stand alone. The others get their receipts.
    async fn insert_events<'a>(
        &self,
        events: &[EventRow<'a>],
    ) -> Result<Vec<Refused<'a>>, Failure> {
        let (mut waiting, mut written, mut refused) = (vec![events], Vec::new(), Vec::new());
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
            // Again, in case the server has only just recovered.
            match self.try_rows(part).await? {
                Some(failure) if !self.has_all(part).await? => {
                    self.probe().await?;
                    self.rejected_rows.inc();
                    let mut json = Vec::new();
                    row.1.write_json(&mut json);
                    refused.push(Refused { row, detail: failure.message, json });
                }
                _ => written.push(row),
            }
        }
        self.connection.insert(rows::RECEIPTS, chunks(&written, rows::receipt)).await?;
        Ok(refused)
    }

    /// A failure that the rows may have caused is no error yet.
    async fn try_rows(&self, events: &[EventRow<'_>]) -> Result<Option<Failure>, Failure> {
        match self.connection.insert(rows::EVENTS, chunks(events, rows::event)).await {
            Err(failure) if failure.may_be_the_rows() => Ok(Some(failure)),
            result => result.map(|()| None),
        }
    }

    pub(super) async fn probe(&self) -> Result<(), Failure> {
        self.probes.inc();
        let row = (Origin { log: "", topic: "", partition: 0, offset: 0 }, &PROBE);
        self.connection.insert(rows::EVENTS, chunks(&[row], rows::event)).await
    }

    /// `false` for more rows than fit into a query.
    async fn has_all(&self, events: &[EventRow<'_>]) -> Result<bool, Failure> {
        if events.len() > MAX_LOOKED_UP {
            return Ok(false);
        }
        let dedup_keys = BTreeSet::from_iter(events.iter().map(|(_, event)| event.dedup_key));
        let list = list(dedup_keys.iter().copied());
        let sql = format!("SELECT uniqExact(identity) FROM event_rows WHERE identity IN ({list})");
        Ok(self.connection.select::<(usize,)>(&sql).await? == [(dedup_keys.len(),)])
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

impl Refused<'_> {
    fn for_quarantine(&self) -> (Origin<'_>, Rejected<'_>) {
        let (origin, event) = self.row;
        (
            origin,
            Rejected::of_event(event, ["store", "rejected_by_store", &self.detail], &self.json),
        )
    }
}
