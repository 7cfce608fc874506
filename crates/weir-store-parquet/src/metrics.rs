use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(super) struct Metrics {
    pub parts: Gauge,
    pub damaged_parts: Gauge,
    pub size_bytes: Gauge,
    pub compactions: Counter,
    pub verified_parts: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let it = Self::default();
        let registry = registry.sub_registry_with_prefix("store");
        registry.register("parts", "Parquet files in use", it.parts.clone());
        registry.register("size_bytes", "Size of those files", it.size_bytes.clone());
        registry.register("damaged_parts", "Parts missing or damaged", it.damaged_parts.clone());
        registry.register("verified_parts", "Checksums verified", it.verified_parts.clone());
        registry.register("compactions", "Merges of small parts", it.compactions.clone());
        it
    }
}
