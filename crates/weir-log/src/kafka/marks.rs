//! Where the latest canary of each partition is, for all nodes to know. They are the commits of a
//! group that has no members.
//!
//! A sender says that it is sending before it does. So whoever reads the marks after the ends of
//! the partitions knows of every canary below those ends, and takes none for an event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use serde::{Deserialize, Serialize};
use weir_core::{CanaryMark, Timestamp};

use super::config::Role;
use super::tended::Tended;
use super::{KafkaOptions, offsets};
use crate::{DueCanary, LogError};

/// How long a reader waits for a sender.
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// How long other senders keep away from one that may have died.
const SEND_PATIENCE: Duration = Duration::from_secs(6);

/// Its offset is Kafka's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(tag = "weir", rename = "1")]
pub(super) struct Note {
    pub mark: Option<CanaryMark>,
    pub sending: Option<Timestamp>,
}

pub(super) type Notes = BTreeMap<u32, Note>;

pub(super) struct Marks {
    client: Arc<Tended>,
    /// For each topic, the latest sender that was waited for in vain.
    abandoned: Mutex<BTreeMap<String, Timestamp>>,
}

impl Marks {
    pub fn open(options: &KafkaOptions) -> Result<Self, LogError> {
        let options =
            KafkaOptions { group: format!("{}.canaries", options.prefix), ..options.clone() };
        let client = Tended::open(&options, Role::Observer)?;
        Ok(Self { client, abandoned: Mutex::default() })
    }

    pub fn settled(&self, topic: &str, partitions: &[u32]) -> KafkaResult<Notes> {
        let started = Instant::now();
        loop {
            let notes = self.read(topic, partitions)?;
            let sending = notes.values().filter_map(|note| note.sending).max();
            let abandoned = self.abandoned.lock().get(topic).copied();
            match sending.filter(|_| sending > abandoned) {
                None => return Ok(notes),
                Some(at) if started.elapsed() >= READ_PATIENCE => {
                    self.abandoned.lock().insert(topic.into(), at);
                }
                Some(_) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Announces those that no other node has sent meanwhile, and returns their notes as they were.
    pub fn claim(&self, topic: &str, due: &[DueCanary], now: Timestamp) -> KafkaResult<Notes> {
        let mut notes = self.read(topic, &Vec::from_iter(due.iter().map(|it| it.partition)))?;
        notes.retain(|partition, Note { mark, sending }| {
            let latest = mark.map(|mark| mark.sent_at);
            due.iter().any(|it| it.partition == *partition && it.follows == latest)
                && sending
                    .take()
                    .is_none_or(|at| now.0.abs_diff(at.0) >= SEND_PATIENCE.as_micros() as u64)
        });
        let announced = notes.iter().map(|(id, note)| (*id, Note { sending: Some(now), ..*note }));
        self.write(topic, &announced.collect())?;
        Ok(notes)
    }

    pub fn write(&self, topic: &str, notes: &Notes) -> KafkaResult<()> {
        if notes.is_empty() {
            return Ok(());
        }
        let commits = notes.iter().map(|(id, it)| (*id, it.mark.map_or(0, |mark| mark.offset), it));
        self.client.commit(&offsets::with_metadata(topic, commits)?, CommitMode::Sync)
    }

    fn read(&self, topic: &str, partitions: &[u32]) -> KafkaResult<Notes> {
        let stored = offsets::stored(&self.client, topic, partitions)?.into_iter();
        Ok(stored
            .map(|(id, (_, text))| (id, serde_json::from_str(&text).unwrap_or_default()))
            .collect())
    }
}
