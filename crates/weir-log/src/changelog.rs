//! A log of keyed values in which each partition has one writer at a time.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use weir_core::{Loss, Offsets, Topic};

use crate::{LogError, LogRecord};

/// The largest value that a changelog must accept.
pub const MAX_CHANGE_BYTES: usize = 2 << 20;

pub(crate) fn topic() -> Topic {
    Topic::new("identity")
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Never empty.
    pub key: Bytes,
    /// An empty value deletes the key.
    pub value: Bytes,
}

#[async_trait]
pub trait Changelog: Send + Sync {
    /// Identifies the log, so that its offsets are never applied to another.
    fn id(&self) -> &str;

    fn partitions(&self) -> u32;

    /// Fences every earlier writer of the partition. Returns the new writer, and an offset above
    /// all that the earlier writers made durable.
    async fn claim(&self, partition: u32) -> Result<(Box<dyn ChangeWriter>, u64), ChangeError>;

    /// For each partition, an offset above every acknowledged change.
    async fn ends(&self) -> Result<Offsets, LogError>;

    /// `longest_wait` is how long one read may wait for changes.
    fn reader(&self, longest_wait: Duration) -> Result<Box<dyn ChangeReader>, LogError>;

    /// Allows the changes below these offsets to be deleted.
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
    /// Makes all of the changes durable or none, and returns their offsets. An empty append only
    /// checks that this writer is not fenced. After an error, the writer must not be used again.
    async fn append(&mut self, changes: &[Change]) -> Result<Vec<u64>, ChangeError>;
}

#[async_trait]
pub trait ChangeReader: Send {
    /// Assigns exactly these partitions, starting at these offsets.
    fn seek(&mut self, from: &Offsets) -> Result<(), LogError>;

    /// Cancel-safe: a cancelled read loses no change.
    async fn read(&mut self) -> Result<Changes, LogError>;
}

#[derive(Default)]
pub struct Changes {
    /// Every record has a key.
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
