//! Makes nodes leave and join. A rebalance counts only once the nodes show that partitions moved.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::cluster::{BOTH_ROLES, Cluster, NODES};
use super::ownership::Ownership;
use super::plan::Plan;
use super::sleep_until;

#[derive(Default)]
pub struct Rebalances {
    all: usize,
    in_bursts: usize,
    moved_events: usize,
    moved_persons: usize,
}

impl Rebalances {
    pub fn cause(
        &mut self,
        cluster: &Cluster,
        plan: &Plan,
        start: Instant,
        mut before: Ownership,
    ) -> Result<()> {
        for &second in &plan.rebalances {
            sleep_until(start, second);
            let at = start.elapsed();
            let change = match cluster.size() {
                NODES => format!("node {} left", cluster.leave()?),
                _ => format!("node {} joined", cluster.join(BOTH_ROLES)?),
            };
            let after = Ownership::settled(cluster)?;
            let events = after.events.moved_since(&before.events);
            let persons = after.persons.moved_since(&before.persons);
            let moved = format!("{events} partitions of events and {persons} of persons moved");
            ensure!(events > 0 && persons > 0, "{change}, and {moved}");
            eprintln!("at {at:.0?} {change}: {moved} within {:.0?}", start.elapsed() - at);
            let is_in_burst = plan.batches.get(at.as_secs() as usize).is_some_and(|it| *it > 0);
            self.all += 1;
            self.in_bursts += usize::from(is_in_burst);
            self.moved_events += events;
            self.moved_persons += persons;
            before = after;
        }
        Ok(())
    }
}

impl fmt::Display for Rebalances {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { all, in_bursts, moved_events, moved_persons } = self;
        write!(out, "{all} ({in_bursts} in bursts), which moved ")?;
        write!(out, "{moved_events} partitions of events and {moved_persons} of persons")
    }
}
