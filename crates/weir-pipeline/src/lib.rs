//! From the log to the store. Internal to Weir, with no stable API.
//!
//! Invariants:
//! - An offset is committed only after the store has made its record durable.
//! - An event reaches the store only after its person has changed as it asks.
//! - What is read under an erasure that covers it reaches no worker, person or table.
//! - Rules see an event after it has been enriched, before any worker does, and again if a worker
//!   has changed it.
//! - An import, a replay or a repair is written only under erasures that were read after it was.
//! - An event that is put off is durable in a retry topic before its offset counts as done.
//! - A record that cannot be read is quarantined. A store or an owner of persons that fails
//!   pauses the lane, and quarantines nothing.
//! - A consumer that fails starts again from its last commit, and never stops capture.

mod attempts;
mod breakers;
pub mod catalog;
mod consume;
mod enrich;
mod heartbeat;
mod held;
mod lateness;
mod metrics;
mod order;
mod pools;
mod repair;
mod stage;
mod stragglers;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use weir_consume::BatchLimits;
use weir_core::erasure::InForce;
use weir_core::{Clock, Depth, Purpose, Topic};
use weir_identity::Persons;
use weir_log::Log;
use weir_reference::Library;
use weir_store::StoreWriter;
use weir_transform::Rules;

use self::breakers::Breakers;
use self::catalog::Catalog;
use self::consume::{Consumption, Failure};
pub use self::lateness::{Delays, Lateness};
use self::metrics::Metrics;
pub use self::pools::{Pool, PoolSettings, Pools};
pub use self::stage::StageOptions;
pub use self::stragglers::{LEAST_SLACK, Stragglers};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// One topic, and how its records are gathered.
#[derive(Clone, Debug)]
pub struct Lane {
    pub topic: Topic,
    pub limits: BatchLimits,
    /// Other processes append to the topic and take over its partitions, so it is never drained.
    pub is_shared: bool,
}

/// Why a lane is not moving.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StallReason {
    /// The batch at hand is being tried again.
    #[error("The store cannot write: {0}")]
    StoreFails(String),
    /// Likewise.
    #[error("Persons are not changing: {0}")]
    PersonsFail(String),
    /// Likewise.
    #[error("Retries cannot be saved: {0}")]
    RetriesFail(String),
    /// Likewise.
    #[error("Reference data is missing: {0}")]
    ReferenceMissing(String),
    /// Likewise.
    #[error(
        "Erasures cannot be read, and an import or a replay could bring back who was erased: {0}"
    )]
    ErasuresUnknown(String),
    /// The consumer was dropped, and a new one has yet to get anywhere.
    #[error("A consumer failed: {0}")]
    ConsumerFailed(String),
}

/// Puts the erasures in force that other nodes have ordered by now.
pub type RefreshErasures = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// What is done to events before they are stored.
pub struct Transforms {
    pub erasures: InForce,
    pub library: Arc<Library>,
    pub rules: Rules,
    pub pools: Pools,
    pub stage_options: StageOptions,
}

/// What is shown each event as it is stored.
pub struct Observers {
    pub catalog: Catalog,
    pub lateness: Lateness,
    pub stragglers: Stragglers,
}

pub struct Pipeline {
    pub library: Arc<Library>,
    /// `None` in a process that runs no lanes.
    pub observers: Option<Observers>,
    pub pools: Pools,
    pub rules: Rules,
    erasures: InForce,
    refresh_erasures: OnceLock<RefreshErasures>,
    stage_options: StageOptions,
    breakers: Breakers,
    log: Arc<dyn Log>,
    persons: Arc<Persons>,
    store: Arc<dyn StoreWriter>,
    clock: Arc<dyn Clock>,
    metrics: Metrics,
    stalls: Mutex<BTreeMap<Topic, StallReason>>,
    draining: CancellationToken,
}

impl Pipeline {
    pub fn new(
        log: Arc<dyn Log>,
        persons: Arc<Persons>,
        store: Arc<dyn StoreWriter>,
        Transforms { erasures, library, rules, pools, stage_options }: Transforms,
        observers: Option<Observers>,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Self {
        let (metrics, draining) = (Metrics::register(registry), CancellationToken::new());
        let (breakers, stalls) = (Breakers::new(&metrics), Mutex::default());
        Self {
            library,
            observers,
            pools,
            rules,
            erasures,
            refresh_erasures: OnceLock::new(),
            stage_options,
            breakers,
            log,
            persons,
            store,
            clock,
            metrics,
            stalls,
            draining,
        }
    }

    /// For a node of a cluster, before it starts a lane.
    pub fn share_erasures(&self, refresh: RefreshErasures) {
        self.refresh_erasures.get_or_init(|| refresh);
    }

    /// Runs a lane on a thread of its own, since it is mostly decompression and encoding.
    pub fn start(self: &Arc<Self>, lane: Lane) -> io::Result<JoinHandle<()>> {
        let (pipeline, runtime) = (self.clone(), Handle::current());
        let thread = thread::Builder::new().name(format!("lane-{}", lane.topic));
        thread.spawn(move || runtime.block_on(pipeline.run(&lane)))
    }

    /// Returns when the lane is drained.
    pub async fn run(&self, lane: &Lane) {
        while let Some(cause) = failure_of(Consumption::run(self, lane)).await {
            self.metrics.of(&lane.topic).consumer_failures.inc();
            self.set_stall(&lane.topic, Some(StallReason::ConsumerFailed(cause)));
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Runs the catalog's second pass, until the lanes are drained.
    pub fn start_catalog(self: &Arc<Self>) -> io::Result<JoinHandle<()>> {
        let (pipeline, runtime) = (self.clone(), Handle::current());
        thread::Builder::new().name("catalog".into()).spawn(move || {
            if let Some(Observers { catalog, .. }) = &pipeline.observers {
                catalog.run_second_pass(&runtime, &pipeline.draining);
            }
        })
    }

    /// Makes every lane end once it has stored all that the log holds or, if that is shared or
    /// has workers, all that it can of what it has read.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// The topics of which a record has reached the store behind a later one of its key.
    pub fn disordered(&self) -> Vec<Topic> {
        self.metrics.disordered()
    }

    /// The queues before the workers and the catalog. Also brings the metrics of pools up to date.
    pub fn survey(&self) -> Vec<Depth> {
        let StageOptions { concurrency, queue_bytes, .. } = &self.stage_options;
        self.metrics.survey(&self.pools.all(), *concurrency.start());
        let advice = "Events then wait in the log, and nothing is lost. Add workers, or make them \
                      faster";
        let depths = self.metrics.queued_bytes().into_iter().map(|(topic, held)| Depth {
            queue: format!("workers:{topic}"),
            advice: (topic.purpose() == Purpose::Events).then_some(advice),
            capacity: *queue_bytes as u64,
            held,
        });
        depths.chain(self.observers.iter().flat_map(|it| it.catalog.depths())).collect()
    }

    /// For each lane, the time since its last sign of life, and what it was about to do.
    pub fn silences(&self) -> Vec<(Topic, (Duration, &'static str))> {
        self.metrics.silences()
    }

    /// For each dependency, how many calls have worked and how many have failed.
    pub fn attempts(&self) -> Vec<(String, u64, u64)> {
        self.metrics.attempts.totals()
    }

    pub fn stalls(&self) -> BTreeMap<Topic, StallReason> {
        self.stalls.lock().clone()
    }

    /// Logs the change and not the state, so a long outage is two lines.
    fn set_stall(&self, topic: &Topic, stall: Option<StallReason>) {
        let mut stalls = self.stalls.lock();
        match stall {
            Some(stall) => {
                if stalls.insert(topic.clone(), stall.clone()).is_none() {
                    tracing::error!(%topic, ?stall, "events are not reaching the store");
                }
            }
            None => {
                if stalls.remove(topic).is_some() {
                    tracing::info!(%topic, "events are reaching the store again");
                }
            }
        }
    }
}

async fn failure_of(consume: impl Future<Output = Result<(), Failure>>) -> Option<String> {
    match AssertUnwindSafe(consume).catch_unwind().await {
        Ok(result) => result.err().map(|error| error.to_string()),
        Err(_) => Some("it panicked, and the server's log has the details".into()),
    }
}
