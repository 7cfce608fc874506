//! One server, put together from its parts.

mod state;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use rustix::system::uname;
use tokio_util::sync::CancellationToken;
use weir_capture::{Capture, Projects};
use weir_core::{Clock, SystemClock};
use weir_pipeline::catalog::Catalog;
use weir_pipeline::{Lateness, Observers, Pipeline, Pools, Stragglers, Transforms};
use weir_reference::Library;
use weir_store::sql::{Limits, Queries};
use weir_transform::Calling;
use weir_watch::{Audit, Problem, Queues, Ratios, Watch};

use super::alerting::Alerting;
use super::backup;
use super::checkers::Checkers;
use super::chores::Chores;
use super::cluster_lock::ClusterLock;
use super::doctor::Setup;
use super::erasure::ErasureBook;
use super::forwarding::Forwarding;
use super::history::History;
use super::identity::Identity;
use super::imports::Imports;
use super::lanes::Lanes;
use super::own_queries::OwnQueries;
use super::parts::{Parts, check_same_topics, open_catalog_log};
use super::postgres::Postgres;
use super::projects::{ProjectBook, Readers};
use super::queries::{CONCURRENT_EXPORTS, EXPORT_TIME, Sources};
use super::reference;
use super::reports::Reports;
use super::room::Room;
use super::state::StateMonitor;
use super::windows::Closer;
use crate::api::CatalogNotes;
use crate::config::{Config, Role};

pub struct Node {
    pub clock: Arc<dyn Clock>,
    pub parts: Parts,
    pub state: StateMonitor,
    pub identity: Identity,
    pub queries: Arc<Queries>,
    pub exports: Arc<Queries>,
    pub own_queries: OwnQueries,
    pub erasures: ErasureBook,
    pub imports: Imports,
    pub room: Room,
    /// Held through a backup.
    pub backing_up: tokio::sync::Mutex<()>,
    pub replaying: ClusterLock,
    pub closer: Closer,
    /// `None` until they have been read.
    pub catalog_notes: Mutex<Option<CatalogNotes>>,
    pub reference: reference::Settings,
    pub chores: Chores,
    pub history: History,
    pub capture: Arc<Capture>,
    pub pipeline: Arc<Pipeline>,
    pub lanes: Lanes,
    pub forwarding: Arc<Forwarding>,
    pub projects: ProjectBook,
    pub watch: Arc<Watch>,
    pub audit: Audit,
    pub queues: Queues,
    pub ratios: Ratios,
    pub checkers: Checkers,
    pub alerting: Alerting,
    pub wedged_after: Duration,
    pub setup: Setup,
    pub registry: Registry,
    pub roles: Vec<Role>,
    pub stopping: CancellationToken,
    /// What the latest check has found in the log and the store.
    judged: Mutex<Vec<Problem>>,
    pub reports: Reports,
    name: String,
    capture_url: Option<String>,
}

impl Node {
    /// Also returns the key of the first project, if this start has created it.
    pub async fn open(
        config: &Config,
        dir: &Path,
        admin: SocketAddr,
        capture_url: Option<String>,
    ) -> Result<(Self, Option<String>)> {
        let (clock, mut registry) = (Arc::new(SystemClock), Registry::with_prefix("weir"));
        backup::clear_stage(dir)?;
        let state = StateMonitor::open(config, dir)?;
        let parts = Parts::open(config, dir, clock.clone(), &mut registry).await?;
        if let Some((summaries, loss)) =
            parts.embedded_summaries.as_ref().zip(state.loss_of_summaries())
        {
            summaries.file.set_fault(loss);
        }
        let (log, store) = (parts.log.clone(), parts.store.clone());
        let name = format!("{}:{}", uname().nodename().to_string_lossy(), admin.port());
        let address = if admin.ip().is_unspecified() { name.clone() } else { admin.to_string() };
        let identity =
            Identity::open(config, &state, &parts, &address, clock.clone(), &mut registry).await?;

        let (settings, stage_options) =
            (config.capture_settings(), config.transform.stage_options());
        let calling =
            Calling::new(clock.clone(), config.transform.timeout.0, settings.max_event_bytes)?;
        let library =
            Library::open(dir.join("reference")).context("reference data cannot be opened")?;
        let observers = match config.has(Role::Pipeline) {
            true => Some(observers(config, dir, &parts, clock.clone(), &mut registry).await?),
            false => None,
        };
        let erasures = ErasureBook::open(dir, Postgres::new(&config.postgres)?).await?;
        let transforms = Transforms {
            erasures: erasures.in_force.clone(),
            library: library.into(),
            rules: config.rules.clone(),
            pools: Pools::new(calling),
            stage_options,
        };
        let persons = identity.persons.clone();
        let pipeline = Arc::new(Pipeline::new(
            log.clone(),
            persons,
            store.clone(),
            transforms,
            observers,
            clock.clone(),
            &mut registry,
        ));
        let capture = Arc::new(Capture::new(
            settings,
            &Projects::default(),
            log.clone(),
            clock.clone(),
            &mut registry,
        )?);
        let forwarding = Arc::new(Forwarding::new(
            config,
            &parts,
            capture.clone(),
            clock.clone(),
            &mut registry,
        )?);

        let postgres = Postgres::new(&config.postgres)?.map(Arc::new);
        if postgres.is_none() && parts.disk_log.is_none() {
            tracing::warn!("without postgres.url, no other node knows this one's keys or refusals");
        }
        let reports = Reports::open(dir, postgres.clone())?;
        let readers = Readers {
            log: log.clone(),
            pipeline: pipeline.clone(),
            capture: capture.clone(),
            forwarding: forwarding.clone(),
        };
        let projects = ProjectBook::open(dir, postgres, readers).await?;
        if parts.disk_log.is_none() {
            check_same_topics(&*log, &*store).await?;
        }
        let first_key = projects.admit(config.key.as_deref(), clock.now()).await?;
        let watch =
            Arc::new(Watch::new(log, store, config.thresholds(), clock.clone(), &mut registry));
        let sources =
            Sources { config, parts: &parts, identity: &identity, erasures: &erasures.in_force };
        let export_limits =
            Limits { time: EXPORT_TIME, concurrent: CONCURRENT_EXPORTS, ..config.query.limits() };
        let node = Self {
            lanes: Lanes::new(config, &parts, pipeline.clone()),
            audit: Audit::new(watch.clone(), config.store.receipt_retention.0),
            ratios: Ratios::new(config.health.window.0),
            checkers: Checkers::new(config.health.window.0, &mut registry),
            alerting: Alerting::new(config, dir, name.clone())?,
            wedged_after: config.health.wedged_after.0,
            setup: Setup::of(config),
            stopping: CancellationToken::new(),
            judged: Mutex::default(),
            watch,
            queues: Queues::new(config.alerts.queue_after.0, &mut registry),
            queries: Arc::new(super::queries::open(sources, config.query.limits(), false)?),
            exports: Arc::new(super::queries::open(sources, export_limits, true)?),
            own_queries: OwnQueries::open(sources)?,
            imports: Imports::open(config, dir)?,
            room: Room::of(config),
            backing_up: Default::default(),
            replaying: ClusterLock::new(*b"rply", config.postgres.clone()),
            erasures,
            forwarding,
            closer: Closer::new(config.windows.settings(), config.capture.body_timeout.0),
            catalog_notes: Mutex::default(),
            reference: reference::Settings::of(config)?,
            chores: Chores::default(),
            history: History::default(),
            capture_url,
            roles: config.role.clone(),
            state,
            identity,
            name,
            clock,
            parts,
            capture,
            pipeline,
            projects,
            registry,
            reports,
        };
        node.report().await;
        Ok((node, first_key))
    }
}

async fn observers(
    config: &Config,
    dir: &Path,
    parts: &Parts,
    clock: Arc<dyn Clock>,
    registry: &mut Registry,
) -> Result<Observers> {
    let (log, store) = (open_catalog_log(config, dir, clock.clone()).await?, &parts.summaries);
    Ok(Observers {
        catalog: Catalog::new(log, store.clone(), config.catalog.options(), registry),
        lateness: Lateness::new(config.windows.settings(), registry),
        stragglers: Stragglers::new(config.windows.settings(), store.clone(), clock),
    })
}
