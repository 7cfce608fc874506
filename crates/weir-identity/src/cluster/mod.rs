//! Cluster membership through etcd, and moving partitions of persons between nodes (handoff).
//!
//! While etcd is down, owners keep their partitions and ask the changelog before every reply
//! whether they have been fenced. No partition moves until etcd is back.

mod coordinator;
mod etcd;
mod plan;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weir_runtime::{Spec, Supervisor, heartbeat, long_step};

pub use self::coordinator::{Coordinator, Entry};
pub use self::etcd::Etcd;
pub use self::plan::{Member, MemberId, Members, Plan, Rank};
use crate::remote::{Network, Peer};
use crate::{Error, Lease, Owner, Route, Router};

const JOB: &str = "taking part in the cluster of persons";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const HANDOFF_POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A partition handoff that stays in one phase for this long is reported as a health problem.
const SLOW_PHASE: Duration = Duration::from_secs(30);
/// A node gives its partitions up after this long without Kafka. One failed append must not move them.
const CUT_OFF_AFTER: Duration = Duration::from_secs(6);

pub struct MemberOptions {
    /// Names the cluster in etcd: nodes that use the same changelog form one cluster.
    pub changelog_id: String,
    pub url: String,
    pub token: String,
    pub rank: Rank,
    pub lease: Duration,
    /// Whether this node can write to Kafka now.
    pub reaches_kafka: Box<dyn Fn() -> bool + Send + Sync>,
}

pub struct Membership {
    etcd: Box<dyn Coordinator>,
    prefix: String,
    options: MemberOptions,
    owner: Arc<Owner>,
    router: Arc<Router>,
    peers: Arc<dyn Network>,
    supervisor: Arc<Supervisor>,
    view: Mutex<Option<View>>,
    failure: Mutex<Option<Error>>,
    cut_off_since: Mutex<Option<Instant>>,
    leaving: CancellationToken,
    left: CancellationToken,
}

/// The cluster's state at the last read of etcd.
#[derive(Clone)]
pub struct View {
    pub members: Members,
    pub plan: Plan,
    revision: i64,
    /// When this plan was first seen.
    since: Instant,
}

impl Membership {
    /// Starts the job that keeps this node a member until [`Self::leave`], even during a shutdown.
    pub fn join(
        etcd: impl Coordinator + 'static,
        peers: Arc<dyn Network>,
        options: MemberOptions,
        owner: Arc<Owner>,
        router: Arc<Router>,
        supervisor: &Arc<Supervisor>,
    ) -> Arc<Self> {
        owner.set_lease(Lease::Until(Instant::now()));
        let membership = Arc::new(Self {
            prefix: format!("/weir/{}/{}/", options.changelog_id, owner.partitions()),
            peers,
            supervisor: supervisor.clone(),
            view: Mutex::default(),
            failure: Mutex::default(),
            cut_off_since: Mutex::default(),
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
            etcd: Box::new(etcd),
            options,
            owner,
            router,
        });
        supervisor.start(Spec::continuous(JOB).runs(&membership, Self::run));
        membership
    }

    pub fn view(&self) -> Option<View> {
        self.view.lock().clone()
    }

    /// Leaves the cluster. Returns once this node's partitions are handed over.
    pub async fn leave(&self) {
        self.leaving.cancel();
        // Also stop waiting if the job ends: after a crash in shutdown, it never signals `left`.
        self.left.run_until_cancelled(self.supervisor.join(JOB)).await;
    }

    pub fn problems(&self) -> Vec<String> {
        if let Some(cause) = &*self.failure.lock() {
            return vec![format!(
                "This node is out of touch with {cause}. Owners of persons keep working, and none \
                 can be replaced until that is fixed."
            )];
        }
        let Some(View { members, plan, since, .. }) = self.view() else { return Vec::new() };
        let handoff = plan.handoff.filter(|_| since.elapsed() >= SLOW_PHASE);
        let slow = members.values().filter(|member| member.acknowledged != plan.epoch);
        let slow = Vec::from_iter(slow.map(|member| &*member.url)).join(", ");
        Vec::from_iter(handoff.map(|handoff| {
            format!(
                "A handoff of persons waits for {slow} in phase {:?}. Nothing is lost: events \
                 wait in the log. If that node cannot be fixed, stop it.",
                handoff.phase
            )
        }))
    }

    async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        // Release any partitions that a cancelled run still holds: they may have new owners.
        self.release_partitions().await;
        while !self.leaving.is_cancelled() {
            heartbeat();
            let asked_at = Instant::now();
            let Some((id, time)) = self.track(self.etcd.grant(self.options.lease).await) else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            self.extend_lease(asked_at, time);
            // Renewal has its own task, so that a slow drain cannot make the lease expire.
            let renewing = tokio::spawn(self.clone().renew_until_lost(id, time));
            let renewing = AbortOnDropHandle::new(renewing);
            while !renewing.is_finished() {
                heartbeat();
                let view = self.track(self.apply_plan(id).await);
                if self.leaving.is_cancelled() && !view.as_ref().is_some_and(|it| it.involves(id)) {
                    break;
                }
                let is_moving = view.is_some_and(|plan| plan.handoff.is_some());
                sleep(if is_moving { HANDOFF_POLL_INTERVAL } else { POLL_INTERVAL }).await;
            }
            drop(renewing);
            self.release_partitions().await;
            if self.leaving.is_cancelled() {
                self.track(self.etcd.revoke(id).await);
            }
        }
        self.left.cancel();
        // The supervisor counts a continuous job that ends before the shutdown as a crash.
        let _idle = long_step(Duration::MAX);
        self.supervisor.stopping.cancelled().await;
        Ok(())
    }

    async fn release_partitions(&self) {
        self.router.set_routes(vec![Route::Nobody; self.owner.partitions() as usize]);
        self.owner.hold(BTreeSet::new()).await;
    }

    async fn renew_until_lost(self: Arc<Self>, id: MemberId, time: Duration) {
        loop {
            sleep((time / 5).min(Duration::from_secs(1))).await;
            let asked_at = Instant::now();
            match self.etcd.renew(id).await {
                Ok(true) => self.extend_lease(asked_at, time),
                Ok(false) => return tracing::warn!("the lease in etcd ran out; joining again"),
                Err(cause) => tracing::debug!(%cause, "the lease was not renewed"),
            }
        }
    }

    /// Trusts the lease for 4/5 of `time`, counted from the request. The rest covers clock drift.
    fn extend_lease(&self, asked_at: Instant, time: Duration) {
        self.owner.set_lease(Lease::Until(asked_at + time * 4 / 5));
    }

    /// Applies the current plan, acknowledges it, and proposes the next plan if one is due.
    async fn apply_plan(&self, id: MemberId) -> Result<Plan, Error> {
        let View { mut members, plan, revision, .. } = self.read_view().await?;
        let partitions = 0..self.owner.partitions();
        let route = |partition| match plan.owners.get(&partition) {
            _ if plan.is_stashed(partition) => Route::Stashed,
            Some(owner) if *owner == id => Route::Local,
            owner => owner.and_then(|owner| members.get(owner)).map_or(Route::Nobody, |it| {
                let (url, token) = (it.url.clone(), it.token.clone());
                Route::Remote(Peer { network: self.peers.clone(), url, token })
            }),
        };
        self.router.set_routes(partitions.clone().map(route).collect());
        let held = BTreeSet::from_iter(partitions.filter(|it| plan.holder(*it) == Some(id)));
        let is_taking_over = plan.is_warming() && held.iter().any(|it| plan.is_stashed(*it));
        self.owner.hold(held).await;

        let is_leaving = self.leaving.is_cancelled();
        let rank = if is_leaving { Rank::Router } else { self.rank() };
        // A node that is leaving or cut off never gets warm, and must not hold up the next plan.
        let is_done = !is_taking_over || is_leaving || rank == Rank::CutOff || self.owner.is_warm();
        let me = Member {
            url: self.options.url.clone(),
            token: self.options.token.clone(),
            rank,
            acknowledged: if is_done { plan.epoch } else { plan.epoch - 1 },
        };
        if members.get(&id) != Some(&me) {
            self.etcd.put(&format!("{}members/{id}", self.prefix), &json!(me), id).await?;
            members.insert(id, me);
        }
        let Some(next) = plan.next(&members, self.owner.partitions()) else { return Ok(plan) };
        self.etcd.replace(&format!("{}plan", self.prefix), &json!(next), revision).await?;
        Ok(next)
    }

    /// An owner that cannot write its changelog would stall every node that calls it.
    fn rank(&self) -> Rank {
        let since = &mut *self.cut_off_since.lock();
        *since = (!(self.options.reaches_kafka)()).then(|| since.unwrap_or_else(Instant::now));
        match since.is_some_and(|it| it.elapsed() >= CUT_OFF_AFTER) {
            true => self.options.rank.min(Rank::CutOff),
            false => self.options.rank,
        }
    }

    async fn read_view(&self) -> Result<View, Error> {
        let (members, plan, since) = (Members::new(), Plan::default(), Instant::now());
        let mut view = View { members, plan, revision: 0, since };
        for entry in self.etcd.list(&self.prefix).await? {
            let foreign =
                |_| Error::Unavailable(format!("etcd, whose {} is not Weir's", entry.key));
            let name = entry.key.strip_prefix(&self.prefix).unwrap_or_default();
            if name == "plan" {
                view.plan = serde_json::from_slice(&entry.value).map_err(foreign)?;
                view.revision = entry.revision;
            } else if let Some(Ok(id)) = name.strip_prefix("members/").map(str::parse) {
                view.members.insert(id, serde_json::from_slice(&entry.value).map_err(foreign)?);
            }
        }
        let mut known = self.view.lock();
        match &*known {
            Some(known) if known.revision == view.revision => view.since = known.since,
            _ => {
                let phase = view.plan.handoff.as_ref().map(|handoff| handoff.phase);
                tracing::debug!(epoch = view.plan.epoch, ?phase, "a new plan for persons");
            }
        }
        Ok(known.insert(view).clone())
    }

    /// Keeps the error for health, and logs only when etcd goes down or comes back.
    fn track<T>(&self, result: Result<T, Error>) -> Option<T> {
        let before = std::mem::replace(&mut *self.failure.lock(), result.as_ref().err().cloned());
        match (&result, before) {
            (Err(cause), None) => tracing::error!(%cause, "out of touch with etcd"),
            (Ok(_), Some(_)) => tracing::info!("in touch with etcd again"),
            _ => {}
        }
        result.ok()
    }
}
