//! What a stage is, and the runner that retries one that stalls.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep, sleep_until};
use weir_core::erasure::Erasures;
use weir_core::{Loss, Offsets, Topic};

use crate::breakers::Dependency;
use crate::envelope::Envelope;
use crate::metrics::LaneMetrics;
use crate::{Failure, Lane, Pipeline, RETRY_INTERVAL, StallReason};

/// A new version of reference data may take this long to reach a node before that is a fault.
const GRACE: Duration = Duration::from_secs(3);
const GRACE_PAUSE: Duration = Duration::from_millis(50);

/// One step of the pipeline. All consumers share a single instance, built by `Default`.
pub(crate) trait Stage: Default {
    /// What the `wedged` alert says that a lane was doing, if it hangs in this stage.
    const PHASE: &'static str = "processing events";

    /// Processes a batch. It must not reorder records, or change their origins or any canary. After
    /// an error it is called again with the same batch, so it must be idempotent.
    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason>;

    /// The dependency that `process` will call for this batch, so that its success is counted.
    fn dependency(&self, _batch: &[Envelope]) -> Option<Dependency> {
        None
    }

    fn register(&self, _registry: &mut Registry) {}
}

/// What the stages share during one run of their list.
pub(crate) struct Context<'a> {
    pub pipeline: &'a Pipeline,
    pub topic: &'a Topic,
    /// The consumer's settings, or `None` when the audit is reprocessing missing records.
    pub lane: Option<&'a Lane>,
    pub metrics: &'a LaneMetrics,
    /// Offset ranges that the log has lost. Passed, with `unsettled`, to [`weir_store::Batch`].
    pub losses: &'a [Loss],
    pub unsettled: Offsets,
    pub has_refreshed_erasures: Cell<bool>,
    /// The erasures applied to this batch. Held until it is stored, so newer erasures wait for it.
    pub erasures: OnceCell<Arc<Erasures>>,
}

impl<'a> Context<'a> {
    pub fn new(pipeline: &'a Pipeline, topic: &'a Topic, metrics: &'a LaneMetrics) -> Self {
        let (lane, losses, unsettled, has_refreshed_erasures, erasures) = Default::default();
        Self { pipeline, topic, lane, metrics, losses, unsettled, has_refreshed_erasures, erasures }
    }

    /// Retries a stage until it succeeds. Each retry also serves as the circuit breaker's probe.
    pub async fn run<S: Stage>(&self, stage: &S, batch: &mut [Envelope]) -> Result<(), Failure> {
        let (mut dependency, mut stalled_at) = (stage.dependency(batch), None);
        loop {
            self.metrics.heartbeat.beat(S::PHASE);
            let Err(stall) = stage.process(batch, self).await else { break };
            dependency = Dependency::of(&stall);
            self.pause(stall, *stalled_at.get_or_insert_with(Instant::now)).await?;
        }
        if let Some(dependency) = dependency {
            self.pipeline.breakers.succeed(dependency, stalled_at.is_some());
        }
        Ok(())
    }

    async fn pause(&self, stall: StallReason, stalled_at: Instant) -> Result<(), Failure> {
        // At shutdown, a dependency other than the store may be gone for good, so we may give up.
        let may_abandon = match stall {
            StallReason::ReferenceMissing(_) if stalled_at.elapsed() < GRACE => {
                sleep(GRACE_PAUSE).await;
                return Ok(());
            }
            StallReason::ReferenceMissing(_) => true,
            StallReason::StoreFails(_) => false,
            _ => self.lane.is_some_and(|lane| lane.is_shared),
        };
        if may_abandon && self.pipeline.draining.is_cancelled() {
            return Err(Failure::Abandoned);
        } else if self.lane.is_none() {
            return Err(Failure::Stalled(stall));
        }
        let next_attempt = Dependency::of(&stall).map(|it| self.pipeline.breakers.fail(it));
        self.pipeline.set_stall(self.topic, Some(stall));
        sleep_until(next_attempt.unwrap_or(Instant::now() + RETRY_INTERVAL)).await;
        Ok(())
    }
}
