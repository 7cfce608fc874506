//! Whether events are moving, and whether all are accounted for. Internal to Weir, with no
//! stable API.

mod judge;
mod metrics;
mod queues;
mod status;
mod trends;

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use weir_core::{Clock, Frontier};
use weir_log::Log;
use weir_store::{Store, StoreError};

pub use self::judge::Thresholds;
use self::judge::{Judge, Sample, committed, is_past};
use self::metrics::Metrics;
pub use self::queues::Queues;
pub use self::status::{Accounting, Health, Problem, Skew, Status, TopicStatus, grouped};

/// Status must answer most of all when the log or the store does not.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A sample, and when it was begun.
type Latest = (Instant, Result<Sample, String>);

pub struct Watch {
    log: Arc<dyn Log>,
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    /// Held through each sample, so that the judge sees them in order.
    judge: Mutex<(Judge, Option<Latest>)>,
    to_seal: Mutex<Frontier>,
    metrics: Metrics,
}

impl Watch {
    pub fn new(
        log: Arc<dyn Log>,
        store: Arc<dyn Store>,
        thresholds: Thresholds,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Self {
        Self {
            log,
            store,
            clock,
            judge: Mutex::new((Judge::new(thresholds), None)),
            to_seal: Mutex::default(),
            metrics: Metrics::register(registry),
        }
    }

    /// Asks the log and the store afresh, so no answer is ever an old one. `known` is what
    /// other parts know to be wrong. Call it every second or so, for a stall to be timed.
    pub async fn check(&self, known: Vec<Problem>) -> Status {
        let asked_at = Instant::now();
        let (judge, latest) = &mut *self.judge.lock().await;
        // All who waited for one sample share the next, or a slow store would queue them up.
        let sample = match latest {
            Some((begun_at, sample)) if *begun_at >= asked_at => sample.clone(),
            _ => latest.insert((Instant::now(), self.sample().await)).1.clone(),
        };
        let before = judge.health();
        let status = judge.judge(sample, known, Instant::now(), self.clock.now());
        if before.unwrap_or(Health::Ok) != status.health {
            let problems = Vec::from_iter(status.problems.iter().map(|problem| &problem.message));
            tracing::warn!(health = status.health.name(), ?problems, "health has changed");
        }
        self.metrics.set(&status);
        status
    }

    /// Seals what was committed at the previous call. By then every insert that could still
    /// change which copy of an event survives has ended.
    pub async fn seal(&self) -> Result<(), StoreError> {
        let positions =
            self.log.positions().await.map_err(|it| StoreError::Remote(it.to_string()))?;
        let earlier = std::mem::replace(&mut *self.to_seal.lock().await, committed(&positions));
        self.store.seal(&earlier).await
    }

    async fn sample(&self) -> Result<Sample, String> {
        let mut positions = in_time(self.log.positions()).await?;
        let tally = in_time(self.store.tally(&committed(&positions))).await;
        // The store may have moved on meanwhile, and would seem to hold more than was accepted.
        if tally.as_ref().is_ok_and(|tally| is_past(tally, &positions)) {
            positions = in_time(self.log.positions()).await?;
        }
        Ok(Sample { tally, positions })
    }
}

async fn in_time<T>(question: impl Future<Output = Result<T, impl ToString>>) -> Result<T, String> {
    let answer = tokio::time::timeout(SAMPLE_TIMEOUT, question).await;
    answer
        .map_err(|_| format!("no answer in {SAMPLE_TIMEOUT:?}"))?
        .map_err(|error| error.to_string())
}
