//! Asking the brokers where things stand. Each call blocks for up to `REQUEST_TIMEOUT`.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use weir_core::Offsets;

use super::REQUEST_TIMEOUT;

/// A record's offset, and a hash of how it begins.
pub(super) type Fingerprint = (u64, u32);

/// A partition with no commit is at 0. All but the offset is kept in the commit's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "weir", rename = "1")]
pub(super) struct Commit {
    #[serde(skip)]
    pub offset: u64,
    pub gaps: u64,
    /// Added to Kafka's offsets, so that those which it gives out twice are new to the store.
    pub shift: u64,
    /// The last record below the commit.
    pub last: Option<Fingerprint>,
    /// The shift has just grown, and the loss is yet to be reported.
    pub is_rewind: bool,
}

pub(super) type Commits = BTreeMap<u32, Commit>;

pub(super) fn partitions<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
) -> KafkaResult<Vec<u32>> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    if let Some(code) = metadata.topics().iter().find_map(|topic| topic.error()) {
        return Err(KafkaError::MetadataFetch(code.into()));
    }
    Ok(metadata
        .topics()
        .iter()
        .flat_map(|topic| topic.partitions())
        .map(|it| it.id() as u32)
        .collect())
}

/// The group's offset for each partition, and its metadata.
pub(super) fn stored<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
) -> KafkaResult<BTreeMap<u32, (Option<u64>, String)>> {
    let asked = list(topic, partitions.iter().map(|partition| (*partition, Offset::Invalid)))?;
    let answer = client.committed_offsets(asked, REQUEST_TIMEOUT)?;
    let stored = answer.elements().into_iter().map(|it| {
        it.error().map(|()| (it.partition() as u32, (number(it.offset()), it.metadata().into())))
    });
    stored.collect()
}

pub(super) fn commits<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
) -> KafkaResult<Commits> {
    let commits = stored(client, topic, partitions)?.into_iter().map(|(id, (offset, metadata))| {
        // One that was made by hand has none.
        let noted: Commit = serde_json::from_str(&metadata).unwrap_or_default();
        (id, Commit { offset: offset.unwrap_or(0), ..noted })
    });
    Ok(commits.collect())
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

pub(super) fn starts<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
) -> KafkaResult<Offsets> {
    all_known(look_up(client, topic, partitions, Offset::Beginning)?)
}

pub(super) fn ends<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
) -> KafkaResult<Offsets> {
    all_known(look_up(client, topic, partitions, Offset::End)?)
}

/// `at` is an end of the partitions, or else a time in milliseconds.
pub(super) fn look_up<C: ConsumerContext>(
    client: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
    at: Offset,
) -> KafkaResult<Vec<(u32, Option<u64>)>> {
    let asked = list(topic, partitions.iter().map(|partition| (*partition, at)))?;
    let answer = client.offsets_for_times(asked, REQUEST_TIMEOUT)?;
    let offsets = answer.elements().into_iter();
    offsets.map(|it| it.error().map(|()| (it.partition() as u32, number(it.offset())))).collect()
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
