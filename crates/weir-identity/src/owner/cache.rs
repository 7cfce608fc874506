//! An LRU cache of encoded entities, bounded in bytes.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use crate::EntityKey;

/// An entry's overhead: a list node, a table slot, and the slack of three allocations.
const ENTRY_BYTES: usize = 160;

pub(super) struct Cache {
    entries: Mutex<LruCache<EntityKey, (u64, Bytes), foldhash::fast::RandomState>>,
    generations: AtomicU64,
    limit_bytes: usize,
    held_bytes: Gauge,
}

fn charge(key: &EntityKey, value: &Bytes) -> i64 {
    (key.as_bytes().len() + value.len() + ENTRY_BYTES) as i64
}

impl Cache {
    pub fn new(limit_bytes: usize, held_bytes: Gauge) -> Self {
        let entries = Mutex::new(LruCache::unbounded_with_hasher(Default::default()));
        Self { entries, generations: AtomicU64::new(0), limit_bytes, held_bytes }
    }

    /// Returns a new generation number. `get` sees only entries that were put with the same number.
    pub fn new_generation(&self) -> u64 {
        self.generations.fetch_add(1, Ordering::Relaxed)
    }

    pub fn get(&self, generation: u64, keys: &[&EntityKey]) -> Vec<Option<Bytes>> {
        let mut entries = self.entries.lock();
        let get = |key: &&EntityKey| {
            entries.get(*key).filter(|entry| entry.0 == generation).map(|entry| entry.1.clone())
        };
        keys.iter().map(get).collect()
    }

    pub fn put<'a>(
        &self,
        generation: u64,
        values: impl IntoIterator<Item = (&'a EntityKey, Bytes)>,
    ) {
        let mut entries = self.entries.lock();
        for (key, value) in values {
            self.held_bytes.inc_by(charge(key, &value));
            if let Some((_, old)) = entries.put(key.clone(), (generation, value)) {
                self.held_bytes.dec_by(charge(key, &old));
            }
            while self.held_bytes.get() as usize > self.limit_bytes
                && let Some((key, (_, value))) = entries.pop_lru()
            {
                self.held_bytes.dec_by(charge(&key, &value));
            }
        }
    }
}
