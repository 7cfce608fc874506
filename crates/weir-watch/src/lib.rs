//! Whether events are moving, and whether all are accounted for. Internal to Weir, with no
//! stable API.

mod judge;
mod metrics;
mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use weir_core::Clock;
use weir_log::Log;
use weir_store::Store;

use self::judge::{Judge, Sample};
use self::metrics::Metrics;
pub use self::status::{Accounting, Health, Problem, Status, TopicStatus, grouped};

/// Status must answer most of all when the log or the store does not.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Watch {
    log: Arc<dyn Log>,
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    /// Held through each sample, so that the judge sees them in order.
    judge: Mutex<Judge>,
    metrics: Metrics,
}

impl Watch {
    pub fn new(
        log: Arc<dyn Log>,
        store: Arc<dyn Store>,
        clock: Arc<dyn Clock>,
        registry: &mut Registry,
    ) -> Self {
        Self { log, store, clock, judge: Mutex::default(), metrics: Metrics::register(registry) }
    }

    /// Asks the log and the store afresh, so no answer is ever an old one. `known` is what
    /// other parts know to be wrong. Call it every second or so, for a stall to be timed.
    pub async fn check(&self, known: Vec<Problem>) -> Status {
        let mut judge = self.judge.lock().await;
        let sample = tokio::time::timeout(SAMPLE_TIMEOUT, self.sample()).await;
        let sample = sample.unwrap_or_else(|_| Err(format!("no answer in {SAMPLE_TIMEOUT:?}")));
        let before = judge.health();
        let status = judge.judge(sample, known, Instant::now(), self.clock.now());
        if before.unwrap_or(Health::Ok) != status.health {
            let problems = Vec::from_iter(status.problems.iter().map(|problem| &problem.message));
            tracing::warn!(health = status.health.name(), ?problems, "health has changed");
        }
        self.metrics.set(&status);
        status
    }

    /// The store goes first: the log only grows, so it then covers all that the store has seen.
    async fn sample(&self) -> Result<Sample, String> {
        let tally = self.store.tally().await.map_err(|error| format!("the store: {error}"))?;
        let positions = self.log.positions().await.map_err(|error| format!("the log: {error}"))?;
        let append_fault = self.log.append_fault().map(|fault| fault.to_string());
        Ok(Sample { tally, positions, append_fault })
    }
}
