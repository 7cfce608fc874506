use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::group_commit::QUEUE_LIMIT_BYTES;
use crate::register;

pub(super) struct Metrics {
    /// The size of all segments. Not only a metric: the writer enforces `log.max_size` with it.
    pub size_bytes: Gauge,
    pub queued_bytes: Gauge,
    pub sync_seconds: Histogram,
    pub write_failures: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("log");
        let queue_limit = ConstGauge::new(QUEUE_LIMIT_BYTES as i64);
        registry.register("queue_limit_bytes", "Most bytes that wait, per topic", queue_limit);
        let sync_seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        registry.register("sync_seconds", "Time to write and sync", sync_seconds.clone());
        Self {
            size_bytes: register(registry, "size_bytes", "Size of all segments"),
            queued_bytes: register(registry, "queued_bytes", "Bytes waiting for a sync"),
            write_failures: register(registry, "write_failures", "Failed writes"),
            sync_seconds,
        }
    }
}
