//! Connecting to the cluster at startup, and creating and checking its topics.

use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use tokio::task::block_in_place;

use super::config::Role;
use super::instruments::QuietContext;
use super::{KafkaOptions, REQUEST_TIMEOUT};
use crate::{LogError, Retention, Review};

/// `segment.ms`: a day. Retention deletes only closed segments, and Kafka's default is a week.
const SEGMENT_MS: &str = "86400000";
type Admin = AdminClient<QuietContext>;

pub(super) struct Cluster {
    pub id: String,
    /// The lowest of the topics' `max.message.bytes` and Weir's own limit.
    pub max_message_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cleanup {
    Delete,
    Compact,
}

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Permanent(String),
}

impl From<rdkafka::error::KafkaError> for SetupError {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        Self::Transient(error.to_string())
    }
}

/// Creates and checks the topics. Retries for `start_timeout`, since Kafka may be starting too.
pub(super) async fn prepare(
    options: &KafkaOptions,
    names: &[String],
    cleanup: Cleanup,
) -> Result<Cluster, LogError> {
    let (admin, started) =
        (options.create::<_, Admin>(Role::Admin, QuietContext::default())?, Instant::now());
    loop {
        match attempt(&admin, options, names, cleanup).await {
            Ok(cluster) => return Ok(cluster),
            Err(SetupError::Permanent(message)) => return Err(LogError::Kafka(message)),
            Err(SetupError::Transient(cause)) if started.elapsed() >= options.start_timeout => {
                let (brokers, cause) =
                    (&options.brokers, connection_error(options).unwrap_or(cause));
                return Err(LogError::Kafka(format!("Kafka at {brokers} is not ready: {cause}")));
            }
            Err(SetupError::Transient(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Polls a new client to learn why connecting fails, such as a wrong password.
pub(super) fn connection_error(options: &KafkaOptions) -> Option<String> {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    let client: BaseConsumer<QuietContext> =
        options.create(Role::Observer, QuietContext::default()).ok()?;
    block_in_place(|| client.poll(REQUEST_TIMEOUT).map(drop));
    client.context().last_error()
}

async fn attempt(
    admin: &Admin,
    options: &KafkaOptions,
    names: &[String],
    cleanup: Cleanup,
) -> Result<Cluster, SetupError> {
    let (mut max_message_bytes, mut created) = (options.max_message_bytes, None);
    for name in names {
        let metadata =
            block_in_place(|| admin.inner().fetch_metadata(Some(name), REQUEST_TIMEOUT))?;
        let topic = metadata.topics().first();
        match topic.and_then(|topic| topic.error()) {
            None => {}
            Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) => {
                let replication =
                    options.replication.unwrap_or(metadata.brokers().len().min(3) as u16);
                create(admin, options, name, replication, cleanup).await?;
                created = Some(SetupError::Transient(format!("topic `{name}` is being created")));
                continue;
            }
            Some(code) => return Err(topic_error(name, code.into())),
        }
        let partitions = topic.map_or(&[][..], |topic| topic.partitions());
        let (found, wanted) = (partitions.len(), options.partitions);
        if cleanup == Cleanup::Compact && found != wanted as usize {
            return Err(SetupError::Permanent(format!(
                "topic `{name}` has {found} partitions, and identity.partitions is {wanted}. A \
                 person's partition follows from that number, so it can never change"
            )));
        }
        let replicas = partitions.first().map_or(0, |it| it.replicas().len());
        max_message_bytes = max_message_bytes.min(check(admin, name, replicas, cleanup).await?);
    }
    created.map_or(Ok(()), Err)?;
    let id = block_in_place(|| admin.inner().fetch_cluster_id(REQUEST_TIMEOUT));
    let id = id.ok_or(SetupError::Transient("it has no cluster id".into()))?;
    Ok(Cluster { id, max_message_bytes })
}

async fn create(
    admin: &Admin,
    options: &KafkaOptions,
    name: &str,
    replication: u16,
    cleanup: Cleanup,
) -> Result<(), SetupError> {
    let (retention, largest) =
        (options.retention.as_millis().to_string(), options.max_message_bytes.to_string());
    let topic =
        NewTopic::new(name, options.partitions as i32, TopicReplication::Fixed(replication.into()))
            .set("min.insync.replicas", if replication > 1 { "2" } else { "1" })
            .set("unclean.leader.election.enable", "false")
            .set("segment.ms", SEGMENT_MS)
            .set("max.message.bytes", &largest);
    let topic = match cleanup {
        Cleanup::Delete => topic.set("cleanup.policy", "delete").set("retention.ms", &retention),
        // Without a limit on compaction lag, an erased person could stay in the topic for ever.
        Cleanup::Compact => {
            topic.set("cleanup.policy", "compact").set("max.compaction.lag.ms", &retention)
        }
    };
    match admin.create_topics([&topic], &admin_options()).await?.pop() {
        Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => {}
        Some(Err((_, code))) => return Err(topic_error(name, code)),
        Some(Ok(_)) => tracing::info!(topic = name, replication, "created a topic"),
    }
    Ok(())
}

/// Checks the topic's cleanup policy and durability settings. Returns its `max.message.bytes`.
async fn check(
    admin: &Admin,
    name: &str,
    replicas: usize,
    cleanup: Cleanup,
) -> Result<usize, SetupError> {
    let config = describe(admin, name).await?;
    let value = |setting| config.get(setting)?.value.as_deref();
    let Some(Ok(max_message_bytes)) = value("max.message.bytes").map(str::parse) else {
        return Err(SetupError::Transient(format!(
            "the settings of topic `{name}` cannot be read"
        )));
    };
    let policy = value("cleanup.policy").unwrap_or_default();
    if cleanup == Cleanup::Compact && policy != "compact" {
        return Err(SetupError::Permanent(format!(
            "topic `{name}` would delete persons as they age. Set its cleanup.policy to compact"
        )));
    }
    if cleanup == Cleanup::Delete && policy.contains("compact") {
        return Err(SetupError::Permanent(format!(
            "topic `{name}` is compacted, which keeps only the last event of each user. \
             Set its cleanup.policy to delete"
        )));
    }
    let weaknesses = review_of(&config, replicas).weaknesses;
    if !weaknesses.is_empty() {
        tracing::warn!(topic = name, ?weaknesses, "losing one broker can lose acknowledged events");
    }
    Ok(max_message_bytes)
}

pub(super) async fn review(
    options: &KafkaOptions,
    names: &[String],
) -> Result<Vec<Review>, LogError> {
    let (admin, mut reviews) =
        (options.create::<_, Admin>(Role::Admin, QuietContext::default())?, vec![]);
    for name in names {
        let metadata =
            block_in_place(|| admin.inner().fetch_metadata(Some(name), REQUEST_TIMEOUT))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = partitions.map(|it| it.replicas().len()).min().unwrap_or(0);
        let config = describe(&admin, name).await.map_err(|it| LogError::Kafka(it.to_string()))?;
        reviews.push(review_of(&config, replicas));
    }
    Ok(reviews)
}

async fn describe(admin: &Admin, name: &str) -> Result<ConfigResource, SetupError> {
    let described =
        admin.describe_configs([&ResourceSpecifier::Topic(name)], &admin_options()).await?;
    let config = described.into_iter().next().unwrap_or(Err(RDKafkaErrorCode::UnknownTopic));
    config.map_err(|code| topic_error(name, code))
}

fn review_of(config: &ConfigResource, replicas: usize) -> Review {
    let value = |setting| config.get(setting)?.value.as_deref();
    // Kafka writes -1 for no limit.
    let limit = |setting| value(setting)?.parse().ok();
    let is_deleted = value("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
    let weak = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
    let weak = weak.into_iter().filter(|(setting, weak)| value(setting) == Some(weak));
    let weak = weak.map(|(setting, weak)| format!("{setting}={weak}"));
    Review {
        retention: Retention {
            time: limit("retention.ms").filter(|_| is_deleted).map(Duration::from_millis),
            segment_time: limit("segment.ms").map(Duration::from_millis).unwrap_or_default(),
            bytes: limit("retention.bytes").filter(|_| is_deleted),
        },
        weaknesses: (replicas < 2).then(|| "one replica".into()).into_iter().chain(weak).collect(),
    }
}

fn topic_error(name: &str, code: RDKafkaErrorCode) -> SetupError {
    use RDKafkaErrorCode::*;
    let message = format!("topic `{name}` cannot be created or described: {code}");
    match code {
        InvalidConfig | InvalidTopic | PolicyViolation | TopicAuthorizationFailed => {
            SetupError::Permanent(message)
        }
        _ => SetupError::Transient(message),
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(5 * REQUEST_TIMEOUT))
}
