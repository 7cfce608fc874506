//! Sends the plan's bursts. No event is sent twice, so each one acknowledged must be one stored.

use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use weir_core::{Clock, SystemClock};

use super::cluster::Cluster;
use super::plan::Plan;
use super::sleep_until;
use crate::load;
use crate::workload::{self, BATCH_EVENTS, Kind};

const CONNECTIONS: usize = 4;

#[derive(Default)]
pub struct Traffic {
    pub acknowledged: usize,
}

impl Traffic {
    pub fn send(&mut self, cluster: &Cluster, plan: &Plan, start: Instant) -> Result<()> {
        let mut rng = Rng::with_seed(plan.seed);
        for (second, batches) in plan.batches.iter().enumerate().filter(|(_, it)| **it > 0) {
            sleep_until(start, second);
            let (first, now) = (self.acknowledged / BATCH_EVENTS, SystemClock.now());
            let request = |index| workload::request(Kind::Standard, &mut rng, index, now);
            let requests = (first..first + batches).map(request).collect::<Result<Vec<_>>>()?;
            cluster.on_node(second, |node| load::send(&node.server.url, &requests, CONNECTIONS))?;
            self.acknowledged += batches * BATCH_EVENTS;
        }
        sleep_until(start, plan.batches.len());
        Ok(())
    }
}
