use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::{Health, Status};

type Gauges = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub(crate) struct Metrics {
    health: Gauges,
    accounting: Gauges,
    pending: Gauges,
    without_progress: Gauges,
    skew: Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let it = Self::default();
        registry.register("health", "1 for the present state", it.health.clone());
        registry.register("accounting_events", "The accounts, by term", it.accounting.clone());
        registry.register("pending_events", "Accepted and not yet stored", it.pending.clone());
        let help = "The longest that a partition has had events waiting and none stored";
        registry.register("without_progress_seconds", help, it.without_progress.clone());
        let help = "Events of the busiest partition, against an even share";
        registry.register("partition_skew", help, it.skew.clone());
        it
    }

    pub fn set(&self, status: &Status) {
        let set = |gauges: &Gauges, label, value: &str, number| {
            gauges.get_or_create(&[(label, value.into())]).set(number);
        };
        for health in Health::ALL {
            set(&self.health, "state", health.name(), (health == status.health).into());
        }
        for (term, count) in status.accounting.terms() {
            set(&self.accounting, "term", term, count);
        }
        for topic in &status.topics {
            let (name, seconds) = (topic.topic.as_str(), topic.seconds_without_progress);
            set(&self.pending, "topic", name, topic.pending as i64);
            set(&self.without_progress, "topic", name, seconds as i64);
            let skew = topic.skew.map_or(1.0, |skew| skew.ratio);
            self.skew.get_or_create(&[("topic", name.into())]).set(skew);
        }
    }
}
