//! The changelog as a compacted topic. Each partition has a transactional id of its own, so the
//! brokers refuse a writer as soon as a later one has started.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{Message, Offset};
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use weir_core::Offsets;

use super::config::Role;
use super::drained_client::DrainedClient;
use super::instruments::QuietContext;
use super::topics::{self, Cleanup};
use super::{KafkaOptions, blocking, offsets};
use crate::changelog::{
    Change, ChangeError, ChangeReader, ChangeWriter, Changelog, Changes, MAX_CHANGE_BYTES, topic,
};
use crate::{LogError, LogRecord};

/// The key of a no-op record. Writing it shows that the writer still has the latest epoch.
const PROBE_KEY: &[u8] = b"probe";
/// The timeout of `init_transactions`. On a new cluster, Kafka must first create its state topic.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_READ_BYTES: usize = 1 << 20;

pub struct KafkaChangelog {
    options: KafkaOptions,
    name: String,
    id: String,
    observer: Arc<DrainedClient>,
}

impl KafkaChangelog {
    /// Creates the topic if it is missing. The topic must have exactly `options.partitions`.
    pub async fn open(options: KafkaOptions) -> Result<Self, LogError> {
        let options = KafkaOptions { max_message_bytes: 2 * MAX_CHANGE_BYTES, ..options };
        let name = options.name_of(&topic());
        let observer = DrainedClient::open(&options, Role::Observer)?;
        let names = std::slice::from_ref(&name);
        let cluster = topics::prepare(&options, names, Cleanup::Compact).await?;
        if cluster.max_message_bytes < MAX_CHANGE_BYTES {
            return Err(LogError::Kafka(format!(
                "topic `{name}` could not hold a large person. Set its max.message.bytes to \
                 {MAX_CHANGE_BYTES} or more"
            )));
        }
        Ok(Self { id: format!("kafka:{}:{}", cluster.id, options.prefix), options, name, observer })
    }
}

#[async_trait]
impl Changelog for KafkaChangelog {
    fn id(&self) -> &str {
        &self.id
    }

    fn partitions(&self) -> u32 {
        self.options.partitions
    }

    async fn claim(&self, partition: u32) -> Result<(Box<dyn ChangeWriter>, u64), ChangeError> {
        let client = self.options.create(Role::Owner(partition), QuietContext::default());
        let mut writer = KafkaChangeWriter {
            client: BackgroundDrop(Some(
                client.map_err(|error| ChangeError::Failed(error.to_string()))?,
            )),
            topic: self.name.clone(),
            partition: partition as i32,
            timeout: self.options.append_timeout,
        };
        block_in_place(|| writer.client.init_transactions(CLAIM_TIMEOUT)).map_err(|error| {
            ChangeError::Failed(format!(
                "Kafka starts no transaction ({error}). With fewer than three brokers, they need \
                 a lower transaction.state.log.replication.factor and transaction.state.log.min.isr"
            ))
        })?;
        // Earlier writers' transactions have ended, so every offset below this probe is stable.
        let probe = writer.transact(&[]).await.map_err(|error| writer.explain(&error))?[0];
        Ok((Box::new(writer), probe + 1))
    }

    async fn ends(&self) -> Result<Offsets, LogError> {
        let (observer, name) = (self.observer.clone(), self.name.clone());
        let partitions = Vec::from_iter(0..self.partitions());
        blocking(move || Ok(offsets::Partitions::new(&observer, &name, partitions).ends()?)).await
    }

    fn reader(&self, longest_wait: Duration) -> Result<Box<dyn ChangeReader>, LogError> {
        let client = DrainedClient::open(&self.options, Role::Follower(longest_wait))?;
        let (topic, from) = (self.name.clone(), Offsets::new());
        Ok(Box::new(KafkaChangeReader {
            client: BackgroundDrop(Some(client)),
            topic,
            longest_wait,
            from,
        }))
    }
}

type Report = (usize, KafkaResult<u64>);

#[derive(Default)]
struct Reports;

impl ProducerContext for QuietContext<Reports> {
    type DeliveryOpaque = Box<(usize, mpsc::UnboundedSender<Report>)>;

    fn delivery(&self, result: &DeliveryResult, opaque: Self::DeliveryOpaque) {
        let offset = result.as_ref().map(|it| it.offset() as u64).map_err(|it| it.0.clone());
        // The receiver is gone if the append has already failed.
        drop(opaque.1.send((opaque.0, offset)));
    }
}

struct KafkaChangeWriter {
    client: BackgroundDrop<ThreadedProducer<QuietContext<Reports>>>,
    topic: String,
    partition: i32,
    timeout: Duration,
}

impl KafkaChangeWriter {
    async fn transact(&mut self, changes: &[Change]) -> KafkaResult<Vec<u64>> {
        let probe = [Change { key: Bytes::from_static(PROBE_KEY), value: Bytes::new() }];
        let changes = if changes.is_empty() { &probe } else { changes };
        let (client, (reports, mut reported)) = (&*self.client, mpsc::unbounded_channel());
        client.begin_transaction()?;
        for (index, Change { key, value }) in changes.iter().enumerate() {
            let record =
                BaseRecord::with_opaque_to(&self.topic, Box::new((index, reports.clone())));
            let mut record = record.partition(self.partition).key(&key[..]);
            record.payload = Some(&value[..]).filter(|value| !value.is_empty());
            client.send(record).map_err(|(error, _)| error)?;
        }
        let (deadline, mut offsets) = (Instant::now() + self.timeout, vec![0; changes.len()]);
        for _ in changes {
            let Ok(Some((index, offset))) =
                tokio::time::timeout_at(deadline.into(), reported.recv()).await
            else {
                return Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut));
            };
            offsets[index] = offset?;
        }
        block_in_place(|| {
            // Wait for delivery reports to be freed, or librdkafka's commit sleeps for 100 ms.
            while client.in_flight_count() > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(50));
            }
            client.commit_transaction(self.timeout)
        })?;
        Ok(offsets)
    }

    fn explain(&self, error: &KafkaError) -> ChangeError {
        use RDKafkaErrorCode::{Fenced, InvalidProducerEpoch, ProducerFenced};
        let fatal = self.client.client().fatal_error();
        let codes = [fatal.as_ref().map(|(code, _)| *code), error.rdkafka_error_code()];
        if codes.iter().any(|it| matches!(it, Some(Fenced | ProducerFenced | InvalidProducerEpoch)))
        {
            return ChangeError::Fenced;
        }
        ChangeError::Failed(format!("Kafka: {}", fatal.map_or(error.to_string(), |it| it.1)))
    }
}

#[async_trait]
impl ChangeWriter for KafkaChangeWriter {
    async fn append(&mut self, changes: &[Change]) -> Result<Vec<u64>, ChangeError> {
        let mut offsets = self.transact(changes).await.map_err(|error| self.explain(&error))?;
        offsets.truncate(changes.len());
        Ok(offsets)
    }
}

/// Drops its client on another thread, since closing a client blocks.
struct BackgroundDrop<T: Send + 'static>(Option<T>);

impl<T: Send> Deref for BackgroundDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<T: Send> Drop for BackgroundDrop<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(move || drop(client))),
            Err(_) => drop(client),
        }
    }
}

struct KafkaChangeReader {
    client: BackgroundDrop<Arc<DrainedClient>>,
    topic: String,
    longest_wait: Duration,
    from: Offsets,
}

impl KafkaChangeReader {
    fn read_blocking(&self) -> KafkaResult<Changes> {
        let (mut changes, mut bytes, mut wait) = (Changes::default(), 0, self.longest_wait);
        while bytes < MAX_READ_BYTES
            && let Some(message) = self.client.poll(wait).transpose()?
        {
            let (partition, offset) = (message.partition() as u32, message.offset() as u64);
            (bytes, wait) = (bytes + message.payload_len() + 64, Duration::ZERO);
            if message.key().is_some_and(|key| key != PROBE_KEY) {
                let key = message.key().map(Bytes::copy_from_slice);
                let value = Bytes::copy_from_slice(message.payload().unwrap_or_default());
                changes.records.push(LogRecord { partition, offset, key, value });
            }
        }
        // Use the client's position, which also advances over transaction markers and aborts.
        for position in self.client.position()?.elements() {
            let (partition, offset) = (position.partition() as u32, position.offset());
            let is_past_start = |offset: &u64| self.from.get(&partition) < Some(offset);
            let reached = offsets::number(offset).filter(is_past_start);
            changes.reached.extend(reached.map(|offset| (partition, offset)));
        }
        Ok(changes)
    }
}

#[async_trait]
impl ChangeReader for KafkaChangeReader {
    fn seek(&mut self, from: &Offsets) -> Result<(), LogError> {
        let starts = from.iter().map(|(partition, offset)| match offset {
            0 => (*partition, Offset::Beginning),
            offset => (*partition, Offset::Offset(*offset as i64)),
        });
        let starts = offsets::list(&self.topic, starts)?;
        self.from = from.clone();
        Ok(block_in_place(|| self.client.assign(&starts))?)
    }

    async fn read(&mut self) -> Result<Changes, LogError> {
        // Without a yield, a task that only reads could never be cancelled or time out.
        tokio::task::yield_now().await;
        Ok(block_in_place(|| self.read_blocking())?)
    }
}
