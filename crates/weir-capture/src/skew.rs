//! Corrects for senders' clock skew without changing the order of their events.
//!
//! Skew is measured as receipt time minus `sent_at`, which includes network delay. Delay varies, so
//! shifting each request by its own measurement could swap events that are close in time. A sender
//! whose clock seems wrong is therefore remembered, and keeps one shift until its clock changes.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::RandomState;
use lru::LruCache;
use parking_lot::Mutex;
use weir_core::{Reading, TRANSIT, Timestamp, is_transit};

/// The most senders remembered (about 10 MiB). Past this, the least recently seen is forgotten.
const MAX_SENDERS: usize = 100_000;
/// A clock within this of Weir's counts as correct, even if the sender's last request was shifted.
const SURELY_RIGHT_MICROS: u64 = 60_000_000;

pub(crate) struct Skews {
    hasher: RandomState,
    senders: Mutex<LruCache<u64, Sender, RandomState>>,
}

#[derive(Clone, Copy)]
struct Sender {
    /// The reading that decided this sender's shift.
    measured: Reading,
    /// The latest event's time by the sender's clock, and its stored time.
    latest: (i64, i64),
}

impl Default for Skews {
    fn default() -> Self {
        let senders = LruCache::unbounded_with_hasher(RandomState::default()).into();
        Self { hasher: RandomState::default(), senders }
    }
}

impl Skews {
    /// Returns the event's time corrected for its sender's clock skew, in microseconds.
    pub fn correct(&self, sender: impl Hash, reading: Reading, now: Timestamp) -> i64 {
        let (hash, mut senders) = (self.hasher.hash_one(sender), self.senders.lock());
        let is_right = reading.gap_micros.unsigned_abs() <= SURELY_RIGHT_MICROS;
        let known = senders.get(&hash).copied();
        if is_right && known.is_none() {
            return reading.micros;
        }
        let is_same_clock =
            |it: &Reading| !is_right && is_transit(reading.gap_micros - it.gap_micros);
        let kept = known.map(|it| it.measured).filter(is_same_clock);
        let measured = kept.unwrap_or(reading);
        let mut micros = reading.micros.saturating_add(measured.skew_micros());
        let mut latest = known.map_or((i64::MIN, i64::MIN), |it| it.latest);
        // An event dated in the future must not become `latest`: it would push later ones forward.
        if micros <= now.plus(TRANSIT).0 && (reading.micros > latest.0 || kept.is_none()) {
            // Keep the order even if `sent_at` was the batch's closing time, which mimics skew.
            if reading.micros > latest.0 {
                micros = micros.max(latest.1.saturating_add(1));
            }
            latest = (reading.micros, micros);
        }
        senders.put(hash, Sender { measured, latest });
        if senders.len() > MAX_SENDERS {
            senders.pop_lru();
        }
        micros
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    #[test]
    fn any_skew_with_any_transits_keeps_the_order_and_is_corrected_to_within_minutes() {
        for seed in 0..2_000 {
            let (mut random, skews) = (fastrand::Rng::with_seed(seed), Skews::default());
            let skew = [0_i64, 60, 300, 3 * 3_600][random.usize(..4)] * [1, -1][random.usize(..2)];
            let skew = skew * SECOND + random.i64(-10 * SECOND..10 * SECOND);
            let requests = (0..20_i64).map(|it| (it * SECOND + random.i64(0..20 * SECOND), it));
            let mut requests = Vec::from_iter(requests);
            requests.sort_unstable();
            let mut stored = Vec::from_iter(requests.into_iter().map(|(now, number)| {
                let micros = number * SECOND + skew;
                let reading = Reading { micros, gap_micros: now - micros };
                (skews.correct("phone", reading, Timestamp(now)), number)
            }));
            stored.sort_unstable();
            assert!(stored.is_sorted_by_key(|(_, number)| *number), "seed {seed}: {stored:?}");
            // At worst, a skew of `TRANSIT` is taken for network delay, and delay hides 20 s more.
            let worst = TRANSIT.as_micros() as i64 + 20 * SECOND;
            assert!(stored.iter().all(|(at, it)| (at - it * SECOND).abs() <= worst), "seed {seed}");
        }
    }

    #[test]
    fn a_clock_that_is_put_right_is_no_longer_shifted() {
        let skews = Skews::default();
        let correct = |now: i64, skew: i64| {
            let reading = Reading { micros: (now + skew) * SECOND, gap_micros: -skew * SECOND };
            skews.correct("phone", reading, Timestamp(now * SECOND)) / SECOND
        };
        let times = [(1, 7_200), (2, 0), (3, -7_200), (4, 0)].map(|(now, skew)| correct(now, skew));
        assert_eq!(times, [1, 2, 3, 4]);
    }
}
