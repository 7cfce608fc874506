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
use super::membership::{Change, Membership};
use super::offsets::{self, Commits, Partitions};
use super::timed_close::TimedClose;
use crate::{LogError, LogRecord, Polled};

const POLL_BYTES: usize = 1 << 20;
const POLL_RECORDS: usize = 10_000;
const COMMIT_RETRY: Duration = Duration::from_millis(200);
/// The consumer fails once commits have failed this long, so that it does not look healthy.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct KafkaConsumer {
    client: TimedClose<Membership>,
    topic: Topic,
    name: String,
    instruments: Arc<Instruments>,
    owned: BTreeMap<u32, Assignment>,
    /// Poll results that the caller has not received yet.
    pending: VecDeque<Polled>,
    /// When commits began to fail, and when the last one did.
    failing: Option<(Instant, Instant)>,
    buffer: BytesMut,
    /// The paused partitions. librdkafka keeps a partition paused even after it is revoked.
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
        // Each topic's consumer needs its own static id, or they would fence each other.
        let mut options = options.clone();
        if let Some(id) = options.client.get_mut("group.instance.id") {
            *id = format!("{id}.{topic}");
        }
        let client: BaseConsumer<_> = options.create(Role::Consumer, membership)?;
        client.subscribe(&[&name])?;
        let client = TimedClose::new(client);
        let (owned, pending, failing, buffer, paused) = Default::default();
        Ok(Self { client, topic, name, instruments, owned, pending, failing, buffer, paused })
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
            // Skip revoked partitions: the broker would accept the commit and overwrite the new
            // owner's.
            let is_revoked =
                |it: &Polled| matches!(it, Polled::Revoked(ids) if ids.contains(partition));
            let assignment =
                self.owned.get_mut(partition).filter(|_| !self.pending.iter().any(is_revoked));
            if let Some(violation) =
                assignment.and_then(|assignment| assignment.want(*offset).err())
            {
                self.instruments.checked(&self.topic, *partition, Err(violation));
            }
        }
        self.send_commits()
    }

    fn fetch(&mut self, mut wait: Duration) -> Result<(), LogError> {
        let (mut records, mut bytes, mut polls) = (Vec::new(), 0, 0..POLL_RECORDS);
        // A poll that runs the rebalance callback returns no message, so it ends this loop.
        while bytes < POLL_BYTES && polls.next().is_some() {
            let (context, wait) = (self.client.get().context(), std::mem::take(&mut wait));
            let notices = context.notices();
            let message = match self.client.get().poll(wait) {
                // The poll handled a log line or an error. Drain them all, or they would pile up.
                None if context.notices() > notices && !context.has_changes() => continue,
                None => break,
                Some(Ok(message)) => message,
                Some(Err(error)) if is_transient(&error) => continue,
                Some(Err(error)) => return Err(error.into()),
            };
            let (partition, offset) = (message.partition() as u32, message.offset() as u64);
            let value = message.payload().unwrap_or_default();
            let offset = match self.owned.get_mut(&partition).map(|it| it.deliver(offset, value)) {
                Some(Delivery::New(offset)) => offset,
                Some(Delivery::Known) => continue,
                Some(Delivery::Repeated) => {
                    let cause =
                        format!("{}/{partition} has gone back to offset {offset}", self.name);
                    return Err(LogError::Kafka(cause));
                }
                Some(Delivery::Rewound) => return self.rewind(partition, &self.owned[&partition]),
                // Not assigned. Pass it on, so that `Ledgers::charge` fails and stops the consumer.
                None => offset,
            };
            let key = message.key().map(|key| copy(&mut self.buffer, key));
            let value = copy(&mut self.buffer, value);
            bytes += value.len();
            records.push(LogRecord { partition, offset, key, value });
        }
        self.pending.extend((!records.is_empty()).then(|| Polled::Records(Poll::new(records))));
        for change in self.client.get().context().take_changes() {
            self.apply(change)?;
        }
        Ok(self.note_trailing_gaps()?)
    }

    fn next(&mut self, wait: Duration) -> Result<Polled, LogError> {
        if self.pending.is_empty() {
            if self.failing.is_some_and(|(_, last)| last.elapsed() >= COMMIT_RETRY) {
                self.send_commits()?;
            }
            self.fetch(wait)?;
        }
        Ok(self.pending.pop_front().unwrap_or(Polled::Idle))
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
                self.pending.push_back(Polled::Revoked(partitions));
            }
            Change::Assigned(assigned) => {
                self.pending.push_back(Polled::Assigned(assigned.iter().map(|it| it.0).collect()));
                let mut losses = Vec::new();
                for (partition, assignment, is_rewound) in assigned {
                    if is_rewound {
                        return self.rewind(partition, &assignment);
                    }
                    let place = PartitionId { topic: self.topic.clone(), partition };
                    if let Some((offsets, cause)) = assignment.loss() {
                        losses.push(Loss { place, offsets, cause: cause.into() });
                    }
                    self.owned.insert(partition, assignment);
                }
                self.pending.extend((!losses.is_empty()).then_some(Polled::Lost(losses)));
            }
        }
        Ok(())
    }

    /// Commits the partition's start after Kafka lost its end, since the old commit would skip new
    /// records at reused offsets. Always returns an error, so that a new consumer takes over.
    fn rewind(&self, partition: u32, assignment: &Assignment) -> Result<(), LogError> {
        let commit = Commits::from([(partition, assignment.rewind())]);
        self.client.get().commit(&offsets::to_list(&self.name, &commit)?, CommitMode::Sync)?;
        let place = format!("{}/{partition}", self.name);
        Err(LogError::Kafka(format!("Kafka has lost the end of {place}, so it is read again")))
    }

    /// Reports offsets that the client has passed without a record: transaction markers and aborts.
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
        self.pending.extend((!skipped.is_empty()).then_some(Polled::Skipped(skipped)));
        Ok(())
    }

    fn send_commits(&mut self) -> Result<(), LogError> {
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
        if since.elapsed() >= COMMIT_TIMEOUT {
            let cause = format!("commits have not landed for {COMMIT_TIMEOUT:?}: {cause}");
            return Err(LogError::Kafka(cause));
        }
        Ok(())
    }

    /// Commits, and reads the offsets back, since a client can report success for a commit that was
    /// not stored. Returns whether all commits are now confirmed.
    fn commit_and_verify(&mut self, commits: &Commits) -> KafkaResult<bool> {
        if commits.is_empty() {
            return Ok(true);
        }
        let (client, partitions) = (self.client.get(), Vec::from_iter(commits.keys().copied()));
        client.commit(&offsets::to_list(&self.name, commits)?, CommitMode::Sync)?;
        self.instruments.commits.inc_by(commits.len() as u64);
        for (partition, stored) in Partitions::new(client, &self.name, partitions).commits()? {
            let verdict = self.owned.get_mut(&partition).map_or(Ok(()), |it| it.verify(stored));
            self.instruments.checked(&self.topic, partition, verdict);
        }
        Ok(self.owned.values().all(|assignment| assignment.unverified().is_none()))
    }
}

/// Copies into a shared buffer, so that many records take one allocation.
fn copy(buffer: &mut BytesMut, bytes: &[u8]) -> Bytes {
    if buffer.capacity() < bytes.len() {
        *buffer = BytesMut::with_capacity(bytes.len().max(POLL_BYTES / 4));
    }
    buffer.extend_from_slice(bytes);
    buffer.split().freeze()
}

/// Whether the client recovers from this error by itself. If it fails to, health shows a stall.
pub(super) fn is_transient(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let transient = [
        AllBrokersDown,
        BrokerTransportFailure,
        OperationTimedOut,
        PollExceeded,
        Resolve,
        UnknownPartition,
    ];
    match error {
        KafkaError::MessageConsumption(code) => transient.contains(code),
        error => matches!(error, KafkaError::PartitionEOF(_)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::faulty_broker;
    use super::*;

    #[test]
    fn one_paused_poll_takes_all_the_errors_that_have_piled_up() {
        let (options, silent) = faulty_broker::broker();
        let mut member = KafkaConsumer::join(&options, Topic::events(), Arc::default()).unwrap();
        let _connection = silent.recv_timeout(faulty_broker::TIMEOUT).unwrap();
        assert!(matches!(member.poll_paused(), Ok(Polled::Idle)));
        faulty_broker::assert_drained(member.client.get(), Membership::notices);
    }
}
