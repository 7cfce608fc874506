use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use weir_log::register as add;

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
        let limit = ConstGauge::new(options.max_unflushed_bytes as i64);
        registry.register("unflushed_limit_bytes", "From here on changes are shed", limit);
        Self {
            lock_wait_seconds: seconds(registry, "lock_wait_seconds", "Waits for an entity's lock"),
            produce_seconds: seconds(registry, "produce_seconds", "Writes to the changelog"),
            locks: add(registry, "locks", "Entities in use"),
            partitions: add(registry, "partitions", "Partitions that this process owns"),
            cache_bytes: add(registry, "cache_bytes", "Size of the cache"),
            unflushed_bytes: add(
                registry,
                "unflushed_bytes",
                "Size of the index of unflushed changes",
            ),
            loads: add(registry, "loads", "Entities read, by where they were found"),
            claims: add(registry, "claims", "Partitions claimed and replayed"),
            written_changes: add(registry, "written_changes", "Changes in the changelog"),
            shed_changes: add(registry, "shed_changes", "Changes refused for a full index"),
            fenced_writes: add(registry, "fenced_writes", "Writes refused for a later owner"),
            misrouted_calls: add(
                registry,
                "misrouted_calls",
                "Calls for the wrong partition; must stay 0",
            ),
        }
    }

    pub fn loads_from(&self, source: &'static str) -> Counter {
        self.loads.get_or_create_owned(&[("source", source)])
    }
}

fn seconds(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let histogram = Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
    registry.register(name, help, histogram.clone());
    histogram
}
