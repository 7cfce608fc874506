//! The offset of each partition's latest canary (a test record that checks the pipeline), shared
//! between nodes as the commits of a consumer group without members.
//!
//! A sender announces a canary before sending it. So a node that reads the end offsets first, and
//! these commits second, knows of every canary below those ends and counts none as an event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use serde::{Deserialize, Serialize};
use weir_core::{CanaryMark, Timestamp};

use super::KafkaOptions;
use super::drained_client::DrainedClient;
use super::offsets::{self, Partitions};
use crate::{DueCanary, LogError};

/// How long `settled` waits for the offset of a canary that a node has announced it is sending.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one node's announced canary stops others from sending. It expires in case of a crash.
const SEND_TIMEOUT: Duration = Duration::from_secs(6);

/// A partition's latest canary (at Kafka's own offset), and since when the next is being sent.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(tag = "weir", rename = "1")]
pub(super) struct CanaryState {
    pub mark: Option<CanaryMark>,
    pub sending: Option<Timestamp>,
}

pub(super) type CanaryStates = BTreeMap<u32, CanaryState>;

pub(super) struct CanaryOffsets {
    client: Arc<DrainedClient>,
    /// For each topic, the time of the latest announcement that a reader gave up waiting for.
    abandoned: Mutex<BTreeMap<String, Timestamp>>,
}

impl CanaryOffsets {
    pub fn open(options: &KafkaOptions) -> Result<Self, LogError> {
        let client = DrainedClient::for_group(options, "canaries")?;
        Ok(Self { client, abandoned: Mutex::default() })
    }

    pub fn settled(&self, topic: &str, partitions: &[u32]) -> KafkaResult<CanaryStates> {
        let started = Instant::now();
        loop {
            let states = self.read(topic, partitions)?;
            let sending = states.values().filter_map(|state| state.sending).max();
            let abandoned = self.abandoned.lock().get(topic).copied();
            match sending.filter(|_| sending > abandoned) {
                None => return Ok(states),
                Some(at) if started.elapsed() >= READ_TIMEOUT => {
                    self.abandoned.lock().insert(topic.into(), at);
                }
                Some(_) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Announces the due canaries that no other node has sent. Returns their previous states.
    pub fn claim(
        &self,
        topic: &str,
        due: &[DueCanary],
        now: Timestamp,
    ) -> KafkaResult<CanaryStates> {
        let mut states = self.read(topic, &Vec::from_iter(due.iter().map(|it| it.partition)))?;
        states.retain(|partition, CanaryState { mark, sending }| {
            let latest = mark.map(|mark| mark.sent_at);
            let is_expired =
                |at: Timestamp| now.0.abs_diff(at.0) >= SEND_TIMEOUT.as_micros() as u64;
            due.iter().any(|it| it.partition == *partition && it.follows == latest)
                && sending.take().is_none_or(is_expired)
        });
        let announced =
            states.iter().map(|(id, state)| (*id, CanaryState { sending: Some(now), ..*state }));
        self.write(topic, &announced.collect())?;
        Ok(states)
    }

    pub fn write(&self, topic: &str, states: &CanaryStates) -> KafkaResult<()> {
        if states.is_empty() {
            return Ok(());
        }
        let commits =
            states.iter().map(|(id, it)| (*id, it.mark.map_or(0, |mark| mark.offset), it));
        self.client.commit(&offsets::with_metadata(topic, commits)?, CommitMode::Sync)
    }

    fn read(&self, topic: &str, partitions: &[u32]) -> KafkaResult<CanaryStates> {
        let stored = Partitions::new(&self.client, topic, partitions).stored()?.into_iter();
        let parse = |metadata: &str| serde_json::from_str(metadata).unwrap_or_default();
        Ok(stored.map(|(id, (_, metadata))| (id, parse(&metadata))).collect())
    }
}
