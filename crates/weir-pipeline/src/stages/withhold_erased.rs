//! Keeps erased events from workers. Only a project's own topics have workers.

use super::{Context, Envelope, Stage, StallReason, erasures};

#[derive(Default)]
pub(super) struct WithholdErased;

impl Stage for WithholdErased {
    const PHASE: &'static str = "reading erasures";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        if cx.topic.project().is_some() {
            erasures::apply(batch, cx).await?;
        }
        Ok(())
    }
}
