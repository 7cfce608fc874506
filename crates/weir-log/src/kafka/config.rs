//! The settings of Weir's Kafka clients, and which of them users may change.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::{ClientConfig, ClientContext};
use weir_core::Topic;

use crate::LogError;

#[derive(Clone)]
pub struct KafkaOptions {
    pub brokers: String,
    /// The prefix of every topic's name.
    pub prefix: String,
    pub group: String,
    /// This and the next three fields apply to topics that Weir creates.
    pub partitions: u32,
    /// The replication factor. `None` means three, or the number of brokers if that is lower.
    pub replication: Option<u16>,
    pub retention: Duration,
    pub max_message_bytes: usize,
    pub append_timeout: Duration,
    pub start_timeout: Duration,
    /// The user's librdkafka settings, from `kafka.client`.
    pub client: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Producer,
    Consumer,
    Observer,
    Admin,
    /// The writer of one partition of the changelog.
    Owner(u32),
    /// A reader of the changelog, which waits this long for changes.
    Follower(Duration),
    /// A reader of given ranges of offsets.
    Reader,
}

const DURABLE: &str = "200 would no longer mean durable";
const COMMITS: &str = "offsets could be committed for events that are not stored";
const GROUPS: &str = "Weir relies on cooperative rebalancing";

/// Settings that users may not change freely: their names, the allowed values, and the reason.
const FIXED: [(&[&str], &[&str], &str); 15] = [
    (&["acks", "request.required.acks"], &["all", "-1"], DURABLE),
    (&["delivery.report.only.error"], &["false"], "no append would be acknowledged"),
    (&["transactional.id"], &[], "each partition of the changelog has its own"),
    (&["partitioner"], &["murmur2_random"], "a key would not go where other clients put it"),
    (&["enable.auto.commit", "auto.commit.enable"], &["false"], COMMITS),
    (&["auto.offset.reset"], &["error"], "events could be skipped without a word"),
    (&["isolation.level"], &["read_committed"], "aborted records would be stored"),
    (&["partition.assignment.strategy"], &["cooperative-sticky"], GROUPS),
    (&["group.protocol"], &["classic"], GROUPS),
    (&["allow.auto.create.topics"], &["false"], "a topic could appear unchecked"),
    (&["statistics.interval.ms"], &[], "the checks on the queue rest on it"),
    (&["group.id"], &[], "it follows from kafka.prefix"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "use kafka.brokers"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &[], "use kafka.append_timeout"),
    (&["message.max.bytes"], &[], "use kafka.max_message"),
];

const PRODUCER_DEFAULTS: [(&str, &str); 7] = [
    ("acks", "all"),
    // The store deduplicates, so idempotence would only cost concurrency.
    ("enable.idempotence", "false"),
    ("retries", "2"),
    // librdkafka's own default is CRC-32, which no other client uses.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("linger.ms", "10"),
    // Above the event count of the largest request, which could otherwise never be queued.
    ("queue.buffering.max.messages", "500000"),
];

/// Defaults for every client that fetches records. The defaults of a client's role override them.
const FETCH_DEFAULTS: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("queued.max.messages.kbytes", "4096"),
    // The default pauses for a second whenever the queue has been full.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "100"),
];

const CONSUMER_DEFAULTS: [(&str, &str); 6] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    // How long a killed process keeps its partitions. Well below what health calls a stall.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("queued.max.messages.kbytes", "32768"),
    // How soon new partitions are noticed.
    ("topic.metadata.refresh.interval.ms", "3000"),
    ("statistics.interval.ms", "2000"),
];

/// The cap on the transaction timeout. By default, brokers refuse a longer one.
const MAX_TRANSACTION_MS: u128 = 900_000;

const OWNER_DEFAULTS: [(&str, &str); 4] = [
    ("compression.type", "lz4"),
    // Linger only briefly, since changes are batched before they reach the producer.
    ("linger.ms", "1"),
    // Retry quickly, since brokers ask for a retry when a transaction closely follows another.
    ("retry.backoff.ms", "10"),
    ("enable.metrics.push", "false"),
];

/// Defaults for reading offset ranges. If retention deletes a range's start, the reader skips on.
const READER_DEFAULTS: [(&str, &str); 2] =
    [("auto.offset.reset", "earliest"), ("enable.partition.eof", "true")];

impl KafkaOptions {
    pub fn name_of(&self, topic: &Topic) -> String {
        format!("{}.{topic}", self.prefix)
    }

    pub(super) fn producer_queue_bytes(&self) -> usize {
        (128 << 20) + self.max_message_bytes
    }

    /// How long an unpolled client stays open: twice `max.poll.interval.ms`, so well past eviction.
    pub(super) fn idle_timeout(&self) -> Result<Duration, LogError> {
        let name = "max.poll.interval.ms";
        let millis = self.config(Role::Consumer).create_native_config()?.get(name)?.parse();
        let millis = millis.map_err(|error| LogError::Kafka(format!("`{name}`: {error}")))?;
        Ok(2 * Duration::from_millis(millis))
    }

    pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        role: Role,
        context: C,
    ) -> Result<T, LogError> {
        self.client.iter().try_for_each(|(name, value)| check(name, value))?;
        Ok(self.config(role).create_with_context(context)?)
    }

    fn config(&self, role: Role) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        config.set("bootstrap.servers", &self.brokers).set("client.id", "weir");
        config.set("allow.auto.create.topics", "false").set("reconnect.backoff.max.ms", "1000");
        config.set("socket.nagle.disable", "true").set("socket.keepalive.enable", "true");
        if matches!(role, Role::Consumer | Role::Follower(_) | Role::Reader) {
            config.extend(FETCH_DEFAULTS.map(|(name, value)| (name.into(), value.into())));
            config.set("group.id", &self.group);
        }
        let largest = self.max_message_bytes;
        let defaults: &[_] = match role {
            Role::Producer => {
                config.set("message.timeout.ms", self.append_timeout.as_millis().to_string());
                config.set("message.max.bytes", largest.to_string());
                let queue_kbytes = self.producer_queue_bytes() >> 10;
                config.set("queue.buffering.max.kbytes", queue_kbytes.to_string());
                &PRODUCER_DEFAULTS
            }
            Role::Consumer | Role::Reader => {
                config.set("receive.message.max.bytes", (largest + (100 << 20)).to_string());
                if role == Role::Reader { &READER_DEFAULTS } else { &CONSUMER_DEFAULTS }
            }
            Role::Owner(_) => {
                let timeout_ms = self.append_timeout.as_millis().min(MAX_TRANSACTION_MS);
                config.set("message.timeout.ms", timeout_ms.to_string());
                config.set("transaction.timeout.ms", timeout_ms.max(10_000).to_string());
                config.set("message.max.bytes", largest.to_string());
                &OWNER_DEFAULTS
            }
            Role::Follower(wait) => {
                config.set("fetch.wait.max.ms", wait.as_millis().to_string());
                &[]
            }
            Role::Observer | Role::Admin => &[],
        };
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.extend(self.client.clone());
        if let Role::Owner(partition) = role {
            config.set("transactional.id", format!("{}.identity.{partition}", self.prefix));
            config.set("enable.idempotence", "true");
        }
        if role == Role::Observer {
            config.set("group.id", &self.group);
            // End offsets must include events behind an open transaction, so they show as pending.
            config.set("isolation.level", "read_uncommitted").set("enable.auto.commit", "false");
        }
        config
    }
}

fn check(name: &str, value: &str) -> Result<(), LogError> {
    let name = name.trim_start_matches("topic.");
    match FIXED.iter().find(|(names, ..)| names.contains(&name)) {
        Some((_, values, why)) if !values.contains(&value) => {
            Err(LogError::Kafka(format!("kafka.client `{name}={value}` is refused: {why}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
impl KafkaOptions {
    pub(super) fn for_test() -> Self {
        let time = Duration::from_secs(5);
        Self {
            brokers: String::new(),
            prefix: String::new(),
            group: String::new(),
            partitions: 1,
            replication: None,
            retention: time,
            max_message_bytes: 1 << 20,
            append_timeout: time,
            start_timeout: time,
            client: BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capture_waits_for_all_replicas_and_retries_twice_without_idempotence() {
        let native =
            KafkaOptions::for_test().config(Role::Producer).create_native_config().unwrap();
        let names = ["request.required.acks", "message.send.max.retries", "enable.idempotence"];
        assert_eq!(names.map(|it| native.get(it).unwrap()), ["-1", "2", "false"]);
    }

    #[test]
    fn an_unpolled_client_is_closed_after_ten_minutes() {
        assert_eq!(KafkaOptions::for_test().idle_timeout().unwrap(), Duration::from_secs(600));
    }
}
