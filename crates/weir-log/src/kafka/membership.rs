//! The rebalance callback, which the client calls from within a poll.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, Statistics, TopicPartitionList};
use weir_core::Topic;

use super::assignment::Assignment;
use super::instruments::{Instruments, QuietContext};
use super::offsets::{self, Partitions};

pub(super) enum Change {
    /// Newly assigned partitions. The flag is true if the partition now ends before its commit.
    Assigned(Vec<(u32, Assignment, bool)>),
    Revoked(Vec<u32>),
    Failed(KafkaError),
}

pub(super) struct Membership {
    topic: Topic,
    name: String,
    instruments: Arc<Instruments>,
    changes: Mutex<Vec<Change>>,
    owned: Mutex<Vec<u32>>,
    quiet: QuietContext,
}

impl Membership {
    pub fn new(topic: Topic, name: String, instruments: Arc<Instruments>) -> Self {
        let (changes, owned, quiet) = Default::default();
        Self { topic, name, instruments, changes, owned, quiet }
    }

    pub fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut self.changes.lock())
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.lock().is_empty()
    }

    pub fn notices(&self) -> u64 {
        self.quiet.notices()
    }

    /// Assigns the partitions at explicit offsets, which the client may not reset. Otherwise
    /// records deleted by retention could not be told from offsets that never had a record.
    fn assign(&self, client: &BaseConsumer<Self>, partitions: &[u32]) -> KafkaResult<Change> {
        let mut assigned = Vec::new();
        if !partitions.is_empty() {
            let asked = Partitions::new(client, &self.name, partitions);
            let commits = retry_once(|| asked.commits())?;
            let (oldest, ends) = (retry_once(|| asked.starts())?, retry_once(|| asked.ends())?);
            let bounds = oldest.into_values().zip(ends.into_values());
            for ((partition, commit), (oldest, end)) in commits.into_iter().zip(bounds) {
                assigned.push((partition, Assignment::new(commit, oldest), commit.offset > end));
            }
        }
        let starts = assigned.iter().map(|(id, it, _)| (*id, Offset::Offset(it.start() as i64)));
        client.incremental_assign(&offsets::list(&self.name, starts)?)?;
        self.owned.lock().extend(partitions);
        Ok(Change::Assigned(assigned))
    }

    fn forget(&self, partitions: &[u32]) {
        self.owned.lock().retain(|partition| !partitions.contains(partition));
        self.instruments.forget(&self.topic, partitions);
    }
}

/// Retries a failed request once, since a failed assignment costs the group two more rebalances.
fn retry_once<T>(ask: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
    ask().or_else(|error| {
        tracing::debug!(%error, "asking again where a partition stands");
        std::thread::sleep(std::time::Duration::from_millis(250));
        ask()
    })
}

impl ConsumerContext for Membership {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let partitions = Vec::from_iter(list.elements().iter().map(|it| it.partition() as u32));
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        tracing::debug!(topic = %self.topic, ?partitions, is_assignment, "rebalancing");
        let change = if is_assignment {
            // On failure assign an empty list, or the client could not even leave its group.
            self.assign(client, &partitions).or_else(|error| {
                client.incremental_assign(&TopicPartitionList::new()).and(Err(error))
            })
        } else {
            self.forget(&partitions);
            client.incremental_unassign(list).map(|()| Change::Revoked(partitions))
        };
        self.changes.lock().push(change.unwrap_or_else(Change::Failed));
    }
}

impl ClientContext for Membership {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.quiet.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.quiet.error(error, reason);
    }

    fn stats(&self, statistics: Statistics) {
        self.quiet.count_notice();
        let owned = self.owned.lock();
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        let partitions = partitions.filter(|it| owned.contains(&(it.partition as u32)));
        self.instruments.observe(&self.topic, &Vec::from_iter(partitions));
    }
}
