//! Counts of outcomes that are not sealed yet. A count costs ClickHouse a third as much as the insert,
//! so it is cached for later tallies and for the seal.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use weir_core::PartitionId;

/// The most counts that are cached for a partition. Later ones are added to the last.
const MAX_CACHED: usize = 256;

/// Stored, duplicate, quarantined, filtered, retried, canaries, erased.
pub(super) type Counts = [u64; 7];

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub end: u64,
    pub counts: Counts,
    /// Whether it may be sealed as it is: each offset has an outcome, and no dedup key has two rows.
    pub is_final: bool,
}

pub(super) fn add(counts: &mut Counts, more: Counts) {
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
}

/// Counts by partition and first offset.
#[derive(Default)]
pub(super) struct CountCache(Mutex<BTreeMap<PartitionId, BTreeMap<u64, Count>>>);

impl CountCache {
    /// The first count that starts at `offset` or later, with its start.
    pub fn from(&self, id: &PartitionId, offset: u64) -> Option<(u64, Count)> {
        self.0.lock().get(id)?.range(offset..).next().map(|it| (*it.0, *it.1))
    }

    pub fn forget_below(&self, id: &PartitionId, offset: u64) {
        self.0.lock().entry(id.clone()).or_default().retain(|start, _| *start >= offset);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn keep(&self, id: &PartitionId, start: u64, count: Count) {
        let mut all = self.0.lock();
        let cached = all.entry(id.clone()).or_default();
        let is_full = cached.len() >= MAX_CACHED;
        match cached.values_mut().next_back() {
            Some(last) if is_full && last.end == start => {
                add(&mut last.counts, count.counts);
                (last.end, last.is_final) = (count.end, last.is_final && count.is_final);
            }
            _ if is_full => {}
            _ => _ = cached.entry(start).or_insert(count),
        }
    }

    /// The copy that survives may have changed since an earlier count, of any partition.
    pub fn doubt_all(&self) {
        self.0
            .lock()
            .values_mut()
            .flat_map(|it| it.values_mut())
            .for_each(|it| it.is_final = false);
    }
}
