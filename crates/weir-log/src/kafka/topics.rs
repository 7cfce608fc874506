//! Reaching the cluster at the start, and making sure that its topics can keep the promises.

use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use tokio::task::block_in_place;

use super::config::Role;
use super::instruments::Quiet;
use super::{KafkaOptions, REQUEST_TIMEOUT};
use crate::{LogError, Retention, Review};

/// A day. Kafka deletes whole segments, and by default a quiet one stays open for a week.
const SEGMENT_MS: &str = "86400000";
type Admin = AdminClient<Quiet>;

pub(super) struct Cluster {
    pub id: String,
    /// The least of the topics' limits and Weir's own.
    pub max_message_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cleanup {
    /// For events.
    Delete,
    /// For the changelog.
    Compact,
}

enum Setback {
    MayPass(String),
    Final(String),
}

impl From<rdkafka::error::KafkaError> for Setback {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        Self::MayPass(error.to_string())
    }
}

/// Keeps trying for `start_timeout`, since Kafka is often started at the same moment.
pub(super) async fn prepare(
    options: &KafkaOptions,
    names: &[String],
    cleanup: Cleanup,
) -> Result<Cluster, LogError> {
    let (admin, started) =
        (options.create::<_, Admin>(Role::Admin, Quiet::default())?, Instant::now());
    loop {
        match attempt(&admin, options, names, cleanup).await {
            Ok(cluster) => return Ok(cluster),
            Err(Setback::Final(message)) => return Err(LogError::Kafka(message)),
            Err(Setback::MayPass(cause)) if started.elapsed() >= options.start_timeout => {
                let (brokers, cause) = (&options.brokers, complaint(options).unwrap_or(cause));
                return Err(LogError::Kafka(format!("Kafka at {brokers} is not ready: {cause}")));
            }
            Err(Setback::MayPass(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Why a connection fails, as for a wrong password. Only a client that is polled is told.
pub(super) fn complaint(options: &KafkaOptions) -> Option<String> {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    let client: BaseConsumer<Quiet> = options.create(Role::Observer, Quiet::default()).ok()?;
    block_in_place(|| client.poll(REQUEST_TIMEOUT).map(drop));
    client.context().last_error()
}

async fn attempt(
    admin: &Admin,
    options: &KafkaOptions,
    names: &[String],
    cleanup: Cleanup,
) -> Result<Cluster, Setback> {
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
                created = Some(Setback::MayPass(format!("topic `{name}` is being created")));
                continue;
            }
            Some(code) => return Err(setback(name, code.into())),
        }
        let partitions = topic.map_or(&[][..], |topic| topic.partitions());
        let (found, wanted) = (partitions.len(), options.partitions);
        if cleanup == Cleanup::Compact && found != wanted as usize {
            return Err(Setback::Final(format!(
                "topic `{name}` has {found} partitions, and identity.partitions is {wanted}. A \
                 person's partition follows from that number, so it can never change"
            )));
        }
        let replicas = partitions.first().map_or(0, |it| it.replicas().len());
        max_message_bytes = max_message_bytes.min(check(admin, name, replicas, cleanup).await?);
    }
    created.map_or(Ok(()), Err)?;
    let id = block_in_place(|| admin.inner().fetch_cluster_id(REQUEST_TIMEOUT));
    Ok(Cluster {
        id: id.ok_or(Setback::MayPass("it has no cluster id".into()))?,
        max_message_bytes,
    })
}

async fn create(
    admin: &Admin,
    options: &KafkaOptions,
    name: &str,
    replication: u16,
    cleanup: Cleanup,
) -> Result<(), Setback> {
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
        // Or a person that was erased could stay in it for ever.
        Cleanup::Compact => {
            topic.set("cleanup.policy", "compact").set("max.compaction.lag.ms", &retention)
        }
    };
    match admin.create_topics([&topic], &admin_options()).await?.pop() {
        Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => {}
        Some(Err((_, code))) => return Err(setback(name, code)),
        Some(Ok(_)) => tracing::info!(topic = name, replication, "created a topic"),
    }
    Ok(())
}

/// Returns the topic's limit on a message.
async fn check(
    admin: &Admin,
    name: &str,
    replicas: usize,
    cleanup: Cleanup,
) -> Result<usize, Setback> {
    let config = describe(admin, name).await?;
    let value = |setting| config.get(setting)?.value.as_deref();
    let Some(Ok(max_message_bytes)) = value("max.message.bytes").map(str::parse) else {
        return Err(Setback::MayPass(format!("the settings of topic `{name}` cannot be read")));
    };
    let policy = value("cleanup.policy").unwrap_or_default();
    if cleanup == Cleanup::Compact && policy != "compact" {
        return Err(Setback::Final(format!(
            "topic `{name}` would delete persons as they age. Set its cleanup.policy to compact"
        )));
    }
    if cleanup == Cleanup::Delete && policy.contains("compact") {
        return Err(Setback::Final(format!(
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
    let (admin, mut reviews) = (options.create::<_, Admin>(Role::Admin, Quiet::default())?, vec![]);
    for name in names {
        let metadata =
            block_in_place(|| admin.inner().fetch_metadata(Some(name), REQUEST_TIMEOUT))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = partitions.map(|it| it.replicas().len()).min().unwrap_or(0);
        match describe(&admin, name).await {
            Ok(config) => reviews.push(review_of(&config, replicas)),
            Err(Setback::MayPass(cause) | Setback::Final(cause)) => {
                return Err(LogError::Kafka(cause));
            }
        }
    }
    Ok(reviews)
}

async fn describe(admin: &Admin, name: &str) -> Result<ConfigResource, Setback> {
    let described =
        admin.describe_configs([&ResourceSpecifier::Topic(name)], &admin_options()).await?;
    let config = described.into_iter().next().unwrap_or(Err(RDKafkaErrorCode::UnknownTopic));
    config.map_err(|code| setback(name, code))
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

fn setback(name: &str, code: RDKafkaErrorCode) -> Setback {
    use RDKafkaErrorCode::{
        InvalidConfig, InvalidTopic, PolicyViolation, TopicAuthorizationFailed,
    };
    let message = format!("topic `{name}` cannot be created or described: {code}");
    match code {
        InvalidConfig | InvalidTopic | PolicyViolation | TopicAuthorizationFailed => {
            Setback::Final(message)
        }
        _ => Setback::MayPass(message),
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(5 * REQUEST_TIMEOUT))
}
