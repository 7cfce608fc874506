//! The live parts, as a snapshot and a journal of the changes since.
//!
//! A commit copies and saves only the journal, so it costs the same however many parts there are.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::part::Part;
use super::table::Table;

/// A journal with more entries than this is folded into a new snapshot.
const MAX_JOURNAL_ENTRIES: usize = if cfg!(test) { 6 } else { 128 };

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PartList {
    /// The number of the snapshot's file. A store with few parts has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<u64>,
    /// The ids of the parts that the snapshot's file lists, and that have since been removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    removed: Vec<u64>,
    /// The parts added since the snapshot. Canaries, which change all the time, stay here.
    #[serde(rename = "parts")]
    added: Vec<Arc<Part>>,
    #[serde(skip)]
    settled: Arc<Settled>,
}

/// The snapshot's parts that are still live.
#[derive(Debug, Default)]
struct Settled {
    by_id: Vec<Arc<Part>>,
    /// The last dedup key of each part of events, with the part's position in `by_id`.
    by_last_key: Vec<(u128, usize)>,
}

impl PartList {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Part>> + Clone {
        self.settled.by_id.iter().chain(&self.added)
    }

    pub fn len(&self) -> usize {
        self.settled.by_id.len() + self.added.len()
    }

    pub fn has(&self, id: u64) -> bool {
        self.settled.by_id.binary_search_by_key(&id, |it| it.id).is_ok()
            || self.added.iter().any(|it| it.id == id)
    }

    pub fn canaries(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.added.iter().filter(|it| it.table == Table::Canaries)
    }

    /// The parts of events whose range of dedup keys has any of the `sorted` keys.
    pub fn spanning<'a>(&'a self, sorted: &'a [u128]) -> impl Iterator<Item = &'a Arc<Part>> {
        let Settled { by_id, by_last_key } = &*self.settled;
        let first =
            by_last_key.partition_point(|it| sorted.first().is_none_or(|least| it.0 < *least));
        let candidates = by_last_key[first..].iter().map(|it| &by_id[it.1]).chain(&self.added);
        candidates.filter(|part| part.keys.is_some_and(|range| range.spans_any(sorted)))
    }

    pub fn add(&mut self, parts: impl IntoIterator<Item = Arc<Part>>) {
        self.added.extend(parts);
    }

    /// Removes the parts that `is_gone` accepts, and returns them.
    pub fn remove(&mut self, is_gone: impl Fn(&Part) -> bool) -> Vec<Arc<Part>> {
        let mut gone = Vec::from_iter(self.settled.by_id.iter().filter(|it| is_gone(it)).cloned());
        if !gone.is_empty() {
            self.removed.extend(gone.iter().map(|it| it.id));
            self.settle(self.settled.by_id.iter().filter(|it| !is_gone(it)).cloned().collect());
        }
        gone.extend(self.added.extract_if(.., |it| is_gone(it)));
        gone
    }

    pub fn remove_canaries(&mut self) {
        self.added.retain(|it| it.table != Table::Canaries);
    }

    /// Those of this list's parts that a later version of it lacks.
    pub fn missing_from<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a Arc<Part>> {
        let unchanged =
            if Arc::ptr_eq(&self.settled, &later.settled) { self.settled.by_id.len() } else { 0 };
        self.iter().skip(unchanged).filter(|it| !later.has(it.id))
    }

    pub fn has_long_journal(&self) -> bool {
        self.added.len() + self.removed.len() > MAX_JOURNAL_ENTRIES
    }

    /// Empties the journal, and returns the parts that the file of snapshot `number` must list.
    pub fn take_snapshot(&mut self, number: u64) -> &[Arc<Part>] {
        let added = self.added.extract_if(.., |it| it.table != Table::Canaries);
        let parts = self.settled.by_id.iter().cloned().chain(added).collect();
        self.settle(parts);
        (self.snapshot, self.removed) = (Some(number), Vec::new());
        &self.settled.by_id
    }

    /// Completes a list that was read from the manifest, with the parts in its snapshot's file.
    pub fn load_snapshot(&mut self, mut parts: Vec<Arc<Part>>) {
        self.removed.sort_unstable();
        parts.retain(|it| self.removed.binary_search(&it.id).is_err());
        self.settle(parts);
    }

    /// The same parts, all in the journal, so that the manifest needs no other file.
    pub fn without_snapshot(&self) -> Self {
        Self { added: self.iter().cloned().collect(), ..Self::default() }
    }

    fn settle(&mut self, mut by_id: Vec<Arc<Part>>) {
        by_id.sort_by_key(|it| it.id);
        let last_key = |(part, at): (&Arc<Part>, usize)| Some((part.keys?.last(), at));
        let mut by_last_key = Vec::from_iter(by_id.iter().zip(0..).filter_map(last_key));
        by_last_key.sort_unstable();
        self.settled = Arc::new(Settled { by_id, by_last_key });
    }
}
