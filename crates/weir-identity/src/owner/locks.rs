//! A mutex for each entity, which exists only while the entity is in use.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::EntityKey;

pub(super) struct Locks {
    mutexes: parking_lot::Mutex<HashMap<EntityKey, Arc<Mutex<()>>>>,
    wait_seconds: Histogram,
    count: Gauge,
}

pub(super) struct Held<'a> {
    locks: &'a Locks,
    keys: &'a [&'a EntityKey],
    guards: Vec<OwnedMutexGuard<()>>,
}

impl Locks {
    pub fn new(wait_seconds: Histogram, count: Gauge) -> Self {
        Self { mutexes: parking_lot::Mutex::default(), wait_seconds, count }
    }

    /// Locks all `keys`. They must be sorted and distinct, or callers could deadlock.
    pub async fn lock_in_order<'a>(&'a self, keys: &'a [&'a EntityKey]) -> Held<'a> {
        let mut held = Held { locks: self, keys, guards: Vec::with_capacity(keys.len()) };
        let mutexes = {
            let mut all = self.mutexes.lock();
            let mutexes = keys.iter().map(|key| all.entry((*key).clone()).or_default().clone());
            let mutexes = Vec::from_iter(mutexes);
            self.count.set(all.len() as i64);
            mutexes
        };
        for mutex in mutexes {
            let (guard, waited) = match mutex.clone().try_lock_owned() {
                Ok(guard) => (guard, 0.0),
                Err(_) => {
                    let started = Instant::now();
                    (mutex.lock_owned().await, started.elapsed().as_secs_f64())
                }
            };
            self.wait_seconds.observe(waited);
            held.guards.push(guard);
        }
        held
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut all = self.locks.mutexes.lock();
        self.guards.clear();
        for key in self.keys {
            if all.get(*key).is_some_and(|mutex| Arc::strong_count(mutex) == 1) {
                all.remove(*key);
            }
        }
        self.locks.count.set(all.len() as i64);
    }
}
