//! Running each job in a task of its own, so that none can delay another.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weir_meta::{Lease, MetaStore};

use crate::health::{Fault, JobHealth};
use crate::heartbeat::{self, HANG_AFTER, Heartbeat};
use crate::job::{Job, OnFailure, Spec};
use crate::leader::{self, Election, RENEW_INTERVAL, Role};

/// How soon a job that needs the lease notices that this node has it.
const LEASE_POLL: Duration = Duration::from_millis(250);

/// The supervisor of the jobs that [`spawn`] starts.
static OF_PROCESS: OnceLock<Arc<Supervisor>> = OnceLock::new();

pub struct Supervisor {
    /// Cancelled when the server begins to stop. From then on a continuous job may end, and is not
    /// restarted. Periodic jobs go on, since draining may depend on them.
    pub stopping: CancellationToken,
    window: Duration,
    jobs: Mutex<BTreeMap<String, Started>>,
    /// The health of each job that [`spawn`] has started.
    spawned: Mutex<Vec<Weak<Mutex<JobHealth>>>>,
    role: watch::Sender<Role>,
    election: OnceLock<Arc<Election>>,
    checks: Family<[(&'static str, String); 1], Counter>,
    restarts: Family<[(&'static str, String); 1], Counter>,
}

#[derive(Clone)]
struct Started {
    health: Arc<Mutex<JobHealth>>,
    /// Cancelled when the job has ended for good.
    ended: CancellationToken,
}

/// Cancels its job when it is dropped.
#[must_use]
pub struct JobHandle(AbortOnDropHandle<()>);

/// Starts a job that belongs to one object, such as a client, and ends with that object. It is
/// supervised like any other, also during a shutdown. A continuous one ends by returning `Ok`.
pub fn spawn(job: Box<dyn Job>) -> JobHandle {
    let unreported = || Supervisor::new(Duration::ZERO, &mut Registry::default());
    let supervisor = OF_PROCESS.get_or_init(unreported);
    let health = Arc::new(Mutex::new(JobHealth::new(job.spec())));
    let mut spawned = supervisor.spawned.lock();
    spawned.retain(|it| it.strong_count() > 0);
    spawned.push(Arc::downgrade(&health));
    let supervise = supervisor.clone().supervise(job.into(), health, true);
    JobHandle(AbortOnDropHandle::new(tokio::spawn(supervise)))
}

impl JobHandle {
    /// Waits until a continuous job has returned `Ok`.
    pub async fn join(self) -> Result<()> {
        Ok(self.0.await?)
    }
}

enum Ending {
    Returned(Result<()>),
    Panicked,
    Hung,
    LeaseLost,
}

impl Supervisor {
    /// `window` is how long health reports a job's crash, and how overdue a health check may be.
    pub fn new(window: Duration, registry: &mut Registry) -> Arc<Self> {
        let (checks, restarts) = (Family::default(), Family::default());
        let help = "Rounds that each checker has finished; must grow";
        registry.register("checks", help, checks.clone());
        let help = "Restarts of a job that panicked, hung or ended";
        registry.register("job_restarts", help, restarts.clone());
        let (stopping, jobs, spawned, role, election) = Default::default();
        Arc::new(Self { stopping, window, jobs, spawned, role, election, checks, restarts })
    }

    /// Makes this the supervisor of the jobs that [`spawn`] starts. Call it before the first one.
    pub fn adopt_spawned_jobs(self: &Arc<Self>) {
        assert!(OF_PROCESS.set(self.clone()).is_ok(), "a job was spawned that health cannot see");
    }

    /// Starts a job, unless one of its name has been started.
    pub fn start(self: &Arc<Self>, job: Box<dyn Job>) {
        let spec = job.spec();
        self.jobs.lock().entry(spec.name.clone()).or_insert_with(|| {
            let health = Arc::new(Mutex::new(JobHealth::new(spec)));
            let (supervise, ended) = (
                self.clone().supervise(job.into(), health.clone(), false),
                CancellationToken::new(),
            );
            let on_end = ended.clone().drop_guard();
            tokio::spawn(async {
                supervise.await;
                drop(on_end);
            });
            Started { health, ended }
        });
    }

    /// Makes this node compete for the leader's lease. A restart under the same `holder` gets the
    /// lease back at once.
    pub fn stand_for_leader(self: &Arc<Self>, store: Arc<dyn MetaStore>, holder: String) {
        let (holder, role) = (Some(holder).into(), self.role.clone());
        let election = self.election.get_or_init(|| Arc::new(Election { store, holder, role }));
        let spec = Spec::every(RENEW_INTERVAL, "holding the leader's lease").logs_failures();
        self.start(spec.runs(election, |it| async move { it.campaign().await }));
    }

    /// Lets the jobs that need the lease run without one.
    pub fn lead_alone(&self) {
        self.role.send_replace(Role::Alone);
    }

    /// Cancels the jobs that need the lease, and releases the lease for another node to take.
    pub async fn resign(&self) -> Result<()> {
        let Some(election) = self.election.get() else { return Ok(()) };
        election.resign().await
    }

    /// After [`Self::stopping`], waits for the continuous jobs whose names begin with `prefix`.
    pub async fn join(&self, prefix: &str) {
        let jobs = self.jobs.lock().clone();
        for (_, job) in jobs.iter().filter(|(name, _)| name.starts_with(prefix)) {
            job.ended.cancelled().await;
        }
    }

    pub fn faults(&self) -> Vec<Fault> {
        let mut all = Vec::from_iter(self.jobs.lock().values().map(|it| it.health.clone()));
        all.extend(self.spawned.lock().iter().filter_map(Weak::upgrade));
        let faults = all.iter().filter_map(|it| it.lock().fault(self.window));
        // Objects of one kind spawn jobs of one name.
        BTreeMap::from_iter(faults.map(|it| (it.job.clone(), it))).into_values().collect()
    }

    async fn supervise(
        self: Arc<Self>,
        job: Arc<dyn Job>,
        health: Arc<Mutex<JobHealth>>,
        is_spawned: bool,
    ) {
        let (spec, mut hang_after) = (job.spec(), HANG_AFTER);
        let is_checker = spec.on_failure == OnFailure::MarkUnknown;
        let checks =
            is_checker.then(|| self.checks.get_or_create_owned(&[("checker", spec.name.clone())]));
        loop {
            let started = Instant::now();
            let fence = if spec.needs_lease { self.role.borrow().fence() } else { Some(None) };
            let ending = match fence {
                Some(lease) => self.run_once(&job, lease, hang_after, &health).await,
                None => Ending::LeaseLost,
            };
            let is_done = matches!(ending, Ending::Returned(Ok(())));
            let may_end = if is_spawned { is_done } else { self.stopping.is_cancelled() };
            if spec.interval.is_none() && may_end {
                return;
            }
            let crash = |cause: String| {
                tracing::error!(job = spec.name, cause, "a job is restarted");
                self.restarts.get_or_create(&[("name", spec.name.clone())]).inc();
                health.lock().crash = Some((Some(Instant::now()), cause.clone()));
                Err(cause)
            };
            let is_skipped = matches!(ending, Ending::LeaseLost);
            let result = match ending {
                Ending::Returned(Ok(())) if spec.interval.is_none() => crash("it ended".into()),
                Ending::Returned(result) => result.map_err(|error| format!("{error:#}")),
                Ending::Panicked => {
                    crash("it panicked, which is a bug. The server's log has details".into())
                }
                Ending::Hung => {
                    // Doubling the limit lets a run that is only slow finish in the end.
                    hang_after = hang_after.saturating_mul(2);
                    crash("it hung".into())
                }
                Ending::LeaseLost => {
                    job.skip();
                    Ok(())
                }
            };
            if result.is_ok() {
                hang_after = HANG_AFTER.max((2 * started.elapsed()).min(hang_after));
                checks.iter().for_each(|it| _ = it.inc());
            }
            let pause = health.lock().record(result, started..Instant::now());
            sleep(if is_skipped { LEASE_POLL } else { pause }).await;
        }
    }

    async fn run_once(
        &self,
        job: &Arc<dyn Job>,
        lease: Option<Lease>,
        hang_after: Duration,
        health: &Mutex<JobHealth>,
    ) -> Ending {
        let (job, heartbeat) = (job.clone(), Arc::<Heartbeat>::default());
        let run = Lease::fence(lease, async move { job.run().await });
        let mut task =
            AbortOnDropHandle::new(tokio::spawn(heartbeat::CURRENT.scope(heartbeat.clone(), run)));
        let lease_lost = async {
            let Some(lease) = lease else { return pending().await };
            leader::lost(self.role.subscribe(), lease).await
        };
        let mut ending = tokio::select! {
            biased;
            joined = &mut task => return joined.map_or(Ending::Panicked, Ending::Returned),
            () = heartbeat.silent_for(hang_after) => Ending::Hung,
            () = lease_lost => Ending::LeaseLost,
        };
        // Abort the run and wait for it to end. A run blocked in a system call stops only when the
        // call returns, and starting a second run meanwhile would block another thread.
        task.abort();
        if tokio::time::timeout(HANG_AFTER / 10, &mut task).await.is_err() {
            if matches!(ending, Ending::LeaseLost) {
                tokio::select! {
                    biased;
                    _ = &mut task => return ending,
                    () = heartbeat.silent_for(hang_after) => ending = Ending::Hung,
                }
            }
            health.lock().crash =
                Some((None, "it hangs in a call that cannot be cancelled".into()));
            drop(task.await);
        }
        ending
    }
}
