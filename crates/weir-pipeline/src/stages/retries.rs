//! Appends the events that are to be tried again to the next retry topic.

use weir_core::{Purpose, Retry, Topic};
use weir_log::{AppendError, Records};
use weir_transform::Verdict;

use super::{Context, Envelope, Stage, StallReason};
use crate::breakers::Dependency;

const APPEND_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct DeferRetries;

impl Stage for DeferRetries {
    const PHASE: &'static str = "saving retries";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        let Context { pipeline, topic, metrics, .. } = cx;
        let mut waiting = Vec::from_iter(batch.iter_mut().filter(|it| it.awaits_deferral()));
        let next_topic = Topic::of(Purpose::Retry(topic.failures() + 1), topic.project());
        let mut most_bytes = APPEND_BYTES;
        while !waiting.is_empty() {
            let (mut records, failed_at) = (Records::default(), pipeline.clock.now());
            for envelope in &waiting {
                let retry = Retry { failed_at, record: envelope.bytes() };
                records.push_again(envelope.origin.key.as_deref(), |out| retry.encode(out));
                if records.size_bytes() >= most_bytes {
                    break;
                }
            }
            let count = records.count() as usize;
            // A batch may take thousands of appends, which must not look like a hang.
            metrics.heartbeat.beat(Self::PHASE);
            match pipeline.log.append(&next_topic, records).await {
                Ok(()) => {
                    let saved = waiting.drain(..count).flat_map(|it| &mut it.dropped);
                    saved.for_each(|it| it.awaits_deferral = false);
                }
                Err(AppendError::TooLarge(_)) if count > 1 => most_bytes = 0,
                Err(error @ AppendError::TooLarge(_)) => {
                    let envelope = waiting.remove(0);
                    envelope.dropped = None;
                    envelope.apply(Verdict::Reject("retries_exhausted", error.to_string()));
                }
                Err(error) => return Err(StallReason::RetriesFail(error.to_string())),
            }
        }
        Ok(())
    }

    fn dependency(&self, batch: &[Envelope]) -> Option<Dependency> {
        batch.iter().any(Envelope::awaits_deferral).then_some(Dependency::Log)
    }
}
