//! One member of the consumer group, for one topic.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use weir_consume::Poll;
use weir_core::{Loss, Offsets, PartitionId, Topic};

use super::KafkaOptions;
use super::assignment::{Assignment, Delivery};
use super::config::Role;
use super::instruments::Instruments;
use super::leaving::Leaving;
use super::membership::{Change, Membership};
use super::offsets::{self, Commits};
use crate::{LogError, LogRecord, Polled};

const POLL_BYTES: usize = 1 << 20;
const POLL_RECORDS: usize = 10_000;
const COMMIT_RETRY: Duration = Duration::from_millis(200);
/// Consuming on behind a frozen commit would look healthy, so after this long it fails.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct KafkaConsumer {
    client: Leaving<Membership>,
    topic: Topic,
    name: String,
    instruments: Arc<Instruments>,
    owned: BTreeMap<u32, Assignment>,
    /// What has happened, and is yet to be told.
    news: VecDeque<Polled>,
    /// When commits began to fail, and when the last one did.
    failing: Option<(Instant, Instant)>,
    buffer: BytesMut,
    /// The client keeps a partition paused even through a revocation.
    paused: BTreeSet<u32>,
}

impl KafkaConsumer {
    pub fn join(
        options: &KafkaOptions,
        topic: Topic,
        instruments: Arc<Instruments>,
    ) -> Result<Self, LogError> {
        let name = options.name_of(&topic);
        let membership = Membership::new(topic.clone(), name.clone(), instruments.clone());
        // The consumers of two topics are in one group, and would fence each other under one id.
        let mut options = options.clone();
        options
            .client
            .entry("group.instance.id".into())
            .and_modify(|id| *id = format!("{id}.{topic}"));
        let client: BaseConsumer<_> = options.create(Role::Consumer, membership)?;
        client.subscribe(&[&name])?;
        let (client, buffer) = (Leaving::new(client), BytesMut::new());
        Ok(Self {
            client,
            topic,
            name,
            instruments,
            owned: BTreeMap::new(),
            news: VecDeque::new(),
            failing: None,
            buffer,
            paused: BTreeSet::new(),
        })
    }

    pub fn poll(&mut self, wait: Duration) -> Result<Polled, LogError> {
        self.resume()?;
        self.next(wait)
    }

    pub fn poll_paused(&mut self) -> Result<Polled, LogError> {
        self.pause()?;
        self.next(Duration::ZERO)
    }

    pub fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError> {
        for (partition, offset) in offsets {
            // The broker would take it, and undo the work of the partition's next owner.
            let is_revoked =
                |news: &Polled| matches!(news, Polled::Revoked(gone) if gone.contains(partition));
            let assignment =
                self.owned.get_mut(partition).filter(|_| !self.news.iter().any(is_revoked));
            if let Some(violation) =
                assignment.and_then(|assignment| assignment.want(*offset).err())
            {
                self.instruments.checked(&self.topic, *partition, Err(violation));
            }
        }
        self.land_commits()
    }

    fn fetch(&mut self, mut wait: Duration) -> Result<(), LogError> {
        let (mut records, mut bytes, mut polls) = (Vec::new(), 0, 0..POLL_RECORDS);
        // The client returns no message from a call that has served a rebalance.
        while bytes < POLL_BYTES && polls.next().is_some() {
            let (context, wait) = (self.client.get().context(), std::mem::take(&mut wait));
            let notices = context.notices();
            let message = match self.client.get().poll(wait) {
                // Notices can come faster than calls, so each call takes them all.
                None if context.notices() > notices && !context.has_changes() => continue,
                None => break,
                Some(Ok(message)) => message,
                Some(Err(error)) if may_pass(&error) => continue,
                Some(Err(error)) => return Err(error.into()),
            };
            let (partition, offset) = (message.partition() as u32, message.offset() as u64);
            let value = message.payload().unwrap_or_default();
            let offset = match self.owned.get_mut(&partition).map(|it| it.deliver(offset, value)) {
                Some(Delivery::New(offset)) => offset,
                Some(Delivery::Witness) => continue,
                Some(Delivery::Repeated) => {
                    let name = &self.name;
                    return Err(LogError::Kafka(format!(
                        "{name}/{partition} has gone back to offset {offset}"
                    )));
                }
                Some(Delivery::Rewound) => return self.rewind(partition, &self.owned[&partition]),
                // The ledger fails the consumer for it.
                None => offset,
            };
            let key = message.key().map(|key| copy(&mut self.buffer, key));
            let value = copy(&mut self.buffer, value);
            bytes += value.len();
            records.push(LogRecord { partition, offset, key, value });
        }
        self.news.extend((!records.is_empty()).then(|| Polled::Records(Poll::new(records))));
        for change in self.client.get().context().take_changes() {
            self.apply(change)?;
        }
        Ok(self.note_trailing_gaps()?)
    }

    fn next(&mut self, wait: Duration) -> Result<Polled, LogError> {
        if self.news.is_empty() {
            if self.failing.is_some_and(|(_, last)| last.elapsed() >= COMMIT_RETRY) {
                self.land_commits()?;
            }
            self.fetch(wait)?;
        }
        Ok(self.news.pop_front().unwrap_or(Polled::Idle))
    }

    fn pause(&mut self) -> KafkaResult<()> {
        let new = self.owned.keys().filter(|partition| self.paused.insert(**partition));
        let new = offsets::list(&self.name, new.map(|it| (*it, Offset::Invalid)))?;
        if new.count() > 0 { self.client.get().pause(&new) } else { Ok(()) }
    }

    fn resume(&mut self) -> KafkaResult<()> {
        if self.paused.is_empty() {
            return Ok(());
        }
        let (client, paused) = (self.client.get(), std::mem::take(&mut self.paused));
        client.resume(&offsets::list(&self.name, paused.iter().map(|it| (*it, Offset::Invalid)))?)
    }

    fn apply(&mut self, change: Change) -> Result<(), LogError> {
        match change {
            Change::Failed(error) => return Err(error.into()),
            Change::Revoked(partitions) => {
                self.owned.retain(|partition, _| !partitions.contains(partition));
                self.news.push_back(Polled::Revoked(partitions));
            }
            Change::Assigned(assigned) => {
                self.news.push_back(Polled::Assigned(assigned.iter().map(|it| it.0).collect()));
                let mut losses = Vec::new();
                for (partition, assignment, is_rewound) in assigned {
                    if is_rewound {
                        return self.rewind(partition, &assignment);
                    }
                    let place = PartitionId { topic: self.topic.clone(), partition };
                    losses.extend(assignment.loss().map(|(offsets, cause)| Loss {
                        place,
                        offsets,
                        cause: cause.into(),
                    }));
                    self.owned.insert(partition, assignment);
                }
                self.news.extend((!losses.is_empty()).then_some(Polled::Lost(losses)));
            }
        }
        Ok(())
    }

    /// Going on at the commit would skip the new records below it. This always fails the
    /// consumer, so that the next one starts from the new commit like from any other.
    fn rewind(&self, partition: u32, assignment: &Assignment) -> Result<(), LogError> {
        let commit = Commits::from([(partition, assignment.rewind())]);
        self.client.get().commit(&offsets::to_list(&self.name, &commit)?, CommitMode::Sync)?;
        let name = &self.name;
        Err(LogError::Kafka(format!(
            "Kafka has lost the end of {name}/{partition}, so it is read again"
        )))
    }

    /// The client's position moves over markers and aborted records, which it never delivers.
    fn note_trailing_gaps(&mut self) -> KafkaResult<()> {
        let mut skipped = Offsets::new();
        for position in self.client.get().position()?.elements() {
            let partition = position.partition() as u32;
            if let Some((offset, assignment)) =
                offsets::number(position.offset()).zip(self.owned.get_mut(&partition))
                && let Some(offset) = assignment.skip_to(offset)
            {
                skipped.insert(partition, offset);
            }
        }
        self.news.extend((!skipped.is_empty()).then_some(Polled::Skipped(skipped)));
        Ok(())
    }

    fn land_commits(&mut self) -> Result<(), LogError> {
        let unverified = self.owned.iter().filter_map(|(id, it)| Some((*id, it.unverified()?)));
        let (commits, now) = (Commits::from_iter(unverified), Instant::now());
        let cause = match self.commit_and_verify(&commits) {
            Ok(true) => {
                self.failing = None;
                return Ok(());
            }
            Ok(false) => "the broker accepts them and holds older ones".into(),
            Err(error) => error.to_string(),
        };
        let since = self.failing.map_or(now, |(since, _)| since);
        self.failing = Some((since, Instant::now()));
        if since.elapsed() >= COMMIT_PATIENCE {
            return Err(LogError::Kafka(format!(
                "commits have not landed for {COMMIT_PATIENCE:?}: {cause}"
            )));
        }
        Ok(())
    }

    /// Asks the broker what it stored, because a client can report a commit that went nowhere.
    fn commit_and_verify(&mut self, commits: &Commits) -> KafkaResult<bool> {
        if commits.is_empty() {
            return Ok(true);
        }
        let (client, partitions) = (self.client.get(), Vec::from_iter(commits.keys().copied()));
        client.commit(&offsets::to_list(&self.name, commits)?, CommitMode::Sync)?;
        self.instruments.commits.inc_by(commits.len() as u64);
        for (partition, stored) in offsets::commits(client, &self.name, &partitions)? {
            let verdict = self.owned.get_mut(&partition).map_or(Ok(()), |it| it.verify(stored));
            self.instruments.checked(&self.topic, partition, verdict);
        }
        Ok(self.owned.values().all(|assignment| assignment.unverified().is_none()))
    }
}

/// Many records share one allocation.
fn copy(buffer: &mut BytesMut, bytes: &[u8]) -> Bytes {
    if buffer.capacity() < bytes.len() {
        *buffer = BytesMut::with_capacity(bytes.len().max(POLL_BYTES / 4));
    }
    buffer.extend_from_slice(bytes);
    buffer.split().freeze()
}

/// The client gets over these by itself, and a stall shows if it does not.
pub(super) fn may_pass(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{
        AllBrokersDown, BrokerTransportFailure, OperationTimedOut, PollExceeded, Resolve,
        UnknownPartition,
    };
    matches!(
        error,
        KafkaError::PartitionEOF(_)
            | KafkaError::MessageConsumption(
                AllBrokersDown
                    | BrokerTransportFailure
                    | OperationTimedOut
                    | PollExceeded
                    | Resolve
                    | UnknownPartition
            )
    )
}

#[cfg(test)]
mod tests {
    use super::super::babble;
    use super::*;

    #[test]
    fn standing_by_once_takes_all_the_errors_that_have_piled_up() {
        let (options, silent) = babble::broker();
        let mut member = KafkaConsumer::join(&options, Topic::events(), Arc::default()).unwrap();
        let _connection = silent.recv_timeout(babble::PATIENCE).unwrap();
        assert!(matches!(member.poll_paused(), Ok(Polled::Idle)));
        babble::assert_drained(member.client.get(), Membership::notices);
    }
}
