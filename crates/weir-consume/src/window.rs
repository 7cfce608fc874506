//! Tracks which polled records of one partition are done, for the length of one assignment.

use std::collections::VecDeque;

/// A dense window of slots, one per polled record, in offset order.
///
/// Slots are numbered in polling order, not by offset. So a finished record's slot is found by
/// index, and a gap in the offsets takes no memory however wide it is.
#[derive(Debug, Default)]
pub(crate) struct Window {
    slots: VecDeque<Slot>,
    /// The slot number of `slots[0]`.
    first_slot: u64,
    /// How many slots at the front are settled.
    settled_prefix: usize,
    /// How many slots at the front belong to polls whose records are all settled (done).
    committable_prefix: usize,
    /// One past the highest offset ever charged.
    next_offset: u64,
}

#[derive(Debug)]
struct Slot {
    /// The position to commit once this slot and all before it are settled.
    next_offset: u64,
    is_settled: bool,
    ends_poll: bool,
}

impl Window {
    pub(crate) fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// Adds a slot for the record at `offset`, and returns the slot's number.
    pub(crate) fn charge(&mut self, offset: u64) -> u64 {
        // A commit names the next offset to read. This is the only place that adds the 1.
        self.next_offset = offset + 1;
        let slot = Slot { next_offset: self.next_offset, is_settled: false, ends_poll: false };
        self.slots.push_back(slot);
        self.first_slot + self.slots.len() as u64 - 1
    }

    pub(crate) fn end_poll(&mut self) {
        if let Some(last) = self.slots.back_mut() {
            last.ends_poll = true;
        }
    }

    /// Lets the commit advance to `next_offset` over offsets without a record, by a settled slot.
    pub(crate) fn skip_to(&mut self, next_offset: u64) {
        if next_offset > self.next_offset {
            let slot = self.charge(next_offset - 1);
            self.end_poll();
            self.settle(slot);
        }
    }

    pub(crate) fn settle(&mut self, slot: u64) {
        self.slots[(slot - self.first_slot) as usize].is_settled = true;
        while let Some(next) = self.slots.get(self.settled_prefix).filter(|next| next.is_settled) {
            self.settled_prefix += 1;
            if next.ends_poll {
                self.committable_prefix = self.settled_prefix;
            }
        }
    }

    pub(crate) fn frontier(&self) -> Option<u64> {
        Some(self.slots[self.committable_prefix.checked_sub(1)?].next_offset)
    }

    pub(crate) fn take_frontier(&mut self) -> Option<u64> {
        let frontier = self.frontier()?;
        let drained = std::mem::take(&mut self.committable_prefix);
        self.slots.drain(..drained);
        self.first_slot += drained as u64;
        self.settled_prefix -= drained;
        Some(frontier)
    }
}
