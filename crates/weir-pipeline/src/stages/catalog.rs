//! Sends new names of events and properties to the catalog.

use super::{Context, Envelope, Stage, StallReason, events};

#[derive(Default)]
pub(super) struct AddToCatalog;

impl Stage for AddToCatalog {
    const PHASE: &'static str = "adding to the catalog";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        if let Some(observers) = &cx.pipeline.observers {
            observers.catalog.observe(events(batch)).await;
        }
        Ok(())
    }
}
