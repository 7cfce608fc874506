use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::window::Window;

/// A record that knows its place in the log.
pub trait Positioned {
    /// The partition that the record was read from.
    fn partition(&self) -> u32;
    /// The record's offset in its partition.
    fn offset(&self) -> u64;
}

/// The records of one poll. They can be read only through [`Ledgers::charge`], which tracks each
/// offset, so no record can be dropped unnoticed while the commit moves past it.
#[derive(Debug)]
#[must_use = "a poll that is not charged is skipped by the next commit"]
pub struct Poll<R>(Vec<R>);

impl<R> Poll<R> {
    /// Wraps the records of one poll, in the order in which the log returned them.
    pub fn new(records: Vec<R>) -> Self {
        Self(records)
    }
}

/// A token for a record in flight. No commit passes its offset until [`Ledgers::settle`] gets it.
#[derive(Debug)]
#[must_use = "a charge that is never settled holds its partition's commit for good"]
pub struct Charge {
    partition: u32,
    assignment: AssignmentId,
    slot: u64,
}

/// Identifies one assignment of a partition, so that a [`Charge`] from any other is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct AssignmentId(u64);

impl AssignmentId {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A record of a poll could not be tracked, so any further commit could skip records. Drop the
/// consumer, and start a new one from the last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// A record came from a partition that has no ledger.
    #[error("a record came from partition {partition}, which is not assigned")]
    NotAssigned {
        /// The record's partition.
        partition: u32,
    },
    /// A record came twice, or after a later one, within one assignment.
    #[error("partition {partition} delivered offset {offset} where {expected} or later was due")]
    OutOfOrder {
        /// The record's partition.
        partition: u32,
        /// The record's offset.
        offset: u64,
        /// The lowest offset that would have been in order.
        expected: u64,
    },
}

/// Tracks, for each assigned partition of a topic, which records are done and what to commit.
#[derive(Debug, Default)]
pub struct Ledgers {
    assigned: BTreeMap<u32, (AssignmentId, Window)>,
    failure: Option<LedgerError>,
}

impl Ledgers {
    /// Starts tracking a newly assigned partition, and discards any earlier state for it. Old state
    /// would make the normal redelivery from the last commit look out of order.
    pub fn assign(&mut self, partition: u32) {
        self.assigned.insert(partition, (AssignmentId::next(), Window::default()));
    }

    /// Drops the partition's ledger, and with it everything not yet committed.
    pub fn revoke(&mut self, partition: u32) {
        self.assigned.remove(&partition);
    }

    /// Starts tracking a poll's records. Returns each with the [`Charge`] to settle once done.
    ///
    /// # Errors
    /// If any record cannot be charged. From then on nothing is committed.
    pub fn charge<R: Positioned>(
        &mut self,
        poll: Poll<R>,
    ) -> Result<Vec<(R, Charge)>, LedgerError> {
        self.failure.map_or(Ok(()), Err)?;
        let mut charged = Vec::with_capacity(poll.0.len());
        for record in poll.0 {
            let charge = self.charge_one(record.partition(), record.offset());
            charged.push((record, charge.inspect_err(|error| self.failure = Some(*error))?));
        }
        self.assigned.values_mut().for_each(|(_, window)| window.end_poll());
        Ok(charged)
    }

    fn charge_one(&mut self, partition: u32, offset: u64) -> Result<Charge, LedgerError> {
        let (assignment, window) =
            self.assigned.get_mut(&partition).ok_or(LedgerError::NotAssigned { partition })?;
        let expected = window.next_offset();
        if offset < expected {
            return Err(LedgerError::OutOfOrder { partition, offset, expected });
        }
        Ok(Charge { partition, assignment: *assignment, slot: window.charge(offset) })
    }

    /// Notes that the log has no further record below `next_offset`, as after a transaction
    /// marker at the end of a partition. A gap between two records needs no such call.
    pub fn skip_to(&mut self, partition: u32, next_offset: u64) {
        if let Some((_, window)) = self.assigned.get_mut(&partition) {
            window.skip_to(next_offset);
        }
    }

    /// Marks a record as done. A charge from an earlier assignment is ignored: its record is
    /// delivered again to whoever has the partition now.
    pub fn settle(&mut self, charge: Charge) {
        match self.assigned.get_mut(&charge.partition) {
            Some((assignment, window)) if *assignment == charge.assignment => {
                window.settle(charge.slot);
            }
            _ => {}
        }
    }

    /// The offset that [`Self::take_commit`] would return for one partition. Changes nothing.
    pub fn frontier(&self, partition: u32) -> Option<u64> {
        self.assigned.get(&partition)?.1.frontier()
    }

    /// The offset to commit for each partition that has advanced since the last call. A partition
    /// advances by whole polls, oldest first, so a poll that finishes early waits for older ones.
    ///
    /// # Errors
    /// If [`Self::charge`] has ever failed, since a commit could then skip records.
    pub fn take_commit(&mut self) -> Result<BTreeMap<u32, u64>, LedgerError> {
        self.failure.map_or(Ok(()), Err)?;
        let windows = self.assigned.iter_mut();
        Ok(windows.filter_map(|(id, (_, window))| Some((*id, window.take_frontier()?))).collect())
    }
}
