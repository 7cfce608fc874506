//! The embedded log: for each topic, one chain of checksummed segment files.
//!
//! Invariants:
//! - An append is acknowledged only after the fsync that covers it.
//! - Each fsync covers exactly one frame, so a power cut can tear only the last frame, and a
//!   bad frame with a good one behind it is damage, never an unfinished write.
//! - Offsets are dense. A hole in them is a loss, and readers report it.
//! - Readers see only synced frames, and an offset that one has seen is never reused.
//! - After a failed write or fsync a segment is never written again. The next one starts at
//!   the same offsets, which disowns whatever of the failed frame reached the disk.
//! - A segment is deleted only when the commit is past it.
//!
//! `docs/formats.md` gives the layout. The log serves one process and does not replicate.

mod chain;
mod changelog;
mod consumer;
mod frame;
mod group_commit;
mod metrics;
mod reader;
mod recovery;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use prometheus_client::registry::Registry;
use weir_core::{Clock, Offsets, PartitionId, Topic};
use weir_fs::Fs;

pub use self::changelog::DiskChangelog;
use self::consumer::DiskConsumer;
use self::group_commit::GroupCommit;
use self::metrics::Metrics;
use self::writer::Writer;
use crate::{AppendError, Consumer, Log, LogError, Position, Records};

#[derive(Clone, Debug)]
pub struct DiskOptions {
    /// Per topic. Fixed when the log is created.
    pub partitions: u32,
    /// How long a consumed segment is kept while there is room.
    pub retention: Duration,
    /// The budget for all topics together.
    pub max_bytes: u64,
    /// Appends stop while this much of the disk, or a tenth if that is less, is still free,
    /// so that the store has room to drain the log.
    pub reserve_bytes: u64,
}

/// What all topics of one log share.
struct Shared {
    fs: Arc<dyn Fs>,
    clock: Arc<dyn Clock>,
    options: DiskOptions,
    metrics: Metrics,
}

pub struct DiskLog {
    topics: BTreeMap<Topic, GroupCommit>,
}

impl DiskLog {
    /// Opens or creates the topics. A topic that comes with offsets resumes from those and
    /// not from its own commit: a store that keeps them knows better what it holds.
    pub fn open(
        fs: Arc<dyn Fs>,
        clock: Arc<dyn Clock>,
        dir: &Path,
        options: DiskOptions,
        topics: impl IntoIterator<Item = (Topic, Option<Offsets>)>,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared { fs, clock, options, metrics: Metrics::register(registry) });
        let open = |(topic, resume_from): (Topic, Option<Offsets>)| {
            let chain = recovery::recover(shared.clone(), dir, topic.clone(), resume_from)?;
            Ok((topic, GroupCommit::start(Writer::new(chain))?))
        };
        Ok(Self { topics: topics.into_iter().map(open).collect::<io::Result<_>>()? })
    }

    /// Finishes the appends that are waiting, and refuses any more.
    pub fn close(&self) -> io::Result<()> {
        self.topics.values().try_for_each(GroupCommit::close)
    }

    fn topic(&self, topic: &Topic) -> Result<&GroupCommit, LogError> {
        self.topics.get(topic).ok_or_else(|| LogError::UnknownTopic(topic.clone()))
    }
}

#[async_trait]
impl Log for DiskLog {
    async fn append(&self, topic: &Topic, records: Records) -> Result<(), AppendError> {
        let topic = self.topic(topic).map_err(|error| AppendError::Failed(error.to_string()))?;
        topic.append(records).await
    }

    fn append_fault(&self) -> Option<AppendError> {
        self.topics.values().find_map(GroupCommit::fault)
    }

    async fn subscribe(&self, topic: &Topic) -> Result<Box<dyn Consumer>, LogError> {
        Ok(Box::new(DiskConsumer::new(self.topic(topic)?.chain.clone())))
    }

    async fn positions(&self) -> Result<Vec<Position>, LogError> {
        let mut positions = Vec::new();
        for (topic, appender) in &self.topics {
            let state = appender.chain.state.lock();
            for (partition, (&committed, &end)) in
                (0..).zip(state.committed.iter().zip(&state.ends))
            {
                let id = PartitionId { topic: topic.clone(), partition };
                positions.push(Position { id, committed, end, gaps: 0 });
            }
        }
        Ok(positions)
    }
}
