//! Inspecting a topic and a group that are not Weir's. Nothing here writes, joins or commits. Every
//! method except [`ForeignTopic::retention`] blocks.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::KafkaResult;
use weir_core::{Offsets, Ranges, Timestamp};

use super::config::Role;
use super::drained_client::DrainedClient;
use super::fetcher::{Fetched, Fetcher};
use super::instruments::QuietContext;
use super::offsets::Partitions;
use super::{KafkaOptions, topics};
use crate::{LogError, Retention};

/// How often a request is tried. It may fail while a leader or a coordinator is moving.
const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(500);
/// Fetches are small, since a seek waits for the previous fetch and discards all prefetched
/// records.
const SHORT_READS: [(&str, &str); 3] = [
    ("fetch.wait.max.ms", "1"),
    ("max.partition.fetch.bytes", "131072"),
    ("queued.min.messages", "5000"),
];

pub struct ForeignTopic {
    options: KafkaOptions,
    name: String,
    partitions: Vec<u32>,
    observer: Arc<DrainedClient>,
    /// A `read_committed` client, whose end offsets stop at the first open transaction.
    stable_observer: Arc<DrainedClient>,
    fetcher: Fetcher,
}

impl ForeignTopic {
    /// Connects, to inspect the topic `name` and the consumer group `options.group`.
    pub fn open(mut options: KafkaOptions, name: &str) -> Result<Self, LogError> {
        for (name, value) in SHORT_READS {
            options.client.entry(name.into()).or_insert(value.into());
        }
        let observer = DrainedClient::open(&options, Role::Observer)?;
        let partitions = Partitions::all(&observer, name).map(|it| it.ids).map_err(|error| {
            let cause = topics::connection_error(&options).unwrap_or(error.to_string());
            LogError::Kafka(format!("topic `{name}` at {}: {cause}", options.brokers))
        })?;
        let stable_observer = DrainedClient::open(&options, Role::Reader)?;
        let fetcher = Fetcher::open(&options, name.into())?;
        Ok(Self { options, name: name.into(), partitions, observer, stable_observer, fetcher })
    }

    pub fn starts(&self) -> Result<Offsets, LogError> {
        ask("the first offsets", || self.via(&self.observer).starts())
    }

    pub fn ends(&self) -> Result<Offsets, LogError> {
        ask("the last offsets", || self.via(&self.observer).ends())
    }

    /// Each partition's last stable offset: the start of its first open transaction, or its end.
    pub fn stable_ends(&self) -> Result<Offsets, LogError> {
        ask("the last stable offsets", || self.via(&self.stable_observer).ends())
    }

    /// The group's committed offsets. Partitions without a commit are left out.
    pub fn commits(&self) -> Result<Offsets, LogError> {
        let stored = ask("the group's commits", || self.via(&self.observer).stored())?;
        Ok(stored.into_iter().filter_map(|(id, (offset, _))| Some((id, offset?))).collect())
    }

    /// Each partition's first offset at or after `time`, if it has such a record.
    pub fn firsts_since(&self, time: Timestamp) -> Result<Offsets, LogError> {
        let found = ask("offsets by time", || self.via(&self.observer).firsts_since(time))?;
        Ok(found.into_iter().filter_map(|(id, offset)| Some((id, offset?))).collect())
    }

    fn via<'a>(&'a self, client: &'a DrainedClient) -> Partitions<'a, QuietContext> {
        Partitions::new(client, &self.name, &*self.partitions)
    }

    pub async fn retention(&self) -> Result<Retention, LogError> {
        let mut reviews = topics::review(&self.options, std::slice::from_ref(&self.name)).await?;
        Ok(reviews.remove(0).retention)
    }

    /// Calls `visit` on the committed records in `ranges` until it returns false. No range may
    /// start past its partition's last stable offset.
    pub fn read(
        &mut self,
        ranges: Ranges,
        mut visit: impl FnMut(Fetched) -> bool,
    ) -> Result<(), LogError> {
        self.fetcher.seek(ranges)?;
        while let Some(records) = self.fetcher.fetch()? {
            if !records.into_iter().all(&mut visit) {
                break;
            }
        }
        Ok(())
    }
}

fn ask<T>(what: &str, request: impl Fn() -> KafkaResult<T>) -> Result<T, LogError> {
    let mut answer = request();
    for _ in 1..ATTEMPTS {
        if answer.is_err() {
            std::thread::sleep(PAUSE);
            answer = request();
        }
    }
    answer.map_err(|error| LogError::Kafka(format!("Kafka does not give {what}: {error}")))
}
