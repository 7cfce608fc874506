//! Sends one sub-batch to a worker and, on failure, decides whether to retry, split or reject it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_consume::SubBatch;
use weir_transform::{Fault, FaultKind, Verdict, Worker};

use crate::envelope::Envelope;
use crate::metrics::WorkerMetrics;

/// How often a just-recovered worker may go down on one sub-batch before the events are blamed.
const MAX_OUTAGES: u32 = 3;
/// How often a sub-batch waits for a busy worker before it is split. The pause doubles each time.
const MAX_PAUSES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The parts to split a sub-batch into when each halving would cost another timeout or outage.
const MANY_PARTS: usize = 16;

pub(super) enum Ending {
    Verdicts(Vec<Verdict>),
    /// Queues the events again, split into `parts`. `was_too_much` also shrinks later sub-batches.
    GiveBack {
        parts: usize,
        was_too_much: bool,
    },
}

pub(super) async fn call(
    worker: Arc<Worker>,
    mut batch: SubBatch<Envelope>,
    metrics: Arc<WorkerMetrics>,
) -> (SubBatch<Envelope>, Ending) {
    let (started, had_just_recovered) = (Instant::now(), worker.has_just_recovered());
    let events = batch.items().filter_map(Envelope::event).copied();
    let result = worker.transform(&Vec::from_iter(events)).await;
    metrics.called(result.as_ref().err().map_or("ok", |it| it.kind.name()), started.elapsed());
    metrics.attempts.note(match &result {
        Ok(all) => 2 * all.iter().filter(|it| matches!(it, Verdict::Retry(_))).count() <= all.len(),
        // A worker that rejects the events is still working.
        Err(fault) => matches!(fault.kind, FaultKind::TooLarge | FaultKind::Permanent),
    });
    let Fault { kind, cause } = match result {
        Ok(verdicts) => return (batch, Ending::Verdicts(verdicts)),
        Err(fault) => fault,
    };
    let is_alone = batch.items().len() == 1;
    batch.strikes += u32::from(kind == FaultKind::Down && had_just_recovered);
    let again = |parts, was_too_much| Ending::GiveBack { parts, was_too_much };
    let finish = |verdict| Ending::Verdicts(vec![verdict]);
    let ending = match (kind, is_alone) {
        (FaultKind::Unreachable, _) => again(1, false),
        (FaultKind::Down, _) if batch.strikes < MAX_OUTAGES => again(1, false),
        // Do not split the sub-batch: more calls would use more of the worker's rate limit.
        (FaultKind::Busy(asked_for), _) if batch.strikes < MAX_PAUSES => {
            tokio::time::sleep(asked_for.max(FIRST_PAUSE * (1 << batch.strikes))).await;
            batch.strikes += 1;
            again(1, false)
        }
        (FaultKind::TooLarge, false) => again(2, true),
        (FaultKind::TimedOut, false) => again(MANY_PARTS, true),
        (FaultKind::Down, false) => again(MANY_PARTS, false),
        (_, false) => again(2, false),
        (FaultKind::TooLarge, true) => finish(Verdict::Reject("too_large_for_worker", cause)),
        (FaultKind::Permanent, true) => finish(Verdict::Reject("rejected_by_worker", cause)),
        (_, true) => finish(Verdict::Retry(cause)),
    };
    (batch, ending)
}
