//! Watching the group's commits for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use weir_core::Offsets;
use weir_log::LogError;
use weir_log::kafka::ForeignTopic;

use super::at;
use crate::facts::Fall;

/// How often commits are polled. A commit that goes back and recovers in between is not seen.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Watched {
    pub before: Snapshot,
    pub after: Snapshot,
    pub moved: BTreeSet<u32>,
    /// The first backward move of each partition's commit.
    pub falls: BTreeMap<u32, Fall>,
}

pub struct Snapshot {
    pub commits: Offsets,
    pub stable_ends: Offsets,
    pub ends: Offsets,
}

impl Snapshot {
    /// Reads the offsets in this order, so a healthy partition has commit <= stable end <= end.
    fn take(topic: &ForeignTopic) -> Result<Self, LogError> {
        Ok(Self {
            commits: topic.commits()?,
            stable_ends: topic.stable_ends()?,
            ends: topic.ends()?,
        })
    }
}

impl Watched {
    /// The offset below which records were readable throughout the observation.
    pub fn due_end(&self, partition: u32) -> u64 {
        at(&self.before.stable_ends, partition).min(at(&self.after.stable_ends, partition))
    }
}

pub async fn watch(topic: &ForeignTopic, time: Duration) -> Result<Watched, LogError> {
    let (before, started) = (Snapshot::take(topic)?, Instant::now());
    let (mut last, mut moved, mut falls) =
        (before.commits.clone(), BTreeSet::new(), BTreeMap::new());
    let mut note = |commits: &Offsets| {
        for (&partition, &to) in commits {
            let from = last.insert(partition, to);
            if from != Some(to) {
                moved.insert(partition);
            }
            if let Some(from) = from.filter(|from| *from > to) {
                falls.entry(partition).or_insert(Fall { from, to });
            }
        }
    };
    while started.elapsed() < time {
        tokio::time::sleep(POLL_INTERVAL).await;
        note(&topic.commits()?);
    }
    let after = Snapshot::take(topic)?;
    note(&after.commits);
    Ok(Watched { before, after, moved, falls })
}
