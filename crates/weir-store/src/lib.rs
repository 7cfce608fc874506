//! Where events end up. Internal to Weir, with no stable API.

pub mod clickhouse;
pub mod parquet;
pub mod sql;

use std::collections::BTreeMap;

use async_trait::async_trait;
use weir_core::{Frontier, Identity, Loss, Offsets, PartitionId, Record, Timestamp, Topic};

#[async_trait]
pub trait Store: Send + Sync {
    /// Makes a batch durable and readable. Writing the same entries again, as after a lost
    /// reply or a crash before the commit, changes nothing.
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError>;

    /// Takes items out of quarantine that are in the log again. Each counts once.
    async fn release(&self, items: &[Quarantined]) -> Result<(), StoreError>;

    /// The store's side of the accounts. `committed` is how far the pipeline says that it is.
    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError>;

    /// Turns the counts below an earlier commit into durable totals, so that
    /// later tallies need not count them again. A store that counts as it writes has no need.
    async fn seal(&self, _committed: &Frontier) -> Result<(), StoreError> {
        Ok(())
    }
}

/// What was read from one topic, in the order of each key.
pub struct Batch<'a> {
    pub topic: &'a Topic,
    pub entries: &'a [Entry<'a>],
    pub passes: &'a [Pass<'a>],
    /// Ranges that the log could not deliver.
    pub losses: &'a [Loss],
    /// For each partition of which records are still with workers, the first of them. All others
    /// below this batch's are in it, or in an earlier one.
    pub unsettled: Offsets,
}

impl<'a> Batch<'a> {
    /// With nothing but entries, and none before them still to come.
    pub fn of(topic: &'a Topic, entries: &'a [Entry<'a>]) -> Self {
        Self { topic, entries, passes: &[], losses: &[], unsettled: Offsets::new() }
    }
}

/// An event that leaves a receipt and no row.
#[derive(Clone, Copy, Debug)]
pub struct Pass<'a> {
    pub partition: u32,
    pub offset: u64,
    pub identity: Identity,
    pub outcome: Passed,
    pub reason: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passed {
    Filtered,
    /// It is in a retry topic now.
    Retried,
}

/// Names an item in quarantine. A log that is made anew repeats its offsets, but not its times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quarantined {
    pub offset: u64,
    pub place: PartitionId,
    pub received_at: Timestamp,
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
    pub filtered: u64,
    /// Both went into the log once more: for a retry, and out of quarantine.
    pub retried: u64,
    pub replayed: u64,
    /// How many offsets beyond `covered` are in the counts as well.
    pub ahead: BTreeMap<PartitionId, u64>,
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
