//! The durable log between capture and the pipeline, and the changelog of persons. Internal to
//! Weir, with no stable API.

pub mod changelog;
pub mod disk;
pub mod kafka;
mod records;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prometheus_client::registry::{Metric, Registry};
use weir_consume::{Poll, Positioned};
use weir_core::{Canary, CanaryMark, Depth, Loss, Offsets, PartitionId, Ranges, Timestamp, Topic};

pub use records::Records;

/// Returns, for a topic, the time before which its records are due to be audited.
pub type Cutoff = dyn Fn(&Topic) -> Timestamp + Sync;

#[async_trait]
pub trait Log: Send + Sync {
    /// Opens the topics that are not open yet, and creates any that are missing.
    async fn add_topics(&self, topics: &[Topic]) -> Result<(), LogError>;

    /// Succeeds only when every record is durable. After an error, any of the records may still be
    /// in the log, so a sender's retry can create duplicates.
    async fn append(&self, topic: &Topic, records: Records) -> Result<(), AppendError>;

    /// Why an append would fail just now, as far as is known without trying one.
    fn append_fault(&self) -> Option<AppendError>;

    /// Health messages about faults that do not stop appends.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    fn depths(&self) -> Vec<Depth>;

    /// A consumer that starts from the last commit.
    async fn subscribe(&self, topic: &Topic) -> Result<Box<dyn Consumer>, LogError>;

    /// The offsets of every partition of every topic.
    async fn positions(&self) -> Result<Vec<Position>, LogError>;

    /// Appends a canary (a test record) to each partition in `due`, unless another node just has.
    async fn send_canaries(
        &self,
        topic: &Topic,
        due: &[DueCanary],
        now: Timestamp,
    ) -> Result<(), LogError>;

    /// Reads the records still in `ranges`, without affecting any consumer. A range that ends at
    /// `u64::MAX` follows its partition for ever. No other range may pass its partition's end.
    async fn scan(&self, topic: &Topic, ranges: &Ranges) -> Result<Box<dyn Scan>, LogError>;

    /// Whether the partition has lost its last records, so `offset` may now hold another record.
    async fn is_rewound(&self, _id: &PartitionId, _offset: u64) -> Result<bool, LogError> {
        Ok(false)
    }

    /// The offset ranges that the audit must find in the store next, because they will soon be
    /// deleted. Kafka cannot delay deletion, so it returns the records from before `cutoff`,
    /// including any already deleted.
    async fn due_for_audit(&self, _cutoff: &Cutoff) -> Result<Vec<(Topic, Ranges)>, LogError> {
        Ok(Vec::new())
    }

    /// Records that the store has been shown to have everything below these offsets.
    async fn note_audited(&self, _topic: &Topic, _below: &Offsets) -> Result<(), LogError> {
        Ok(())
    }

    /// Each topic's settings, for a log whose operator can change them outside Weir.
    async fn review(&self) -> Result<Vec<(Topic, Review)>, LogError> {
        Ok(Vec::new())
    }
}

#[async_trait]
pub trait Scan: Send {
    /// Returns the next records, perhaps none, within a fraction of a second. `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<LogRecord>>, LogError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueCanary {
    pub partition: u32,
    /// The partition's count of canaries. It and `lost` are copied into the [`CanaryMark`].
    pub number: u64,
    pub lost: u64,
    /// When the previous canary was sent. On Kafka, this one is skipped if that is out of date.
    pub follows: Option<Timestamp>,
}

impl DueCanary {
    fn record(&self, topic: &Topic, now: Timestamp) -> Records {
        let place = PartitionId { topic: topic.clone(), partition: self.partition };
        let mut records = Records::default();
        records.push(None, |out| Canary::of(&place, now).encode(out));
        records
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Review {
    pub retention: Retention,
    /// The settings by which the loss of one broker can lose acknowledged events.
    pub weaknesses: Vec<String>,
}

/// A topic's limits of age and size, past which records are deleted even if unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    /// How much longer a record may stay, because its segment was still open.
    pub segment_time: Duration,
    /// The size limit of each partition.
    pub bytes: Option<u64>,
}

#[async_trait]
pub trait Consumer: Send {
    /// The next records or change of assignment, or `Idle` after `wait`.
    async fn poll(&mut self, wait: Duration) -> Result<Polled, LogError>;

    /// Replaces `poll` while the caller applies backpressure. A few records may still come.
    async fn poll_paused(&mut self) -> Result<Polled, LogError> {
        Ok(Polled::Idle)
    }

    /// Records that everything below these offsets is done. A commit that must wait, as during a
    /// rebalance, is retried by later polls. If it never succeeds, a poll fails.
    async fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError>;
}

#[derive(Debug)]
pub enum Polled {
    Idle,
    Assigned(Vec<u32>),
    Revoked(Vec<u32>),
    /// The offsets up to these hold no more records (only transaction markers, for example).
    Skipped(Offsets),
    Records(Poll<LogRecord>),
    /// Records that cannot be delivered. Reading continues after them.
    Lost(Vec<Loss>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRecord {
    pub partition: u32,
    pub offset: u64,
    pub key: Option<Bytes>,
    pub value: Bytes,
}

impl Positioned for LogRecord {
    fn partition(&self) -> u32 {
        self.partition
    }

    fn offset(&self) -> u64 {
        self.offset
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub id: PartitionId,
    /// The offset of the oldest record that is kept.
    pub start: u64,
    /// The next offset that the pipeline would read after a restart.
    pub committed: u64,
    /// The offset of the next record to be appended.
    pub end: u64,
    /// How many offsets below `committed` never held a record.
    pub gaps: u64,
    /// The latest canary, which may be newer than `end`.
    pub canary: Option<CanaryMark>,
}

/// Why an append failed. Every error except `TooLarge` is transient, so the sender should retry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("{0}")]
    Full(String),
    #[error("the lane `{0}` has used its {1}% of the log (log.share)")]
    LaneFull(Topic, u8),
    #[error("events arrive faster than the log can sync them")]
    Overloaded,
    #[error("the log cannot be written: {0}")]
    Failed(String),
    #[error("an item is larger than the {0} bytes that Kafka takes (kafka.max_message)")]
    TooLarge(usize),
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("the log has no topic `{0}`")]
    UnknownTopic(Topic),
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error("{0}")]
    Kafka(String),
}

pub fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
