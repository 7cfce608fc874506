//! One sub-batch at one worker, and what follows from a failure.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use weir_consume::SubBatch;
use weir_transform::{Fault, FaultKind, Verdict, Worker};

use crate::held::Held;
use crate::metrics::StageMetrics;

/// Outages in a row that a sub-batch may meet before it is suspected of causing them.
const MAX_OUTAGES: u32 = 3;
/// Likewise for a worker that is busy. The pause doubles each time.
const MAX_PAUSES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Where each round of halving would take another timeout or outage.
const MANY_PARTS: usize = 16;

pub(super) enum Ending {
    Land(Vec<Verdict>),
    /// In so many parts, and whether it was the size.
    GiveBack {
        parts: usize,
        was_too_much: bool,
    },
}

pub(super) async fn call(
    worker: Arc<Worker>,
    mut batch: SubBatch<Held>,
    metrics: Arc<StageMetrics>,
) -> (SubBatch<Held>, Ending) {
    let (started, had_just_recovered) = (Instant::now(), worker.has_just_recovered());
    let result = worker.transform(&Vec::from_iter(batch.items().filter_map(Held::event))).await;
    metrics.called(result.as_ref().err().map_or("ok", |it| it.kind.name()), started.elapsed());
    metrics.attempts.note(match &result {
        Ok(all) => 2 * all.iter().filter(|it| matches!(it, Verdict::Retry(_))).count() <= all.len(),
        // A refusal of the events is an answer too.
        Err(fault) => matches!(fault.kind, FaultKind::TooLarge | FaultKind::Permanent),
    });
    let Fault { kind, cause } = match result {
        Ok(verdicts) => return (batch, Ending::Land(verdicts)),
        Err(fault) => fault,
    };
    let is_alone = batch.items().len() == 1;
    batch.strikes += u32::from(kind == FaultKind::Down && had_just_recovered);
    let (again, land) = (
        |parts, was_too_much| Ending::GiveBack { parts, was_too_much },
        |verdict| Ending::Land(vec![verdict]),
    );
    let ending = match (kind, is_alone) {
        (FaultKind::Unreachable, _) => again(1, false),
        (FaultKind::Down, _) if batch.strikes < MAX_OUTAGES => again(1, false),
        // Whole, since parts would take more of the calls that the worker has too few of.
        (FaultKind::Busy(asked_for), _) if batch.strikes < MAX_PAUSES => {
            tokio::time::sleep(asked_for.max(FIRST_PAUSE * (1 << batch.strikes))).await;
            batch.strikes += 1;
            again(1, false)
        }
        (FaultKind::TooLarge, false) => again(2, true),
        (FaultKind::TimedOut, false) => again(MANY_PARTS, true),
        (FaultKind::Down, false) => again(MANY_PARTS, false),
        (_, false) => again(2, false),
        (FaultKind::TooLarge, true) => land(Verdict::Reject("too_large_for_worker", cause)),
        (FaultKind::Permanent, true) => land(Verdict::Reject("rejected_by_worker", cause)),
        (_, true) => land(Verdict::Retry(cause)),
    };
    (batch, ending)
}
