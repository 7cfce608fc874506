//! Flags a backfill (import, migration or replay) for a recount before storing it, in case of a
//! crash.

use weir_core::Purpose;

use super::{Context, Envelope, Stage, StallReason};

#[derive(Default)]
pub(super) struct MarkBackfills;

impl Stage for MarkBackfills {
    const PHASE: &'static str = "writing to the store";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        if let Some(observers) = &cx.pipeline.observers
            && cx.topic.purpose() == Purpose::Historical
        {
            let events = batch.iter().filter_map(Envelope::event_even_if_dropped);
            observers.stragglers.mark_backfill(events).await;
        }
        Ok(())
    }
}
