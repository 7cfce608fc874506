//! Decides when a query's operators spill.

use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::QuerySpec;

/// The rest is for what DataFusion does not count: pages being decoded and rows in flight.
const COUNTED_PERCENT: usize = 70;

pub(crate) fn pool(spec: &QuerySpec, threads: usize) -> Arc<dyn MemoryPool> {
    let bytes = spec.memory_bytes / 100 * COUNTED_PERCENT;
    let all = GreedyMemoryPool::new(bytes);
    // With little room on the disk, a query that fits in memory must get the chance to.
    match spec.spill.check_room(spec.memory_bytes as u64) {
        Ok(()) => Arc::new(HeadroomPool { all, spill_above: bytes / 2, threads }),
        Err(_) => Arc::new(all),
    }
}

/// What each sort sets aside for spilling, however few rows it has.
pub(crate) fn sort_reserve_bytes(spec: &QuerySpec, threads: usize) -> usize {
    spec.memory_bytes / threads / 128
}

/// Has large operators spill once half of the memory is taken. Spilling sorts what it writes, so an
/// operator that waited until none is left would fail.
#[derive(Debug)]
struct HeadroomPool {
    all: GreedyMemoryPool,
    spill_above: usize,
    threads: usize,
}

impl fmt::Display for HeadroomPool {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.all.fmt(out)
    }
}

impl MemoryPool for HeadroomPool {
    fn name(&self) -> &str {
        "headroom"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (consumer, held) = (reservation.consumer(), reservation.size());
        // An operator that grows in leaps has a few large groups, which spilling does not divide.
        let is_large = held + bytes > self.spill_above / self.threads && bytes < held / 2;
        // An aggregate of sorted rows claims to spill, and fails when it is told to.
        let can_spill = consumer.can_spill() && !consumer.name().starts_with("OrderedFinal");
        if can_spill && is_large && self.reserved() + bytes > self.spill_above {
            return resources_err!("{} must spill", consumer.name());
        }
        self.all.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.all.memory_limit()
    }
}
