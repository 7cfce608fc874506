//! The records of a retry topic that are not due yet. Within a partition they fall due in order.

use std::collections::{BTreeMap, VecDeque};

use weir_core::Timestamp;

use super::charge_of;
use crate::envelope::Envelope;

#[derive(Default)]
pub(super) struct DelayQueue {
    by_partition: BTreeMap<u32, VecDeque<(Timestamp, Envelope)>>,
    pub held_bytes: usize,
}

impl DelayQueue {
    pub fn push(&mut self, due_at: Timestamp, envelope: Envelope) {
        self.held_bytes += charge_of(&envelope);
        let queue = self.by_partition.entry(envelope.origin.partition).or_default();
        queue.push_back((due_at, envelope));
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Envelope> {
        let mut queues = self.by_partition.values_mut();
        let (_, envelope) = queues.find_map(|queue| queue.pop_front_if(|(at, _)| *at <= now))?;
        self.held_bytes -= charge_of(&envelope);
        Some(envelope)
    }

    pub fn revoke(&mut self, partition: u32) {
        let dropped = self.by_partition.remove(&partition).into_iter().flatten();
        self.held_bytes -= dropped.map(|(_, envelope)| charge_of(&envelope)).sum::<usize>();
    }
}
