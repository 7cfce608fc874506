use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use weir_consume::{Bound, Utilisation};
use weir_core::Topic;

type Labels = Vec<(&'static str, String)>;
type Ratios = Family<Labels, Gauge<f64, AtomicU64>>;

pub(crate) struct Metrics {
    written_records: Family<Labels, Counter>,
    write_failures: Family<Labels, Counter>,
    consumer_failures: Family<Labels, Counter>,
    order_checks: Family<Labels, Counter>,
    order_violations: Family<Labels, Counter>,
    write_seconds: Family<Labels, Histogram>,
    utilisation: Ratios,
}

pub(crate) struct LaneMetrics {
    pub written_records: Counter,
    pub write_failures: Counter,
    pub consumer_failures: Counter,
    pub order_checks: Counter,
    pub order_violations: Counter,
    pub write_seconds: Histogram,
    utilisation: Ratios,
    topic: Labels,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        let it = Self {
            written_records: Family::default(),
            write_failures: Family::default(),
            consumer_failures: Family::default(),
            order_checks: Family::default(),
            order_violations: Family::default(),
            write_seconds: Family::new_with_constructor(buckets),
            utilisation: Family::default(),
        };
        let registry = registry.sub_registry_with_prefix("pipeline");
        registry.register("written_records", "Records in the store", it.written_records.clone());
        registry.register("write_failures", "Failed writes", it.write_failures.clone());
        registry.register("consumer_failures", "Restarts", it.consumer_failures.clone());
        registry.register("order_checks", "Records checked; must grow", it.order_checks.clone());
        let help = "Records behind a later one of their key; must stay 0";
        registry.register("order_violations", help, it.order_violations.clone());
        registry.register("write_seconds", "Time to write a batch", it.write_seconds.clone());
        let help = "How full the last batch was, against the bound that it was closest to";
        registry.register("batch_utilisation", help, it.utilisation.clone());
        it
    }

    pub fn of(&self, topic: &Topic) -> LaneMetrics {
        let topic = vec![("topic", topic.to_string())];
        LaneMetrics {
            written_records: self.written_records.get_or_create_owned(&topic),
            write_failures: self.write_failures.get_or_create_owned(&topic),
            consumer_failures: self.consumer_failures.get_or_create_owned(&topic),
            order_checks: self.order_checks.get_or_create_owned(&topic),
            order_violations: self.order_violations.get_or_create_owned(&topic),
            write_seconds: self.write_seconds.get_or_create_owned(&topic),
            utilisation: self.utilisation.clone(),
            topic,
        }
    }
}

impl LaneMetrics {
    /// Only the binding bound has a series, so that nobody scales on the other.
    pub fn observe(&self, Utilisation { bound, ratio }: Utilisation) {
        for (other, name) in [(Bound::Count, "count"), (Bound::Bytes, "bytes")] {
            let labels = [self.topic.clone(), vec![("bound", name.into())]].concat();
            if other == bound {
                self.utilisation.get_or_create(&labels).set(ratio);
            } else {
                self.utilisation.remove(&labels);
            }
        }
    }
}
