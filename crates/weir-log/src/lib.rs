//! The durable log between capture and the pipeline, and the changelog of persons. Internal to
//! Weir, with no stable API.

pub mod changelog;
pub mod disk;
pub mod kafka;
mod records;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use weir_consume::{Poll, Positioned};
use weir_core::{CanaryMark, Depth, Loss, Offsets, PartitionId, Ranges, Timestamp, Topic};

pub use records::Records;

/// A time for each topic.
pub type Cutoff = dyn Fn(&Topic) -> Timestamp + Sync;

#[async_trait]
pub trait Log: Send + Sync {
    /// Opens those of the topics that are not open yet, and creates them if need be.
    async fn add_topics(&self, topics: &[Topic]) -> Result<(), LogError>;

    /// Succeeds only when every record is durable. After an error any of them may be in the
    /// log all the same, so a sender's retry can make copies.
    async fn append(&self, topic: &Topic, records: Records) -> Result<(), AppendError>;

    /// Why an append would fail just now, as far as is known without trying one.
    fn append_fault(&self) -> Option<AppendError>;

    /// What else is wrong, in sentences for the engineer on call.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    fn depths(&self) -> Vec<Depth>;

    /// A consumer that starts from the last commit.
    async fn subscribe(&self, topic: &Topic) -> Result<Box<dyn Consumer>, LogError>;

    /// Where every partition of every topic stands.
    async fn positions(&self) -> Result<Vec<Position>, LogError>;

    /// Appends a canary to each of these partitions, unless another node just has.
    async fn send_canaries(
        &self,
        topic: &Topic,
        due: &[DueCanary],
        now: Timestamp,
    ) -> Result<(), LogError>;

    /// Reads what is left of these ranges, apart from any consumer. One that ends at `u64::MAX`
    /// follows its partition for ever, and no other may reach past its end.
    async fn scan(&self, topic: &Topic, ranges: &Ranges) -> Result<Box<dyn Scan>, LogError>;

    /// Whether the log has lost its end, so that a committed offset may now hold another record.
    async fn is_rewound(&self, _id: &PartitionId, _offset: u64) -> Result<bool, LogError> {
        Ok(false)
    }

    /// The next records that the audit must pass, because they are about to be deleted. A log that
    /// cannot wait for the audit gives those from before `cutoff`, with any that it has deleted.
    async fn due_for_audit(&self, _cutoff: &Cutoff) -> Result<Vec<(Topic, Ranges)>, LogError> {
        Ok(Vec::new())
    }

    /// Records that the store has been shown to have everything below these offsets.
    async fn note_audited(&self, _topic: &Topic, _below: &Offsets) -> Result<(), LogError> {
        Ok(())
    }

    /// How each topic is set up, if that is not Weir's alone to decide.
    async fn review(&self) -> Result<Vec<(Topic, Review)>, LogError> {
        Ok(Vec::new())
    }
}

#[async_trait]
pub trait Scan: Send {
    /// Some more records, perhaps none, within a fraction of a second. `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<LogRecord>>, LogError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueCanary {
    pub partition: u32,
    /// These two are for its mark.
    pub number: u64,
    pub lost: u64,
    /// The time of the latest that the sender knows of.
    pub follows: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Review {
    pub retention: Retention,
    /// The settings by which the loss of one broker can lose acknowledged events.
    pub weaknesses: Vec<String>,
}

/// When records are deleted, whether they were read or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub time: Option<Duration>,
    /// How much longer a record may stay, because its segment was still open.
    pub segment_time: Duration,
    /// Of each partition.
    pub bytes: Option<u64>,
}

#[async_trait]
pub trait Consumer: Send {
    /// What comes next, or `Idle` after `wait`.
    async fn poll(&mut self, wait: Duration) -> Result<Polled, LogError>;

    /// In place of a poll while there is no room for records. A few may come all the same.
    async fn poll_paused(&mut self) -> Result<Polled, LogError> {
        Ok(Polled::Idle)
    }

    /// Records that everything below these offsets is done. A commit that must wait, as during
    /// a rebalance, is tried again by later polls, and fails one of them if it never lands.
    async fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError>;
}

#[derive(Debug)]
pub enum Polled {
    Idle,
    Assigned(Vec<u32>),
    Revoked(Vec<u32>),
    /// No record is left below these offsets, as after the marker that ends a transaction.
    Skipped(Offsets),
    Records(Poll<LogRecord>),
    /// Records that cannot be delivered. Reading goes on behind them.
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
    /// It may be newer than `end`.
    pub canary: Option<CanaryMark>,
}

/// All but `TooLarge` may pass, so the sender should try again.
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
