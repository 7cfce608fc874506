//! What a server knows about its own state, and about that of the other nodes.

use std::collections::BTreeMap;
use std::time::Instant;

use weir_capture::{Project, Refused, hottest};
use weir_core::words::roughly;
use weir_watch::{Alert, Problem};

use super::Node;
use crate::api::{NodeReport, ServerStatus, StoreKind};
use crate::config::Role;
use crate::server::reports::Roster;

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Node {
    pub fn observe_queues(&self) {
        let others = [self.capture.depth(), self.identity.owner.depth(), self.queries.depth()];
        let depths = self
            .parts
            .log
            .depths()
            .into_iter()
            .chain(self.pipeline.survey())
            .chain(others)
            .chain(self.outbox_depths())
            .chain(self.disk_depth());
        self.queues.observe(depths, Instant::now());
        self.ratios.observe(self.pipeline.attempts(), Instant::now());
    }

    pub async fn status(&self) -> ServerStatus {
        let (refused, nodes, known) = self.reported();
        let pipelines = nodes.iter().filter(|it| it.roles.contains(&Role::Pipeline)).count();
        let status = self.watch.check(known.clone(), pipelines).await;
        *self.judged.lock() =
            status.problems.iter().filter(|it| !known.contains(it)).cloned().collect();
        let hot_keys = hottest(nodes.iter().flat_map(|node| node.hot_keys.clone()));
        let forced_overflow =
            self.projects.current().all().iter().flat_map(Project::forced).collect();
        let (catalog, windows) =
            (self.catalog_notes.lock().clone().unwrap_or_default(), self.window_notes(&nodes));
        ServerStatus {
            status,
            catalog,
            windows,
            refused,
            nodes,
            hot_keys,
            forced_overflow,
            upstreams: self.upstreams(),
            queues: self.queues.all(),
            store: if self.parts.clickhouse.is_some() {
                StoreKind::ClickHouse
            } else {
                StoreKind::Embedded
            },
            warnings: self.flag_warnings(),
            exposed_keys: self.projects.exposed_key_notes(),
            version: VERSION.into(),
        }
    }

    /// Never waits for a check, which may be what hangs.
    pub fn latest_problems(&self) -> Vec<Problem> {
        [self.reported().2, self.judged.lock().clone()].concat()
    }

    /// Of the nodes that `can` do something that one should, the first by name does. A node that
    /// is cut off takes itself for the first, so this is for what is better done twice than never.
    pub fn is_first(&self, can: impl Fn(&NodeReport) -> bool) -> bool {
        !self.reports.roster().present.iter().any(|it| can(it) && it.name < self.name)
    }

    /// Whether it runs the leader's jobs.
    pub fn is_first_pipeline(&self) -> bool {
        self.roster_of_leader().is_some()
    }

    /// `None` unless this node leads.
    pub fn roster_of_leader(&self) -> Option<Roster> {
        let roster = self.reports.roster();
        let is_pipeline = |it: &NodeReport| it.roles.contains(&Role::Pipeline);
        let leads = match self.has_peers() {
            true => roster.is_led_by(&self.name, is_pipeline),
            false => self.is_first(is_pipeline),
        };
        leads.then_some(roster)
    }

    /// Whether other nodes may share its log, its store and PostgreSQL.
    pub fn has_peers(&self) -> bool {
        self.parts.disk_log.is_none()
            && self.parts.clickhouse.is_some()
            && self.erasures.is_shared()
    }

    /// Of all nodes and runs.
    pub fn refused(&self) -> BTreeMap<String, Refused> {
        self.reports
            .merged(self.capture.refusals.by_reason())
            .0
            .into_iter()
            .filter(|(name, _)| !name.contains('/'))
            .collect()
    }

    /// Likewise, and of what is no refusal.
    pub fn tallies(&self) -> BTreeMap<String, Refused> {
        self.reports
            .merged(self.capture.tallies.all())
            .0
            .into_iter()
            .filter(|(name, _)| name.contains('/'))
            .collect()
    }

    fn own_counts(&self) -> BTreeMap<String, Refused> {
        self.capture.refusals.by_reason().into_iter().chain(self.capture.tallies.all()).collect()
    }

    /// The refusals, the nodes with this one first, and their problems.
    fn reported(&self) -> (BTreeMap<String, Refused>, Vec<NodeReport>, Vec<Problem>) {
        let (refused, (_, Roster { present: others, missing, .. }, trouble)) =
            (self.refused(), self.reports.merged(BTreeMap::new()));
        let theirs = others.iter().flat_map(|node| {
            node.problems.iter().map(|problem| Problem {
                subject: format!("{} on {}", problem.subject, node.name).trim_start().into(),
                message: format!("On {}: {}", node.name, problem.message),
                ..*problem
            })
        });
        let (own, trouble) = (self.own_report(), trouble.map(|it| Alert::ReportsFault.because(it)));
        let missing = missing.iter().map(|(NodeReport { name, .. }, silence)| {
            let message = format!(
                "The node {name} is missing: it has not reported for {}. It has died or is cut off \
                 from PostgreSQL, so its problems do not show here. Bring it back or, if it is gone \
                 for good, run `weir node forget {name}`.",
                roughly(*silence)
            );
            Alert::ReportsFault.about(name, message)
        });
        let known =
            own.problems.iter().cloned().chain(theirs).chain(trouble).chain(missing).collect();
        (refused, [vec![own], others].concat(), known)
    }

    /// Saves what this process has counted, and learns what the others have. Returns whether that
    /// has worked. Status reports it if not.
    pub async fn report(&self) -> bool {
        self.reports.exchange(&self.own_report(), self.own_counts(), false).await
    }

    pub async fn sign_off(&self) {
        self.reports.exchange(&self.own_report(), self.own_counts(), true).await;
    }

    fn own_report(&self) -> NodeReport {
        NodeReport {
            name: self.name.clone(),
            roles: self.roles.clone(),
            capture_url: self.capture_url.clone(),
            version: VERSION.into(),
            identity_partitions: self.identity.owner.held_partitions(),
            hot_keys: self.capture.overflow.hottest(),
            has_webhook: self.alerting.has_webhook(),
            delays: self
                .pipeline
                .observers
                .as_ref()
                .map(|it| it.lateness.delays(self.clock.now()))
                .unwrap_or_default(),
            windows_wait_for: self.closer.waits_for.lock().as_ref().map(ToString::to_string),
            erasures: self.erasures.count_obeyed(),
            problems: self.own_problems(),
        }
    }
}
