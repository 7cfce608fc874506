//! Checks that the events accepted into the log equal the sum of their outcomes in the store.
//! Canaries (test events) occupy offsets, but are left out of every count.

use weir_core::{Loss, PartitionId};
use weir_log::Position;
use weir_store::Tally;

use crate::sample::{ahead, canaries, covered, stored_canaries};
use crate::{Accounting, Alert, Problem};
use weir_core::words::grouped;

/// The cause that the audit gives for a record whose row is missing.
pub(crate) const NO_ROW: &str = "no row";

pub(crate) struct Count {
    pub id: PartitionId,
    pub accepted: u64,
    pub pending: u64,
    /// How many canaries, other than the latest, the store lacks. They are pending or lost.
    strays: u64,
}

pub(crate) fn size_of<'a>(ranges: impl IntoIterator<Item = &'a Loss>) -> u64 {
    ranges.into_iter().map(|it| it.offsets.end.saturating_sub(it.offsets.start)).sum()
}

fn count(position: &Position, tally: &Tally) -> Count {
    let Position { id, end, gaps, canary, .. } = position;
    let (covered, all) = (covered(tally, id), canaries(position, tally));
    let unstored = all.saturating_sub(stored_canaries(tally, id) + canary.map_or(0, |it| it.lost));
    let is_under_way = canary.is_some_and(|it| (covered..*end).contains(&it.offset));
    let under_way = unstored.min(is_under_way.into());
    Count {
        id: id.clone(),
        accepted: end.saturating_sub(gaps + all),
        pending: end.saturating_sub(covered + ahead(tally, id) + under_way),
        strays: unstored - under_way,
    }
}

impl Accounting {
    pub fn of(positions: &[Position], tally: &Tally) -> Self {
        reconcile(positions, tally).0
    }
}

/// Returns the totals, and one count for each position.
pub(crate) fn reconcile(positions: &[Position], tally: &Tally) -> (Accounting, Vec<Count>) {
    let mut counts = Vec::from_iter(positions.iter().map(|it| count(it, tally)));
    let records = |are_retries| {
        let counts = counts.iter().filter(|it| it.id.topic.is_retry() == are_retries);
        counts.map(|it| it.accepted).sum::<u64>()
    };
    // A retry record without a `retried` receipt is a duplicate, and counts as accepted. A
    // `retried` receipt without a retry record counts as unexplained.
    let copies = records(true).saturating_sub(tally.retried);
    let mut sums = Accounting {
        accepted: (records(false) + copies) as i64 - tally.replayed as i64,
        filtered: tally.filtered as i64,
        erased: tally.erased as i64,
        pending: counts.iter().map(|it| it.pending as i64).sum(),
        stored: tally.stored as i64,
        duplicate: tally.duplicate as i64,
        quarantined: tally.quarantined as i64,
        ..Accounting::default()
    };
    let [(_, accepted), outcomes @ .., _] = sums.terms();
    sums.unexplained = accepted - outcomes.iter().map(|(_, count)| count).sum::<i64>();

    // Canaries miscounted as pending events make `unexplained` negative, so subtract them.
    for count in &mut counts {
        let strays = count.strays.min(count.pending).min((-sums.unexplained).max(0) as u64);
        count.pending -= strays;
        sums.pending -= strays as i64;
        sums.unexplained += strays as i64;
    }
    if tally.may_count_missing {
        let gone = size_of(tally.missing.iter().filter(|it| it.cause == NO_ROW)) as i64;
        let known = (sums.unexplained - size_of(&tally.losses) as i64).max(0);
        let miscounted = (gone - known).min(sums.stored).max(0);
        sums.stored -= miscounted;
        sums.unexplained += miscounted;
    }
    (sums, counts)
}

pub(crate) fn unexplained(count: i64, losses: &[Loss], missing: &[Loss]) -> Option<Problem> {
    let size = grouped(count.abs());
    let message = match (count, missing.first(), losses.last()) {
        (0, None, _) => return None,
        (..0, ..) => format!("The store holds more events than the log has accepted: {size}."),
        (0, Some(first), _) => format!(
            "The audit has found records missing from the store, such as {first}. \
             `weir audit --repair` writes them again."
        ),
        (_, None, Some(loss)) => format!(
            "Accepted events are in neither the log nor the store: {size}. The latest loss is \
             {loss}. `weir status --json` lists the ranges."
        ),
        (..) => format!(
            "Accepted events are missing from the store: {size}. `weir audit` names them, and \
             --repair brings back those that the log still has."
        ),
    };
    Some(Alert::Unexplained.because(message))
}
