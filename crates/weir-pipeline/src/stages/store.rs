//! Makes the batch durable. Later stages can observe it, but their changes are not stored.

use tokio::time::Instant;
use weir_core::DedupKey;
use weir_store::{Batch, DropKind, DroppedEvent, Entry};

use super::{Context, Envelope, Stage, StallReason};
use crate::breakers::Dependency;
use crate::envelope::Dropped;

#[derive(Default)]
pub(super) struct WriteToStore;

impl Stage for WriteToStore {
    const PHASE: &'static str = "writing to the store";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        let (mut entries, mut dropped, mut canaries) =
            (Vec::with_capacity(batch.len()), Vec::new(), Vec::new());
        for envelope in &*batch {
            assert!(!envelope.awaits_deferral(), "a retry is saved before its receipt");
            let (partition, offset) = (envelope.origin.partition, envelope.origin.offset);
            if let Some(Dropped { kind, reason, .. }) = envelope.dropped.as_deref() {
                // Leave out an erased event's dedup key, which could identify the event.
                let event = envelope.event_even_if_dropped().filter(|_| *kind != DropKind::Erased);
                let dedup_key = event.map_or(DedupKey(0), |it| it.dedup_key);
                dropped.push(DroppedEvent { partition, offset, dedup_key, outcome: *kind, reason });
            } else if let Some(&record) = envelope.record() {
                entries.push(Entry { partition, offset, record });
            }
            canaries.extend(envelope.canary().map(|event| (partition, offset, *event)));
        }
        let batch = Batch {
            topic: cx.topic,
            entries: &entries,
            dropped: &dropped,
            canaries: &canaries,
            is_repair: cx.lane.is_none(),
            losses: cx.losses,
            unsettled: cx.unsettled.clone(),
        };
        let started = Instant::now();
        let result = cx.pipeline.store.write(&batch).await;
        cx.metrics.write_seconds.observe(started.elapsed().as_secs_f64());
        cx.metrics.write_failures.inc_by(result.is_err().into());
        result.map_err(|error| StallReason::StoreFails(error.to_string()))?;
        cx.pipeline.metrics.count(&batch);
        Ok(())
    }

    fn dependency(&self, _: &[Envelope]) -> Option<Dependency> {
        Some(Dependency::Store)
    }
}
