//! A simulated consumer group over the disk log, with Kafka's rebalances and zombie consumers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_consume::{Ledgers, Poll};
use weir_core::{Depth, Loss, Offsets, Ranges, Timestamp, Topic};
use weir_log::{
    AppendError, Consumer, DueCanary, Log, LogError, LogRecord, Polled, Position, Records, Scan,
};

use super::Scene;
use super::process::Process;
use crate::world::World;

pub struct Group {
    members: usize,
    /// For each partition of all topics: the member that should own it, and the grant's generation.
    grants: Mutex<Vec<(usize, u64)>>,
}

impl Group {
    pub fn new(partitions: u32, members: usize) -> Self {
        let grants = (0..partitions as usize).map(|partition| (partition % members, 0));
        Self { members, grants: Mutex::new(grants.collect()) }
    }

    /// Reassigns a random subset of partitions. A partition may return to the member that had it.
    pub fn rebalance(&self, world: &World) {
        let mut grants = self.grants.lock();
        for (member, generation) in grants.iter_mut().filter(|_| !world.one_in(3)) {
            (*member, *generation) = (world.number(0..=self.members - 1), *generation + 1);
        }
        world.note("rebalance", &*grants);
    }
}

/// The log as one member sees it.
pub struct Member {
    pub process: Arc<Process>,
    pub number: usize,
}

#[async_trait]
impl Log for Member {
    async fn append(&self, topic: &Topic, records: Records) -> Result<(), AppendError> {
        let world = &self.process.scene.world;
        world.delay().await;
        self.process.log.append(topic, records).await?;
        match world.strikes("lost reply of the log", 10) {
            true => Err(AppendError::Failed("an injected timeout".into())),
            false => Ok(()),
        }
    }

    async fn subscribe(&self, topic: &Topic) -> Result<Box<dyn Consumer>, LogError> {
        Ok(Box::new(GroupConsumer {
            process: self.process.clone(),
            member: self.number,
            topic: topic.clone(),
            reader: self.process.log.subscribe(topic).await?,
            owned: BTreeMap::new(),
            fetched: VecDeque::new(),
        }))
    }

    async fn add_topics(&self, topics: &[Topic]) -> Result<(), LogError> {
        self.process.log.add_topics(topics).await
    }

    fn append_fault(&self) -> Option<AppendError> {
        self.process.log.append_fault()
    }

    fn depths(&self) -> Vec<Depth> {
        self.process.log.depths()
    }

    async fn positions(&self) -> Result<Vec<Position>, LogError> {
        self.process.log.positions().await
    }

    async fn send_canaries(
        &self,
        topic: &Topic,
        due: &[DueCanary],
        now: Timestamp,
    ) -> Result<(), LogError> {
        self.process.log.send_canaries(topic, due, now).await
    }

    async fn scan(&self, topic: &Topic, ranges: &Ranges) -> Result<Box<dyn Scan>, LogError> {
        self.process.log.scan(topic, ranges).await
    }
}

struct GroupConsumer {
    process: Arc<Process>,
    member: usize,
    topic: Topic,
    /// The underlying consumer, which reads every partition, whether this member owns it or not.
    reader: Box<dyn Consumer>,
    owned: BTreeMap<u32, Owned>,
    fetched: VecDeque<LogRecord>,
}

struct Owned {
    generation: u64,
    next_offset: u64,
}

impl GroupConsumer {
    fn is_current(&self, partition: u32) -> bool {
        let granted = self.process.group.grants.lock()[partition as usize];
        self.owned.get(&partition).is_some_and(|it| (self.member, it.generation) == granted)
    }

    async fn rebalance(&mut self) -> Result<Option<Polled>, LogError> {
        let gone = Vec::from_iter(self.owned.keys().copied().filter(|it| !self.is_current(*it)));
        if !gone.is_empty() {
            // As in Kafka, the next owner starts while the old one has yet to hear of the
            // revocation.
            if self.process.scene.world.strikes("zombie consumer", 2) {
                return Ok(None);
            }
            self.owned.retain(|partition, _| !gone.contains(partition));
            return Ok(Some(Polled::Revoked(gone)));
        }
        let grants = self.process.group.grants.lock().clone();
        let is_new =
            |id: &u32| grants[*id as usize].0 == self.member && !self.owned.contains_key(id);
        let new = Vec::from_iter((0..grants.len() as u32).filter(is_new));
        if new.is_empty() {
            return Ok(None);
        }
        for Position { id, committed, .. } in self.process.log.positions().await? {
            if id.topic == self.topic && new.contains(&id.partition) {
                let generation = grants[id.partition as usize].1;
                self.owned.insert(id.partition, Owned { generation, next_offset: committed });
            }
        }
        (self.reader, self.fetched) = (self.process.log.subscribe(&self.topic).await?, [].into());
        Ok(Some(Polled::Assigned(new)))
    }

    async fn fetch(&mut self, wait: Duration) -> Result<(), LogError> {
        let poll = loop {
            match self.reader.poll(wait).await? {
                Polled::Idle => return Ok(()),
                Polled::Records(poll) => break poll,
                // The log may rightly delete records that were committed by others or delivered
                // earlier.
                Polled::Lost(losses) => {
                    let ours = losses.iter().find(|Loss { place, offsets, .. }| {
                        self.is_current(place.partition)
                            && offsets.end > self.owned[&place.partition].next_offset
                    });
                    assert_eq!(ours, None, "the log has lost records");
                }
                _ => {}
            }
        };
        let mut ledgers = Ledgers::default();
        (0..self.process.group.grants.lock().len() as u32).for_each(|it| ledgers.assign(it));
        self.fetched.extend(ledgers.charge(poll).unwrap().into_iter().map(|(record, _)| record));
        Ok(())
    }
}

#[async_trait]
impl Consumer for GroupConsumer {
    async fn poll(&mut self, wait: Duration) -> Result<Polled, LogError> {
        if let Some(change) = self.rebalance().await? {
            return Ok(change);
        }
        if self.fetched.is_empty() {
            self.fetch(wait).await?;
        }
        let Scene { world, model, .. } = &*self.process.scene;
        let count = self.fetched.len().min(world.number(1..=12));
        let mut records = Vec::from_iter(self.fetched.drain(..count));
        records.retain(|record| {
            let owned = self.owned.get_mut(&record.partition);
            let owned = owned.filter(|it| record.offset >= it.next_offset);
            owned.map(|it| it.next_offset = record.offset + 1).is_some()
        });
        records.iter().for_each(|record| model.lock().deliver(&self.topic, record));
        Ok(if records.is_empty() { Polled::Idle } else { Polled::Records(Poll::new(records)) })
    }

    async fn poll_paused(&mut self) -> Result<Polled, LogError> {
        Ok(self.rebalance().await?.unwrap_or(Polled::Idle))
    }

    async fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError> {
        let covered = self.process.store.covered().remove(&self.topic).unwrap_or_default();
        let is_stored = offsets.iter().all(|(id, offset)| covered.get(id) >= Some(offset));
        assert!(is_stored, "{} commits {offsets:?}, and the store has {covered:?}", self.topic);
        let world = self.process.scene.world.clone();
        world.note("commit", (self.member, &self.topic, offsets));
        world.delay().await;
        if world.strikes("lost commit", 20) {
            return Err(LogError::Kafka("an injected timeout".into()));
        }
        let mut offsets = offsets.clone();
        offsets.retain(|partition, _| self.is_current(*partition));
        self.reader.commit(&offsets).await
    }
}
