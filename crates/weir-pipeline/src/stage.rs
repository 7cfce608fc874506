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

/// One step of the pipeline. All lanes share one value, which is made by `Default`.
pub(crate) trait Stage: Default {
    /// What the `wedged` alert says that a lane was doing, if it hangs in this stage.
    const PHASE: &'static str = "processing events";

    /// Must keep origins, order and canaries as they are. After an error the runner calls it again
    /// with the same batch, so it must be safe to repeat.
    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason>;

    /// The dependency that `process` will call for this batch, so that its success is counted.
    fn dependency(&self, _batch: &[Envelope]) -> Option<Dependency> {
        None
    }

    /// Registers the stage's own metrics.
    fn register(&self, _registry: &mut Registry) {}
}

/// What the stages share during one run of their list.
pub(crate) struct Context<'a> {
    pub pipeline: &'a Pipeline,
    pub topic: &'a Topic,
    /// `None` in a repair.
    pub lane: Option<&'a Lane>,
    pub metrics: &'a LaneMetrics,
    /// This and `unsettled` go into the store's [`weir_store::Batch`].
    pub losses: &'a [Loss],
    pub unsettled: Offsets,
    pub has_refreshed_erasures: Cell<bool>,
    /// Held until the batch is stored: no erasure completes while a node holds an older set.
    pub erasures: OnceCell<Arc<Erasures>>,
}

impl<'a> Context<'a> {
    pub fn new(pipeline: &'a Pipeline, topic: &'a Topic, metrics: &'a LaneMetrics) -> Self {
        let (lane, losses, unsettled, has_refreshed_erasures, erasures) = Default::default();
        Self { pipeline, topic, lane, metrics, losses, unsettled, has_refreshed_erasures, erasures }
    }

    /// Runs a stage until it succeeds. The batch itself is the breaker's probe.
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
        // Other dependencies than the store may be stopping too, and then would never come back.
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
