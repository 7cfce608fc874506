//! A pipeline as the tutorials build it: a topic, a Kafka-engine table and a view.

use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer as _, ThreadedProducer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};
use weir_core::{Clock, SystemClock};

use crate::harness::{text, until};
use crate::services::{Services, wait_for};

pub const PARTITIONS: i32 = 4;
pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Producer = ThreadedProducer<DefaultProducerContext>;

pub struct Pipeline {
    pub services: Arc<Services>,
    /// The group has the same name.
    pub topic: String,
    group: BaseConsumer,
}

impl Pipeline {
    /// The topic and the table. Nothing reads yet.
    pub fn new() -> Self {
        let services = Services::shared();
        let topic = services.topic("clicks");
        services.clickhouse(&format!(
            "CREATE DATABASE {};
             CREATE TABLE db.events (_timestamp Nullable(DateTime), event String, time DateTime('America/Lima'),
                 amount UInt32, _partition UInt64, _offset UInt64) ENGINE = MergeTree ORDER BY event",
            services.name
        ));
        let pipeline = Self { group: services.kafka(&[("group.id", &topic)]), services, topic };
        pipeline.create_topic();
        pipeline
    }

    /// It keeps records for an hour.
    pub fn create_topic(&self) {
        let new = NewTopic::new(&self.topic, PARTITIONS, TopicReplication::Fixed(1))
            .set("retention.ms", "3600000");
        wait_for(self.services.admin().create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        until("every partition has a leader", || {
            let client: BaseConsumer = self.services.kafka(&[]);
            (0..PARTITIONS)
                .try_for_each(|id| client.fetch_watermarks(&self.topic, id, PATIENCE).map(drop))
                .ok()
        });
    }

    pub fn start_engine(&self) {
        let (brokers, topic) = (&self.services.brokers, &self.topic);
        self.services.clickhouse(&format!(
            "CREATE TABLE db.queue (event String, time DateTime, amount String) ENGINE = Kafka
             SETTINGS kafka_broker_list = '{brokers}', kafka_topic_list = '{topic}', kafka_group_name = '{topic}',
                 kafka_format = 'JSONEachRow', kafka_skip_broken_messages = 100, kafka_flush_interval_ms = 300;
             CREATE MATERIALIZED VIEW db.feed TO db.events AS
             SELECT _timestamp, event, time, toUInt32(concat('0', amount)) AS amount, _partition, _offset
             FROM db.queue"
        ));
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        self.services.kafka(&[&[("partitioner", "murmur2_random")], settings].concat())
    }

    pub fn transactional_producer(&self) -> Producer {
        let producer = self.producer(&[("transactional.id", &self.topic)]);
        producer.init_transactions(PATIENCE).unwrap();
        producer
    }

    pub fn record<'a>(&'a self, value: &'a str) -> BaseRecord<'a, str, str> {
        BaseRecord::to(&self.topic).payload(value)
    }

    /// A click from each of these users.
    pub fn send_clicks(&self, producer: &Producer, users: std::ops::Range<u32>) {
        let (keys, click) = (Vec::from_iter(users.map(|user| format!("user-{user}"))), click("1"));
        send(producer, keys.iter().map(|key| self.record(&click).key(key)));
    }

    pub fn end(&self, partition: i32) -> i64 {
        self.group.fetch_watermarks(&self.topic, partition, PATIENCE).unwrap().1
    }

    pub fn commits(&self) -> Vec<Option<i64>> {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&self.topic, 0, PARTITIONS - 1);
        let found =
            until("the commits", || self.group.committed_offsets(all.clone(), PATIENCE).ok());
        found.elements().iter().map(|it| it.offset().to_raw().filter(|raw| *raw >= 0)).collect()
    }

    pub fn at(&self, partition: i32, offset: i64) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition, Offset::Offset(offset)).unwrap();
        list
    }

    /// Kafka allows it only while the group has no member, and a dropped engine stays one for 45 s.
    pub fn commit(&self, partition: i32, offset: i64) {
        until("the commit is taken", || {
            self.group.commit(&self.at(partition, offset), CommitMode::Sync).ok()
        });
    }

    pub fn wait_until_all_is_committed(&self) {
        let ends = Vec::from_iter((0..PARTITIONS).map(|id| Some(self.end(id))));
        until("the engine has caught up", || (self.commits() == ends).then_some(()));
    }

    pub fn number(&self, query: &str) -> i64 {
        self.services.clickhouse(query).parse().unwrap()
    }

    pub fn table(&self) -> String {
        format!("{}.events", self.services.name)
    }

    /// It watches for a second unless the arguments say otherwise.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command
            .env_clear()
            .env("WEIR_CLICKHOUSE_URL", &self.services.clickhouse_url)
            .arg("inspect");
        let (brokers, topic) = (self.services.brokers.as_str(), self.topic.as_str());
        for usual in
            [["--brokers", brokers], ["--topic", topic], ["--group", topic], ["--watch", "1s"]]
        {
            if !arguments.contains(&usual[0]) {
                command.args(usual);
            }
        }
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    pub fn inspect(&self, arguments: &[&str]) -> Report {
        let output = self.run(&[arguments, &["--json"]].concat());
        let report = serde_json::from_slice(&output.stdout);
        let report = Report(
            report.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))),
        );
        assert_eq!(output.status.code(), Some(if report.kinds().is_empty() { 0 } else { 3 }));
        report
    }
}

pub struct Report(pub Value);

impl Report {
    fn kinds(&self) -> Vec<&str> {
        self.0["findings"].as_array().unwrap().iter().map(|it| text(&it["kind"])).collect()
    }

    /// Exactly these kinds, each with its partitions and with some words of its message.
    #[track_caller]
    pub fn assert_finds(&self, expected: &[(&str, &[i32], &str)]) {
        assert_eq!(self.kinds(), Vec::from_iter(expected.iter().map(|it| it.0)), "{:#}", self.0);
        for (index, (_, partitions, words)) in expected.iter().enumerate() {
            let finding = &self.0["findings"][index];
            assert_eq!(finding["partitions"], json!(partitions), "{finding:#}");
            assert!(text(&finding["message"]).contains(words), "no `{words}` in {finding:#}");
        }
    }

    pub fn partition(&self, partition: usize) -> &Value {
        &self.0["facts"]["partitions"][partition]
    }
}

pub fn click(amount: &str) -> String {
    json!({"event": "click", "time": "2026-01-01 00:00:00", "amount": amount}).to_string()
}

pub fn minutes_ago(minutes: i64) -> i64 {
    SystemClock.now().0 / 1_000 - minutes * 60_000
}

pub fn send<'a>(producer: &Producer, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
    records.into_iter().for_each(|record| producer.send(record).unwrap());
    producer.flush(PATIENCE).unwrap();
}
