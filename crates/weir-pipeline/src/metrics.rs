use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use weir_consume::{Bound, Utilisation};
use weir_core::{Record, Topic};
use weir_store::{Batch, DropKind};

use crate::attempts::{AllAttempts, Attempts};
use crate::heartbeat::Heartbeat;
use crate::metric;
use crate::pools::Pool;

/// Limits on the `reason` label, whose text workers choose. Any excess is counted as `other`.
const MAX_REASONS: usize = 100;
const MAX_REASON_BYTES: usize = 100;

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge>;
type Ratios = Family<Labels, Gauge<f64, AtomicU64>>;

/// Declares `Metrics` from one row for each family: its field, type, name and help.
macro_rules! families {
    ($($field:ident: $kind:ty = $name:literal, $help:literal;)*) => {
        pub(crate) struct Metrics {
            $($field: $kind,)*
            call_seconds: Family<Labels, Histogram>,
            write_seconds: Family<Labels, Histogram>,
            pub attempts: AllAttempts,
            reasons: Mutex<BTreeSet<String>>,
            lanes: Mutex<BTreeMap<Topic, Arc<Heartbeat>>>,
            queues: Mutex<BTreeMap<Topic, Arc<WorkerMetrics>>>,
        }

        impl Metrics {
            pub fn register(registry: &mut Registry) -> Self {
                Self {
                    $($field: metric(registry, $name, $help),)*
                    call_seconds: times(registry, "transform_call_seconds", "Time of a call"),
                    write_seconds: times(registry, "pipeline_write_seconds", "Time to write a batch"),
                    attempts: AllAttempts::register(registry),
                    reasons: Mutex::default(),
                    lanes: Mutex::default(),
                    queues: Mutex::default(),
                }
            }
        }
    };
}

families! {
    calls: Counters = "transform_calls", "Calls to workers, by result";
    concurrency: Gauges = "transform_concurrency", "Most calls to one worker";
    split_partitions: Gauges = "transform_split_partitions",
        "Partitions that have more than one lane";
    workers: Gauges = "transform_workers", "Workers, by the state of their breaker";
    wanted_replicas: Gauges = "transform_wanted_replicas",
        "Workers that would carry the load at the usual concurrency";
    written_records: Counters = "pipeline_written_records", "Records in the store";
    silence: Gauges = "pipeline_heartbeat_age_seconds", "Since a lane's last sign of life";
    enriched_events: Counters = "pipeline_enriched_events",
        "Events that have had their version of the reference data";
    write_failures: Counters = "pipeline_write_failures", "Failed writes";
    consumer_failures: Counters = "pipeline_consumer_failures", "Restarts";
    order_checks: Counters = "pipeline_order_checks", "Records checked; must grow";
    order_violations: Counters = "pipeline_order_violations",
        "Records behind a later one of their key; must stay 0";
    utilisation: Ratios = "pipeline_batch_utilisation",
        "How full the last batch was, against the bound that it was closest to";
    quarantined: Counters = "pipeline_quarantined", "Items for quarantine, by reason";
    filtered: Counters = "pipeline_filtered", "Events filtered, by reason";
    retried: Counters = "pipeline_retried", "Events sent on to a retry topic";
    breaker_open: Gauges = "pipeline_breaker_open", "1 while a dependency fails";
}

fn times(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, Histogram> {
    let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
    let family = Family::new_with_constructor(buckets);
    registry.register(name, help, family.clone());
    family
}

pub(crate) struct WorkerMetrics {
    pub attempts: Attempts,
    calls: Counters,
    call_seconds: Histogram,
    queued_bytes: Gauge,
    concurrency: Gauge,
    split_partitions: Gauge,
    topic: Labels,
}

pub(crate) struct LaneMetrics {
    pub heartbeat: Arc<Heartbeat>,
    pub written_records: Counter,
    pub enriched_events: Counter,
    pub write_failures: Counter,
    pub consumer_failures: Counter,
    pub order_checks: Counter,
    pub order_violations: Counter,
    pub write_seconds: Histogram,
    utilisation: Ratios,
    topic: Labels,
}

impl Metrics {
    pub fn breaker_of(&self, dependency: &str) -> Gauge {
        self.breaker_open.get_or_create_owned(&vec![("dependency", dependency.into())])
    }

    pub fn count(&self, batch: &Batch) {
        for entry in batch.entries {
            if let Record::Rejected(item) = entry.record {
                self.quarantined.get_or_create(&self.reason(item.reason)).inc();
            }
        }
        for dropped in batch.dropped.chunk_by(|a, b| (a.outcome, a.reason) == (b.outcome, b.reason))
        {
            let (family, labels) = match dropped[0].outcome {
                DropKind::Filtered => (&self.filtered, self.reason(dropped[0].reason)),
                DropKind::Erased => continue,
                DropKind::Retried => (&self.retried, vec![("topic", batch.topic.to_string())]),
            };
            family.get_or_create(&labels).inc_by(dropped.len() as u64);
        }
    }

    /// Builds a `reason` label, replacing characters that Prometheus's text format must escape.
    fn reason(&self, reason: &str) -> Labels {
        let mut known = self.reasons.lock();
        let has_capacity = known.len() < MAX_REASONS && reason.len() <= MAX_REASON_BYTES;
        let is_known = known.contains(reason) || has_capacity && known.insert(reason.into());
        let reason = if is_known { reason } else { "other" };
        vec![("reason", reason.replace(|it: char| it.is_control() || "\"\\".contains(it), "_"))]
    }

    pub fn disordered(&self) -> Vec<Topic> {
        let lanes = self.lanes.lock().clone().into_keys();
        lanes.filter(|topic| self.of(topic).order_violations.get() > 0).collect()
    }

    pub fn silences(&self) -> Vec<(Topic, (Duration, &'static str))> {
        self.lanes.lock().iter().map(|(topic, it)| (topic.clone(), it.silence())).collect()
    }

    pub fn queued_bytes(&self) -> Vec<(Topic, u64)> {
        let queues = self.queues.lock();
        queues.iter().map(|(topic, it)| (topic.clone(), it.queued_bytes.get() as u64)).collect()
    }

    pub fn survey(&self, pools: &BTreeMap<String, Arc<Pool>>, usual_concurrency: usize) {
        for (topic, (time, _)) in self.silences() {
            let labels = vec![("topic", topic.to_string())];
            self.silence.get_or_create(&labels).set(time.as_secs() as i64);
        }
        let queues = self.queues.lock();
        for (project, pool) in pools {
            let labels = vec![("project", project.clone())];
            let (all, down) =
                (pool.workers.len(), pool.workers.iter().filter_map(|it| it.outage()).count());
            for (state, count) in [("up", all - down), ("down", down)] {
                let labels = [labels.clone(), vec![("state", state.into())]].concat();
                self.workers.get_or_create(&labels).set(count as i64);
            }
            let own = queues.iter().filter(|(topic, _)| topic.project() == Some(project));
            let levels = own.map(|(_, it)| it.concurrency.get() as usize);
            let wanted =
                (all * levels.fold(usual_concurrency, usize::max)).div_ceil(usual_concurrency);
            self.wanted_replicas.get_or_create(&labels).set(wanted as i64);
        }
    }

    pub fn of_workers(&self, topic: &Topic) -> Arc<WorkerMetrics> {
        let labels = vec![("topic", topic.to_string())];
        let metrics = Arc::new(WorkerMetrics {
            attempts: self.attempts.of(&format!("workers:{}", topic.project().unwrap_or_default())),
            calls: self.calls.clone(),
            call_seconds: self.call_seconds.get_or_create_owned(&labels),
            queued_bytes: Gauge::default(),
            concurrency: self.concurrency.get_or_create_owned(&labels),
            split_partitions: self.split_partitions.get_or_create_owned(&labels),
            topic: labels,
        });
        self.queues.lock().insert(topic.clone(), metrics.clone());
        metrics
    }

    pub fn of(&self, topic: &Topic) -> LaneMetrics {
        let heartbeat = self.lanes.lock().entry(topic.clone()).or_default().clone();
        let topic = vec![("topic", topic.to_string())];
        LaneMetrics {
            enriched_events: self.enriched_events.get_or_create_owned(&topic),
            written_records: self.written_records.get_or_create_owned(&topic),
            write_failures: self.write_failures.get_or_create_owned(&topic),
            consumer_failures: self.consumer_failures.get_or_create_owned(&topic),
            order_checks: self.order_checks.get_or_create_owned(&topic),
            order_violations: self.order_violations.get_or_create_owned(&topic),
            write_seconds: self.write_seconds.get_or_create_owned(&topic),
            utilisation: self.utilisation.clone(),
            heartbeat,
            topic,
        }
    }
}

impl WorkerMetrics {
    pub fn called(&self, result: &str, time: Duration) {
        let labels = [self.topic.clone(), vec![("result", result.into())]].concat();
        self.calls.get_or_create(&labels).inc();
        self.call_seconds.observe(time.as_secs_f64());
    }

    pub fn set(&self, queued_bytes: usize, concurrency: usize, split_partitions: usize) {
        self.queued_bytes.set(queued_bytes as i64);
        self.concurrency.set(concurrency as i64);
        self.split_partitions.set(split_partitions as i64);
    }
}

impl LaneMetrics {
    /// Exports batch fullness for the nearest limit only, so no autoscaler acts on the other one.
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
