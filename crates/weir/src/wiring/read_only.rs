//! A server that only answers SQL, from the checkpoints that another server writes to the bucket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::task::block_in_place;
use weir_api::{Gate, Guard, PostgresListener, ReadOnly};
use weir_bucket::{Generation, Mirror};
use weir_capture::Routes;
use weir_core::erasure::{Erasures, InForce, Stage};
use weir_core::{Clock, SystemClock, Timestamp};
use weir_fs::{Fs, OsFs};
use weir_identity::follower::EmbeddedFollower;
use weir_jobs::data_dir::{DataDir, TOKEN_FILE};
use weir_jobs::orders::ErasureBook;
use weir_jobs::projects::{CurrentProjects, own_file};
use weir_jobs::queries::Sql;
use weir_jobs::state::{PERSONS, SUMMARIES};
use weir_listen::{Listener, Sockets};
use weir_query::Runner;
use weir_runtime::Supervisor;
use weir_store::sql::{Answer, Dialect, Engine, Limits, Note, Query};
use weir_store_parquet::ParquetStore;
use weir_store_parquet::summaries::EmbeddedSummaries;

use super::backends::query_worker;
use super::storage::place_of;
use super::tls::Certificate;
use super::{MAX_ADMIN_CONNECTIONS, url_of};
use crate::config::Config;

const POLL: Duration = Duration::from_secs(5);
/// Answers carry a warning once the bucket's latest manifest that was seen is this old.
const STALE_AFTER: Duration = Duration::from_secs(60);
/// And once its checkpoint is this old. Even at rest, a server writes one every 26 minutes.
const OLDEST_CHECKPOINT: Duration = Duration::from_secs(1_800);

/// The engine of the latest checkpoint. A query keeps the one that it began with.
struct Latest {
    opened: Mutex<Arc<(Runner, Generation)>>,
    /// The time of the latest manifest, and why the last look for a newer one failed.
    seen: Mutex<(Timestamp, Option<String>)>,
}

pub async fn run(config: &Config, mut sockets: Sockets) -> Result<()> {
    let dir = DataDir::claim(&config.data)?;
    ensure!(
        !dir.path.join("store").exists(),
        "{} is a server's. Choose another --data",
        dir.path.display()
    );
    let admin = sockets.need("admin", config.admin).context("--admin")?;
    let postgres = sockets.take("postgres", config.postgres_listen).context("--postgres-listen")?;
    let mut registry = Registry::with_prefix("weir");
    let supervisor = Supervisor::new(config.health.window.0, &mut registry);
    let (options, bucket) = (
        config.bucket.options(),
        config.bucket.connect(config.bucket.url.as_deref().unwrap_or_default())?,
    );
    let context = format!("the bucket {} cannot be read", bucket.url);
    let cache_bytes = options.cache_bytes.min(OsFs.space(&dir.path)?.total_bytes / 2);
    let mut mirror =
        Mirror::open(bucket, place_of(&dir.path, Arc::new(OsFs)), cache_bytes, &mut registry)?;

    let (generation, at) = mirror.refresh().await.context(context.clone())?;
    let (generation, projects) = (generation.context(context)?, Arc::<CurrentProjects>::default());
    let theirs =
        || std::fs::read_to_string(generation.dir.join(TOKEN_FILE)).map(|it| it.trim().into());
    let admin_token = config
        .admin_token
        .clone()
        .or_else(|| theirs().ok())
        .map_or_else(|| dir.admin_token(), Ok)?;
    let opened = Mutex::new(open(config, generation, &projects)?);
    let latest = Arc::new(Latest { opened, seen: Mutex::new((at, None)) });
    let sql = Arc::new(Sql::new(
        latest.clone(),
        Dialect::POSTGRES,
        None,
        projects.clone(),
        config.query.limits(),
    ));
    let gate = Arc::new(Gate { projects: projects.clone(), admin_token: admin_token.clone() });
    let guard = Arc::new(Guard { gate, audit_log: None });

    let (admin_url, postgres_url) = (
        url_of("http", admin.address),
        postgres.as_ref().map(|it| url_of("postgresql", it.address)),
    );
    if let Some(socket) = postgres {
        let certificate = Certificate::open(config)?;
        certificate.iter().for_each(|it| supervisor.start(it.renewing()));
        let tls = certificate.map(|it| it.acceptor("postgresql")).transpose()?;
        supervisor.start(Box::new(PostgresListener::new(
            socket,
            tls,
            guard.clone(),
            sql.clone(),
            None,
        )));
    }
    let watched = latest.clone();
    let server = ReadOnly {
        projects: projects.clone(),
        sql,
        staleness: Box::new(move || watched.staleness()),
    };
    let routes =
        [weir_api::read_only_router(server.into(), guard, registry), weir_api::when_full()];
    let admin = Listener::plain(admin, MAX_ADMIN_CONNECTIONS);
    let _serving =
        admin.serve(&supervisor, routes.map(Routes::new), None, config.capture.idle_timeout.0);
    dir.announce(admin_url.clone(), admin_token)?;
    let (version, data) = (env!("CARGO_PKG_VERSION"), dir.path.display());
    tracing::info!(version, admin = admin_url, postgres = postgres_url, %data, read_only = true, "Weir is running");

    loop {
        tokio::time::sleep(POLL.min(options.checkpoint_interval)).await;
        let refresh = async {
            let (generation, at) = mirror.refresh().await?;
            if let Some(generation) = generation {
                let opened = open(config, generation, &projects)
                    .inspect_err(|_| mirror.forget_checkpoint())?;
                *latest.opened.lock() = opened;
            }
            anyhow::Ok(at)
        };
        match refresh.await {
            Ok(at) => *latest.seen.lock() = (at, None),
            Err(error) => {
                let cause = format!("{error:#}");
                if latest.seen.lock().1.replace(cause.clone()).is_none() {
                    tracing::warn!(cause, "the bucket cannot be read, so answers fall behind");
                }
            }
        }
    }
}

fn open(
    config: &Config,
    generation: Generation,
    projects: &CurrentProjects,
) -> Result<Arc<(Runner, Generation)>> {
    block_in_place(|| {
        let (Generation { dir, fs, .. }, registry) = (&generation, &mut Registry::default());
        let store = ParquetStore::open(
            fs.clone(),
            Arc::new(SystemClock),
            &dir.join("store"),
            Duration::MAX,
            registry,
        )?;
        let (persons, summaries) = (
            EmbeddedFollower::new(dir.join(PERSONS), ""),
            EmbeddedSummaries::new(dir.join(SUMMARIES)),
        );
        // Opening verifies them, which no query should wait for.
        persons.snapshot()?;
        summaries.snapshot()?;
        let mut erasures = Erasures::default();
        for order in ErasureBook::read(dir)? {
            let is_undone = order.repeats > 0 && order.stage == Stage::Ordered;
            ensure!(!is_undone, "its server is carrying out erasures again");
            erasures.add(&order);
        }
        let runner = Runner {
            store: store.into(),
            persons: persons.into(),
            summaries: summaries.into(),
            erasures: InForce::new(Arc::new(erasures).into()),
            windows: config.windows.settings(),
            worker: query_worker(config)?,
        };
        projects.set(own_file(dir).load()?.map(Arc::new).unwrap_or_default());
        Ok(Arc::new((runner, generation)))
    })
}

impl Latest {
    fn staleness(&self) -> Option<String> {
        let ((seen, failure), at) = (self.seen.lock().clone(), self.opened.lock().1.at);
        let age = |time| SystemClock.now().since(time);
        let cause = if age(seen) >= STALE_AFTER {
            format!("no server has written to the bucket since {seen}")
        } else if age(at) >= OLDEST_CHECKPOINT {
            "the bucket's server writes no checkpoint. See its status".into()
        } else {
            return None;
        };
        Some(format!(
            "this read-only server has the events as of {at}: {}",
            failure.unwrap_or(cause)
        ))
    }
}

#[async_trait]
impl Engine for Latest {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        if let Some(warning) = self.staleness() {
            answer.write(&Note::Warning(warning).line()).await?;
        }
        let opened = self.opened.lock().clone();
        opened.0.answer(query, limits, answer).await
    }
}
