//! Measures lateness: the delay from an event's timestamp to its receipt by Weir.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Event, Timestamp, Windows};

use crate::metric;

const PERIOD: Duration = Duration::from_secs(3_600);
/// The resolution of [`Delays`], which makes its percentiles at most 20% too high.
const BUCKETS_PER_DOUBLING: f64 = 4.0;

pub struct Lateness {
    windows: Windows,
    /// The delays in milliseconds, and their totals, for this hour and the last, by start time.
    periods: Mutex<BTreeMap<Timestamp, (Histogram<u64>, Delays)>>,
    late: Counter,
    percentiles: Family<[(&'static str, &'static str); 1], Gauge<f64, AtomicU64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Delays {
    /// Events by the logarithm of their delay in milliseconds.
    buckets: Vec<u64>,
    pub within_bound: u64,
    pub late: u64,
}

impl Lateness {
    pub fn new(windows: Windows, registry: &mut Registry) -> Self {
        let late =
            metric(registry, "late_events", "Live events received past their window's cutoff");
        let percentiles =
            metric(registry, "lateness_seconds", "From their time to receipt, this hour");
        Self { windows, periods: Mutex::default(), late, percentiles }
    }

    pub(crate) fn observe<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>, now: Timestamp) {
        let mut periods = self.periods.lock();
        periods.retain(|start, _| now.since(*start) < 2 * PERIOD);
        let empty = || (Histogram::new(2).expect("two digits are allowed"), Delays::default());
        let (millis, delays) = periods.entry(now.floor(PERIOD)).or_insert_with(empty);
        let late_before = delays.late;
        for &Event { timestamp, received_at, .. } in events {
            let delay = received_at.since(timestamp);
            *millis += delay.as_millis() as u64;
            delays.within_bound += u64::from(delay <= self.windows.lateness);
            delays.late += u64::from(received_at >= self.windows.cutoff_of(timestamp));
        }
        self.late.inc_by(delays.late - late_before);
        for (name, share) in [("50", 0.5), ("99", 0.99), ("99.9", 0.999)] {
            let seconds = millis.value_at_quantile(share) as f64 / 1e3;
            self.percentiles.get_or_create(&[("percentile", name)]).set(seconds);
        }
    }

    /// The delays of live events over the last one to two hours.
    pub fn delays(&self, now: Timestamp) -> Delays {
        let mut sum = Delays::default();
        for (_, (millis, totals)) in self.periods.lock().range(now.minus(2 * PERIOD)..) {
            sum.merge(totals);
            for step in millis.iter_recorded() {
                let doublings = (step.value_iterated_to().max(1) as f64).log2();
                sum.add((doublings * BUCKETS_PER_DOUBLING).ceil() as usize, step.count_at_value());
            }
        }
        sum
    }
}

impl Delays {
    pub fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        all.for_each(|delays| sum.merge(delays));
        sum
    }

    pub fn events(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The delay that `share` of the events do not exceed.
    pub fn percentile(&self, share: f64) -> Duration {
        let (wanted, mut so_far) = (self.events() as f64 * share, 0);
        let bucket = self.buckets.iter().position(|count| {
            so_far += count;
            so_far as f64 >= wanted
        });
        Duration::from_millis((bucket.unwrap_or(0) as f64 / BUCKETS_PER_DOUBLING).exp2() as u64)
    }

    fn add(&mut self, bucket: usize, count: u64) {
        if self.buckets.len() <= bucket {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += count;
    }

    fn merge(&mut self, other: &Self) {
        other.buckets.iter().enumerate().for_each(|(bucket, count)| self.add(bucket, *count));
        self.within_bound += other.within_bound;
        self.late += other.late;
    }
}
