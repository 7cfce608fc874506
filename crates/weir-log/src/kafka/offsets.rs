//! Requests for offsets and commits. Each request blocks for up to `REQUEST_TIMEOUT`.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use weir_core::{Offsets, Timestamp};

use super::REQUEST_TIMEOUT;

/// A record's offset, and a hash of its first bytes.
pub(super) type Fingerprint = (u64, u32);

/// A partition's committed offset (0 if none). The other fields go in the commit's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "weir", rename = "1")]
pub(super) struct Commit {
    #[serde(skip)]
    pub offset: u64,
    pub gaps: u64,
    /// The number added to Kafka's offsets before the pipeline sees them. It grows when Kafka loses
    /// a partition's end and reuses offsets, so that the store takes the new records as new.
    pub shift: u64,
    /// The last record below the commit.
    pub last: Option<Fingerprint>,
    /// Whether Kafka has just lost the partition's end, and the loss is yet to be reported.
    pub is_rewind: bool,
}

pub(super) type Commits = BTreeMap<u32, Commit>;

/// Some partitions of one topic, and the client that asks the brokers about them.
pub(super) struct Partitions<'a, C: ConsumerContext> {
    client: &'a BaseConsumer<C>,
    topic: &'a str,
    pub ids: Vec<u32>,
}

impl<'a, C: ConsumerContext> Partitions<'a, C> {
    pub fn new(client: &'a BaseConsumer<C>, topic: &'a str, ids: impl Into<Vec<u32>>) -> Self {
        Self { client, topic, ids: ids.into() }
    }

    pub fn all(client: &'a BaseConsumer<C>, topic: &'a str) -> KafkaResult<Self> {
        let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        if let Some(code) = metadata.topics().iter().find_map(|topic| topic.error()) {
            return Err(KafkaError::MetadataFetch(code.into()));
        }
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        Ok(Self::new(client, topic, Vec::from_iter(partitions.map(|it| it.id() as u32))))
    }

    /// The offset and the metadata that the client's group has committed for each partition.
    pub fn stored(&self) -> KafkaResult<BTreeMap<u32, (Option<u64>, String)>> {
        let asked = list(self.topic, self.ids.iter().map(|id| (*id, Offset::Invalid)))?;
        let answer = self.client.committed_offsets(asked, REQUEST_TIMEOUT)?;
        let stored = answer.elements().into_iter().map(|it| {
            it.error()?;
            Ok((it.partition() as u32, (number(it.offset()), it.metadata().into())))
        });
        stored.collect()
    }

    pub fn commits(&self) -> KafkaResult<Commits> {
        let commits = self.stored()?.into_iter().map(|(id, (offset, metadata))| {
            // A commit that an operator made by hand has no metadata.
            let noted: Commit = serde_json::from_str(&metadata).unwrap_or_default();
            (id, Commit { offset: offset.unwrap_or(0), ..noted })
        });
        Ok(commits.collect())
    }

    pub fn starts(&self) -> KafkaResult<Offsets> {
        all_known(self.look_up(Offset::Beginning)?)
    }

    pub fn ends(&self) -> KafkaResult<Offsets> {
        all_known(self.look_up(Offset::End)?)
    }

    /// Each partition's first offset at or after `time`, if it has such a record.
    pub fn firsts_since(&self, time: Timestamp) -> KafkaResult<Vec<(u32, Option<u64>)>> {
        self.look_up(Offset::Offset(time.0.max(0) / 1_000))
    }

    fn look_up(&self, at: Offset) -> KafkaResult<Vec<(u32, Option<u64>)>> {
        let asked = list(self.topic, self.ids.iter().map(|id| (*id, at)))?;
        let answer = self.client.offsets_for_times(asked, REQUEST_TIMEOUT)?;
        let offsets = answer.elements().into_iter();
        offsets
            .map(|it| it.error().map(|()| (it.partition() as u32, number(it.offset()))))
            .collect()
    }
}

pub(super) fn to_list(topic: &str, commits: &Commits) -> KafkaResult<TopicPartitionList> {
    with_metadata(topic, commits.iter().map(|(id, commit)| (*id, commit.offset, commit)))
}

pub(super) fn with_metadata(
    topic: &str,
    commits: impl Iterator<Item = (u32, u64, impl Serialize)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset, metadata) in commits {
        let mut element = list.add_partition(topic, partition as i32);
        element.set_offset(Offset::Offset(offset as i64))?;
        element.set_metadata(serde_json::json!(metadata).to_string());
    }
    Ok(list)
}

fn all_known(offsets: Vec<(u32, Option<u64>)>) -> KafkaResult<Offsets> {
    let known = offsets.into_iter().map(|(id, offset)| Some((id, offset?))).collect::<Option<_>>();
    known.ok_or(KafkaError::OffsetFetch(rdkafka::error::RDKafkaErrorCode::OffsetNotAvailable))
}

pub(super) fn list(
    topic: &str,
    offsets: impl Iterator<Item = (u32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition as i32, offset)?;
    }
    Ok(list)
}

pub(super) fn number(offset: Offset) -> Option<u64> {
    if let Offset::Offset(number) = offset { number.try_into().ok() } else { None }
}
