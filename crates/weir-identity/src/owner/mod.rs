//! The one place where the entities of a partition change.
//!
//! Invariants:
//! - A change is acknowledged only when the changelog has it, and its entity stays locked until
//!   then. So nobody reads a change that could still be lost.
//! - An entity's latest value is in the follower (the database fed from the changelog), or its
//!   offset is in the index of unflushed changes. When that index is full, changes are refused.
//! - After a failed write nothing in memory is trusted: the partition is claimed and replayed.
//! - While the follower has a fault, no call is answered, not even from the cache.
//! - A call that writes nothing is answered only under a valid lease, or after the changelog has
//!   confirmed that there is no later owner.

mod cache;
mod index;
mod locks;
mod metrics;
mod ownership;
mod recovery;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use weir_core::{Clock, Depth, Loss, Offsets};
use weir_log::changelog::{Change, Changelog};

use self::cache::Cache;
use self::locks::Locks;
use self::metrics::Metrics;
use self::ownership::{Assignment, PartitionOwnership};
use self::recovery::Recovery;
use crate::follower::Follower;
use crate::rules::{Call, Reply};
use crate::{Entity, EntityKey, Error};

/// How many entities are loaded at once. Bounded, since even a small call may load a large entity.
const LOADED_AT_ONCE: usize = 64;
const MAX_WRITE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct OwnerOptions {
    pub cache_bytes: usize,
    pub max_unflushed_bytes: usize,
    pub recovery_readers: usize,
}

/// The state of this process's etcd lease, which entitles it to own partitions.
#[derive(Clone, Copy, Debug)]
pub enum Lease {
    /// There is no etcd, so only the changelog's fencing can reveal another owner.
    Unmanaged,
    /// Until this time, no partition is reassigned without this process's consent.
    Until(Instant),
}

pub struct Owner {
    changelog: Arc<dyn Changelog>,
    pub(crate) follower: Arc<dyn Follower>,
    pub(crate) clock: Arc<dyn Clock>,
    max_unflushed_bytes: usize,
    lease: Mutex<Lease>,
    assignments: Mutex<BTreeMap<u32, Assignment>>,
    drains: TaskTracker,
    /// The assigned partitions, whose changes this process feeds to the sinks.
    pub(crate) held: watch::Sender<BTreeSet<u32>>,
    /// Notified when a caller waits for the sinks, so that batched changes are written at once.
    pub(crate) flush_now: Arc<Notify>,
    cache: Cache,
    locks: Locks,
    recovery: Recovery,
    metrics: Metrics,
}

impl Owner {
    pub fn new(
        changelog: Arc<dyn Changelog>,
        follower: Arc<dyn Follower>,
        clock: Arc<dyn Clock>,
        options: OwnerOptions,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let metrics = Metrics::register(&options, registry);
        Arc::new(Self {
            cache: Cache::new(options.cache_bytes, metrics.cache_bytes.clone()),
            locks: Locks::new(metrics.lock_wait_seconds.clone(), metrics.locks.clone()),
            recovery: Recovery::new(changelog.clone(), options.recovery_readers),
            max_unflushed_bytes: options.max_unflushed_bytes,
            lease: Mutex::new(Lease::Unmanaged),
            assignments: Mutex::default(),
            drains: TaskTracker::new(),
            held: watch::Sender::default(),
            flush_now: Arc::default(),
            changelog,
            follower,
            clock,
            metrics,
        })
    }

    pub fn partitions(&self) -> u32 {
        self.changelog.partitions()
    }

    pub fn set_lease(&self, lease: Lease) {
        *self.lease.lock() = lease;
    }

    /// Sets the partitions to own. Starts claiming new ones, and waits until those no longer listed
    /// are drained and released. If cancelled, the drains go on and the next call waits for them.
    pub async fn hold(self: &Arc<Self>, partitions: BTreeSet<u32>) {
        {
            let mut assignments = self.assignments.lock();
            for partition in &partitions {
                let start = || Assignment::start(self.clone(), *partition);
                assignments.entry(*partition).or_insert_with(start);
            }
            for (_, released) in assignments.extract_if(.., |id, _| !partitions.contains(id)) {
                self.drains.spawn(released.give_up());
            }
        }
        self.metrics.partitions.set(partitions.len() as i64);
        self.held.send_if_modified(|held| std::mem::replace(held, partitions) != *held);

        // No time limit here: health reports a hung drain as a handoff that waits for this node.
        let _draining = weir_runtime::long_step(Duration::MAX);
        self.drains.close();
        self.drains.wait().await;
    }

    pub fn held_partitions(&self) -> Vec<u32> {
        self.held.borrow().iter().copied().collect()
    }

    /// Whether every assigned partition has been replayed.
    pub fn is_warm(&self) -> bool {
        self.assignments.lock().values().all(|it| it.ownership().is_ok())
    }

    pub fn depth(&self) -> Depth {
        Depth {
            queue: "persons".into(),
            held: self.metrics.unflushed_bytes.get() as u64,
            capacity: self.max_unflushed_bytes as u64,
            advice: Some("Events then wait in the log, and nothing is lost. Fix the follower"),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let assignments = self.assignments.lock();
        let mut causes = assignments.values().filter_map(|it| it.ownership().err());
        let cause = causes.find(|cause| !matches!(cause, Error::NotOwner(_)));
        Vec::from_iter(cause.map(|cause| format!("Persons cannot be changed: {cause}.")))
    }

    /// Marks the follower as incomplete. Only the disk changelog can lose changes.
    pub(crate) fn note_loss(&self, loss: &Loss) {
        if let Some(file) = self.follower.file() {
            file.set_fault(format!("the changelog of persons has lost changes ({loss})"));
        }
    }

    pub(crate) fn check_follower(&self) -> Result<(), Error> {
        self.follower.fault().map(Error::Unavailable).map_or(Ok(()), Err)
    }

    /// Waits for the calls in flight, then has every partition claimed again with an empty cache.
    pub(crate) async fn end_ownerships(&self) {
        let ownerships =
            Vec::from_iter(self.assignments.lock().values().flat_map(Assignment::ownership));
        for ownership in ownerships {
            let _drained = ownership.serving.write().await;
            ownership.end(Error::NotOwner(ownership.partition));
        }
    }

    /// Records that the follower has every change below these offsets.
    pub(crate) fn note_flushed(&self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            self.ownership(*partition).iter().for_each(|it| it.note_flushed(*offset));
        }
    }

    /// Like [`crate::Owners::call`], for entities of one partition.
    pub async fn call(
        self: &Arc<Self>,
        partition: u32,
        calls: Arc<Vec<Call>>,
    ) -> Result<Vec<Reply>, Error> {
        let mut partitions = calls.iter().map(|(key, _)| key.partition(self.partitions()));
        if let Some(actual) = partitions.find(|actual| *actual != partition) {
            self.metrics.misrouted_calls.inc();
            return Err(Error::WrongPartition { claimed: partition, actual });
        }
        let (owner, ownership) = (self.clone(), self.ownership(partition)?);
        // Spawned, so that a cancelled caller cannot unlock an entity whose write is in flight.
        let served = tokio::spawn(async move { owner.serve(&ownership, &calls).await }).await;
        served.map_err(|error| Error::unavailable("the owner has failed", &error))?
    }

    fn ownership(&self, partition: u32) -> Result<Arc<PartitionOwnership>, Error> {
        self.assignments.lock().get(&partition).ok_or(Error::NotOwner(partition))?.ownership()
    }

    fn has_valid_lease(&self) -> bool {
        matches!(*self.lease.lock(), Lease::Until(end) if Instant::now() < end)
    }

    async fn serve(
        &self,
        ownership: &PartitionOwnership,
        calls: &[Call],
    ) -> Result<Vec<Reply>, Error> {
        let _serving = ownership.serving.read().await;
        self.check_follower()?;
        let mut order = Vec::from_iter(0..calls.len());
        order.sort_by_key(|index| &calls[*index].0);
        let by_entity = Vec::from_iter(order.chunk_by(|a, b| calls[*a].0 == calls[*b].0));
        let keys = Vec::from_iter(by_entity.iter().map(|indexes| &calls[indexes[0]].0));
        let _locks = self.locks.lock_in_order(&keys).await;

        let (mut replies, now) = (vec![Reply::default(); calls.len()], self.clock.now().0 as u64);
        let (mut changed, mut changed_bytes) = (Vec::new(), 0);
        for (keys, by_entity) in keys.chunks(LOADED_AT_ONCE).zip(by_entity.chunks(LOADED_AT_ONCE)) {
            let values = self.load(ownership, keys).await?;
            for ((key, value), indexes) in keys.iter().zip(values).zip(by_entity) {
                let (mut entity, mut has_changed) = (Entity::decode(&value)?, false);
                for index in *indexes {
                    let (reply, is_change) = calls[*index].1.apply(&mut entity);
                    (replies[*index], has_changed) = (reply, has_changed || is_change);
                }
                if has_changed {
                    // Versions are timestamps, so they keep rising even after a changelog is lost.
                    let value = entity.encode(now.max(Entity::version(&value) + 1));
                    changed_bytes += value.len();
                    changed.push((*key, Bytes::from(value.into_boxed_slice())));
                }
                if changed_bytes >= MAX_WRITE_BYTES {
                    changed_bytes = 0;
                    self.write(ownership, std::mem::take(&mut changed)).await?;
                }
            }
        }
        match changed.is_empty() && self.has_valid_lease() {
            true => ownership.check()?,
            false => self.write(ownership, changed).await?,
        }
        Ok(replies)
    }

    async fn write(
        &self,
        ownership: &PartitionOwnership,
        changed: Vec<(&EntityKey, Bytes)>,
    ) -> Result<(), Error> {
        let keys = Vec::from_iter(changed.iter().map(|(key, _)| *key));
        if !ownership.reserve(&keys, self.max_unflushed_bytes) {
            self.metrics.shed_changes.inc_by(keys.len() as u64);
            self.flush_now.notify_waiters();
            return Err(Error::Exhausted);
        }
        let changes = changed.iter().map(|(key, value)| Change {
            key: Bytes::from_owner((*key).clone()),
            value: value.clone(),
        });
        let offsets = ownership.commit(changes.collect()).await?;
        ownership.index(keys.into_iter().zip(offsets));
        self.cache.put(ownership.generation, changed);
        Ok(())
    }

    /// The latest values of `keys`, which the caller has locked.
    async fn load(
        &self,
        ownership: &PartitionOwnership,
        keys: &[&EntityKey],
    ) -> Result<Vec<Bytes>, Error> {
        let mut values = self.cache.get(ownership.generation, keys);
        let missing = |values: &[Option<Bytes>]| {
            Vec::from_iter((0..keys.len()).filter(|index| values[*index].is_none()))
        };
        let uncached = missing(&values);
        self.metrics.loads_from("cache").inc_by((keys.len() - uncached.len()) as u64);

        let unflushed =
            ownership.offsets_of(uncached.iter().map(|index| (keys[*index], *index)))?;
        let offsets = Vec::from_iter(unflushed.keys().copied());
        let mut recovered = self.recovery.read(ownership.partition, &offsets).await?;
        self.metrics.loads_from("changelog").inc_by(recovered.len() as u64);
        let flushed = ownership.flushed();
        for (offset, index) in unflushed {
            values[index] = recovered.remove(&offset);
            if values[index].is_none() && offset >= flushed {
                return Err(Error::Unavailable(format!("the changelog lacks offset {offset}")));
            }
        }

        let rest = missing(&values);
        if !rest.is_empty() {
            let asked = Vec::from_iter(rest.iter().map(|index| keys[*index]));
            let (found, position) = self.follower.get(ownership.partition, &asked).await?;
            if position < flushed {
                return Err(ownership.end(ownership::follower_lost_changes()));
            }
            self.metrics.loads_from("follower").inc_by(rest.len() as u64);
            rest.into_iter().zip(found).for_each(|(index, value)| values[index] = Some(value));
        }
        let values = Vec::from_iter(values.into_iter().flatten());
        assert_eq!(values.len(), keys.len(), "the follower answers for every key");
        let loaded = uncached.into_iter().map(|index| (keys[index], values[index].clone()));
        self.cache.put(ownership.generation, loaded);
        Ok(values)
    }
}
