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

pub use self::evidence::*;

/// The most receipts that one search returns.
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
    async fn write(&self, batch: &Batch<'_>) -> Result<()>;
}

/// What erasure, retention and replay call.
#[async_trait]
pub trait StoreRemover: Send + Sync {
    /// The stored request context of each item, or `None` if the item has left quarantine.
    async fn requests_of(&self, items: &[Quarantined]) -> Result<Vec<Option<String>>>;

    /// Removes replayed items from quarantine. Releasing an item twice counts it once.
    async fn release(&self, items: &[Quarantined]) -> Result<()>;

    /// Deletes rows from disk, and makes their receipts anonymous. The accounts still balance if this
    /// is interrupted. Rows from `committed` on may be left for the next call.
    async fn remove(&self, removal: Removal<'_>, committed: &Frontier) -> Result<Removed>;

    /// Whether rows have come back, as from a repaired part, so that all erasures must run again.
    fn has_missed_erasures(&self) -> bool {
        false
    }

    /// When each id was last erased here, by its hash, or `None` if that matches `expected`. Only a
    /// store that can be restored apart from the erasure orders keeps this list.
    async fn erased_ids_unless(&self, _expected: &ErasedIds) -> Result<Option<ErasedIds>> {
        Ok(None)
    }

    /// Files that may hold rows and that no erasure can search, such as damaged parts.
    fn unsearchable_files(&self) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }
}

/// What event accounting, the audit and traces call.
#[async_trait]
pub trait StoreAuditor: Send + Sync {
    /// The store's side of the accounts. `committed` is how far the pipeline has committed.
    async fn tally(&self, committed: &Frontier) -> Result<Tally>;

    /// Turns the counts below an earlier commit into durable totals, so that
    /// later tallies need not count them again. A store that counts as it writes has no need.
    async fn seal(&self, _committed: &Frontier) -> Result<()> {
        Ok(())
    }

    /// The receipt and row of each of these records.
    async fn look_up(&self, topic: &Topic, lookups: &[AuditLookup]) -> Result<Vec<LookupResult>>;

    /// Cheaply checks that all these offsets are stored. On `false`, each must be looked up.
    async fn holds_all(&self, _topic: &Topic, _ranges: &Ranges) -> Result<bool> {
        Ok(false)
    }

    /// Lets queries go on without the rows that are known to be damaged.
    async fn accept_loss(&self) -> Result<()> {
        Ok(())
    }

    /// Counts the distinct events that are readable or have expired, from the stored data.
    async fn recount(&self) -> Result<u64>;

    /// Replaces what the audit has found missing of a topic.
    async fn note_missing(&self, topic: &Topic, missing: &[Loss]) -> Result<()>;

    /// Brings the accounts up to date after the batches of a repair. Idempotent.
    async fn end_repair(&self) -> Result<()>;

    /// The newest rows of `events` and `quarantine` that match.
    async fn find(&self, search: &Search) -> Result<Vec<Found>>;

    /// At most [`MAX_RECEIPTS`] receipts. `dedup_keys` must not be empty.
    async fn receipts_of(&self, dedup_keys: &[DedupKey]) -> Result<Vec<Receipt>>;
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;
pub type ErasedIds = BTreeMap<Uuid, Timestamp>;

/// A row with its topic, partition and offset.
pub type Placed<'a> = ((&'a str, u32, u64), Record<'a>);

#[derive(Clone, Copy)]
pub enum Removal<'a> {
    /// Rows that erasure orders cover, which count as erased from then on. `all` includes `new`.
    Erased { all: &'a Erasures, new: &'a [Arc<Order>] },
    /// Rows that were received before these times. Expiry changes no total.
    Expired { events: Option<Timestamp>, items: Option<Timestamp> },
}

impl Removal<'_> {
    /// The reason to put on the receipts of the removed rows.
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
    /// The records were written before, and the audit has found them missing.
    pub is_repair: bool,
    /// For each partition, the first offset that a transform worker still holds. Every other offset
    /// below this batch's end is in this batch or an earlier one.
    pub unsettled: Offsets,
}

impl<'a> Batch<'a> {
    /// A batch of only entries, with no earlier offset outstanding.
    pub fn of(topic: &'a Topic, entries: &'a [Entry<'a>]) -> Self {
        let (dropped, canaries, losses, unsettled) = Default::default();
        Self { topic, entries, dropped, canaries, losses, is_repair: false, unsettled }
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
    /// The event was appended to a retry topic.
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

/// Names an item in quarantine. A recreated log repeats its offsets, but not its times.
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
    /// How many of `stored` and `quarantined` retention has deleted.
    pub expired: Removed,
    /// Retried and replayed records were appended to the log again, and are counted there too.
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
    /// Ranges that the audit found missing, and whether the counts may still include them.
    pub missing: Vec<Loss>,
    pub may_count_missing: bool,
    /// Rows of damaged parts: `lacking` await repair, and `given_up` were accepted as lost.
    pub lacking: u64,
    pub given_up: u64,
    /// How many parts no search can read.
    pub damaged_parts: usize,
    /// What is wrong with the store, in sentences for the engineer on call.
    pub problems: Vec<String>,
}

impl Tally {
    /// Whether any record has no row by design, such as a filtered or an erased one.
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
