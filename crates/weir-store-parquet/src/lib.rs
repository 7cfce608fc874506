//! The embedded store: immutable Parquet parts, and a manifest that says which ones count.
//!
//! Invariants:
//! - A batch's parts and the offsets that it covers are published in one manifest.
//! - No identity is in two published rows. The search for an earlier copy and the publication
//!   are one step under one lock, so readers need no merge.
//! - Each part of events has a sorted key file beside it, which can be rebuilt from the part.
//!   Only its first and last key are held in memory.
//! - A file is deleted only when no manifest that a restart could find names it, and no
//!   query reads it.
//! - Every byte that is read of a part is checked first, so no reader and no new part gets a
//!   damaged value.
//! - A damaged part leaves the tables and the counts, so its rows show as unexplained, and
//!   queries of its table fail until they are back or given up.

mod catalog;
mod compaction;
pub mod computed;
mod copy;
mod coverage;
mod damage;
mod dedup;
mod file;
mod ingest;
mod keys;
mod lookup;
mod maintenance;
mod metrics;
mod part;
mod release;
mod removal;
mod repair;
mod rows;
mod search;
mod source;
pub mod summaries;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use weir_core::erasure::Removed;
use weir_core::{Canary, Clock, DedupKey, Frontier, Loss, PartitionId, Ranges, Topic};
use weir_fs::{Fs, blocking};

use self::catalog::{Catalog, Drafts, Manifest};
pub use self::copy::Frozen;
use self::damage::Unreadable;
pub use self::file::PartFile;
use self::lookup::Extents;
use self::maintenance::Upkeep;
use self::metrics::Metrics;
use self::part::{Part, PartDir, Rowless};
pub use self::table::Table;
use weir_store::{
    AuditLookup, Batch, Found, LookupResult, Quarantined, Receipt, Removal, Search, StoreAuditor,
    StoreError, StoreRemover, StoreWriter, Tally, furthest,
};

pub struct ParquetStore {
    dir: PartDir,
    catalog: Catalog,
    clock: Arc<dyn Clock>,
    receipt_retention: Duration,
    upkeep: Mutex<Upkeep>,
    /// Why the last maintenance failed, until one succeeds.
    upkeep_failure: Mutex<Option<String>>,
    echoes: Mutex<BTreeMap<PartitionId, Canary>>,
    extents: Extents,
    unreadable: Unreadable,
    metrics: Metrics,
}

/// The tables at one moment. Their files stay on disk for as long as this lives.
pub struct Snapshot {
    manifest: Arc<Manifest>,
    dir: PathBuf,
}

impl Snapshot {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// How many rows are in parts that cannot be read.
    pub fn damaged_rows(&self) -> u64 {
        self.manifest.lacking_rows()
    }

    /// How many of those the operator has accepted as lost.
    pub fn given_up_rows(&self) -> u64 {
        self.manifest.given_up
    }

    /// Whether the table may lack any of the others.
    pub fn is_incomplete(&self, table: Table) -> bool {
        self.manifest.is_incomplete(table)
    }

    pub fn parts(&self, table: Table) -> Vec<PartFile> {
        let parts = self.manifest.parts_of(table);
        let file = |it: &Part| PartFile::new(self.dir.join(it.file_name()), it.size, it.crc32);
        parts.map(|part| file(part)).collect()
    }

    /// The names of a table's files in [`Self::dir`].
    pub fn files(&self, table: Table) -> Vec<String> {
        self.manifest.parts_of(table).map(|part| part.file_name()).collect()
    }
}

impl ParquetStore {
    pub fn open(
        fs: Arc<dyn Fs>,
        clock: Arc<dyn Clock>,
        dir: &Path,
        receipt_retention: Duration,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let (catalog, dir) = Catalog::open(fs, dir, clock.now())?;
        let store = Self {
            dir,
            catalog,
            clock,
            receipt_retention,
            upkeep: Mutex::default(),
            upkeep_failure: Mutex::default(),
            echoes: Mutex::default(),
            extents: Extents::default(),
            unreadable: Unreadable::default(),
            metrics: Metrics::register(registry),
        };
        for part in &store.catalog.current().parts {
            store.quick_check(part)?;
        }
        Ok(store)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { manifest: self.catalog.current(), dir: self.dir.path.clone() }
    }

    /// For each topic, the offsets below which the store has everything.
    pub fn covered(&self) -> Frontier {
        self.catalog.current().frontier()
    }

    /// Ties the store to a log, with `None` for the one on disk. Another log's offsets would pass
    /// for ones that are stored already, and their events would be dropped.
    pub fn follow(&self, log: Option<&str>) -> io::Result<()> {
        let manifest = self.catalog.current();
        if manifest.log.as_deref() == log {
            return Ok(());
        }
        if !manifest.covered.is_empty() {
            let earlier = manifest.log.as_deref().unwrap_or("the embedded log");
            return Err(io::Error::other(format!(
                "it holds events from {earlier}, and cannot follow another log. Use a new --data"
            )));
        }
        let drafts = Drafts::new(&self.dir);
        self.catalog.publisher().publish(drafts, |manifest| manifest.log = log.map(String::from))
    }

    fn tally_now(&self, committed: &Frontier) -> Tally {
        let manifest = self.catalog.current();
        let rows = |table| manifest.parts_of(table).map(|part| part.rows).sum::<u64>();
        let receipts = manifest.parts.iter().chain(manifest.damaged.iter().map(|it| &it.part));
        let Rowless { duplicate, filtered, retried, erased } =
            receipts.map(|part| part.rowless).fold(manifest.sealed, Rowless::plus);
        let damage = self.describe_damage(&manifest).into_iter();
        let (covered, mut ahead) = (furthest(manifest.frontier(), committed), BTreeMap::new());
        let mut canaries = BTreeMap::new();
        for (topic, partitions) in &manifest.covered {
            for (&partition, coverage) in partitions {
                let count = coverage.count_from(covered[topic][&partition]);
                let id = PartitionId { topic: topic.clone(), partition };
                ahead.extend((count > 0).then(|| (id.clone(), count)));
                canaries.insert(id, coverage.canaries);
            }
        }
        Tally {
            covered,
            ahead,
            stored: manifest.expired.events + rows(Table::Events),
            duplicate,
            quarantined: manifest.expired.items + rows(Table::Quarantine),
            erased,
            expired: manifest.expired,
            filtered,
            retried,
            replayed: manifest.replayed,
            canaries,
            echoes: self.echoes.lock().clone(),
            missing: manifest.missing.clone(),
            may_count_missing: false,
            lacking: manifest.lacking_rows().saturating_sub(manifest.given_up),
            given_up: manifest.given_up,
            damaged_parts: manifest.damaged.len(),
            losses: manifest.losses.clone(),
            problems: damage.chain(self.upkeep_failure.lock().clone()).collect(),
        }
    }
}

#[async_trait]
impl StoreWriter for ParquetStore {
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        Ok(blocking(|| if batch.is_repair { self.restore(batch) } else { self.ingest(batch) })?)
    }
}

#[async_trait]
impl StoreRemover for ParquetStore {
    fn has_missed_erasures(&self) -> bool {
        self.catalog.current().has_missed_erasures
    }

    fn unsearchable_files(&self) -> Result<Vec<PathBuf>, StoreError> {
        Ok(self.list_unsearchable()?)
    }

    async fn requests_of(&self, items: &[Quarantined]) -> Result<Vec<Option<String>>, StoreError> {
        Ok(blocking(|| self.read_requests(items))?)
    }

    async fn release(&self, items: &[Quarantined]) -> Result<(), StoreError> {
        Ok(blocking(|| self.past_damage(Table::Quarantine, || self.remove_from_quarantine(items)))?)
    }

    async fn remove(&self, removal: Removal<'_>, _: &Frontier) -> Result<Removed, StoreError> {
        Ok(blocking(|| self.remove_rows(removal))?)
    }
}

#[async_trait]
impl StoreAuditor for ParquetStore {
    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError> {
        Ok(self.tally_now(committed))
    }

    async fn look_up(
        &self,
        topic: &Topic,
        sought: &[AuditLookup],
    ) -> Result<Vec<LookupResult>, StoreError> {
        Ok(blocking(|| self.standings(topic, sought))?)
    }

    async fn holds_all(&self, topic: &Topic, ranges: &Ranges) -> Result<bool, StoreError> {
        Ok(blocking(|| self.verify_offsets(topic, ranges))?)
    }

    async fn accept_loss(&self) -> Result<(), StoreError> {
        Ok(blocking(|| self.give_up_damaged_rows())?)
    }

    async fn recount(&self) -> Result<u64, StoreError> {
        for part in &self.catalog.current().parts {
            blocking(|| self.full_check(part))?;
            tokio::task::yield_now().await;
        }
        Ok(self.tally_now(&Frontier::new()).stored)
    }

    async fn note_missing(&self, topic: &Topic, missing: &[Loss]) -> Result<(), StoreError> {
        let replace = |manifest: &mut Manifest| {
            manifest.missing.retain(|loss| loss.place.topic != *topic);
            manifest.missing.extend_from_slice(missing);
        };
        Ok(blocking(|| self.catalog.publisher().publish(Drafts::new(&self.dir), replace))?)
    }

    async fn end_repair(&self) -> Result<(), StoreError> {
        Ok(blocking(|| self.forget_what_is_restored())?)
    }

    async fn find(&self, search: &Search) -> Result<Vec<Found>, StoreError> {
        Ok(blocking(|| self.search(search))?)
    }

    async fn receipts_of(&self, dedup_keys: &[DedupKey]) -> Result<Vec<Receipt>, StoreError> {
        Ok(blocking(|| self.search_receipts(dedup_keys))?)
    }
}
