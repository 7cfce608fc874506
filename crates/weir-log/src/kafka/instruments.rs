//! Metrics and log lines of the Kafka clients, and checks that their readings are plausible.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::statistics::Partition;
use weir_core::Topic;

use super::assignment::Violation;
use crate::register;

/// How long health keeps reporting a wrong commit or an impossible queue size.
const RECENT: Duration = Duration::from_secs(300);

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub(super) struct Instruments {
    pub commits: Counter,
    commit_checks: Counter,
    violations: Family<Labels, Counter>,
    queued_bytes: Family<Labels, Gauge>,
    queue_checks: Counter,
    impossible_readings: Counter,
    lag: Family<Labels, Gauge>,
    /// The latest health message of each kind, and when it was raised.
    findings: Mutex<BTreeMap<&'static str, (Instant, String)>>,
}

impl Instruments {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("kafka");
        let impossible = "Readings larger than the process; must stay 0";
        let it = Self {
            commits: register(registry, "commits", "Offsets that a broker accepted"),
            commit_checks: register(registry, "commit_checks", "Commits checked; must grow too"),
            violations: register(registry, "commit_violations", "Wrong commits; must stay 0"),
            queued_bytes: register(registry, "queued_bytes", "Fetched and not yet polled"),
            queue_checks: register(registry, "queue_checks", "Readings of that queue; must grow"),
            impossible_readings: register(registry, "impossible_queue_readings", impossible),
            lag: register(registry, "lag", "Offsets behind the end, for partitions owned here"),
            findings: Mutex::default(),
        };
        for violation in Violation::ALL {
            it.violations.get_or_create(&vec![("kind", violation.name().into())]).inc_by(0);
        }
        it
    }

    pub fn checked(&self, topic: &Topic, partition: u32, verdict: Result<(), Violation>) {
        self.commit_checks.inc();
        let Err(violation) = verdict else { return };
        self.violations.get_or_create(&vec![("kind", violation.name().into())]).inc();
        let message = format!(
            "A commit of {topic}/{partition} was wrong ({}). Make sure that nothing else uses \
             Weir's consumer group. Events that were skipped show as unexplained.",
            violation.name()
        );
        self.find(violation.name(), message);
    }

    pub fn observe(&self, topic: &Topic, owned: &[&Partition]) {
        for partition in owned.iter().filter(|partition| partition.consumer_lag >= 0) {
            let labels = labels_of(topic, partition.partition as u32);
            self.lag.get_or_create(&labels).set(partition.consumer_lag);
        }
        // Take the maximum, not the sum: each partition reports the size of one shared queue.
        let queued_bytes = owned.iter().map(|partition| partition.fetchq_size).max().unwrap_or(0);
        let labels = vec![("topic", topic.to_string())];
        self.queued_bytes.get_or_create(&labels).set(queued_bytes as i64);
        let Some(held_bytes) = peak_resident_bytes() else { return };
        self.queue_checks.inc();
        if queued_bytes > held_bytes {
            self.impossible_readings.inc();
            let message = format!(
                "Kafka's client reports {queued_bytes} bytes queued in a process of {held_bytes}. \
                 No event is affected, but do not trust weir_kafka_queued_bytes."
            );
            self.find("queue", message);
        }
    }

    /// Removes the lag of revoked partitions, which would otherwise be exported for ever.
    pub fn forget(&self, topic: &Topic, partitions: &[u32]) {
        for partition in partitions {
            self.lag.remove(&labels_of(topic, *partition));
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let findings = self.findings.lock();
        let recent = findings.values().filter(|(at, _)| at.elapsed() < RECENT);
        recent.map(|(_, message)| message.clone()).collect()
    }

    fn find(&self, kind: &'static str, message: String) {
        self.findings.lock().insert(kind, (Instant::now(), message));
    }
}

fn labels_of(topic: &Topic, partition: u32) -> Labels {
    vec![("topic", topic.to_string()), ("partition", partition.to_string())]
}

/// The process's peak resident memory. Not its current size, since client statistics may be old.
fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

/// A client context that keeps the last error for status, and logs only at debug level.
#[derive(Default)]
pub(super) struct QuietContext<Kind = ()> {
    /// A marker type that selects which `ProducerContext` impl handles delivery reports.
    kind: PhantomData<Kind>,
    last_error: Mutex<Option<String>>,
    notices: AtomicU64,
}

impl<Kind> QuietContext<Kind> {
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }

    /// How many notices (log lines, errors and statistics) the client's polls have handled. A poll
    /// can return `None` for a notice as for an empty queue, and only this count tells them apart.
    pub fn notices(&self) -> u64 {
        self.notices.load(Ordering::Relaxed)
    }

    pub fn count_notice(&self) {
        self.notices.fetch_add(1, Ordering::Relaxed);
    }
}

impl ConsumerContext for QuietContext {}

impl<Kind: Send + Sync> ClientContext for QuietContext<Kind> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.count_notice();
        tracing::debug!(facility, message, "from Kafka's client");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.count_notice();
        tracing::debug!(%error, reason, "from Kafka's client");
        // `AllBrokersDown` follows every real error, and would hide its cause.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shared_queue_counts_once_and_an_impossible_size_is_flagged() {
        let mut registry = Registry::default();
        let (instruments, topic) = (Instruments::register(&mut registry), Topic::events());
        let observe = |fetchq_size| {
            let reading = |partition| Partition { partition, fetchq_size, ..Partition::default() };
            instruments.observe(&topic, &[&reading(0), &reading(1)]);
        };
        observe(1_000);
        instruments.forget(&topic, &[1]);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        assert!(text.contains("kafka_queued_bytes{topic=\"events\"} 1000\n"), "{text}");
        assert!(text.contains("partition=\"0\"") && !text.contains("partition=\"1\""), "{text}");
        assert_eq!(instruments.problems(), [""; 0]);
        observe(1 << 50);
        assert_eq!((instruments.impossible_readings.get(), instruments.problems().len()), (1, 1));
    }
}
