//! A log of keyed values in which each partition has one writer at a time.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use weir_core::{Loss, Offsets, Topic};

use crate::{LogError, LogRecord};

/// What a changelog must be able to hold under one key.
pub const MAX_CHANGE_BYTES: usize = 2 << 20;

pub(crate) fn topic() -> Topic {
    Topic::new("identity")
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Never empty.
    pub key: Bytes,
    /// Empty deletes the key.
    pub value: Bytes,
}

#[async_trait]
pub trait Changelog: Send + Sync {
    /// Tells this log's offsets from those of any other.
    fn id(&self) -> &str;

    fn partitions(&self) -> u32;

    /// Makes every earlier writer of the partition fail from now on. Whatever they have made
    /// durable is below the offset that comes with the new writer.
    async fn claim(&self, partition: u32) -> Result<(Box<dyn ChangeWriter>, u64), ChangeError>;

    /// The offsets behind every acknowledged change.
    async fn ends(&self) -> Result<Offsets, LogError>;

    /// `longest_wait` is how long one read may wait for changes.
    fn reader(&self, longest_wait: Duration) -> Result<Box<dyn ChangeReader>, LogError>;

    /// Nobody needs the changes below these offsets any more.
    fn release(&self, _below: &Offsets) -> Result<(), LogError> {
        Ok(())
    }

    /// Deletes what has been released from this node's disk now, as an erasure requires.
    async fn trim(&self) -> Result<(), LogError> {
        Ok(())
    }

    /// Records where the log ends, before the process stops.
    fn close(&self) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
pub trait ChangeWriter: Send {
    /// Makes all of the changes durable or none, and returns their offsets. Without changes it
    /// only proves that this is still the writer. After an error it must not be used again.
    async fn append(&mut self, changes: &[Change]) -> Result<Vec<u64>, ChangeError>;
}

#[async_trait]
pub trait ChangeReader: Send {
    /// From now on reads these partitions and no others.
    fn seek(&mut self, from: &Offsets) -> Result<(), LogError>;

    /// Loses nothing if it is cancelled.
    async fn read(&mut self) -> Result<Changes, LogError>;
}

#[derive(Default)]
pub struct Changes {
    /// Each has a key.
    pub records: Vec<LogRecord>,
    /// No change is left to read below these offsets.
    pub reached: Offsets,
    pub lost: Vec<Loss>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("the changelog has fenced this writer, because a later one has claimed the partition")]
    Fenced,
    #[error("the changelog cannot be written: {0}")]
    Failed(String),
}
