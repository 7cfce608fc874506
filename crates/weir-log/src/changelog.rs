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
    /// The record's key, which must not be empty.
    pub key: Bytes,
    /// An empty value deletes the key.
    pub value: Bytes,
}

#[async_trait]
pub trait Changelog: Send + Sync {
    /// Identifies the log, so that its offsets are never applied to another.
    fn id(&self) -> &str;

    fn partitions(&self) -> u32;

    /// Takes over the partition, fencing every earlier writer. Returns the new writer, and an
    /// offset above every change that earlier writers made durable.
    async fn claim(&self, partition: u32) -> Result<(Box<dyn ChangeWriter>, u64), ChangeError>;

    /// For each partition, an offset above every acknowledged change.
    async fn ends(&self) -> Result<Offsets, LogError>;

    /// Opens a reader. Each of its reads waits up to `longest_wait` for changes.
    fn reader(&self, longest_wait: Duration) -> Result<Box<dyn ChangeReader>, LogError>;

    /// Allows the changes below these offsets to be deleted.
    fn release(&self, _below: &Offsets) -> Result<(), LogError> {
        Ok(())
    }

    /// Deletes the changes passed to `release` from this node's disk now, as an erasure requires.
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

    /// Reads the next changes. Cancel-safe: a cancelled read loses no change.
    async fn read(&mut self) -> Result<Changes, LogError>;
}

#[derive(Default)]
pub struct Changes {
    /// The changes that were read. Every record has a key.
    pub records: Vec<LogRecord>,
    /// For each partition that has advanced, the next offset to read.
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
