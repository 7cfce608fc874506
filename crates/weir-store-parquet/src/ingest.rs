//! Turning a batch into parts.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use arrow::array::ArrayRef;
use weir_core::{Canary, Event, PartitionId, Record, Rejected, Topic};

use super::ParquetStore;
use super::catalog::{Drafts, Publisher};
use super::dedup::{Novelty, key_of};
use super::part::{Part, ROWS_AT_ONCE, Rowless};
use super::rows::{self, Receipt, Row};
use super::table::Table;
use weir_store::{Batch, DroppedEvent, Entry, Outcome};

/// The manifest is written with every batch, so its list of losses cannot grow for ever.
const MAX_LOSSES: usize = 256;
const REUSED_ID: [&str; 3] = [
    "store",
    "reused_id",
    "an earlier event has its id, name, distinct id and day, and other properties or another time",
];

impl ParquetStore {
    pub(super) fn ingest(&self, batch: &Batch) -> io::Result<()> {
        let mut publisher = self.catalog.publisher();
        let before = self.catalog.current().covered.get(batch.topic).cloned().unwrap_or_default();
        let mut spans = BTreeMap::<u32, Vec<Range<u64>>>::new();
        let mut cover = |partition: u32, offsets: Range<u64>| {
            let last = offsets.end.saturating_sub(1);
            let spans = spans.entry(partition).or_default();
            match spans.last_mut() {
                Some(span) if span.end == offsets.start => span.end = offsets.end,
                _ => spans.push(offsets),
            }
            before.get(&partition).is_none_or(|coverage| !coverage.has(last))
        };
        let entries =
            batch.entries.iter().filter(|it| cover(it.partition, it.offset..it.offset + 1));
        let entries = Vec::from_iter(entries);
        let dropped =
            batch.dropped.iter().filter(|it| cover(it.partition, it.offset..it.offset + 1));
        let dropped = Vec::from_iter(dropped);
        let canaries = batch.canaries.iter().filter(|it| cover(it.0, it.1..it.1 + 1));
        let canaries = Vec::from_iter(canaries.map(|&(partition, offset, ref value)| Row {
            partition,
            offset,
            value,
        }));
        let losses = batch.losses.iter().filter(|it| cover(it.place.partition, it.offsets.clone()));
        let losses = Vec::from_iter(losses.cloned());
        let mut covered = before.clone();
        for (partition, spans) in spans {
            let unsettled = batch.unsettled.get(&partition).copied();
            covered.entry(partition).or_default().add(&spans, unsettled);
        }
        canaries.iter().for_each(|it| covered.entry(it.partition).or_default().canaries += 1);
        if covered == before {
            return Ok(());
        }

        let bare =
            Vec::from_iter(canaries.iter().map(|it| (it.partition, it.offset, Outcome::Canary)));
        let mut drafts =
            self.write_parts(&mut publisher, batch.topic, &entries, &dropped, &bare)?;
        if !canaries.is_empty() {
            let part = drafts.add(Table::Canaries, self.clock.now());
            self.write_rows(part, &canaries, |rows| rows::events(batch.topic, rows))?;
        }
        publisher.publish(drafts, |manifest| {
            manifest.parts.retain(|part| part.table != Table::Canaries || canaries.is_empty());
            manifest.covered.insert(batch.topic.clone(), covered);
            manifest.losses.extend(losses);
            manifest.losses.drain(..manifest.losses.len().saturating_sub(MAX_LOSSES));
        })?;
        if canaries.is_empty() { Ok(()) } else { self.read_canaries_back() }
    }

    /// As a query would find them: by the manifest, and from the file.
    fn read_canaries_back(&self) -> io::Result<()> {
        self.catalog.current().parts_of(Table::Canaries).try_for_each(|part| {
            self.dir.read(part, |rows| {
                let read = rows::origins(&rows).zip(rows::read_events(&rows));
                self.echoes.lock().extend(read.map(|((topic, partition, _), event)| {
                    let (sent_at, uuid) = (event.received_at, event.uuid);
                    let (distinct_id, properties) =
                        (event.distinct_id.into(), event.properties.into());
                    let place = PartitionId { topic: Topic::new(topic), partition };
                    (place, Canary { sent_at, uuid, distinct_id, properties })
                }));
                Ok(())
            })
        })
    }

    /// `bare` is the places that get nothing but a receipt.
    pub(super) fn write_parts(
        &self,
        publisher: &mut Publisher,
        topic: &Topic,
        entries: &[&Entry],
        dropped: &[&DroppedEvent],
        bare: &[(u32, u64, Outcome)],
    ) -> io::Result<Drafts<'_>> {
        let (novelties, mut reused) = (self.novelties(publisher, entries)?, Vec::new());
        let (mut events, mut rejected, mut receipts) = (Vec::new(), Vec::new(), Vec::new());
        for (entry, novelty) in entries.iter().zip(novelties) {
            let Entry { partition, offset, ref record } = **entry;
            let receipt = match (record, novelty) {
                (Record::Event(value), Novelty::New) => {
                    events.push(Row { partition, offset, value });
                    Receipt::Stored(value.dedup_key)
                }
                (Record::Event(event), Novelty::Duplicate) => Receipt::Duplicate(event.dedup_key),
                (Record::Event(event), Novelty::ReusedId(dedup_key)) => {
                    let mut json = Vec::new();
                    Event { dedup_key, ..*event }.write_json(&mut json);
                    reused.push(Row { partition, offset, value: (event, json) });
                    Receipt::Bare(Outcome::Quarantined)
                }
                (&Record::Rejected(value), _) => {
                    rejected.push(Row { partition, offset, value });
                    Receipt::Bare(Outcome::Quarantined)
                }
            };
            receipts.push(Row { partition, offset, value: receipt });
        }
        for &Row { partition, offset, value: (event, ref json) } in &reused {
            rejected.push(Row {
                partition,
                offset,
                value: Rejected::of_event(event, REUSED_ID, json),
            });
        }
        for pass in dropped {
            let DroppedEvent { partition, offset, .. } = **pass;
            receipts.push(Row { partition, offset, value: Receipt::DropKind(pass) });
        }
        for &(partition, offset, outcome) in bare {
            receipts.push(Row { partition, offset, value: Receipt::Bare(outcome) });
        }

        let (mut drafts, now) = (Drafts::new(&self.dir), self.clock.now());
        if !events.is_empty() {
            let part = drafts.add(Table::Events, now);
            self.write_rows(part, &events, |rows| rows::events(topic, rows))?;
            self.write_keys(part, events.iter().map(|row| key_of(row.value)).collect())?;
        }
        if !rejected.is_empty() {
            let part = drafts.add(Table::Quarantine, now);
            self.write_rows(part, &rejected, |rows| rows::quarantine(topic, rows))?;
        }
        if !receipts.is_empty() {
            let part = drafts.add(Table::Receipts, now);
            self.write_rows(part, &receipts, |rows| rows::receipts(topic, rows))?;
            let count =
                |outcome| receipts.iter().filter(|it| it.value.outcome() == outcome).count();
            let [duplicate, filtered, retried, erased] =
                [Outcome::Duplicate, Outcome::Filtered, Outcome::Retried, Outcome::Erased]
                    .map(|outcome| count(outcome) as u64);
            part.rowless = Rowless { duplicate, filtered, retried, erased };
        }
        Ok(drafts)
    }

    pub(super) fn write_rows<T>(
        &self,
        part: &mut Part,
        rows: &[Row<T>],
        to_columns: impl Fn(&[Row<T>]) -> Vec<ArrayRef>,
    ) -> io::Result<()> {
        self.dir.write(part, |write| rows.chunks(ROWS_AT_ONCE).map(to_columns).try_for_each(write))
    }
}
