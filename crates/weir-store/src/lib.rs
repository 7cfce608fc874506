//! Where events end up. Internal to Weir, with no stable API.

pub mod clickhouse;
pub mod parquet;
pub mod sql;

use async_trait::async_trait;
use weir_core::{Frontier, Loss, Record, Topic};

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes a batch durable and readable. Writing the same entries again, as after a lost
    /// reply or a crash before the commit, changes nothing.
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError>;

    /// The store's side of the accounts. `committed` is how far the pipeline says that it is.
    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError>;

    /// Turns the counts below an earlier commit into durable totals, so that
    /// later tallies need not count them again. A store that counts as it writes has no need.
    async fn seal(&self, _committed: &Frontier) -> Result<(), StoreError> {
        Ok(())
    }
}

/// What was read from one topic, in offset order within each partition.
pub struct Batch<'a> {
    pub topic: &'a Topic,
    pub entries: &'a [Entry<'a>],
    /// Ranges behind the entries that the log could not deliver.
    pub losses: &'a [Loss],
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub partition: u32,
    pub offset: u64,
    pub record: Record<'a>,
}

/// What the store holds, counted from its rows and receipts, for all offsets below `covered`.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub covered: Frontier,
    pub stored: u64,
    pub duplicate: u64,
    pub quarantined: u64,
    /// The latest ranges that the log could not deliver.
    pub losses: Vec<Loss>,
    /// What is wrong with the store, in sentences for the engineer on call.
    pub problems: Vec<String>,
}

/// A fault of the store, never of an event: the batch waits and is tried again.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    #[error("{0}")]
    Remote(String),
}

/// The further of the two, partition by partition.
fn furthest(mut frontier: Frontier, other: &Frontier) -> Frontier {
    for (topic, offsets) in other {
        let ours = frontier.entry(topic.clone()).or_default();
        for (partition, offset) in offsets {
            ours.entry(*partition)
                .and_modify(|ours| *ours = (*ours).max(*offset))
                .or_insert(*offset);
        }
    }
    frontier
}
