//! The soak's schedule of load and rebalances. It depends only on the arguments, so runs repeat.

use std::fmt;
use std::iter::repeat_n;

use fastrand::Rng;

use super::Arguments;
use super::cluster::NODES;
use crate::workload::BATCH_EVENTS;

/// A pause well over `health.stall_after`, to check that idleness is not reported as stalled.
const LONG_IDLE_SECONDS: usize = 35;

pub struct Plan {
    /// How many batches to send in each second of the run.
    pub batches: Vec<usize>,
    /// The seconds of the run at which a node leaves or joins, alternately.
    pub rebalances: Vec<usize>,
}

impl Plan {
    pub fn new(&Arguments { seconds, peak, seed, .. }: &Arguments) -> Self {
        let (seconds, peak) = (seconds as usize, peak as usize / BATCH_EVENTS);
        let (mut rng, mut batches) = (Rng::with_seed(seed), Vec::new());
        while batches.len() < seconds {
            for (rate, idle) in [
                (peak, rng.usize(2..8)),
                (rng.usize(1..=peak), LONG_IDLE_SECONDS + rng.usize(..10)),
                (rng.usize(1..=peak), rng.usize(2..8)),
                (rng.usize(1..=peak), rng.usize(2..8)),
            ] {
                batches.extend(repeat_n(rate, rng.usize(8..30)).chain(repeat_n(0, idle)));
            }
        }
        batches.truncate(seconds);
        let period = (seconds / (2 * NODES)).min(60);
        let about = |turn| turn * period - rng.usize(..period / 6);
        Self { batches, rebalances: (1..seconds / period).map(about).collect() }
    }

    fn spells(&self) -> impl Iterator<Item = &[usize]> {
        self.batches.chunk_by(|a, b| a == b)
    }

    fn long_idle_spells(&self) -> usize {
        self.spells().filter(|it| it[0] == 0 && it.len() >= LONG_IDLE_SECONDS).count()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let bursts = self.spells().filter(|it| it[0] > 0).count();
        let peak = self.batches.iter().max().unwrap_or(&0) * BATCH_EVENTS;
        let long = self.long_idle_spells();
        write!(out, "{bursts}, of up to {peak} events/s; ")?;
        write!(out, "idle spells of {LONG_IDLE_SECONDS} s or more: {long}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_plan_has_a_long_idle_spell_and_time_for_each_node_to_leave() {
        for (seconds, seed) in (120..1_000).zip(0..) {
            let plan = Plan::new(&Arguments { weir: "".into(), seconds, peak: 100, seed });
            assert!(plan.long_idle_spells() > 0);
            assert!(plan.rebalances.len().div_ceil(2) >= NODES && plan.rebalances.is_sorted());
        }
    }
}
