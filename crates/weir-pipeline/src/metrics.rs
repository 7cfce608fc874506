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

use crate::Pool;
use crate::attempts::{AllAttempts, Attempts};
use crate::heartbeat::Heartbeat;

/// Workers choose their reasons. Further ones, and long ones, count as `other`.
const MAX_REASONS: usize = 100;
const MAX_REASON_BYTES: usize = 100;

type Labels = Vec<(&'static str, String)>;
type Ratios = Family<Labels, Gauge<f64, AtomicU64>>;

pub(crate) struct Metrics {
    pub attempts: AllAttempts,
    silence: Family<Labels, Gauge>,
    written_records: Family<Labels, Counter>,
    enriched_events: Family<Labels, Counter>,
    write_failures: Family<Labels, Counter>,
    consumer_failures: Family<Labels, Counter>,
    order_checks: Family<Labels, Counter>,
    order_violations: Family<Labels, Counter>,
    write_seconds: Family<Labels, Histogram>,
    utilisation: Ratios,
    quarantined: Family<Labels, Counter>,
    filtered: Family<Labels, Counter>,
    retried: Family<Labels, Counter>,
    breaker_open: Family<Labels, Gauge>,
    calls: Family<Labels, Counter>,
    call_seconds: Family<Labels, Histogram>,
    concurrency: Family<Labels, Gauge>,
    split_partitions: Family<Labels, Gauge>,
    workers: Family<Labels, Gauge>,
    wanted_replicas: Family<Labels, Gauge>,
    reasons: Mutex<BTreeSet<String>>,
    lanes: Mutex<BTreeMap<Topic, Arc<Heartbeat>>>,
    stages: Mutex<BTreeMap<Topic, Arc<StageMetrics>>>,
}

pub(crate) struct StageMetrics {
    pub attempts: Attempts,
    calls: Family<Labels, Counter>,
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
    pub fn register(registry: &mut Registry) -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        let it = Self {
            attempts: AllAttempts::register(registry),
            silence: Family::default(),
            written_records: Family::default(),
            enriched_events: Family::default(),
            write_failures: Family::default(),
            consumer_failures: Family::default(),
            order_checks: Family::default(),
            order_violations: Family::default(),
            write_seconds: Family::new_with_constructor(buckets),
            utilisation: Family::default(),
            quarantined: Family::default(),
            filtered: Family::default(),
            retried: Family::default(),
            breaker_open: Family::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(buckets),
            concurrency: Family::default(),
            split_partitions: Family::default(),
            workers: Family::default(),
            wanted_replicas: Family::default(),
            reasons: Mutex::default(),
            lanes: Mutex::default(),
            stages: Mutex::default(),
        };
        let transform = registry.sub_registry_with_prefix("transform");
        transform.register("calls", "Calls to workers, by result", it.calls.clone());
        transform.register("call_seconds", "Time of a call", it.call_seconds.clone());
        transform.register("concurrency", "Most calls to one worker", it.concurrency.clone());
        let help = "Partitions that have more than one lane";
        transform.register("split_partitions", help, it.split_partitions.clone());
        transform.register("workers", "Workers, by the state of their breaker", it.workers.clone());
        let help = "Workers that would carry the load at the usual concurrency";
        transform.register("wanted_replicas", help, it.wanted_replicas.clone());
        let registry = registry.sub_registry_with_prefix("pipeline");
        registry.register("written_records", "Records in the store", it.written_records.clone());
        registry.register(
            "heartbeat_age_seconds",
            "Since a lane's last sign of life",
            it.silence.clone(),
        );
        let help = "Events that have had their version of the reference data";
        registry.register("enriched_events", help, it.enriched_events.clone());
        registry.register("write_failures", "Failed writes", it.write_failures.clone());
        registry.register("consumer_failures", "Restarts", it.consumer_failures.clone());
        registry.register("order_checks", "Records checked; must grow", it.order_checks.clone());
        let help = "Records behind a later one of their key; must stay 0";
        registry.register("order_violations", help, it.order_violations.clone());
        registry.register("write_seconds", "Time to write a batch", it.write_seconds.clone());
        let help = "How full the last batch was, against the bound that it was closest to";
        registry.register("batch_utilisation", help, it.utilisation.clone());
        registry.register("quarantined", "Items for quarantine, by reason", it.quarantined.clone());
        registry.register("filtered", "Events filtered, by reason", it.filtered.clone());
        registry.register("retried", "Events sent on to a retry topic", it.retried.clone());
        registry.register("breaker_open", "1 while a dependency fails", it.breaker_open.clone());
        it
    }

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

    /// The exposition format would need escapes for the characters that are replaced.
    fn reason(&self, reason: &str) -> Labels {
        let mut known = self.reasons.lock();
        let has_room = known.len() < MAX_REASONS && reason.len() <= MAX_REASON_BYTES;
        let is_known = known.contains(reason) || has_room && known.insert(reason.into());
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
        let stages = self.stages.lock();
        stages.iter().map(|(topic, it)| (topic.clone(), it.queued_bytes.get() as u64)).collect()
    }

    pub fn survey(&self, pools: &BTreeMap<String, Arc<Pool>>, usual_concurrency: usize) {
        for (topic, (time, _)) in self.silences() {
            self.silence
                .get_or_create(&vec![("topic", topic.to_string())])
                .set(time.as_secs() as i64);
        }
        let stages = self.stages.lock();
        for (project, pool) in pools {
            let labels = vec![("project", project.clone())];
            let (all, down) =
                (pool.workers.len(), pool.workers.iter().filter_map(|it| it.outage()).count());
            for (state, count) in [("up", all - down), ("down", down)] {
                let labels = [labels.clone(), vec![("state", state.into())]].concat();
                self.workers.get_or_create(&labels).set(count as i64);
            }
            let own = stages.iter().filter(|(topic, _)| topic.project() == Some(project));
            let most = own
                .map(|(_, it)| it.concurrency.get() as usize)
                .fold(usual_concurrency, usize::max);
            self.wanted_replicas
                .get_or_create(&labels)
                .set((all * most).div_ceil(usual_concurrency) as i64);
        }
    }

    pub fn of_stage(&self, topic: &Topic) -> Arc<StageMetrics> {
        let labels = vec![("topic", topic.to_string())];
        let metrics = Arc::new(StageMetrics {
            attempts: self.attempts.of(&format!("workers:{}", topic.project().unwrap_or_default())),
            calls: self.calls.clone(),
            call_seconds: self.call_seconds.get_or_create_owned(&labels),
            queued_bytes: Gauge::default(),
            concurrency: self.concurrency.get_or_create_owned(&labels),
            split_partitions: self.split_partitions.get_or_create_owned(&labels),
            topic: labels,
        });
        self.stages.lock().insert(topic.clone(), metrics.clone());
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

impl StageMetrics {
    pub fn called(&self, result: &str, time: Duration) {
        self.calls
            .get_or_create(&[self.topic.clone(), vec![("result", result.into())]].concat())
            .inc();
        self.call_seconds.observe(time.as_secs_f64());
    }

    pub fn set(&self, queued_bytes: usize, concurrency: usize, split_partitions: usize) {
        self.queued_bytes.set(queued_bytes as i64);
        self.concurrency.set(concurrency as i64);
        self.split_partitions.set(split_partitions as i64);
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
