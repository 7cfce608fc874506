//! Measures how late live events arrive. Imports and repairs are skipped, as they would skew it.

use super::{Context, Envelope, Stage, StallReason, events};

#[derive(Default)]
pub(super) struct MeasureLateness;

impl Stage for MeasureLateness {
    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        if let (Some(observers), Some(_)) = (&cx.pipeline.observers, cx.lane) {
            let live = events(batch).filter(|it| !it.is_historical);
            observers.lateness.observe(live, cx.pipeline.clock.now());
        }
        Ok(())
    }
}
