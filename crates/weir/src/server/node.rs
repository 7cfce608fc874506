//! The parts of one server, wired together.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use weir_capture::{Capture, Reason, Refused};
use weir_core::{Clock, SystemClock, Topic};
use weir_fs::{Document, OsFs};
use weir_log::disk::DiskLog;
use weir_pipeline::{Hitch, Pipeline};
use weir_query::Runner;
use weir_store::parquet::ParquetStore;
use weir_watch::{Health, Problem, Watch};

use super::projects::ProjectFile;
use crate::api::ServerStatus;
use crate::cli::QUERY_WORKER;
use crate::config::Config;

const REFUSALS_FORMAT: u32 = 1;
/// How long a refusal for lack of capacity keeps health down.
const RECENT: Duration = Duration::from_secs(60);

pub struct Node {
    pub clock: Arc<dyn Clock>,
    pub log: Arc<DiskLog>,
    pub store: Arc<ParquetStore>,
    pub capture: Arc<Capture>,
    pub pipeline: Arc<Pipeline>,
    pub queries: Arc<Runner>,
    pub projects: ProjectFile,
    pub registry: Registry,
    watch: Watch,
    /// The file, and what it holds.
    saved_refusals: Mutex<(Document, BTreeMap<String, Refused>)>,
}

impl Node {
    /// Also returns the key of the first project, if this start has created it.
    pub fn open(config: &Config, dir: &Path) -> Result<(Self, Option<String>)> {
        let (fs, clock) = (Arc::new(OsFs), Arc::new(SystemClock));
        let mut registry = Registry::with_prefix("weir");

        let (path, retention) = (dir.join("store"), config.store.receipt_retention.0);
        let store = ParquetStore::open(fs.clone(), clock.clone(), &path, retention, &mut registry);
        let store = Arc::new(store.context("the store cannot be opened")?);
        let mut covered = store.covered();
        let topics = [Topic::events(), Topic::historical()].map(|topic| {
            let resume_from = covered.remove(&topic).unwrap_or_default();
            (topic, Some(resume_from))
        });
        let (path, options) = (dir.join("log"), config.log.options());
        let log = DiskLog::open(fs.clone(), clock.clone(), &path, options, topics, &mut registry);
        let log = Arc::new(log.context("the log cannot be opened")?);

        let refusal_file = Document::new(fs, dir, "refusals.json", REFUSALS_FORMAT);
        let refused: BTreeMap<_, _> = (refusal_file.load())
            .context(
                "the counts of refused requests cannot be read; remove the file to reset them",
            )?
            .unwrap_or_default();
        let (projects, first_key) = ProjectFile::open(dir, config.key.as_deref(), clock.now())?;
        let (settings, known) = (config.capture.settings(), projects.current());
        let capture = Capture::new(settings, &known, log.clone(), clock.clone(), &mut registry);
        capture.refusals.restore(refused.clone());

        let worker = (own_program()?, QUERY_WORKER);
        let node = Self {
            capture: Arc::new(capture),
            pipeline: Arc::new(Pipeline::new(
                log.clone(),
                store.clone(),
                clock.clone(),
                &mut registry,
            )),
            queries: Arc::new(Runner::new(store.clone(), config.query.limits(), worker)),
            watch: Watch::new(log.clone(), store.clone(), clock.clone(), &mut registry),
            saved_refusals: Mutex::new((refusal_file, refused)),
            clock,
            log,
            store,
            projects,
            registry,
        };
        Ok((node, first_key))
    }

    pub async fn status(&self) -> ServerStatus {
        let refused = self.capture.refusals.by_reason();
        let hitches = self.pipeline.hitches().into_iter().map(describe_hitch);
        let shortages = [Reason::Overloaded, Reason::TooManyConnections].into_iter();
        let shortages = shortages.filter_map(|reason| refused.get(reason.name()));
        let recent = shortages.filter(|it| self.clock.now().since(it.last_at) < RECENT).map(|it| {
            let message = format!(
                "Capture has answered 503 within the last minute, because {}. SDKs drop events \
                 after a few retries.",
                it.last_detail
            );
            Problem { health: Health::Degraded, message }
        });
        let status = self.watch.check(hitches.chain(recent).collect()).await;
        ServerStatus { status, refused, version: env!("CARGO_PKG_VERSION").into() }
    }

    pub fn save_refusals(&self) {
        let (file, saved) = &mut *self.saved_refusals.lock();
        let refused = self.capture.refusals.by_reason();
        if refused != *saved {
            match file.save(&refused) {
                Ok(()) => *saved = refused,
                Err(error) => {
                    tracing::warn!(%error, "the counts of refused requests are not saved")
                }
            }
        }
    }
}

fn describe_hitch((topic, hitch): (Topic, Hitch)) -> Problem {
    let (health, what) = match hitch {
        Hitch::StoreFails(cause) => (Health::Degraded, format!("The store cannot write: {cause}")),
        Hitch::ConsumerFailed(cause) => (Health::Stalled, format!("A consumer failed: {cause}")),
    };
    let message = format!(
        "{what}. Nothing is lost: events of `{topic}` wait in the log, and Weir keeps trying."
    );
    Problem { health, message }
}

/// On Linux this stays the running program even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
