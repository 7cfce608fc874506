//! Choosing and opening the log and the store. Any log works with any store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus_client::registry::Registry;
use weir_core::{Clock, Frontier, Topic};
use weir_fs::{BudgetFs, Document, Fs, OsFs};
use weir_log::disk::{DiskLog, DiskOptions, Shares};
use weir_log::kafka::{KafkaLog, KafkaOptions};
use weir_log::{Log, Position};
use weir_pipeline::catalog;
use weir_store::Store;
use weir_store::summaries::Summaries;
use weir_store_clickhouse::{ClickHouseStore, processed_topic};
use weir_store_parquet::ParquetStore;
use weir_store_parquet::summaries::EmbeddedSummaries;

use super::backup;
use crate::config::{Config, Writer};
use crate::data_dir::{LOG_FOR_CLICKHOUSE, SUMMARIES_FILE, random_bytes};

const LOG_ID_FORMAT: u32 = 1;
const CATALOG_LOG_BYTES: u64 = 256 << 20;

pub struct Parts {
    pub dir: PathBuf,
    pub disk: Arc<BudgetFs>,
    /// Empty for the embedded log of the embedded store.
    pub log_id: String,
    pub log: Arc<dyn Log>,
    pub store: Arc<dyn Store>,
    pub summaries: Arc<dyn Summaries>,
    /// The same log and store again, if they are the embedded ones, which need looking after.
    pub disk_log: Option<Arc<DiskLog>>,
    pub parquet: Option<Arc<ParquetStore>>,
    pub embedded_summaries: Option<Arc<EmbeddedSummaries>>,
    pub clickhouse: Option<Arc<ClickHouseStore>>,
    /// On a small disk a batch must fit into the log's reserve, or the log could never drain.
    pub largest_batch_bytes: Option<usize>,
}

impl Parts {
    pub async fn open(
        config: &Config,
        dir: &Path,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Result<Self> {
        let disk = BudgetFs::new(dir, backup::STAGE, config.disk.max_size.map(|it| it.0));
        let disk = Arc::new(disk.context("the data directory cannot be measured")?);
        let (path, retention) = (dir.join("store"), config.store.receipt_retention.0);
        let parquet = (!config.uses_clickhouse())
            .then(|| ParquetStore::open(disk.clone(), clock.clone(), &path, retention, registry))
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
                let (log, id) = open_disk_log(
                    config,
                    (dir, disk.clone()),
                    parquet.as_deref(),
                    clock,
                    registry,
                )?;
                (log.clone(), id, Some(log))
            }
        };

        let embedded_summaries = Arc::new(EmbeddedSummaries::new(path.join(SUMMARIES_FILE)));
        let (store, summaries, clickhouse): (Arc<dyn Store>, Arc<dyn Summaries>, _) =
            match parquet.clone() {
                Some(store) => (store, embedded_summaries.clone(), None),
                None => {
                    let (options, relay) = (config.clickhouse_options(), open_relay(config).await?);
                    let store =
                        Arc::new(ClickHouseStore::new(options, log_id.clone(), relay, registry)?);
                    (store.clone(), store.clone(), Some(store))
                }
            };
        let disk_bytes = disk.space(dir)?.total_bytes;
        Ok(Self {
            dir: dir.into(),
            disk,
            log_id,
            largest_batch_bytes: parquet.as_ref().map(|_| (disk_bytes / 64) as usize),
            log,
            store,
            summaries,
            embedded_summaries: parquet.as_ref().map(|_| embedded_summaries),
            disk_log,
            parquet,
            clickhouse,
        })
    }
}

/// Each kind of store has a log of its own, since a commit speaks of one store only.
pub fn open_disk_log(
    config: &Config,
    (dir, fs): (&Path, Arc<dyn Fs>),
    parquet: Option<&ParquetStore>,
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<(Arc<DiskLog>, String)> {
    parquet.map_or(Ok(()), |store| store.follow(None)).context("the store cannot be opened")?;
    let path = dir.join(if parquet.is_some() { "log" } else { LOG_FOR_CLICKHOUSE });
    let topics = (&Topic::shared()[..], parquet.map(ParquetStore::covered));
    let log = DiskLog::open_audited(fs, clock, &path, config.log.options(), topics, registry);
    let log = Arc::new(log.context("the log cannot be opened")?);
    if parquet.is_some() {
        return Ok((log, String::new()));
    }
    Ok((log, id_of_log(&path)?))
}

/// A log that is made anew in the same place repeats its offsets, and gets another id.
pub fn id_of_log(dir: &Path) -> Result<String> {
    let document = Document::new(Arc::new(OsFs), dir, "id.json", LOG_ID_FORMAT);
    if let Some(id) = document.load()? {
        return Ok(id);
    }
    let id = format!("disk:{}", hex::encode(random_bytes::<8>()));
    document.save(&id)?;
    Ok(id)
}

/// A log of its own keeps the topic out of the accounts, and its metrics out of theirs.
pub async fn open_catalog_log(
    config: &Config,
    dir: &Path,
    clock: Arc<dyn Clock>,
) -> Result<Arc<dyn Log>> {
    let (topics, registry) = ([catalog::topic()], &mut Registry::default());
    if let Some(options) = config.kafka_options() {
        let options = KafkaOptions { group: format!("{}.catalog", options.prefix), ..options };
        return Ok(Arc::new(KafkaLog::open(options, topics.into(), registry).await?));
    }
    let (max_bytes, retention) = (CATALOG_LOG_BYTES, Duration::from_secs(600));
    let options = DiskOptions {
        partitions: 1,
        max_bytes,
        retention,
        shares: Shares::WHOLE,
        ..config.log.options()
    };
    let log = DiskLog::open(Arc::new(OsFs), clock, dir, options, (&topics, None), registry);
    Ok(Arc::new(log.context("the log of the catalog cannot be opened")?))
}

async fn open_relay(config: &Config) -> Result<Option<Arc<dyn Log>>> {
    let Some(options) =
        config.engine_options().filter(|_| config.clickhouse.writer == Writer::KafkaEngine)
    else {
        return Ok(None);
    };
    // Weir never consumes this log, and its consumer's metrics are all that it has.
    let log = KafkaLog::open(options, vec![processed_topic()], &mut Registry::default()).await?;
    Ok(Some(Arc::new(log)))
}

/// A topic that is created again has no commits and repeats its offsets. The accounts would take
/// its events for the old ones, and the embedded store would drop them.
pub async fn check_same_topics(log: &dyn Log, store: &dyn Store) -> Result<()> {
    let ask = async {
        anyhow::Ok((store.tally(&Frontier::new()).await?.covered, log.positions().await?))
    };
    // Capture must start while ClickHouse is down.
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
