//! Sends the plan's bursts. No event is sent twice, so each one acknowledged must be one stored.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::cluster::Cluster;
use super::plan::Plan;
use super::sleep_until;
use crate::load;
use crate::workload::{BATCH_EVENTS, Kind, Workload};

const CONNECTIONS: usize = 4;

#[derive(Default)]
pub struct Traffic {
    pub acknowledged: usize,
}

impl Traffic {
    pub fn send(&mut self, cluster: &Cluster, plan: &Plan, start: Instant) -> Result<()> {
        for (second, batches) in plan.batches.iter().enumerate().filter(|(_, it)| **it > 0) {
            sleep_until(start, second);
            let first = self.acknowledged / BATCH_EVENTS;
            let workload = Workload { step: Duration::ZERO, ..Workload::live(Kind::Standard) };
            let requests = workload.requests(first..first + batches)?;
            cluster.on_node(second, |node| load::send(&node.server.url, &requests, CONNECTIONS))?;
            self.acknowledged += batches * BATCH_EVENTS;
        }
        sleep_until(start, plan.batches.len());
        Ok(())
    }
}
