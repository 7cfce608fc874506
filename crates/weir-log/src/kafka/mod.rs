//! The log on Kafka.
//!
//! Invariants:
//! - An append is acknowledged only when all in-sync replicas have every record of it.
//! - A consumer commits only partitions that it owns, and never behind an earlier commit.
//! - Every commit is read back from the broker.
//! - Every offset below a commit was delivered, reported as lost, or counted as a gap. The
//!   count of gaps is saved in the commit itself, so the two cannot disagree.
//! - No offset is delivered for two records. If Kafka loses the end of a partition, all of it is
//!   read again under new offsets.

mod assignment;
mod audit_offsets;
mod canary_offsets;
mod changelog;
mod config;
mod consumer;
mod drained_client;
#[cfg(test)]
mod faulty_broker;
mod fetcher;
mod foreign;
mod idle_timeout;
mod instruments;
mod membership;
mod offsets;
mod producer;
mod subscription;
mod timed_close;
mod topics;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use prometheus_client::registry::Registry;
use rdkafka::error::KafkaError;
use tokio::task::{block_in_place, spawn_blocking};
use weir_core::{CanaryMark, Depth, Offsets, PartitionId, Ranges, Timestamp, Topic};

use self::audit_offsets::AuditOffsets;
use self::canary_offsets::CanaryOffsets;
pub use self::changelog::KafkaChangelog;
pub use self::config::KafkaOptions;
use self::config::Role;
use self::drained_client::DrainedClient;
pub use self::fetcher::Fetched;
use self::fetcher::{Fetcher, KafkaScan};
pub use self::foreign::ForeignTopic;
use self::instruments::Instruments;
use self::offsets::{Commit, Partitions};
use self::producer::Producer;
use self::subscription::Subscription;
use crate::{
    AppendError, Consumer, Cutoff, DueCanary, Log, LogError, Position, Records, Review, Scan,
};

/// The timeout of one request to the brokers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct KafkaLog {
    options: KafkaOptions,
    topics: RwLock<BTreeSet<Topic>>,
    id: String,
    producer: Arc<Producer>,
    /// Reads the group's offsets without joining the group.
    observer: Arc<DrainedClient>,
    canaries: Arc<CanaryOffsets>,
    /// The audit's saved progress. Opened on first use, since few logs are audited.
    audited: OnceLock<AuditOffsets>,
    instruments: Arc<Instruments>,
}

impl KafkaLog {
    /// Creates the topics that are missing, and checks them all.
    pub async fn open(
        options: KafkaOptions,
        topics: Vec<Topic>,
        registry: &mut Registry,
    ) -> Result<Self, LogError> {
        let names = Vec::from_iter(topics.iter().map(|topic| options.name_of(topic)));
        let observer = DrainedClient::open(&options, Role::Observer)?;
        let cluster = topics::prepare(&options, &names, topics::Cleanup::Delete).await?;
        Ok(Self {
            id: format!("kafka:{}:{}", cluster.id, options.prefix),
            producer: Producer::start(&options, names, cluster.max_message_bytes)?,
            instruments: Arc::new(Instruments::register(registry)),
            canaries: Arc::new(CanaryOffsets::open(&options)?),
            audited: OnceLock::new(),
            options,
            topics: RwLock::new(topics.into_iter().collect()),
            observer,
        })
    }

    /// Identifies the log, so that its offsets are never applied to another.
    pub fn id(&self) -> &str {
        &self.id
    }

    fn audited(&self) -> Result<&AuditOffsets, LogError> {
        match self.audited.get() {
            Some(audited) => Ok(audited),
            None => AuditOffsets::open(&self.options).map(|new| self.audited.get_or_init(|| new)),
        }
    }

    fn names(&self) -> Vec<(Topic, String)> {
        self.topics.read().iter().map(|it| (it.clone(), self.options.name_of(it))).collect()
    }

    fn name_of(&self, topic: &Topic) -> Result<String, LogError> {
        let name = self.topics.read().contains(topic).then(|| self.options.name_of(topic));
        name.ok_or_else(|| LogError::UnknownTopic(topic.clone()))
    }
}

#[async_trait]
impl Log for KafkaLog {
    async fn add_topics(&self, topics: &[Topic]) -> Result<(), LogError> {
        let new = topics.iter().filter(|topic| self.name_of(topic).is_err());
        let names = Vec::from_iter(new.map(|topic| self.options.name_of(topic)));
        if !names.is_empty() {
            topics::prepare(&self.options, &names, topics::Cleanup::Delete).await?;
            self.topics.write().extend(topics.iter().cloned());
        }
        Ok(())
    }

    async fn append(&self, topic: &Topic, records: Records) -> Result<(), AppendError> {
        let name = self.name_of(topic).map_err(|error| AppendError::Failed(error.to_string()))?;
        self.producer.append(&name, records).await
    }

    fn append_fault(&self) -> Option<AppendError> {
        self.producer.fault()
    }

    fn depths(&self) -> Vec<Depth> {
        vec![self.producer.depth()]
    }

    fn problems(&self) -> Vec<String> {
        self.instruments.problems()
    }

    async fn subscribe(&self, topic: &Topic) -> Result<Box<dyn Consumer>, LogError> {
        self.name_of(topic)?;
        let (options, instruments) = (self.options.clone(), self.instruments.clone());
        Ok(Box::new(Subscription::open(options, topic.clone(), instruments)?))
    }

    async fn positions(&self) -> Result<Vec<Position>, LogError> {
        let (names, observer, canaries) =
            (self.names(), self.observer.clone(), self.canaries.clone());
        blocking(move || {
            let mut positions = Vec::new();
            for (topic, name) in names {
                let partitions = Partitions::all(&observer, &name)?;
                // Read commits, then ends, then canaries, so that no end is below its commit and
                // every canary below an end is known.
                let (starts, commits) = (partitions.starts()?, partitions.commits()?);
                let (ends, states) =
                    (partitions.ends()?, canaries.settled(&name, &partitions.ids)?);
                for (partition, Commit { offset, shift, gaps, .. }) in commits {
                    let mark = states[&partition].mark;
                    positions.push(Position {
                        id: PartitionId { topic: topic.clone(), partition },
                        start: starts[&partition] + shift,
                        committed: offset + shift,
                        end: ends[&partition] + shift,
                        gaps,
                        canary: mark.map(|mark| CanaryMark { offset: mark.offset + shift, ..mark }),
                    });
                }
            }
            Ok(positions)
        })
        .await
    }

    async fn send_canaries(
        &self,
        topic: &Topic,
        due: &[DueCanary],
        now: Timestamp,
    ) -> Result<(), LogError> {
        let name = self.name_of(topic)?;
        let mut states = block_in_place(|| self.canaries.claim(&name, due, now))?;
        let due = Vec::from_iter(due.iter().filter(|it| states.contains_key(&it.partition)));
        let records = due.iter().map(|it| (it.partition, it.record(topic, now)));
        let offsets = self.producer.place(&name, records.collect()).await;
        for (DueCanary { partition, number, lost, .. }, offset) in due.into_iter().zip(&offsets) {
            if let (Some(state), &Ok(offset)) = (states.get_mut(partition), offset) {
                state.mark =
                    Some(CanaryMark { offset, sent_at: now, number: *number, lost: *lost });
            }
        }
        block_in_place(|| self.canaries.write(&name, &states))?;
        Ok(offsets.into_iter().try_for_each(|offset| offset.map(drop))?)
    }

    async fn scan(&self, topic: &Topic, ranges: &Ranges) -> Result<Box<dyn Scan>, LogError> {
        let (name, partitions) = (self.name_of(topic)?, Vec::from_iter(ranges.keys().copied()));
        block_in_place(|| {
            let commits = Partitions::new(&self.observer, &name, partitions).commits()?;
            let shifts = commits.into_iter().map(|(id, commit)| (id, commit.shift)).collect();
            Ok(Box::new(KafkaScan::new(Fetcher::open(&self.options, name)?, ranges, shifts)?) as _)
        })
    }

    async fn is_rewound(&self, id: &PartitionId, offset: u64) -> Result<bool, LogError> {
        let name = self.name_of(&id.topic)?;
        block_in_place(|| {
            let commits = Partitions::new(&self.observer, &name, [id.partition]).commits()?;
            let commit = commits[&id.partition];
            let Some(last) = commit.last.filter(|_| offset >= commit.shift) else {
                return Ok(offset < commit.shift);
            };
            let mut fetcher = Fetcher::open(&self.options, name)?;
            fetcher.seek([(id.partition, last.0..last.0 + 1)].into())?;
            while let Some(records) = fetcher.fetch()? {
                if let Some((it, _)) = records.first() {
                    return Ok(assignment::fingerprint(it.offset, &it.value) != last);
                }
            }
            Ok(true)
        })
    }

    async fn due_for_audit(&self, cutoff: &Cutoff) -> Result<Vec<(Topic, Ranges)>, LogError> {
        block_in_place(|| {
            let mut due = Vec::new();
            for (topic, name) in self.names() {
                let ranges = self.audited()?.due(&self.observer, &name, cutoff(&topic))?;
                due.extend((!ranges.is_empty()).then_some((topic, ranges)));
            }
            Ok(due)
        })
    }

    async fn note_audited(&self, topic: &Topic, below: &Offsets) -> Result<(), LogError> {
        block_in_place(|| Ok(self.audited()?.save(&self.name_of(topic)?, below)?))
    }

    async fn review(&self) -> Result<Vec<(Topic, Review)>, LogError> {
        let (topics, names): (Vec<_>, Vec<_>) = self.names().into_iter().unzip();
        Ok(topics.into_iter().zip(topics::review(&self.options, &names).await?).collect())
    }
}

/// Runs `ask` on a blocking thread, so that the caller can time out.
async fn blocking<T: Send + 'static>(
    ask: impl FnOnce() -> Result<T, LogError> + Send + 'static,
) -> Result<T, LogError> {
    spawn_blocking(ask).await.map_err(|error| LogError::Kafka(error.to_string()))?
}

impl From<KafkaError> for LogError {
    fn from(error: KafkaError) -> Self {
        Self::Kafka(match error {
            // The error's own text quotes the value, which may be a password.
            KafkaError::ClientConfig(_, cause, name, _) => {
                format!("kafka.client `{name}`: {cause}")
            }
            error => format!("Kafka: {error}"),
        })
    }
}
