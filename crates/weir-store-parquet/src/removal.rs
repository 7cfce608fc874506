//! Erasure and retention: writing parts again without some rows.
//!
//! Receipts change first, so that the audit never misses a row. Rows then go a part at a time,
//! each in one publication with their count, so a full disk needs room for one part only.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use weir_core::erasure::Removed;
use weir_core::{Purpose, Record, Topic};

use super::ParquetStore;
use super::catalog::{Drafts, Manifest};
use super::dedup::key_of;
use super::part::Part;
use super::rows::{self, origins};
use super::table::Table;
use weir_store::{Outcome, Removal};

/// Each round reads all receipts, and holds about 17 bytes for each of its rows.
const ROUND_ROWS: usize = 4_000_000;

#[derive(Default)]
struct Round {
    /// With whether each of its rows stays.
    parts: Vec<(Arc<Part>, Vec<bool>)>,
    dedup_keys: Vec<u128>,
    items: BTreeSet<(u64, u32, Topic)>,
    /// Roughly in rows of events.
    size: usize,
}

fn may_concern(removal: Removal, part: &Part) -> bool {
    match (removal, part.table) {
        (Removal::Erased { .. }, table) => table.has_rows(),
        (Removal::Expired { events: Some(before), .. }, Table::Events)
        | (Removal::Expired { items: Some(before), .. }, Table::Quarantine) => {
            part.written_at < before
        }
        _ => false,
    }
}

fn covers(removal: Removal, record: &Record, is_historical: bool) -> bool {
    match (removal, record) {
        (Removal::Erased { all, .. }, _) => all.covers(record, is_historical),
        (Removal::Expired { events: before, .. }, Record::Event(_))
        | (Removal::Expired { items: before, .. }, Record::Rejected(_)) => {
            Some(record.received_at()) < before
        }
    }
}

impl ParquetStore {
    pub(super) fn remove_rows(&self, removal: Removal) -> io::Result<Removed> {
        let _no_merges = self.upkeep.lock();
        let concerned = || {
            let parts = self.catalog.current().parts.clone().into_iter();
            Vec::from_iter(parts.filter(|part| may_concern(removal, part)))
        };
        let (mut waiting, mut removed) = (concerned(), Removed::default());
        while !waiting.is_empty() {
            let mut round = Round::default();
            while let Some(part) = waiting.pop_if(|_| round.size < ROUND_ROWS) {
                self.unless_damaged(&part, self.mark_rows(&part, removal, &mut round))?;
            }
            round.dedup_keys.sort_unstable();
            if !round.parts.is_empty() || matches!(removal, Removal::Erased { .. }) {
                self.anonymise_receipts(&round, removal)?;
            }
            for (part, stays) in round.parts {
                match self.drop_rows(part, stays, removal)? {
                    Some(more) => removed = removed.plus(more),
                    // A replay has replaced it meanwhile.
                    None => waiting = concerned(),
                }
                self.catalog.collect_garbage(&self.dir)?;
            }
        }
        if matches!(removal, Removal::Erased { .. }) {
            let note = |manifest: &mut Manifest| manifest.has_missed_erasures = false;
            self.catalog.publisher().publish(Drafts::new(&self.dir), note)?;
        }
        self.catalog.collect_garbage(&self.dir).map(|()| removed)
    }

    fn mark_rows(&self, part: &Arc<Part>, removal: Removal, round: &mut Round) -> io::Result<()> {
        let (mut stays, mut topic) = (Vec::new(), Topic::events());
        let (mut dedup_keys, mut items) = (Vec::new(), Vec::new());
        self.read_records(part, |(name, partition, offset), record| {
            if name != topic.as_str() {
                topic = Topic::new(name);
            }
            let is_covered = covers(removal, &record, topic.purpose() == Purpose::Historical);
            stays.push(!is_covered);
            match record {
                _ if !is_covered => {}
                Record::Event(event) => dedup_keys.push(event.dedup_key.0),
                Record::Rejected(_) => items.push((offset, partition, topic.clone())),
            }
        })?;
        // Checked before any receipt changes. A repair skips rows whose receipts say that they
        // are gone, so those of a damaged part would never be accounted for.
        if stays.contains(&false) && (!stays.contains(&true) || self.full_check(part)?) {
            round.dedup_keys.extend(dedup_keys);
            round.items.extend(items);
            let marks = round.parts.iter().map(|(_, it)| it.len()).sum::<usize>() + stays.len();
            round.size = round.dedup_keys.len() + 4 * round.items.len() + marks / 16;
            round.parts.push((part.clone(), stays));
        }
        Ok(())
    }

    /// `None` if the part has left the tables.
    fn drop_rows(
        &self,
        part: Arc<Part>,
        stays: Vec<bool>,
        removal: Removal,
    ) -> io::Result<Option<Removed>> {
        let count = stays.iter().filter(|it| !**it).count() as u64;
        let mut drafts = Drafts::new(&self.dir);
        if count < part.rows
            && let Err(error) = self.write_rest(&part, stays, &mut drafts)
        {
            return self.unless_damaged(&part, Err(error)).map(|()| None);
        }
        let removed = match part.table {
            Table::Events => Removed { events: count, items: 0 },
            _ => Removed { events: 0, items: count },
        };
        let is_replaced = self.replace(&part, drafts, |manifest| match removal {
            Removal::Erased { .. } => manifest.sealed.erased += count,
            Removal::Expired { .. } => manifest.expired = manifest.expired.plus(removed),
        })?;
        Ok(is_replaced.then_some(removed))
    }

    /// Drafts a part of the rows that stay.
    pub(super) fn write_rest(
        &self,
        part: &Part,
        stays: Vec<bool>,
        drafts: &mut Drafts,
    ) -> io::Result<()> {
        let (rest, mut stays) = (drafts.add(part.table, part.written_at), stays.into_iter());
        let mut dedup_keys = Vec::new();
        self.dir.write(rest, |write| {
            self.dir.read(part, |rows| {
                let kept = BooleanArray::from_iter(stays.by_ref().take(rows.num_rows()));
                let rows = filter_record_batch(&rows, &kept).map_err(io::Error::other)?;
                if part.table == Table::Events {
                    dedup_keys.extend(rows::read_events(&rows).map(|event| key_of(&event)));
                }
                write(rows.into_parts().1)
            })
        })?;
        if part.table == Table::Events { self.write_keys(rest, dedup_keys) } else { Ok(()) }
    }

    fn anonymise_receipts(&self, round: &Round, removal: Removal) -> io::Result<()> {
        let parts = Vec::from_iter(self.catalog.current().parts_of(Table::Receipts).cloned());
        for part in parts {
            let mut changes = false;
            let read = self.dir.read(&part, |rows| {
                changes = changes || round.anonymised(&rows, removal).is_some();
                Ok(())
            });
            self.unless_damaged(&part, read)?;
            if !changes || !self.full_check(&part)? {
                continue;
            }
            let mut drafts = Drafts::new(&self.dir);
            let new = drafts.add(Table::Receipts, part.written_at);
            new.rowless = part.rowless;
            self.dir.write(new, |write| {
                self.dir.read(&part, |rows| {
                    write(round.anonymised(&rows, removal).unwrap_or_else(|| rows.into_parts().1))
                })
            })?;
            self.replace(&part, drafts, |_| {})?;
            drop(part);
            self.catalog.collect_garbage(&self.dir)?;
        }
        Ok(())
    }

    /// Returns whether the part was still there to be replaced.
    fn replace(
        &self,
        part: &Part,
        drafts: Drafts,
        change: impl FnOnce(&mut Manifest),
    ) -> io::Result<bool> {
        let mut publisher = self.catalog.publisher();
        if !self.catalog.current().has(part) {
            return Ok(false);
        }
        let replace = |manifest: &mut Manifest| {
            manifest.parts.retain(|other| other.id != part.id);
            change(manifest);
        };
        publisher.publish(drafts, replace).map(|()| true)
    }
}

impl Round {
    /// The columns of these receipts as they must be, unless they are so already.
    fn anonymised(&self, rows: &RecordBatch, removal: Removal) -> Option<Vec<ArrayRef>> {
        let dedup_keys = rows["identity"].as_binary::<i32>();
        let [outcomes, reasons] = ["outcome", "reason"].map(|it| rows[it].as_string::<i32>());
        let mut has_changed = false;
        let receipts =
            Vec::from_iter(origins(rows).enumerate().map(|(row, (topic, partition, offset))| {
                let dedup_key = dedup_keys.is_valid(row).then(|| dedup_keys.value(row));
                let old = (dedup_key, outcomes.value(row), reasons.value(row));
                let is_removed = match dedup_key {
                    Some(bytes) => self.dedup_keys.binary_search(&rows::dedup_key(bytes).0).is_ok(),
                    None => {
                        old.1 == Outcome::Quarantined.name()
                            && self.items.contains(&(offset, partition, Topic::new(topic)))
                    }
                };
                let new = match removal {
                    _ if is_removed => (None, Outcome::Erased.name(), removal.reason()),
                    // A worker may have named the person in its reason for dropping an event.
                    Removal::Erased { all, .. } if !old.2.is_empty() && all.is_named_in(old.2) => {
                        (None, old.1, "")
                    }
                    _ => old,
                };
                has_changed |= new != old;
                new
            }));
        has_changed.then(|| {
            let mut columns = rows.columns().to_vec();
            columns[0] = Arc::new(BinaryArray::from_iter(receipts.iter().map(|it| it.0)));
            columns[1] = Arc::new(StringArray::from_iter_values(receipts.iter().map(|it| it.1)));
            columns[2] = Arc::new(StringArray::from_iter_values(receipts.iter().map(|it| it.2)));
            columns
        })
    }
}
