//! Diverts the events of senders that are over their rate limit to the overflow topic.

use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use weir_log::Records;

use crate::limiter::{Decision, HotKey, Limiter, RateLimit};

pub struct Overflow {
    limiter: Mutex<Limiter>,
    limited: Counter,
    forced: Counter,
    untracked: Counter,
    keys: Gauge,
}

impl Overflow {
    pub(crate) fn register(limit: RateLimit, registry: &mut Registry) -> Self {
        let (events, untracked, keys) = (Family::default(), Counter::default(), Gauge::default());
        registry.register("overflow_events", "Events sent to overflow, by cause", events.clone());
        registry.register("untracked_events", "Events past overflow.max_keys", untracked.clone());
        registry.register("limiter_keys", "Keys whose rate is tracked", keys.clone());
        let [limited, forced] =
            ["rate", "forced"].map(|it| events.get_or_create_owned(&[("cause", it)]));
        let limiter = Mutex::new(Limiter::new(limit, Instant::now()));
        Self { limiter, limited, forced, untracked, keys }
    }

    /// Moves over-rate records to `overflow`. `forced` has the keys of the records already there.
    pub(crate) fn divert(&self, records: &mut Records, overflow: &mut Records, forced: &[Vec<u8>]) {
        let (forced_count, mut limiter) = (overflow.count(), self.limiter.lock());
        let now = Instant::now();
        forced.iter().for_each(|key| limiter.count_forced(key, now));
        limiter.prefetch(records.keys());
        records.move_to(overflow, |key| {
            let decision = limiter.check(key, now);
            (decision == Decision::Untracked).then(|| self.untracked.inc());
            decision == Decision::Over
        });
        self.keys.set(limiter.keys() as i64);
        self.forced.inc_by(forced_count);
        self.limited.inc_by(overflow.count() - forced_count);
    }

    /// Forgets idle keys and resets the hot-key counts. Call this about once a minute.
    pub fn sweep(&self) {
        let mut limiter = self.limiter.lock();
        limiter.sweep(Instant::now());
        self.keys.set(limiter.keys() as i64);
    }

    pub fn hottest(&self) -> Vec<HotKey> {
        self.limiter.lock().hottest()
    }
}
