//! Where events end up. Internal to Weir, with no stable API.

mod evidence;
pub mod sql;
pub mod summaries;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;
use weir_core::erasure::{Erasures, Order, Removed};
use weir_core::{
    Canary, DedupKey, Event, Frontier, Loss, Offsets, PartitionId, Ranges, Record, Timestamp, Topic,
};

pub use self::evidence::{AuditLookup, Found, LookupResult, Outcome, Receipt, Search, Summary};

/// In the answer to one search.
pub const MAX_RECEIPTS: usize = 10_000;
/// The reason on the receipt of a row that has expired.
pub const EXPIRED: &str = "retention";

/// The whole of a store. Each caller takes only the one of these traits that it needs.
pub trait Store: StoreWriter + StoreRemover + StoreAuditor {}

impl<T: StoreWriter + StoreRemover + StoreAuditor> Store for T {}

/// What the pipeline calls.
#[async_trait]
pub trait StoreWriter: Send + Sync {
    /// Makes a batch durable and readable. Writing the same entries again, as after a lost
    /// reply or a crash before the commit, changes nothing.
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError>;
}

/// What erasure, retention and replay call.
#[async_trait]
pub trait StoreRemover: Send + Sync {
    /// For each item that is still in quarantine, what was kept of its request.
    async fn requests_of(&self, items: &[Quarantined]) -> Result<Vec<Option<String>>, StoreError>;

    /// Takes items out of quarantine that are in the log again. Each counts once.
    async fn release(&self, items: &[Quarantined]) -> Result<(), StoreError>;

    /// Deletes rows from its files, and makes their receipts anonymous. The accounts stay whole,
    /// also if it is interrupted. Rows from `committed` on may be left for the next time.
    async fn remove(
        &self,
        removal: Removal<'_>,
        committed: &Frontier,
    ) -> Result<Removed, StoreError>;

    /// Whether rows have come back, as from a repaired part, so that all erasures must run again.
    fn has_missed_erasures(&self) -> bool {
        false
    }

    /// When each id was last erased here, by its hash, unless that matches `expected`. Only a store
    /// that can be restored apart from the erasure orders keeps this list.
    async fn erased_ids_unless(
        &self,
        _expected: &ErasedIds,
    ) -> Result<Option<ErasedIds>, StoreError> {
        Ok(None)
    }

    /// Files that may hold rows and that no erasure can search, such as damaged parts.
    fn unsearchable_files(&self) -> Result<Vec<PathBuf>, StoreError> {
        Ok(Vec::new())
    }
}

/// What event accounting, the audit and traces call.
#[async_trait]
pub trait StoreAuditor: Send + Sync {
    /// The store's side of the accounts. `committed` is how far the pipeline says that it is.
    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError>;

    /// Turns the counts below an earlier commit into durable totals, so that
    /// later tallies need not count them again. A store that counts as it writes has no need.
    async fn seal(&self, _committed: &Frontier) -> Result<(), StoreError> {
        Ok(())
    }

    /// What it has of each of these records.
    async fn look_up(
        &self,
        topic: &Topic,
        sought: &[AuditLookup],
    ) -> Result<Vec<LookupResult>, StoreError>;

    /// Whether it can show that it has all of these offsets, without being told their records.
    /// That is far cheaper than looking each up. `false` only means that it cannot.
    async fn holds_all(&self, _topic: &Topic, _ranges: &Ranges) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Lets queries go on without the rows that are known to be damaged.
    async fn accept_loss(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Reads all that it must to tell how many distinct events can be read, or have expired.
    async fn recount(&self) -> Result<u64, StoreError>;

    /// Replaces what the audit has found missing of a topic.
    async fn note_missing(&self, topic: &Topic, missing: &[Loss]) -> Result<(), StoreError>;

    /// Brings the accounts up to date after the batches of a repair. It may be repeated.
    async fn end_repair(&self) -> Result<(), StoreError>;

    /// The newest rows of `events` and `quarantine` that match.
    async fn find(&self, search: &Search) -> Result<Vec<Found>, StoreError>;

    /// At most 10,000, of at least one identity.
    async fn receipts_of(&self, dedup_keys: &[DedupKey]) -> Result<Vec<Receipt>, StoreError>;
}

pub type ErasedIds = BTreeMap<Uuid, Timestamp>;

/// A row with its topic, partition and offset.
pub type Placed<'a> = ((&'a str, u32, u64), Record<'a>);

#[derive(Clone, Copy)]
pub enum Removal<'a> {
    /// These rows count as erased from then on. `all` includes `new`.
    Erased { all: &'a Erasures, new: &'a [Arc<Order>] },
    /// Of rows that were received before these times. It changes no total.
    Expired { events: Option<Timestamp>, items: Option<Timestamp> },
}

impl Removal<'_> {
    /// What the receipts of its rows say.
    pub fn reason(self) -> &'static str {
        if matches!(self, Self::Expired { .. }) { EXPIRED } else { "" }
    }
}

/// What was read from one topic, in the order of each key.
pub struct Batch<'a> {
    pub topic: &'a Topic,
    pub entries: &'a [Entry<'a>],
    pub dropped: &'a [DroppedEvent<'a>],
    /// The events inside canaries. They leave receipts, and rows that no user sees.
    pub canaries: &'a [(u32, u64, Event<'a>)],
    /// Ranges that the log could not deliver.
    pub losses: &'a [Loss],
    /// Its records have been written before, and the audit has found them missing.
    pub is_repair: bool,
    /// For each partition of which records are still with workers, the first of them. All others
    /// below this batch's are in it, or in an earlier one.
    pub unsettled: Offsets,
}

impl<'a> Batch<'a> {
    /// With nothing but entries, and none before them still to come.
    pub fn of(topic: &'a Topic, entries: &'a [Entry<'a>]) -> Self {
        let unsettled = Offsets::new();
        Self {
            topic,
            entries,
            dropped: &[],
            canaries: &[],
            losses: &[],
            is_repair: false,
            unsettled,
        }
    }
}

/// An event that leaves a receipt and no row.
#[derive(Clone, Copy, Debug)]
pub struct DroppedEvent<'a> {
    pub partition: u32,
    pub offset: u64,
    pub dedup_key: DedupKey,
    pub outcome: DropKind,
    pub reason: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropKind {
    Filtered,
    /// It is in a retry topic now.
    Retried,
    Erased,
}

impl DropKind {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Filtered => Outcome::Filtered,
            Self::Retried => Outcome::Retried,
            Self::Erased => Outcome::Erased,
        }
    }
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
    pub erased: u64,
    /// Those among `stored` and `quarantined` that retention has deleted.
    pub expired: Removed,
    /// Both went into the log once more: for a retry, and out of quarantine.
    pub retried: u64,
    pub replayed: u64,
    /// How many offsets beyond `covered` are in the counts as well.
    pub ahead: BTreeMap<PartitionId, u64>,
    /// How many of the offsets that are counted held canaries.
    pub canaries: BTreeMap<PartitionId, u64>,
    /// The latest canaries, as they read back.
    pub echoes: BTreeMap<PartitionId, Canary>,
    /// The latest ranges that the log could not deliver.
    pub losses: Vec<Loss>,
    /// What the audit has found, and whether the counts may still include it.
    pub missing: Vec<Loss>,
    pub may_count_missing: bool,
    /// The rows of damaged parts that are still to be repaired, and those that are given up.
    pub lacking: u64,
    pub given_up: u64,
    /// How many parts no search can read.
    pub damaged_parts: usize,
    /// What is wrong with the store, in sentences for the engineer on call.
    pub problems: Vec<String>,
}

impl Tally {
    /// Whether any record has rightly ended without a row.
    pub fn has_rowless(&self) -> bool {
        self.filtered + self.retried + self.replayed + self.erased + self.expired.total() > 0
    }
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
pub fn furthest(mut frontier: Frontier, other: &Frontier) -> Frontier {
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
