//! The offsets up to which the audit has found each partition's events in the store. They include
//! `Commit::shift`, and are saved as a memberless group's commits, so any node can resume.

use std::sync::Arc;

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use weir_core::{Offsets, Ranges, Timestamp};

use super::KafkaOptions;
use super::drained_client::DrainedClient;
use super::offsets::{self, Commit, Partitions};
use crate::LogError;

/// The most offsets of a partition to audit in one round, so that a restart repeats little.
const STEP_OFFSETS: u64 = 50_000;

pub(super) struct AuditOffsets(Arc<DrainedClient>);

impl AuditOffsets {
    pub fn open(options: &KafkaOptions) -> Result<Self, LogError> {
        DrainedClient::for_group(options, "audit").map(Self)
    }

    /// The offset ranges to audit next: committed by `pipeline`'s group, older than `before`, and
    /// not yet audited. A range includes any records that Kafka deleted before they were audited.
    pub fn due(
        &self,
        pipeline: &DrainedClient,
        topic: &str,
        before: Timestamp,
    ) -> KafkaResult<Ranges> {
        let partitions = Partitions::all(pipeline, topic)?;
        let (starts, commits) = (partitions.starts()?, partitions.commits()?);
        let firsts_since = partitions.firsts_since(before)?;
        let audited = Partitions::new(&self.0, topic, partitions.ids).stored()?;
        let (mut due, mut new) = (Ranges::new(), Offsets::new());
        for (partition, first_since) in firsts_since {
            let Commit { offset: committed, shift, .. } = commits[&partition];
            let start = starts[&partition] + shift;
            let from =
                audited[&partition].0.unwrap_or_else(|| *new.entry(partition).or_insert(start));
            let old = first_since.map_or(committed, |first| first.min(committed)) + shift;
            let end = old.min(from.max(start) + STEP_OFFSETS).max(start);
            due.extend((from < end).then_some((partition, from..end)));
        }
        self.save(topic, &new).map(|()| due)
    }

    pub fn save(&self, topic: &str, below: &Offsets) -> KafkaResult<()> {
        if below.is_empty() {
            return Ok(());
        }
        let commits = below.iter().map(|(id, offset)| (*id, Offset::Offset(*offset as i64)));
        self.0.commit(&offsets::list(topic, commits)?, CommitMode::Sync)
    }
}
