//! A changelog that fences by epoch, as Kafka does. It also checks that each handoff drains first.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use weir_core::Offsets;
use weir_identity::Error;
use weir_log::changelog::{Change, ChangeError, ChangeReader, ChangeWriter, Changelog, Changes};
use weir_log::{LogError, LogRecord};

use super::network::Wire;
use super::{Cluster, PARTITIONS};

#[derive(Default)]
pub struct Partition {
    pub changes: Vec<Change>,
    epoch: u64,
    /// The nodes that have begun a write, and not waited for its end.
    writing: BTreeSet<usize>,
}

fn unwritten(error: Error) -> ChangeError {
    ChangeError::Failed(error.to_string())
}

fn unread(error: Error) -> LogError {
    LogError::Kafka(error.to_string())
}

impl Wire {
    /// Asserts that no other live member still holds or writes the partition that this node claims.
    /// Only a node that has lost its lease may be fenced without draining first.
    fn check_drained(&self, partition: u32) {
        let Cluster { nodes, broker, .. } = &*self.cluster;
        let members = self.cluster.with_etcd(|etcd, _| etcd.members());
        for other in members.into_iter().filter(|it| *it != self.node) {
            let holds = nodes.lock()[other].owner.held_partitions().contains(&partition);
            let writes = broker.lock()[partition as usize].writing.contains(&other);
            assert!(
                !holds && !writes,
                "{} claims {partition} before {other} has drained it",
                self.node
            );
        }
    }
}

#[async_trait]
impl Changelog for Wire {
    fn id(&self) -> &str {
        "simulated"
    }

    fn partitions(&self) -> u32 {
        PARTITIONS
    }

    async fn claim(&self, partition: u32) -> Result<(Box<dyn ChangeWriter>, u64), ChangeError> {
        self.check_drained(partition);
        let node = self.node;
        let claim = self.ask(move |cluster| {
            cluster.world.note("claim", (node, partition));
            let it = &mut cluster.broker.lock()[partition as usize];
            it.epoch += 1;
            (it.epoch, it.changes.len() as u64)
        });
        let (epoch, end) = claim.await.map_err(unwritten)?;
        Ok((Box::new(Writer { wire: self.clone(), partition: partition as usize, epoch }), end))
    }

    async fn ends(&self) -> Result<Offsets, LogError> {
        let ends = self.ask(|cluster| {
            (0..).zip(cluster.broker.lock().iter().map(|it| it.changes.len() as u64)).collect()
        });
        ends.await.map_err(unread)
    }

    fn reader(&self, longest_wait: Duration) -> Result<Box<dyn ChangeReader>, LogError> {
        Ok(Box::new(Reader { wire: self.clone(), next: Offsets::new(), longest_wait }))
    }
}

struct Writer {
    wire: Wire,
    partition: usize,
    epoch: u64,
}

#[async_trait]
impl ChangeWriter for Writer {
    async fn append(&mut self, changes: &[Change]) -> Result<Vec<u64>, ChangeError> {
        let (partition, epoch, node) = (self.partition, self.epoch, self.wire.node);
        let (changes, broker) = (changes.to_vec(), &self.wire.cluster.broker);
        broker.lock()[partition].writing.insert(node);
        let appended = self.wire.ask(move |cluster| {
            let it = &mut cluster.broker.lock()[partition];
            if it.epoch != epoch {
                cluster.world.note("fenced write", (node, partition));
                return Err(ChangeError::Fenced);
            }
            let first = it.changes.len() as u64;
            it.changes.extend(changes);
            Ok((first..it.changes.len() as u64).collect())
        });
        let appended = appended.await;
        broker.lock()[partition].writing.remove(&node);
        appended.map_err(unwritten)?
    }
}

struct Reader {
    wire: Wire,
    next: Offsets,
    longest_wait: Duration,
}

#[async_trait]
impl ChangeReader for Reader {
    fn seek(&mut self, from: &Offsets) -> Result<(), LogError> {
        self.next.clone_from(from);
        Ok(())
    }

    async fn read(&mut self) -> Result<Changes, LogError> {
        let next = self.next.clone();
        let read = self.wire.ask(move |cluster| {
            let mut changes = Changes::default();
            for (partition, first) in next {
                let all = &cluster.broker.lock()[partition as usize].changes;
                let some = (0..).zip(all).skip(first as usize).take(cluster.world.number(1..=30));
                for (offset, Change { key, value }) in some {
                    let (key, value) = (Some(key.clone()), value.clone());
                    changes.records.push(LogRecord { partition, offset, key, value });
                    changes.reached.insert(partition, offset + 1);
                }
            }
            changes
        });
        let changes = read.await.map_err(unread)?;
        if changes.records.is_empty() {
            tokio::time::sleep(self.longest_wait).await;
        }
        self.next.extend(&changes.reached);
        Ok(changes)
    }
}
