//! The store on ClickHouse.
//!
//! Invariants:
//! - A write returns only after inserts that were waited for and synced, or reached a quorum.
//! - Of the rows with one identity, the first written survives, and the views show only that
//!   one without waiting for a merge. So any insert may be repeated.
//! - An origin counts once. It is stored if the surviving row bears it, and a duplicate only if
//!   a row with its identity bears another.
//! - A row is quarantined only if it fails while a known-good one succeeds.
//! - Only receipts whose counts are sealed expire.

mod adoption;
mod canaries;
mod connection;
mod engine;
mod evidence;
mod foreign;
mod profiles;
mod query;
mod recent;
mod removal;
mod repair;
mod replay;
mod rows;
mod schema;
mod summaries;
mod tally;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use weir_core::erasure::Removed;
use weir_core::{DedupKey, Frontier, Loss, Ranges, Topic};
use weir_log::Log;

use self::connection::Connection;
pub use self::connection::literal;
use self::engine::Relay;
pub use self::engine::{EngineSource, engine_ddl, processed_topic};
pub use self::foreign::ForeignServer;
pub use self::profiles::ProfileSink;
pub use self::query::{ClickHouseSql, DIALECT};
pub use self::schema::{ddl, reader_ddl};
use weir_store::{
    AuditLookup, Batch, ErasedIds, Found, LookupResult, Quarantined, Receipt, Removal, Search,
    StoreAuditor, StoreError, StoreRemover, StoreWriter, Tally,
};

/// How long a failure of a view keeps health down.
const RECENT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct ClickHouseOptions {
    /// With the user and the password.
    pub url: String,
    /// For users' queries, if they are to run as another user.
    pub query_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub database: String,
    /// Makes the tables replicated, on all servers of this cluster.
    pub cluster: Option<String>,
    pub receipt_retention: Duration,
}

pub struct ClickHouseStore {
    connection: Connection,
    options: ClickHouseOptions,
    /// Whose offsets the origins are. Several logs may have fed one database.
    log_id: String,
    /// Set if events go through ClickHouse's Kafka engine.
    relay: Option<Relay>,
    is_migrated: tokio::sync::Mutex<bool>,
    view_failure: Mutex<Option<(Instant, String)>>,
    view_failures: Counter,
    counted: Mutex<tally::AllTotals>,
    probes: Counter,
    rejected_rows: Counter,
    recent: recent::Recent,
}

impl ClickHouseStore {
    /// Needs no answer from ClickHouse, so that capture can start while it is down. With a
    /// `relay`, events are appended to that log's [`processed_topic`] and not inserted.
    pub fn new(
        options: ClickHouseOptions,
        log_id: String,
        relay: Option<Arc<dyn Log>>,
        registry: &mut Registry,
    ) -> Result<Self, StoreError> {
        let (probes, rejected_rows) = (Counter::default(), Counter::default());
        let registry = registry.sub_registry_with_prefix("clickhouse");
        registry.register("probes", "Known-good rows tried after a failure", probes.clone());
        registry.register("rejected_rows", "Rows that failed alone", rejected_rows.clone());
        let view_failures = Counter::default();
        registry.register("view_failures", "Inserts that a view failed", view_failures.clone());
        Ok(Self {
            connection: Connection::new(&options.url, &options)?,
            relay: relay.map(Relay::new),
            is_migrated: false.into(),
            recent: recent::Recent::register(registry),
            view_failure: Mutex::default(),
            view_failures,
            counted: Mutex::default(),
            options,
            log_id,
            probes,
            rejected_rows,
        })
    }

    /// Brings the tables up to date at first and after a failure, when they may be gone.
    async fn with_tables<T>(
        &self,
        work: impl Future<Output = Result<T, impl Into<StoreError>>>,
    ) -> Result<T, StoreError> {
        {
            let mut is_migrated = self.is_migrated.lock().await;
            if !*is_migrated {
                schema::migrate(&self.connection, &self.options).await?;
                *is_migrated = true;
            }
        }
        let result = work.await.map_err(Into::into);
        if result.is_err() {
            *self.is_migrated.lock().await = false;
        }
        result
    }
}

#[async_trait]
impl StoreWriter for ClickHouseStore {
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        self.with_tables(self.write_batch(batch)).await
    }
}

#[async_trait]
impl StoreRemover for ClickHouseStore {
    async fn erased_ids_unless(
        &self,
        expected: &ErasedIds,
    ) -> Result<Option<ErasedIds>, StoreError> {
        self.read_erased_ids(expected).await
    }

    async fn requests_of(&self, items: &[Quarantined]) -> Result<Vec<Option<String>>, StoreError> {
        self.with_tables(self.read_requests(items)).await
    }

    async fn release(&self, items: &[Quarantined]) -> Result<(), StoreError> {
        let insert = self.connection.insert(rows::RELEASED, rows::chunks(items, rows::released));
        self.with_tables(insert).await
    }

    async fn remove(
        &self,
        removal: Removal<'_>,
        committed: &Frontier,
    ) -> Result<Removed, StoreError> {
        let frontier = match &self.relay {
            Some(relay) => &relay.arrived(committed).await?,
            None => committed,
        };
        self.with_tables(self.remove_rows(removal, frontier)).await
    }
}

#[async_trait]
impl StoreAuditor for ClickHouseStore {
    async fn tally(&self, committed: &Frontier) -> Result<Tally, StoreError> {
        let frontier = match &self.relay {
            Some(relay) => &relay.arrived(committed).await?,
            None => committed,
        };
        let tally = self.with_tables(self.tally_below(frontier)).await?;
        let failure = self.view_failure.lock().clone().filter(|(at, _)| at.elapsed() < RECENT);
        Ok(Tally { problems: Vec::from_iter(failure.map(|(_, message)| message)), ..tally })
    }

    async fn seal(&self, committed: &Frontier) -> Result<(), StoreError> {
        let frontier = self.relay.as_ref().map_or(committed.clone(), |it| it.arrived_of(committed));
        self.with_tables(async {
            while self.seal_a_step(&frontier).await? {}
            self.expire_receipts().await?;
            // The views hide canaries, so nothing else would notice a broken one.
            let read = self.connection.select::<(u8,)>("SELECT 1 FROM events LIMIT 0").await;
            read.map(drop).map_err(StoreError::from)
        })
        .await
    }

    async fn look_up(
        &self,
        topic: &Topic,
        sought: &[AuditLookup],
    ) -> Result<Vec<LookupResult>, StoreError> {
        self.with_tables(self.standings(topic, sought)).await
    }

    async fn holds_all(&self, topic: &Topic, ranges: &Ranges) -> Result<bool, StoreError> {
        self.with_tables(self.counts_all(topic, ranges)).await
    }

    async fn recount(&self) -> Result<u64, StoreError> {
        self.with_tables(self.count_distinct()).await
    }

    async fn note_missing(&self, topic: &Topic, missing: &[Loss]) -> Result<(), StoreError> {
        self.with_tables(self.save_missing(topic, missing)).await
    }

    async fn end_repair(&self) -> Result<(), StoreError> {
        self.with_tables(self.count_what_fills_holes()).await
    }

    async fn find(&self, search: &Search) -> Result<Vec<Found>, StoreError> {
        self.with_tables(self.search(search)).await
    }

    async fn receipts_of(&self, dedup_keys: &[DedupKey]) -> Result<Vec<Receipt>, StoreError> {
        self.with_tables(self.search_receipts(dedup_keys)).await
    }
}
