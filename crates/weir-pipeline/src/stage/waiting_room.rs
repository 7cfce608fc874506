//! The records of a retry topic that are not due yet. Each partition's become due in order.

use std::collections::{BTreeMap, VecDeque};

use weir_core::Timestamp;

use super::charge_of;
use crate::held::Held;

#[derive(Default)]
pub(super) struct WaitingRoom {
    by_partition: BTreeMap<u32, VecDeque<(Timestamp, Held)>>,
    pub held_bytes: usize,
}

impl WaitingRoom {
    pub fn push(&mut self, due_at: Timestamp, held: Held) {
        self.held_bytes += charge_of(&held);
        self.by_partition.entry(held.record.partition).or_default().push_back((due_at, held));
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Held> {
        let mut queues = self.by_partition.values_mut();
        let (_, held) = queues.find_map(|queue| queue.pop_front_if(|(at, _)| *at <= now))?;
        self.held_bytes -= charge_of(&held);
        Some(held)
    }

    pub fn revoke(&mut self, partition: u32) {
        let dropped = self.by_partition.remove(&partition).into_iter().flatten();
        self.held_bytes -= dropped.map(|(_, held)| charge_of(&held)).sum::<usize>();
    }
}
