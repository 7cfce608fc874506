//! One server: its parts, and what it knows about its own state.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus_client::registry::Registry;
use rustix::system::uname;
use weir_capture::{Capture, Project, Projects, Reason, hottest};
use weir_core::{Clock, SystemClock, Topic};
use weir_pipeline::{Hitch, Pipeline, Pools, Transforms};
use weir_store::sql::Queries;
use weir_transform::Calling;
use weir_watch::{Health, Problem, Queues, Thresholds, Watch};

use super::identity::Identity;
use super::lanes::Lanes;
use super::parts::{Parts, check_same_topics};
use super::postgres::Postgres;
use super::projects::{ProjectBook, Readers};
use super::reports::Reports;
use crate::api::{NodeReport, ServerStatus};
use crate::config::{Config, Role};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a refusal for lack of capacity keeps health down.
const RECENT: Duration = Duration::from_secs(60);

pub struct Node {
    pub clock: Arc<dyn Clock>,
    pub parts: Parts,
    pub identity: Identity,
    pub queries: Arc<Queries>,
    pub capture: Arc<Capture>,
    pub pipeline: Arc<Pipeline>,
    pub lanes: Lanes,
    pub projects: ProjectBook,
    pub watch: Watch,
    pub registry: Registry,
    queues: Queues,
    reports: Reports,
    name: String,
    roles: Vec<Role>,
}

impl Node {
    /// Also returns the key of the first project, if this start has created it.
    pub async fn open(
        config: &Config,
        dir: &Path,
        admin: SocketAddr,
    ) -> Result<(Self, Option<String>)> {
        let (clock, mut registry) = (Arc::new(SystemClock), Registry::with_prefix("weir"));
        let parts = Parts::open(config, dir, clock.clone(), &mut registry).await?;
        let (log, store) = (parts.log.clone(), parts.store.clone());
        let name = format!("{}:{}", uname().nodename().to_string_lossy(), admin.port());
        let address = if admin.ip().is_unspecified() { name.clone() } else { admin.to_string() };
        let identity =
            Identity::open(config, dir, &parts, &address, clock.clone(), &mut registry).await?;

        let (settings, stage_options) =
            (config.capture.settings(&config.overflow), config.transform.stage_options());
        let quarantine_spike = config.alerts.quarantine_spike.get().into();
        let thresholds = Thresholds { retry_after: stage_options.retry_after, quarantine_spike };
        let calling =
            Calling::new(clock.clone(), config.transform.timeout.0, settings.max_event_bytes)?;
        let transforms =
            Transforms { rules: config.rules.clone(), pools: Pools::new(calling), stage_options };
        let persons = identity.persons.clone();
        let pipeline = Arc::new(Pipeline::new(
            log.clone(),
            persons,
            store.clone(),
            transforms,
            clock.clone(),
            &mut registry,
        ));
        let capture = Arc::new(Capture::new(
            settings,
            &Projects::default(),
            log.clone(),
            clock.clone(),
            &mut registry,
        ));

        let postgres = Postgres::new(&config.postgres)?.map(Arc::new);
        if postgres.is_none() && parts.disk_log.is_none() {
            tracing::warn!("without postgres.url, no other node knows this one's keys or refusals");
        }
        let reports = Reports::open(dir, postgres.clone())?;
        let readers =
            Readers { log: log.clone(), pipeline: pipeline.clone(), capture: capture.clone() };
        let projects = ProjectBook::open(dir, postgres, readers).await?;
        if parts.disk_log.is_none() {
            check_same_topics(&*log, &*store).await?;
        }
        let first_key = projects.admit(config.key.as_deref(), clock.now()).await?;
        let node = Self {
            lanes: Lanes::new(config, &parts, pipeline.clone()),
            watch: Watch::new(log, store, thresholds, clock.clone(), &mut registry),
            queues: Queues::new(config.alerts.queue_after.0, &mut registry),
            queries: Arc::new(super::queries::open(config, &parts, &identity)?),
            roles: config.role.clone(),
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

    pub fn observe_queues(&self) {
        let others = [self.capture.depth(), self.identity.owner.depth(), self.queries.depth()];
        let depths =
            self.parts.log.depths().into_iter().chain(self.pipeline.survey()).chain(others);
        self.queues.observe(depths, Instant::now());
    }

    pub async fn status(&self) -> ServerStatus {
        let own = self.own_report();
        let (refused, others, trouble) = self.reports.merged(self.capture.refusals.by_reason());
        let theirs = others.iter().flat_map(|node| {
            node.problems.iter().map(|Problem { health, message }| Problem {
                health: *health,
                message: format!("On {}: {message}", node.name),
            })
        });
        let known =
            own.problems.iter().cloned().chain(theirs).chain(trouble.map(degraded)).collect();
        let (status, nodes) = (self.watch.check(known).await, [vec![own], others].concat());
        let hot_keys = hottest(nodes.iter().flat_map(|node| node.hot_keys.clone()));
        let forced_overflow =
            self.projects.current().all().iter().flat_map(Project::forced).collect();
        ServerStatus { status, refused, nodes, hot_keys, forced_overflow, version: VERSION.into() }
    }

    /// Saves what this process has counted, and learns what the others have.
    pub async fn report(&self) {
        self.reports.exchange(&self.own_report(), self.capture.refusals.by_reason(), false).await;
    }

    pub async fn sign_off(&self) {
        self.reports.exchange(&self.own_report(), self.capture.refusals.by_reason(), true).await;
    }

    fn own_report(&self) -> NodeReport {
        let refusing = self.parts.log.append_fault().map(|fault| {
            format!(
                "Capture answers 503, because {fault}. Accepted events are safe, but SDKs drop \
                 new ones after a few retries. It recovers by itself once that is mended."
            )
        });
        let refused = self.capture.refusals.by_reason();
        let shortages = [Reason::Overloaded, Reason::TooManyConnections].into_iter();
        let shortages = shortages.filter_map(|reason| refused.get(reason.name()));
        let recent = shortages.filter(|it| self.clock.now().since(it.last_at) < RECENT).map(|it| {
            format!(
                "Capture has answered 503 within the last minute, because {}. SDKs drop events \
                 after a few retries.",
                it.last_detail
            )
        });
        let disorder = self.pipeline.disordered().into_iter().map(|topic| {
            format!("Events of `{topic}` were stored out of order, which is a bug. None is lost.")
        });
        let messages = refusing
            .into_iter()
            .chain(recent)
            .chain(disorder)
            .chain(self.parts.log.problems())
            .chain(self.identity.problems())
            .chain(self.pipeline.pools.problems())
            .chain(self.queues.problems());
        let hitches = self.pipeline.hitches().into_iter().map(describe_hitch);
        let problems = hitches.chain(messages.map(degraded)).collect();
        NodeReport {
            name: self.name.clone(),
            roles: self.roles.clone(),
            version: VERSION.into(),
            identity_partitions: self.identity.owner.held_partitions(),
            hot_keys: self.capture.overflow.hottest(),
            problems,
        }
    }
}

fn degraded(message: String) -> Problem {
    Problem { health: Health::Degraded, message }
}

fn describe_hitch((topic, hitch): (Topic, Hitch)) -> Problem {
    let (health, what) = match hitch {
        Hitch::StoreFails(cause) => (Health::Degraded, format!("The store cannot write: {cause}")),
        Hitch::PersonsFail(cause) => {
            (Health::Degraded, format!("Persons are not changing: {cause}"))
        }
        Hitch::RetriesFail(cause) => {
            (Health::Degraded, format!("Retries cannot be saved: {cause}"))
        }
        Hitch::ConsumerFailed(cause) => (Health::Stalled, format!("A consumer failed: {cause}")),
    };
    let message = format!(
        "{what}. Nothing is lost: events of `{topic}` wait in the log, and Weir keeps trying."
    );
    Problem { health, message }
}
