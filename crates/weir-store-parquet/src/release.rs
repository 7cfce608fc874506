//! Taking items out of quarantine, by writing their parts again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use weir_core::{PartitionId, Topic};

use super::ParquetStore;
use super::catalog::Drafts;
use super::part::Part;
use super::rows::{self, Receipt, Row};
use super::table::Table;
use weir_store::{Outcome, Quarantined};

impl ParquetStore {
    pub(super) fn read_requests(&self, items: &[Quarantined]) -> io::Result<Vec<Option<String>>> {
        let offsets = BTreeSet::from_iter(items.iter().map(|item| item.offset));
        let mut requests = BTreeMap::from_iter(items.iter().map(|item| (item.clone(), None)));
        for part in self.catalog.current().parts_of(Table::Quarantine) {
            if self.noting_damage(part, self.has_any_offset(part, &offsets))? {
                let read = self.dir.read(part, |rows| {
                    for (name, item) in names(&rows).zip(rows::read_items(&rows)) {
                        requests.entry(name).and_modify(|it| *it = Some(item.request.into()));
                    }
                    Ok(())
                });
                self.noting_damage(part, read)?;
            }
        }
        // An item that is named twice is there once.
        Ok(items.iter().map(|item| requests.remove(item).flatten()).collect())
    }

    fn has_any_offset(&self, part: &Part, offsets: &BTreeSet<u64>) -> io::Result<bool> {
        let mut has_any = false;
        self.dir.read_groups(part, Some(&["origin_offset"]), 0..usize::MAX, |rows| {
            let column = rows.column(0).as_primitive::<UInt64Type>();
            has_any |= column.values().iter().any(|offset| offsets.contains(offset));
            Ok(())
        })?;
        Ok(has_any)
    }

    pub(super) fn remove_from_quarantine(&self, items: &[Quarantined]) -> io::Result<()> {
        let offsets = BTreeSet::from_iter(items.iter().map(|item| item.offset));
        let items = BTreeSet::from_iter(items);
        let (mut publisher, mut drafts) = (self.catalog.publisher(), Drafts::new(&self.dir));
        let (mut replaced, mut removed) = (BTreeSet::new(), Vec::new());
        for part in self.catalog.current().parts_of(Table::Quarantine) {
            if !self.has_any_offset(part, &offsets)? {
                continue;
            }
            let rest = drafts.add(Table::Quarantine, part.written_at);
            self.dir.write(rest, |write| {
                self.dir.read(part, |rows| {
                    let kept = BooleanArray::from_iter(names(&rows).map(|it| !items.contains(&it)));
                    removed.extend(names(&rows).filter(|it| items.contains(it)));
                    write(
                        filter_record_batch(&rows, &kept).map_err(io::Error::other)?.into_parts().1,
                    )
                })
            })?;
            replaced.insert(part.id);
        }
        if removed.is_empty() {
            return Ok(());
        }
        // Or the audit would miss their rows.
        removed.sort_by(|a, b| a.place.cmp(&b.place));
        for items in removed.chunk_by(|a, b| a.place.topic == b.place.topic) {
            let receipts = Vec::from_iter(items.iter().map(|it| Row {
                partition: it.place.partition,
                offset: it.offset,
                value: Receipt::Bare(Outcome::Replayed),
            }));
            let part = drafts.add(Table::Receipts, self.clock.now());
            self.write_rows(part, &receipts, |it| rows::receipts(&items[0].place.topic, it))?;
        }
        drafts.discard_empty()?;
        publisher.publish(drafts, |manifest| {
            manifest.parts.retain(|part| !replaced.contains(&part.id));
            manifest.replayed += removed.len() as u64;
        })
    }
}

pub(super) fn names(rows: &RecordBatch) -> impl Iterator<Item = Quarantined> {
    rows::origins(rows).zip(rows::read_items(rows)).map(|((topic, partition, offset), item)| {
        let place = PartitionId { topic: Topic::new(topic), partition };
        Quarantined { offset, place, received_at: item.received_at }
    })
}
