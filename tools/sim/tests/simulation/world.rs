//! The seeded randomness, simulated clock and trace of one run. `WEIR_TRACE=1` prints the trace.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use weir_core::{Clock, Timestamp};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const FIRST_DAY: Timestamp = Timestamp(1_800_000_000_000_000);

pub struct World {
    random: Mutex<Rng>,
    /// The simulated time elapsed before the current runtime started, and its clock at that start.
    epoch: Mutex<(Duration, Instant)>,
    is_calm: AtomicBool,
    is_traced: bool,
    story: Mutex<Story>,
}

#[derive(Clone, Default)]
pub struct Story {
    /// A hash of everything that was noted, and when.
    pub digest: u64,
    pub counts: BTreeMap<&'static str, u64>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Mutex::new(Rng::with_seed(seed)),
            epoch: Mutex::new((Duration::ZERO, Instant::now())),
            is_calm: false.into(),
            is_traced: std::env::var_os("WEIR_TRACE").is_some(),
            story: Mutex::default(),
        }
    }

    /// Runs `life` on a new runtime whose clock advances only while every task waits. Tasks still
    /// running at the end are dropped.
    pub fn live(&self, life: impl Future<Output = ()>) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, async {
            self.epoch.lock().1 = Instant::now();
            life.await;
            let age = self.age();
            *self.epoch.lock() = (age, Instant::now());
        });
    }

    pub fn age(&self) -> Duration {
        let (before, since) = *self.epoch.lock();
        before + since.elapsed()
    }

    pub fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.random.lock().usize(range)
    }

    pub fn millis(&self, range: RangeInclusive<usize>) -> Duration {
        Duration::from_millis(self.number(range) as u64)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.number(1..=count) == 1
    }

    pub fn one_of<T>(&self, items: impl IntoIterator<Item = T>) -> T {
        let mut items = Vec::from_iter(items);
        items.swap_remove(self.number(0..=items.len() - 1))
    }

    /// Decides at random, with a chance of 1 in `one_in`, whether to inject this fault now.
    pub fn strikes(&self, fault: &'static str, one_in: usize) -> bool {
        let strikes = !self.is_calm() && self.one_in(one_in);
        strikes.then(|| self.note(fault, ())).is_some()
    }

    /// Sleeps for a random latency, as of one network hop or a disk's queue.
    pub async fn delay(&self) {
        sleep(self.millis(0..=if self.strikes("long delay", 25) { 700 } else { 4 })).await;
    }

    /// Stops injecting faults for the rest of the run.
    pub fn calm_down(&self) {
        self.is_calm.store(true, Ordering::Relaxed);
        self.note("calm", ());
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Ordering::Relaxed)
    }

    /// Waits until `holds` returns true, and panics if that takes two simulated minutes.
    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let started = Instant::now();
        while !holds().await {
            assert!(started.elapsed().as_secs() < 120, "the faults have stopped, yet never {what}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn note(&self, what: &'static str, detail: impl Debug) {
        self.count(what, 1);
        let (line, mut story) =
            (format!("{:>9.3?} {what} {detail:?}", self.age()), self.story.lock());
        story.digest = xxh3_64_with_seed(line.as_bytes(), story.digest);
        if self.is_traced {
            println!("{line}");
        }
    }

    pub fn count(&self, what: &'static str, count: u64) {
        if count > 0 {
            *self.story.lock().counts.entry(what).or_default() += count;
        }
    }

    pub fn story(&self) -> Story {
        self.story.lock().clone()
    }
}

impl Clock for World {
    fn now(&self) -> Timestamp {
        FIRST_DAY.plus(self.age())
    }
}
