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
//! - A damaged part leaves the tables and the counts, so its rows show as unexplained.

mod catalog;
mod compaction;
mod coverage;
mod dedup;
mod ingest;
mod keys;
mod maintenance;
mod metrics;
mod part;
mod release;
mod rows;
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
use tokio::task::block_in_place;
use weir_core::{Clock, Frontier, PartitionId};
use weir_fs::Fs;

use self::catalog::{Catalog, Drafts, Manifest};
use self::maintenance::Upkeep;
use self::metrics::Metrics;
use self::part::{PartDir, Rowless};
pub use self::table::Table;
use crate::{Batch, Quarantined, Store, StoreError, Tally, furthest};

pub struct ParquetStore {
    dir: PartDir,
    catalog: Catalog,
    clock: Arc<dyn Clock>,
    receipt_retention: Duration,
    upkeep: Mutex<Upkeep>,
    /// Why the last maintenance failed, until one succeeds.
    upkeep_failure: Mutex<Option<String>>,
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
        let parts = self.manifest.damaged.iter().map(|damaged| &damaged.part);
        parts.filter(|part| part.table != Table::Receipts).map(|part| part.rows).sum()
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
        let rows = |table| manifest.parts_of(table).map(|part| part.rows).sum();
        let receipts = manifest.parts_of(Table::Receipts).map(|part| part.rowless);
        let Rowless { duplicate, filtered, retried } =
            receipts.fold(manifest.sealed, Rowless::plus);
        let damage = manifest.damaged.iter().map(|damaged| damaged.describe(&self.dir));
        let (covered, mut ahead) = (furthest(manifest.frontier(), committed), BTreeMap::new());
        for (topic, partitions) in &manifest.covered {
            for (&partition, coverage) in partitions {
                let count = coverage.count_from(covered[topic][&partition]);
                ahead.extend(
                    (count > 0).then(|| (PartitionId { topic: topic.clone(), partition }, count)),
                );
            }
        }
        Tally {
            covered,
            ahead,
            stored: rows(Table::Events),
            duplicate,
            quarantined: rows(Table::Quarantine),
            filtered,
            retried,
            replayed: manifest.replayed,
            losses: manifest.losses.clone(),
            problems: damage.chain(self.upkeep_failure.lock().clone()).collect(),
        }
    }
}

#[async_trait]
impl Store for ParquetStore {
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        Ok(block_in_place(|| self.ingest(batch))?)
    }

    async fn release(&self, items: &[Quarantined]) -> Result<(), StoreError> {
        Ok(block_in_place(|| self.remove_from_quarantine(items))?)
    }

    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError> {
        Ok(self.tally_now(committed))
    }
}
