//! The store on ClickHouse.
//!
//! Invariants:
//! - A write returns only after its inserts are synced to disk, or have reached a quorum.
//! - An event whose dedup key is stored already gets no row. Copies are not written at once (see
//!   `claims`), unless they have the same partition and sorting key. Then the first survives, and the views need no merge to show only that. So any insert may be repeated.
//! - Each log offset is counted once: as stored if the surviving row came from that offset, and
//!   as a duplicate only if a row with the same dedup key came from another offset.
//! - A row is quarantined only if its insert fails while that of a known-good row succeeds.
//! - Receipts expire only after their counts are in the saved totals (`seals`).

mod accounts;
mod adoption;
mod block;
mod canaries;
mod claims;
mod compaction;
mod connection;
mod counts;
mod database;
mod dedup;
mod deletion;
mod engine;
mod evidence;
mod feed;
mod foreign;
mod members;
mod migration;
mod profiles;
mod query;
mod rebuild;
mod recent;
mod removal;
mod repair;
mod replay;
mod rewrite;
mod rows;
mod schema;
mod seals;
mod subquery;
mod summaries;
mod tail;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use prometheus_client::registry::Registry;
use weir_core::erasure::Removed;
use weir_core::{DedupKey, Frontier, Loss, Ranges, Topic};
use weir_log::Log;
use weir_store::summaries::Summaries;
use weir_store::{
    AuditLookup, Batch, ErasedIds, Found, LookupResult, Quarantined, Receipt, Removal, Result,
    Search, StoreAuditor, StoreRemover, StoreWriter, Tally,
};

use self::accounts::Accounts;
use self::database::Database;
use self::engine::Relay;
pub use self::engine::{EngineSource, engine_ddl, processed_topic};
pub use self::foreign::ForeignServer;
pub use self::profiles::ProfileSink;
pub use self::query::{ArrowStream, ClickHouseSql, DIALECT};
use self::recent::Recent;
pub use self::schema::{ddl, literal, reader_ddl};
pub use self::subquery::subquery;
use self::summaries::ClickHouseSummaries;
use self::write::Writer;

#[derive(Clone)]
pub struct ClickHouseOptions {
    /// The server's URL, including the user and the password.
    pub url: String,
    /// The URL for users' queries, if those should run as a different ClickHouse user.
    pub query_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub database: String,
    /// Makes the tables replicated, on all servers of this cluster.
    pub cluster: Option<String>,
    pub receipt_retention: Duration,
}

pub struct ClickHouseStore {
    db: Arc<Database>,
    writer: Writer,
    accounts: Accounts,
    recent: Recent,
    other_logs: feed::OtherLogs,
    rows_to_rebuild: AtomicU64,
}

impl ClickHouseStore {
    /// Builds the store without contacting ClickHouse, so capture can start while it is down. With
    /// a `relay`, events are appended to that log's [`processed_topic`] and not inserted.
    pub fn new(
        options: ClickHouseOptions,
        log_id: String,
        relay: Option<Arc<dyn Log>>,
        registry: &mut Registry,
    ) -> Result<Self> {
        let registry = registry.sub_registry_with_prefix("clickhouse");
        let db = Arc::new(Database::new(options, log_id)?);
        let writer = Writer::new(db.clone(), relay.map(Relay::new), registry);
        let accounts = Accounts { db: db.clone() };
        let (recent, other_logs) = (Recent::register(registry), Default::default());
        Ok(Self { db, writer, accounts, recent, other_logs, rows_to_rebuild: 0.into() })
    }

    pub fn summaries(&self) -> impl Summaries + use<> {
        ClickHouseSummaries(self.db.clone())
    }

    /// Rebuilds the table of an earlier release, if [`Self::watch_rebuild`] has found one.
    /// Only one node at a time should.
    pub async fn rebuild(&self) -> Result<()> {
        while self.unconverted_events() > 0 && self.db.with_tables(rebuild::step(&self.db)).await? {
        }
        Ok(())
    }

    /// Merges the partitions that no longer grow. Only one node at a time should.
    pub async fn compact(&self) -> Result<()> {
        self.db.with_tables(compaction::compact(&self.db)).await
    }

    /// Notes how far the rebuild is, on whichever node it runs.
    pub async fn watch_rebuild(&self) -> Result<()> {
        let left = self.db.with_tables(rebuild::rows_left(&self.db)).await?;
        self.rows_to_rebuild.store(left, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the offsets that ClickHouse has received, which trail `committed` if it reads Kafka.
    async fn arrived(&self, committed: &Frontier) -> Result<Frontier> {
        match &self.writer.relay {
            Some(relay) => relay.arrived(committed).await,
            None => Ok(committed.clone()),
        }
    }
}

#[async_trait]
impl StoreWriter for ClickHouseStore {
    async fn write(&self, batch: &Batch<'_>) -> Result<()> {
        self.db.with_tables(self.writer.write_batch(batch)).await
    }
}

#[async_trait]
impl StoreRemover for ClickHouseStore {
    async fn erased_ids_unless(&self, expected: &ErasedIds) -> Result<Option<ErasedIds>> {
        self.db.with_tables(removal::read_erased_ids(&self.db, expected)).await
    }

    async fn requests_of(&self, items: &[Quarantined]) -> Result<Vec<Option<String>>> {
        self.db.with_tables(replay::read_requests(&self.db, items)).await
    }

    async fn release(&self, items: &[Quarantined]) -> Result<()> {
        self.db.with_tables(self.db.insert(rows::RELEASED, items, rows::released)).await
    }

    fn partition_span(&self) -> Duration {
        Duration::from_secs(86_400)
    }

    async fn remove(&self, removal: Removal<'_>, committed: &Frontier) -> Result<Removed> {
        let frontier = &self.arrived(committed).await?;
        self.db.with_tables(removal::remove_rows(&self.db, removal, frontier)).await
    }
}

#[async_trait]
impl StoreAuditor for ClickHouseStore {
    async fn tally(&self, committed: &Frontier) -> Result<Tally> {
        let frontier = &self.arrived(committed).await?;
        let tally = self.db.with_tables(self.accounts.tally_below(frontier)).await?;
        Ok(Tally { problems: Vec::from_iter(self.writer.recent_view_failure()), ..tally })
    }

    fn unconverted_events(&self) -> u64 {
        self.rows_to_rebuild.load(Ordering::Relaxed)
    }

    async fn seal(&self, committed: &Frontier) -> Result<()> {
        let frontier =
            self.writer.relay.as_ref().map_or(committed.clone(), |it| it.arrived_of(committed));
        let work = async {
            seals::seal_counted(&self.db, &frontier).await?;
            seals::expire_receipts(&self.db).await?;
            // Canaries never read through the `events` view, so check here that the view works.
            self.db.select::<(u8,)>("SELECT 1 FROM events LIMIT 0").await.map(drop)
        };
        self.db.with_tables(work).await
    }

    async fn look_up(&self, topic: &Topic, lookups: &[AuditLookup]) -> Result<Vec<LookupResult>> {
        self.db.with_tables(evidence::look_up(&self.db, topic, lookups)).await
    }

    async fn holds_all(&self, topic: &Topic, ranges: &Ranges) -> Result<bool> {
        self.db.with_tables(seals::counts_all(&self.db, topic, ranges)).await
    }

    async fn recount(&self) -> Result<u64> {
        self.db.with_tables(self.accounts.count_distinct()).await
    }

    async fn note_missing(&self, topic: &Topic, missing: &[Loss]) -> Result<()> {
        let row = [(&*self.db.log_id, topic.as_str(), missing)];
        self.db.with_tables(self.db.insert(rows::FINDINGS, &row, rows::findings)).await
    }

    async fn end_repair(&self) -> Result<()> {
        self.db.with_tables(repair::count_what_fills_holes(&self.db)).await
    }

    async fn find(&self, search: &Search) -> Result<Vec<Found>> {
        self.db.with_tables(evidence::search(&self.db, search)).await
    }

    async fn receipts_of(&self, dedup_keys: &[DedupKey]) -> Result<Vec<Receipt>> {
        self.db.with_tables(evidence::search_receipts(&self.db, dedup_keys)).await
    }
}
