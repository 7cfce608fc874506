//! Looking at a topic and a group of somebody else's. Nothing here writes, joins or commits, and
//! all but [`ForeignTopic::retention`] blocks.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::error::KafkaResult;
use weir_core::{Offsets, Ranges, Timestamp};

use super::config::Role;
use super::fetcher::{Fetched, Fetcher};
use super::tended::Tended;
use super::{KafkaOptions, offsets, topics};
use crate::{LogError, Retention};

/// A leader or a coordinator may be moving.
const ATTEMPTS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(500);
/// A seek waits for the fetch before it, and throws away all that was fetched ahead.
const SHORT_READS: [(&str, &str); 3] = [
    ("fetch.wait.max.ms", "1"),
    ("max.partition.fetch.bytes", "131072"),
    ("queued.min.messages", "5000"),
];

pub struct ForeignTopic {
    options: KafkaOptions,
    name: String,
    partitions: Vec<u32>,
    observer: Arc<Tended>,
    /// It sees nothing from the first open transaction on.
    stable_observer: Arc<Tended>,
    fetcher: Fetcher,
}

impl ForeignTopic {
    /// The group is that of `options`.
    pub fn open(mut options: KafkaOptions, name: &str) -> Result<Self, LogError> {
        for (name, value) in SHORT_READS {
            options.client.entry(name.into()).or_insert(value.into());
        }
        let observer = Tended::open(&options, Role::Observer)?;
        let partitions = offsets::partitions(&observer, name).map_err(|error| {
            let cause = topics::complaint(&options).unwrap_or(error.to_string());
            LogError::Kafka(format!("topic `{name}` at {}: {cause}", options.brokers))
        })?;
        let stable_observer = Tended::open(&options, Role::Reader)?;
        let fetcher = Fetcher::open(&options, name.into())?;
        Ok(Self { options, name: name.into(), partitions, observer, stable_observer, fetcher })
    }

    pub fn starts(&self) -> Result<Offsets, LogError> {
        ask("the first offsets", || offsets::starts(&self.observer, &self.name, &self.partitions))
    }

    pub fn ends(&self) -> Result<Offsets, LogError> {
        ask("the last offsets", || offsets::ends(&self.observer, &self.name, &self.partitions))
    }

    /// Where the first open transaction begins, or else the end.
    pub fn stable_ends(&self) -> Result<Offsets, LogError> {
        let client = &self.stable_observer;
        ask("the last stable offsets", || offsets::ends(client, &self.name, &self.partitions))
    }

    /// Of the partitions that have one.
    pub fn commits(&self) -> Result<Offsets, LogError> {
        let client = &self.observer;
        let stored =
            ask("the group's commits", || offsets::stored(client, &self.name, &self.partitions))?;
        Ok(stored.into_iter().filter_map(|(id, (offset, _))| Some((id, offset?))).collect())
    }

    /// The first record from this time on, of the partitions that have one.
    pub fn firsts_since(&self, time: Timestamp) -> Result<Offsets, LogError> {
        let (client, millis) = (&self.observer, Offset::Offset((time.0 / 1_000).max(0)));
        let found = ask("offsets by time", || {
            offsets::look_up(client, &self.name, &self.partitions, millis)
        })?;
        Ok(found.into_iter().filter_map(|(id, offset)| Some((id, offset?))).collect())
    }

    pub async fn retention(&self) -> Result<Retention, LogError> {
        let mut reviews = topics::review(&self.options, std::slice::from_ref(&self.name)).await?;
        Ok(reviews.remove(0).retention)
    }

    /// Committed records only, so no range may begin beyond its stable end. It stops early
    /// when `visit` returns `false`.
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
