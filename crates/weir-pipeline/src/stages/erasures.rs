//! Drops the records that an erasure covers.

use std::sync::Arc;

use weir_core::erasure::Erasures;

use super::{Context, Envelope, Stage, StallReason};

#[derive(Default)]
pub(super) struct ApplyErasures;

impl Stage for ApplyErasures {
    const PHASE: &'static str = "reading erasures";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        let erasures = apply(batch, cx).await?;
        cx.erasures.get_or_init(|| erasures);
        Ok(())
    }
}

/// Drops the erased records of a batch. Historical or repaired records can arrive after an erasure
/// and still be covered, so for them the erasures are refreshed first, stalling if that fails. Live
/// events need no refresh: an erasure waits for those already in the log, and spares later ones.
pub(super) async fn apply(
    batch: &mut [Envelope],
    cx: &Context<'_>,
) -> Result<Arc<Erasures>, StallReason> {
    let is_repair = cx.lane.is_none();
    if let Some(refresh) = cx.pipeline.refresh_erasures.get()
        && !cx.has_refreshed_erasures.get()
        && batch.iter().any(|it| (is_repair || it.origin.is_historical) && it.canary().is_none())
    {
        refresh().await.map_err(StallReason::ErasuresUnknown)?;
        cx.has_refreshed_erasures.set(true);
    }
    let erasures = cx.pipeline.erasures.load_full();
    if !erasures.is_empty() {
        batch.iter_mut().for_each(|envelope| envelope.erase(&erasures));
    }
    Ok(erasures)
}
