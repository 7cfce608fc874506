//! The step before transforms: each event gets what its version of the reference data has for it.

use std::time::Duration;

use tokio::time::Instant;
use weir_core::Record;

use crate::StallReason;
use crate::consume::Failure;
use crate::held::Held;
use crate::write::Writer;

/// A version that is new on this node is no fault yet.
const GRACE: Duration = Duration::from_secs(3);
const GRACE_PAUSE: Duration = Duration::from_millis(50);

impl Writer<'_> {
    /// Waits for a version that this node lacks.
    pub async fn enrich(&self, held: &mut Held) -> Result<(), Failure> {
        if !Record::has_reference_version(&held.record.value) {
            return Ok(());
        }
        let Some(event) = held.event() else { return Ok(()) };
        let mut waits_since = None;
        let changed = loop {
            let cause = match self.pipeline.library.enrich(event) {
                Ok(changed) => break changed,
                Err(cause) => cause,
            };
            self.metrics.heartbeat.beat("waiting for reference data");
            if waits_since.get_or_insert_with(Instant::now).elapsed() < GRACE {
                tokio::time::sleep(GRACE_PAUSE).await;
            } else if self.pipeline.draining.is_cancelled() {
                return Err(Failure::Abandoned);
            } else {
                self.pause_unless_stopping(StallReason::ReferenceMissing(cause)).await?;
            }
        };
        if waits_since.is_some() {
            self.pipeline.breakers.reference.succeed();
        }
        self.metrics.enriched_events.inc();
        changed.into_iter().for_each(|record| held.record.value = record.into());
        Ok(())
    }
}
