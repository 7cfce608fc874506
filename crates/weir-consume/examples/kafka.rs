//! A Kafka consumer that never commits past a message that it has not finished with.
//!
//! ```sh
//! cargo run --example kafka -- BROKERS GROUP TOPIC
//! ```
//!
//! It prints each message as a line. Put your own work in `write`.

use std::error::Error;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use weir_consume::{BatchLimits, Batcher, Charge, Ledgers, Poll, Positioned};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LIMITS: BatchLimits =
    BatchLimits { count: 10_000, bytes: Some(8 << 20), wait: Duration::from_millis(500) };

struct Record(OwnedMessage);

impl Positioned for Record {
    fn partition(&self) -> u32 {
        self.0.partition() as u32
    }

    fn offset(&self) -> u64 {
        self.0.offset() as u64
    }
}

/// A ledger lives exactly as long as its partition is assigned.
#[derive(Default)]
struct Assignments(Mutex<Ledgers>);

impl Assignments {
    fn ledgers(&self) -> std::sync::MutexGuard<'_, Ledgers> {
        self.0.lock().expect("only one thread uses them")
    }
}

impl ClientContext for Assignments {}

impl ConsumerContext for Assignments {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let (list, change): (_, fn(&mut Ledgers, u32)) = match rebalance {
            Rebalance::Assign(list) => (list, Ledgers::assign),
            Rebalance::Revoke(list) => (list, Ledgers::revoke),
            Rebalance::Error(error) => return eprintln!("a rebalance has failed: {error}"),
        };
        list.elements().iter().for_each(|it| change(&mut self.ledgers(), it.partition() as u32));
    }
}

fn main() -> Result<()> {
    let [brokers, group, topic] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .map_err(|_| "usage: kafka BROKERS GROUP TOPIC")?;
    let consumer: BaseConsumer<Assignments> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("partition.assignment.strategy", "cooperative-sticky")
        .create_with_context(Assignments::default())?;
    consumer.subscribe(&[&topic])?;

    let mut batcher = Batcher::new(LIMITS);
    loop {
        let message = consumer.poll(Duration::from_millis(100)).transpose()?;
        let poll = Poll::new(Vec::from_iter(message.map(|it| Record(it.detach()))));
        let charged = consumer.context().ledgers().charge(poll)?;
        for mut item in charged {
            let bytes = item.0.0.payload().map_or(0, <[u8]>::len);
            while let Err(refused) = batcher.push(item, bytes, Instant::now()) {
                item = refused;
                flush(&consumer, &topic, batcher.take())?;
            }
        }
        if batcher.is_due(Instant::now()) {
            flush(&consumer, &topic, batcher.take())?;
        }
    }
}

/// Any error ends the process, and the next one starts from the last commit. Going on after a
/// failed commit would look healthy while the position stands still.
fn flush(
    consumer: &BaseConsumer<Assignments>,
    topic: &str,
    batch: Vec<(Record, Charge)>,
) -> Result<()> {
    write(batch.iter().map(|(record, _)| &record.0))?;
    let (mut ledgers, mut commit) = (consumer.context().ledgers(), TopicPartitionList::new());
    batch.into_iter().for_each(|(_, charge)| ledgers.settle(charge));
    for (partition, next) in ledgers.take_commit()? {
        commit.add_partition_offset(topic, partition as i32, Offset::Offset(next as i64))?;
    }
    if commit.count() > 0 {
        consumer.commit(&commit, CommitMode::Sync)?;
    }
    Ok(())
}

fn write<'a>(messages: impl Iterator<Item = &'a OwnedMessage>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for message in messages {
        writeln!(out, "{}", message.payload().unwrap_or_default().escape_ascii())?;
    }
    out.flush()
}
