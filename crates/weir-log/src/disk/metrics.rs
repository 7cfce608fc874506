use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::group_commit::QUEUE_LIMIT_BYTES;

pub(super) struct Metrics {
    /// Also what the budget is checked against.
    pub size_bytes: Gauge,
    pub queued_bytes: Gauge,
    pub sync_seconds: Histogram,
    pub write_failures: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            size_bytes: Gauge::default(),
            queued_bytes: Gauge::default(),
            sync_seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
            write_failures: Counter::default(),
        };
        let queue_limit = Gauge::<i64>::default();
        queue_limit.set(QUEUE_LIMIT_BYTES as i64);
        let registry = registry.sub_registry_with_prefix("log");
        registry.register("size_bytes", "Size of all segments", metrics.size_bytes.clone());
        registry.register("queued_bytes", "Bytes waiting for a sync", metrics.queued_bytes.clone());
        registry.register("queue_limit_bytes", "Most bytes that wait, per topic", queue_limit);
        registry.register("sync_seconds", "Time to write and sync", metrics.sync_seconds.clone());
        registry.register("write_failures", "Failed writes", metrics.write_failures.clone());
        metrics
    }
}
