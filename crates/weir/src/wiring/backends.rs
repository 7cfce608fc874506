//! Choosing and opening the log and the store. Any log works with any store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus_client::registry::Registry;
use tokio::task::block_in_place;
use weir_api_types::Role;
use weir_bucket::Replica;
use weir_core::erasure::InForce;
use weir_core::{Clock, Frontier, SystemClock, Topic};
use weir_fs::{BudgetFs, Document, Fs, OsFs};
use weir_identity::follower::EmbeddedFollower;
use weir_jobs::data_dir::{LOG_FOR_CLICKHOUSE, REFUSALS_FILE, SUMMARIES_FILE};
use weir_jobs::orders::ErasureBook;
use weir_jobs::outboxes::OpenLog;
use weir_jobs::state::Layout;
use weir_log::disk::{DiskLog, DiskOptions, Shares};
use weir_log::kafka::{KafkaLog, KafkaOptions};
use weir_log::{Log, Position};
use weir_pipeline::catalog;
use weir_query::{ClickHouseRunner, Runner};
use weir_runtime::{Job, Spec, heartbeat, long_step};
use weir_store::Store;
use weir_store::feed::StoreReader;
use weir_store::rewrite::StoreRewriter;
use weir_store::sql::{Dialect, Engine};
use weir_store::summaries::Summaries;
use weir_store_clickhouse::{ClickHouseSql, ClickHouseStore, processed_topic};
use weir_store_parquet::ParquetStore;
use weir_store_parquet::summaries::EmbeddedSummaries;

use super::storage::Storage;
use crate::cli::QUERY_WORKER;
use crate::config::{Config, Writer};

const LOG_ID_FORMAT: u32 = 1;
/// How long an outbox (the queue of events for an upstream) keeps delivered events. It is short,
/// because they have no further use and erasures do not remove events from an outbox.
const OUTBOX_RETENTION: Duration = Duration::from_secs(60);
/// The time allowed for one compaction step, which rewrites a bounded number of bytes.
const LONGEST_COMPACTION: Duration = Duration::from_secs(600);
const REBUILD_INTERVAL: Duration = Duration::from_secs(5);
const CATALOG_LOG_BYTES: u64 = 256 << 20;

/// Where the embedded logs are, and their settings.
#[derive(Clone)]
pub struct LogDisk {
    pub fs: Arc<dyn Fs>,
    pub options: DiskOptions,
}

impl LogDisk {
    /// For a command that works on a stopped server's directory.
    pub fn plain(config: &Config) -> Self {
        Self { fs: Arc::new(OsFs), options: config.log.options() }
    }
}

pub struct Backends {
    pub disk: Arc<BudgetFs>,
    pub log_disk: LogDisk,
    pub replica: Option<Arc<Replica>>,
    /// The log's unique id. It is empty if both the log and the store are embedded.
    pub log_id: String,
    pub log: Arc<dyn Log>,
    pub store: Arc<dyn Store>,
    pub reader: Arc<dyn StoreReader>,
    pub rewriter: Arc<dyn StoreRewriter>,
    pub summaries: Arc<dyn Summaries>,
    /// The concrete back ends, where in use, for their maintenance jobs and for backups.
    pub disk_log: Option<Arc<DiskLog>>,
    pub parquet: Option<Arc<ParquetStore>>,
    pub embedded_summaries: Option<Arc<EmbeddedSummaries>>,
    pub clickhouse: Option<Arc<ClickHouseStore>>,
}

impl Backends {
    pub async fn open(
        config: &Config,
        Storage { dir, disk, replica, .. }: &Storage,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Result<Self> {
        let replication = replica.as_ref().map(|it| it.replication());
        let options = DiskOptions { replication, ..config.log.options() };
        let log_disk = LogDisk { fs: disk.clone(), options };
        let store_fs = replica.as_ref().map_or(log_disk.fs.clone(), |it| it.store_fs());
        let (path, retention) = (dir.join("store"), config.store.receipt_retention.0);
        let parquet = (!config.uses_clickhouse())
            .then(|| ParquetStore::open(store_fs, clock.clone(), &path, retention, registry))
            .transpose()
            .context("the store cannot be opened")?
            .map(Arc::new);
        if parquet.is_none() && path.exists() {
            tracing::warn!(store = %path.display(), "events of the embedded store stay there, unused; `weir store move` brings them over");
        }

        let (log, log_id, disk_log): (Arc<dyn Log>, _, _) = match config.kafka_options() {
            Some(options) => {
                let log = KafkaLog::open(options, Topic::shared().into(), registry).await?;
                if let Some(store) = &parquet {
                    store.follow(Some(log.id())).context("the store cannot be opened")?;
                }
                let id = log.id().into();
                (Arc::new(log), id, None)
            }
            None => {
                let (log, id) =
                    open_disk_log(dir, log_disk.clone(), parquet.as_deref(), clock, registry)?;
                (log.clone(), id, Some(log))
            }
        };

        let embedded_summaries = Arc::new(EmbeddedSummaries::new(path.join(SUMMARIES_FILE)));
        let (store, reader, rewriter, summaries, clickhouse) = match parquet.clone() {
            Some(store) => (
                store.clone() as _,
                store.clone() as _,
                store as _,
                embedded_summaries.clone() as _,
                None,
            ),
            None => {
                let (options, relay) = (config.clickhouse_options(), open_relay(config).await?);
                let store =
                    Arc::new(ClickHouseStore::new(options, log_id.clone(), relay, registry)?);
                (
                    store.clone() as _,
                    store.clone() as _,
                    store.clone() as _,
                    Arc::new(store.summaries()) as _,
                    Some(store),
                )
            }
        };

        let embedded_summaries = parquet.is_some().then_some(embedded_summaries);
        Ok(Self {
            disk: disk.clone(),
            log_disk,
            replica: replica.clone(),
            log_id,
            log,
            store,
            reader,
            rewriter,
            summaries,
            embedded_summaries,
            disk_log,
            parquet,
            clickhouse,
        })
    }

    /// Returns the SQL engine, and the dialect in which it answers Weir's own queries best.
    pub fn engine(
        &self,
        config: &Config,
        persons: Option<Arc<EmbeddedFollower>>,
        erasures: InForce,
    ) -> Result<(Arc<dyn Engine>, Dialect)> {
        let (Some(store), Some(summaries), Some(persons)) =
            (self.parquet.clone(), self.embedded_summaries.clone(), persons)
        else {
            let server = ClickHouseSql::new(&config.clickhouse_options())?;
            let engine = ClickHouseRunner { server, worker: query_worker(config)? };
            return Ok((Arc::new(engine), weir_store_clickhouse::DIALECT));
        };
        let (windows, worker) = (config.windows.settings(), query_worker(config)?);
        let engine = Runner { store, persons, summaries, erasures, windows, worker };
        Ok((Arc::new(engine), Dialect::POSTGRES))
    }

    /// The maintenance that only one kind of store needs.
    pub fn jobs(&self, config: &Config) -> Vec<Box<dyn Job>> {
        // This job never fails. The store reports compaction errors itself, as `store_fault`.
        let compacting = self.parquet.iter().map(|store| {
            let spec = Spec::every(Duration::from_millis(500), "compacting the store");
            // On the runtime's threads, each in turn would keep the memory that a compaction freed.
            spec.runs_on_thread("compaction".into(), store, |it| async move {
                let _step = long_step(LONGEST_COMPACTION);
                while it.maintain() {
                    heartbeat();
                }
                Ok(())
            })
        });
        let sampling = self.clickhouse.iter().filter(|_| config.has(Role::Pipeline)).map(|store| {
            let spec =
                Spec::every(Duration::from_secs(60), "sampling recent_events").logs_failures();
            spec.runs(store, |it| async move { Ok(it.sample_recent_events().await?) })
        });
        let rebuilding =
            self.clickhouse.iter().filter(|_| config.has(Role::Pipeline)).flat_map(|store| {
                let every = |name| Spec::every(REBUILD_INTERVAL, name);
                [
                    every("rebuilding ClickHouse's table of events")
                        .needs_lease()
                        .runs(store, |it| async move { Ok(it.rebuild().await?) }),
                    Spec::every(Duration::from_secs(20), "compacting ClickHouse's partitions")
                        .needs_lease()
                        .logs_failures()
                        .runs(store, |it| async move { Ok(it.compact().await?) }),
                    every("watching that rebuild")
                        .logs_failures()
                        .runs(store, |it| async move { Ok(it.watch_rebuild().await?) }),
                ]
            });
        compacting.chain(sampling).chain(rebuilding).collect()
    }
}

pub fn query_worker(config: &Config) -> Result<weir_query::Worker> {
    // On Linux, `/proc/self/exe` names the running binary even after an upgrade replaces it.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    Ok(weir_query::Worker { program, argument: QUERY_WORKER, spill: config.spill_options() })
}

/// Opens an upstream's outbox, on Kafka or in the data directory.
pub fn outbox_opener(
    config: &Config,
    dir: &Path,
    LogDisk { fs, options: log }: LogDisk,
) -> Result<OpenLog> {
    let (kafka, path) = (config.kafka_options(), dir.join("forward"));
    let options = DiskOptions {
        partitions: 1,
        retention: log.retention.min(OUTBOX_RETENTION),
        max_bytes: config.forward.max_backlog.0.min(fs.space(dir)?.total_bytes / 10),
        // Keep twice the log's free disk reserve, so that the outbox stops growing before capture
        // must. A larger reserve would skip more events, and those never reach the upstream.
        reserve_bytes: log.reserve_bytes.saturating_mul(2),
        shares: Shares::WHOLE,
        ..log
    };
    Ok(Box::new(move |topic| {
        let (kafka, fs, path, options) = (kafka.clone(), fs.clone(), path.clone(), options.clone());
        Box::pin(async move {
            let registry = &mut Registry::default();
            if let Some(options) = kafka {
                let options = KafkaOptions { group: options.name_of(&topic), ..options };
                let log = KafkaLog::open(options, vec![topic], registry).await?;
                return Ok(Arc::new(log) as Arc<dyn Log>);
            }
            let open = || {
                DiskLog::open(fs, Arc::new(SystemClock), &path, options, (&[topic], None), registry)
            };
            Ok(Arc::new(block_in_place(open)?))
        })
    }))
}

/// The paths in the data directory that hold the only copy of something, under these settings.
pub fn layout(config: &Config) -> Layout {
    let (has_disk_log, has_clickhouse) = (config.kafka.brokers.is_none(), config.uses_clickhouse());
    let names: [(bool, &[_]); 6] = [
        (config.postgres.url.is_none() || !config.is_cluster(), &[weir_destinations::DESTINATIONS]),
        (!has_clickhouse, &["store"]),
        (has_disk_log && !has_clickhouse, &["log", "identity"]),
        (has_disk_log && has_clickhouse, &[LOG_FOR_CLICKHOUSE, "identity-for-clickhouse"]),
        (has_disk_log, &["catalog", "forward"]),
        (config.postgres.url.is_none(), &["projects.json", REFUSALS_FILE, ErasureBook::DIR]),
    ];
    Layout(names.into_iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect())
}

/// Opens the embedded log, and returns it with its id. Each kind of store has its own log
/// directory, since committed offsets describe what one store has written.
pub fn open_disk_log(
    dir: &Path,
    LogDisk { fs, options }: LogDisk,
    parquet: Option<&ParquetStore>,
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<(Arc<DiskLog>, String)> {
    parquet.map_or(Ok(()), |store| store.follow(None)).context("the store cannot be opened")?;
    let path = dir.join(if parquet.is_some() { "log" } else { LOG_FOR_CLICKHOUSE });
    let topics = (&Topic::shared()[..], parquet.map(ParquetStore::covered));
    let log = DiskLog::open_audited(fs, clock, &path, options, topics, registry);
    let log = Arc::new(log.context("the log cannot be opened")?);
    if parquet.is_some() {
        return Ok((log, String::new()));
    }
    Ok((log, id_of_log(&path)?))
}

/// Reads or creates the random id in `dir`. A recreated log reuses offsets, so it needs a new id.
pub fn id_of_log(dir: &Path) -> Result<String> {
    let document = Document::new(Arc::new(OsFs), dir, "id.json", LOG_ID_FORMAT);
    if let Some(id) = document.load()? {
        return Ok(id);
    }
    let id = format!("disk:{}", weir_fs::random_hex::<8>());
    document.save(&id)?;
    Ok(id)
}

/// Opens the catalog's log. It is separate, to keep its records out of event counts and metrics.
pub async fn open_catalog_log(
    config: &Config,
    (dir, log): (&Path, DiskOptions),
    clock: Arc<dyn Clock>,
) -> Result<Arc<dyn Log>> {
    let (topics, registry) = ([catalog::topic()], &mut Registry::default());
    if let Some(options) = config.kafka_options() {
        let options = KafkaOptions { group: format!("{}.catalog", options.prefix), ..options };
        return Ok(Arc::new(KafkaLog::open(options, topics.into(), registry).await?));
    }
    let (max_bytes, retention) = (CATALOG_LOG_BYTES, Duration::from_secs(600));
    let options = DiskOptions { partitions: 1, max_bytes, retention, shares: Shares::WHOLE, ..log };
    let log = DiskLog::open(Arc::new(OsFs), clock, dir, options, (&topics, None), registry);
    Ok(Arc::new(log.context("the log of the catalog cannot be opened")?))
}

async fn open_relay(config: &Config) -> Result<Option<Arc<dyn Log>>> {
    let Some(options) =
        config.engine_options().filter(|_| config.clickhouse.writer == Writer::KafkaEngine)
    else {
        return Ok(None);
    };
    // Discard this log's metrics: they are all consumer metrics, and Weir only produces to it.
    let log = KafkaLog::open(options, vec![processed_topic()], &mut Registry::default()).await?;
    Ok(Some(Arc::new(log)))
}

/// Fails if a topic was deleted and recreated. Such a topic reuses offsets, so its new events would
/// be counted as the old ones, and the embedded store would drop them as already stored.
pub async fn check_same_topics(log: &dyn Log, store: &dyn Store) -> Result<()> {
    let ask = async {
        anyhow::Ok((store.tally(&Frontier::new()).await?.covered, log.positions().await?))
    };
    // Skip the check on an error or timeout, since capture must start while ClickHouse is down.
    let Ok(Ok((covered, positions))) = tokio::time::timeout(Duration::from_secs(5), ask).await
    else {
        return Ok(());
    };
    for Position { id, end, .. } in positions.iter().filter(|position| position.committed == 0) {
        let covered = covered.get(&id.topic).and_then(|offsets| offsets.get(&id.partition));
        ensure!(
            covered.is_none_or(|covered| covered <= end),
            "the store is past the end of {id}, so that topic was deleted, with any events that \
             were pending. Choose another kafka.prefix (and --data, with the embedded store)"
        );
    }
    Ok(())
}
