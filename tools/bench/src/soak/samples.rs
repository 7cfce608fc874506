//! Samples `/api/status` during the soak, only to print it: a brief problem is not an alert.

use std::collections::BTreeMap;
use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cluster::Cluster;
use super::node::Node;

const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Samples {
    by_health: BTreeMap<String, usize>,
    worst_freshness_seconds: Option<u64>,
}

impl Samples {
    pub fn take(&mut self, cluster: &Cluster, is_over: impl Fn() -> bool) -> Result<()> {
        let start = Instant::now();
        for turn in (0..).take_while(|_| !is_over()) {
            let status = cluster.on_node(turn, Node::status)?;
            for problem in &status.problems {
                eprintln!("at {:.0?} {}: {}", start.elapsed(), status.health, problem.message);
            }
            let partitions = status.topics.iter().flat_map(|topic| &topic.partitions);
            let worst = partitions.filter_map(|it| it.freshness_seconds).max();
            self.worst_freshness_seconds = self.worst_freshness_seconds.max(worst);
            *self.by_health.entry(status.health).or_default() += 1;
            sleep(PAUSE);
        }
        Ok(())
    }

    pub fn worst_freshness(&self) -> String {
        self.worst_freshness_seconds.map_or("never known".into(), |it| format!("{it} s"))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let counts = self.by_health.iter().map(|(health, count)| format!("{count} {health}"));
        out.write_str(&Vec::from_iter(counts).join(", "))
    }
}
