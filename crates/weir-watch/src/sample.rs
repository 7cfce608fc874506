//! What the log and the store say at about one moment.

use std::time::Duration;

use weir_core::{Frontier, PartitionId};
use weir_log::{Log, Position};
use weir_store::{StoreAuditor, Tally};

/// Limits each call, since status is needed most when the log or the store does not answer.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Sample {
    pub positions: Vec<Position>,
    pub tally: Result<Tally, String>,
}

impl Sample {
    pub async fn take(log: &dyn Log, store: &dyn StoreAuditor) -> Result<Self, String> {
        let mut positions = within(SAMPLE_TIMEOUT, log.positions()).await?;
        let tally = within(SAMPLE_TIMEOUT, store.tally(&committed(&positions))).await;
        // Reread the offsets if the store has passed them, or it would seem to hold extra events.
        if tally.as_ref().is_ok_and(|tally| is_past(tally, &positions)) {
            positions = within(SAMPLE_TIMEOUT, log.positions()).await?;
        }
        Ok(Self { tally, positions })
    }
}

pub(crate) async fn within<T>(
    time: Duration,
    question: impl Future<Output = Result<T, impl ToString>>,
) -> Result<T, String> {
    let answer = tokio::time::timeout(time, question).await;
    answer.map_err(|_| format!("no answer in {time:?}"))?.map_err(|error| error.to_string())
}

pub fn committed(positions: &[Position]) -> Frontier {
    let mut frontier = Frontier::new();
    for Position { id, committed, .. } in positions {
        frontier.entry(id.topic.clone()).or_default().insert(id.partition, *committed);
    }
    frontier
}

pub(crate) fn by_topic(positions: &[Position]) -> Vec<&[Position]> {
    positions.chunk_by(|a, b| a.id.topic == b.id.topic).collect()
}

pub(crate) fn ahead(tally: &Tally, id: &PartitionId) -> u64 {
    tally.ahead.get(id).copied().unwrap_or(0)
}

pub(crate) fn covered(tally: &Tally, id: &PartitionId) -> u64 {
    tally.covered.get(&id.topic).and_then(|offsets| offsets.get(&id.partition)).map_or(0, |at| *at)
}

pub(crate) fn stored_canaries(tally: &Tally, id: &PartitionId) -> u64 {
    tally.canaries.get(id).copied().unwrap_or(0)
}

/// The most by which the store's canary count plus the canaries noted as lost may exceed the log's
/// count. A greater excess means that the lost canaries were restored to the store.
const MAX_UNMARKED: u64 = 8;

/// Counts a partition's canaries. The store's count is used if the log's count has fallen behind.
pub(crate) fn canaries(position: &Position, tally: &Tally) -> u64 {
    let stored = stored_canaries(tally, &position.id);
    let Some(mark) = position.canary else { return stored };
    let marked = mark.number.saturating_sub((mark.offset >= position.end).into());
    let by_store = Some(stored + mark.lost).filter(|it| *it <= mark.number + MAX_UNMARKED);
    marked.max(by_store.unwrap_or(stored))
}

/// Whether the store has counted records that came after these positions.
fn is_past(tally: &Tally, positions: &[Position]) -> bool {
    let retries = positions.iter().filter(|it| it.id.topic.is_retry());
    let retries = retries.map(|it| it.end.saturating_sub(canaries(it, tally)));
    tally.retried > retries.sum()
        || positions.iter().any(|it| covered(tally, &it.id) + ahead(tally, &it.id) > it.end)
}
