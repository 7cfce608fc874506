//! Finding receipts and rows by their place in the log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use parking_lot::Mutex;
use weir_core::{Ranges, Topic};

use super::ParquetStore;
use super::catalog::Manifest;
use super::part::Part;
use super::rows::{ORIGIN, origins};
use super::table::Table;
use weir_store::{AuditLookup, LookupResult, Outcome};

/// The offsets in a row group.
#[derive(Clone)]
enum Extent {
    /// Over all its partitions, from the file's statistics.
    Rough(Range<u64>),
    /// Once it has been read.
    Exact(BTreeMap<Topic, Ranges>),
}

/// Of the row groups of each part that has been searched, for as long as that exists.
#[derive(Default)]
pub(super) struct Extents(Mutex<HashMap<u64, Vec<Extent>>>);

impl Extents {
    pub fn keep_those_of(&self, manifest: &Manifest) {
        let ids = BTreeSet::from_iter(manifest.parts.iter().map(|part| part.id));
        self.0.lock().retain(|id, _| ids.contains(id));
    }
}

impl Extent {
    fn may_have(&self, topic: &Topic, ranges: &Ranges) -> bool {
        ranges.iter().any(|(partition, wanted)| {
            let held = match self {
                Self::Rough(offsets) => Some(offsets),
                Self::Exact(topics) => topics.get(topic).and_then(|it| it.get(partition)),
            };
            held.is_some_and(|held| held.start < wanted.end && wanted.start < held.end)
        })
    }
}

impl ParquetStore {
    pub(super) fn standings(
        &self,
        topic: &Topic,
        sought: &[AuditLookup],
    ) -> io::Result<Vec<LookupResult>> {
        let (manifest, ranges) = (self.catalog.current(), AuditLookup::ranges(sought));
        let receipts = self.outcomes(&manifest, Table::Receipts, topic, &ranges)?;
        let items = self.outcomes(&manifest, Table::Quarantine, topic, &ranges)?;
        let mut dedup_keys = Vec::from_iter(sought.iter().filter_map(|it| Some(it.dedup_key?.0)));
        dedup_keys.sort_unstable();
        let stored = self.already_stored(&mut self.catalog.publisher(), &dedup_keys)?;
        let standing = |&AuditLookup { partition, offset, dedup_key }: &AuditLookup| {
            let receipt = receipts.get(&(partition, offset)).copied();
            let is_stored = receipt != Some(Outcome::Quarantined)
                && dedup_key.is_some_and(|it| stored.binary_search(&it.0).is_ok());
            LookupResult { receipt, has_row: is_stored || items.contains_key(&(partition, offset)) }
        };
        Ok(sought.iter().map(standing).collect())
    }

    /// Of the receipts, or of the items in quarantine, by partition and offset.
    pub(super) fn outcomes(
        &self,
        manifest: &Manifest,
        table: Table,
        topic: &Topic,
        ranges: &Ranges,
    ) -> io::Result<HashMap<(u32, u64), Outcome>> {
        self.extents.keep_those_of(manifest);
        let mut found = HashMap::new();
        let mut visit = |rows: &RecordBatch| {
            let names = rows.column_by_name("outcome").map(|it| it.as_string::<i32>());
            for (row, (name, partition, offset)) in origins(rows).enumerate() {
                let is_wanted = ranges.get(&partition).is_some_and(|it| it.contains(&offset));
                if is_wanted && name == topic.as_str() {
                    let outcome = names.and_then(|names| Outcome::named(names.value(row)));
                    let outcome = outcome.unwrap_or(Outcome::Quarantined);
                    let known = found.entry((partition, offset)).or_insert(outcome);
                    *known = outcome.max(*known);
                }
            }
        };
        for part in manifest.parts_of(table) {
            self.unless_damaged(part, self.read_near(part, topic, ranges, &mut visit))?;
        }
        Ok(found)
    }

    /// Whether the part may hold any of these offsets. Only the first call reads much.
    pub(super) fn has_any(&self, part: &Part, topic: &Topic, ranges: &Ranges) -> io::Result<bool> {
        let is_near = |extent: &Extent| extent.may_have(topic, ranges);
        let is_exact = |extent: &Extent| matches!(extent, Extent::Exact(_));
        let known = self.extents.0.lock().get(&part.id).cloned().unwrap_or_default();
        if known.iter().any(|extent| is_exact(extent) && is_near(extent)) {
            return Ok(true);
        }
        self.read_near(part, topic, ranges, |_| {})?;
        Ok(self.extents.0.lock().get(&part.id).is_none_or(|extents| extents.iter().any(is_near)))
    }

    fn read_near(
        &self,
        part: &Part,
        topic: &Topic,
        ranges: &Ranges,
        mut visit: impl FnMut(&RecordBatch),
    ) -> io::Result<()> {
        let is_near = |extent: &Extent| extent.may_have(topic, ranges);
        let known = match self.extents.0.lock().get(&part.id) {
            Some(extents) if !extents.iter().any(is_near) => return Ok(()),
            known => known.cloned(),
        };
        let mut extents = match known {
            Some(extents) => extents,
            None => self.dir.offsets_by_group(part)?.into_iter().map(Extent::Rough).collect(),
        };
        let columns = [&ORIGIN[..], &["outcome"]].concat();
        for (group, extent) in extents.iter_mut().enumerate().filter(|(_, it)| is_near(it)) {
            let mut exact = BTreeMap::<String, Ranges>::new();
            self.dir.read_groups(part, Some(&columns), group..group + 1, |rows| {
                for (name, partition, offset) in origins(&rows) {
                    let ranges = match exact.get_mut(name) {
                        Some(ranges) => ranges,
                        None => exact.entry(name.into()).or_default(),
                    };
                    let range = ranges.entry(partition).or_insert(offset..offset);
                    *range = range.start.min(offset)..range.end.max(offset + 1);
                }
                visit(&rows);
                Ok(())
            })?;
            *extent = Extent::Exact(
                exact.into_iter().map(|(name, it)| (Topic::new(&name), it)).collect(),
            );
        }
        self.extents.0.lock().insert(part.id, extents);
        Ok(())
    }
}
