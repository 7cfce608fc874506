//! A rate limiter for partition keys. It takes the same bytes that the partitioner hashes, since a
//! limit on any other key could miss the traffic that makes a partition hot.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keys are tracked by hash. From this many events between sweeps, a key's text is kept for
/// reports.
const NAMED_FROM: u32 = 100;
/// The most keys whose text is kept. Keys over their rate may raise the total to twice this.
const MAX_NAMED: usize = 1_000;
/// Longer than any key that can be forced, so that one which was cut off is refused as too long.
const MAX_NAME_BYTES: usize = crate::projects::MAX_SENDER_BYTES + 128;
const MAX_HOTTEST: usize = 5;
/// A full table is scanned for idle keys at most this often.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    /// Events a second. With 0, nothing overflows.
    pub rate: u32,
    pub burst: u32,
    pub max_keys: usize,
}

/// A partition key with many events, counted over the last minute or two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HotKey {
    pub key: String,
    pub events: u64,
    pub overflowed: u64,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    /// When the key's token bucket will be full again, in nanoseconds since the limiter started.
    paid_until: u64,
    events: u32,
    overflowed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Within,
    Over,
    /// The limiter already tracks `max_keys` other keys, so this key is not limited.
    Untracked,
}

pub(crate) struct Limiter {
    limit: RateLimit,
    started_at: Instant,
    evicted_at: Option<Instant>,
    hasher: RandomState,
    usage: HashMap<u64, Usage>,
    names: HashMap<u64, String>,
    hottest_before: Vec<HotKey>,
}

impl Limiter {
    pub fn new(limit: RateLimit, now: Instant) -> Self {
        let (hasher, usage, names, hottest_before) = Default::default();
        Self { limit, started_at: now, evicted_at: None, hasher, usage, names, hottest_before }
    }

    /// Loads these keys' entries into the processor's cache. The loads overlap, unlike those of checks.
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let hashes = Vec::from_iter(keys.map(|key| self.hasher.hash_one(key)));
        black_box(hashes.iter().filter(|hash| self.usage.contains_key(hash)).count());
    }

    pub fn check(&mut self, key: &[u8], now: Instant) -> Decision {
        self.count(key, now, false)
    }

    /// Counts an event that was forced to overflow, so the operator sees when its key's rate drops.
    pub fn count_forced(&mut self, key: &[u8], now: Instant) {
        self.count(key, now, true);
    }

    fn count(&mut self, key: &[u8], now: Instant, is_forced: bool) -> Decision {
        let (hash, nanos) = (self.hasher.hash_one(key), self.nanos(now));
        if self.usage.len() >= self.limit.max_keys
            && !self.usage.contains_key(&hash)
            && !self.evict_idle(now)
        {
            return Decision::Untracked;
        }
        let cost = 1_000_000_000u64.checked_div(self.limit.rate.into()).unwrap_or(0);
        let usage = self.usage.entry(hash).or_default();
        let paid_until = usage.paid_until.max(nanos) + cost;
        let is_over = is_forced || paid_until - nanos > cost * u64::from(self.limit.burst);
        usage.events = usage.events.saturating_add(1);
        match is_over {
            true => usage.overflowed = usage.overflowed.saturating_add(1),
            false => usage.paid_until = paid_until,
        }
        // Forced keys get no early entry in `names`: a forced project's quiet keys would fill it.
        let overflows_first = is_over && !is_forced && usage.overflowed == 1;
        if usage.events == NAMED_FROM && self.names.len() < MAX_NAMED
            || overflows_first && self.names.len() < 2 * MAX_NAMED
        {
            let name = String::from_utf8_lossy(&key[..key.len().min(MAX_NAME_BYTES)]);
            self.names.insert(hash, name.into());
        }
        if is_over { Decision::Over } else { Decision::Within }
    }

    /// Forgets the keys that are within their rate, and resets the counts.
    pub fn sweep(&mut self, now: Instant) {
        self.hottest_before = hottest(self.named());
        self.names.clear();
        let nanos = self.nanos(now);
        self.usage.retain(|_, usage| {
            *usage = Usage { paid_until: usage.paid_until, ..Usage::default() };
            usage.paid_until > nanos
        });
        self.usage.shrink_to_fit();
    }

    pub fn hottest(&self) -> Vec<HotKey> {
        hottest(self.named().chain(self.hottest_before.iter().cloned()))
    }

    pub fn keys(&self) -> usize {
        self.usage.len()
    }

    /// Evicts idle keys, and returns whether the table now has capacity for another key.
    fn evict_idle(&mut self, now: Instant) -> bool {
        if self.evicted_at.is_none_or(|at| now - at >= EVICTION_INTERVAL) {
            let nanos = self.nanos(now);
            self.usage.retain(|hash, it| it.paid_until > nanos || self.names.contains_key(hash));
            self.evicted_at = Some(now);
        }
        self.usage.len() < self.limit.max_keys
    }

    fn named(&self) -> impl Iterator<Item = HotKey> {
        self.names.iter().map(|(hash, name)| {
            let Usage { events, overflowed, .. } = self.usage[hash];
            HotKey { key: name.clone(), events: events.into(), overflowed: overflowed.into() }
        })
    }

    fn nanos(&self, now: Instant) -> u64 {
        (now - self.started_at).as_nanos() as u64
    }
}

/// Adds up the counts of each key, and keeps the highest few.
pub fn hottest(keys: impl Iterator<Item = HotKey>) -> Vec<HotKey> {
    let mut sums = HashMap::<String, HotKey>::default();
    for HotKey { key, events, overflowed } in keys {
        let sum = sums.entry(key.clone()).or_insert(HotKey { key, events: 0, overflowed: 0 });
        (sum.events, sum.overflowed) = (sum.events + events, sum.overflowed + overflowed);
    }
    let mut keys = Vec::from_iter(sums.into_values());
    keys.sort_by(|a, b| b.events.cmp(&a.events).then_with(|| a.key.cmp(&b.key)));
    keys.truncate(MAX_HOTTEST);
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: RateLimit = RateLimit { rate: 100, burst: 1_000, max_keys: 50 };

    #[test]
    fn a_key_at_fifty_times_its_rate_keeps_its_burst_and_its_rate_through_sweeps() {
        let start = Instant::now();
        let (mut limiter, mut within) = (Limiter::new(LIMIT, start), 0);
        for step in 1..=50_000 {
            let now = start + Duration::from_micros(step * 200);
            within += u32::from(limiter.check(b"hot", now) == Decision::Within);
            assert!(step % 60 != 0 || limiter.check(b"calm", now) == Decision::Within);
            (step == 25_000).then(|| limiter.sweep(now));
        }
        assert_eq!(within, 1_999);
        let hottest =
            Vec::from_iter(limiter.hottest().into_iter().map(|it| (it.key, it.overflowed)));
        assert_eq!(hottest, [("hot".into(), 48_001), ("calm".into(), 0)]);
    }

    #[test]
    fn keys_without_end_fill_a_bounded_table_and_never_free_a_hot_one() {
        let start = Instant::now();
        let mut limiter = Limiter::new(LIMIT, start);
        (0..1_000).for_each(|_| _ = limiter.check(b"hot", start));
        let decisions = (0..500u32).map(|key| limiter.check(&key.to_le_bytes(), start));
        assert_eq!(decisions.filter(|it| *it == Decision::Untracked).count(), 451);
        assert_eq!((limiter.keys(), limiter.check(b"hot", start)), (50, Decision::Over));
        assert_eq!(limiter.check(b"new", start + EVICTION_INTERVAL), Decision::Within);
        limiter.sweep(start + Duration::from_secs(60));
        assert_eq!(limiter.keys(), 0);
    }
}
