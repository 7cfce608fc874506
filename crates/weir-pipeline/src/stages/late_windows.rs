//! Marks the windows that may have been counted before this batch was stored, for a recount.

use super::{Context, Envelope, Stage, StallReason, events};

#[derive(Default)]
pub(super) struct MarkLateWindows;

impl Stage for MarkLateWindows {
    const PHASE: &'static str = "writing to the store";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        if let Some(observers) = &cx.pipeline.observers {
            observers.stragglers.mark_windows(events(batch)).await;
        }
        Ok(())
    }
}
