//! The changelog offsets of recent changes, which may not be in the follower (database) yet.

use foldhash::HashMap;
use prometheus_client::metrics::gauge::Gauge;

use crate::EntityKey;

/// An entry's overhead beside its key, including the table's spare capacity.
const INDEX_ENTRY_BYTES: usize = 80;

pub(super) struct Index {
    offsets: HashMap<EntityKey, u64>,
    /// The follower has every change below this offset.
    pub flushed: u64,
    /// The size of all partitions' indexes together.
    held_bytes: Gauge,
}

fn charge(key: &EntityKey) -> i64 {
    (key.as_bytes().len() + INDEX_ENTRY_BYTES) as i64
}

impl Index {
    pub fn new(flushed: u64, held_bytes: Gauge) -> Self {
        Self { offsets: HashMap::default(), flushed, held_bytes }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.get() as usize
    }

    pub fn get(&self, key: &EntityKey) -> Option<u64> {
        self.offsets.get(key).copied()
    }

    pub fn insert(&mut self, key: &EntityKey, offset: u64) {
        if self.offsets.insert(key.clone(), offset).is_none() {
            self.held_bytes.inc_by(charge(key));
        }
    }

    pub fn remove(&mut self, key: &EntityKey) {
        self.held_bytes.dec_by(self.offsets.remove(key).map_or(0, |_| charge(key)));
    }

    pub fn prune(&mut self) {
        let flushed = self.offsets.extract_if(|_, offset| *offset < self.flushed);
        self.held_bytes.dec_by(flushed.map(|(key, _)| charge(&key)).sum());
        self.offsets.shrink_to(self.offsets.len() * 4);
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.held_bytes.dec_by(self.offsets.keys().map(charge).sum());
    }
}
