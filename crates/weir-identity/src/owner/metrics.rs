use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::OwnerOptions;

pub(super) struct Metrics {
    pub lock_wait_seconds: Histogram,
    pub produce_seconds: Histogram,
    pub locks: Gauge,
    pub partitions: Gauge,
    pub cache_bytes: Gauge,
    pub unflushed_bytes: Gauge,
    pub claims: Counter,
    pub written_changes: Counter,
    pub shed_changes: Counter,
    pub fenced_writes: Counter,
    pub misrouted_calls: Counter,
    loads: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn register(options: &OwnerOptions, registry: &mut Registry) -> Self {
        let mut histogram = |name, help| {
            let histogram = Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
            registry.register(name, help, histogram.clone());
            histogram
        };
        let lock_wait_seconds = histogram("lock_wait_seconds", "Waits for an entity's lock");
        let produce_seconds = histogram("produce_seconds", "Writes to the changelog");
        let mut gauge = |name, help| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        let locks = gauge("locks", "Entities in use");
        let partitions = gauge("partitions", "Partitions that this process owns");
        let cache_bytes = gauge("cache_bytes", "Size of the cache");
        let unflushed_bytes = gauge("unflushed_bytes", "Size of the index of unflushed changes");
        let limit = ConstGauge::new(options.max_unflushed_bytes as i64);
        registry.register("unflushed_limit_bytes", "From here on changes are shed", limit);
        let loads = Family::default();
        registry.register("loads", "Entities read, by where they were found", loads.clone());
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            claims: counter("claims", "Partitions claimed and replayed"),
            written_changes: counter("written_changes", "Changes in the changelog"),
            shed_changes: counter("shed_changes", "Changes refused for a full index"),
            fenced_writes: counter("fenced_writes", "Writes refused for a later owner"),
            misrouted_calls: counter(
                "misrouted_calls",
                "Calls for the wrong partition; must stay 0",
            ),
            lock_wait_seconds,
            produce_seconds,
            locks,
            partitions,
            cache_bytes,
            unflushed_bytes,
            loads,
        }
    }

    pub fn loads_from(&self, source: &'static str) -> Counter {
        self.loads.get_or_create_owned(&[("source", source)])
    }
}
