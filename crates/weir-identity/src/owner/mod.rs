//! The one place where the entities of a partition change.
//!
//! Invariants:
//! - A change is acknowledged only when the changelog has it, and its entity stays locked until
//!   then. So nobody reads a change that could still be lost.
//! - The latest value of an entity is in the follower, or else its offset is in the index of
//!   unflushed changes. A change that the index has no room for is shed.
//! - After a failed write nothing in memory is trusted: the partition is claimed and replayed.
//! - While the follower has a fault, no call is answered, not even from the cache.
//! - A reply that rests on no write is given only under a valid lease, or after the changelog has
//!   confirmed that there is no later owner.

mod cache;
mod index;
mod locks;
mod metrics;
mod recovery;
mod tenure;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use weir_core::{Clock, Depth, Offsets};
use weir_log::changelog::{Change, Changelog};

use self::cache::Cache;
use self::locks::Locks;
use self::metrics::Metrics;
use self::recovery::Recovery;
use self::tenure::{Seat, Tenure};
use crate::follower::Follower;
use crate::rules::{Call, Reply};
use crate::{Entity, EntityKey, Error};

/// A small call may concern a large entity, so a request's own size bounds neither of these.
const LOADED_AT_ONCE: usize = 64;
const MAX_WRITE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct OwnerOptions {
    pub cache_bytes: usize,
    pub max_unflushed_bytes: usize,
    pub recovery_readers: usize,
}

/// What a process knows of its right to own partitions.
#[derive(Clone, Copy, Debug)]
pub enum Lease {
    /// Nobody hands out partitions, so only the changelog can tell of another owner.
    Unmanaged,
    /// Before then, no partition is taken away without this process's consent.
    Until(Instant),
}

pub struct Owner {
    changelog: Arc<dyn Changelog>,
    pub(crate) follower: Arc<dyn Follower>,
    pub(crate) clock: Arc<dyn Clock>,
    max_unflushed_bytes: usize,
    lease: Mutex<Lease>,
    seats: Mutex<BTreeMap<u32, Seat>>,
    /// The partitions with a seat, whose changes this process passes on.
    pub(crate) held: watch::Sender<BTreeSet<u32>>,
    /// Somebody waits for the follower.
    pub(crate) hurry: Arc<Notify>,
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
            seats: Mutex::default(),
            held: watch::Sender::default(),
            hurry: Arc::default(),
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

    /// Starts to claim those of the partitions that it lacks. Returns once it has drained and
    /// given up all others.
    pub async fn hold(self: &Arc<Self>, partitions: BTreeSet<u32>) {
        let released = {
            let mut seats = self.seats.lock();
            for partition in &partitions {
                seats.entry(*partition).or_insert_with(|| Seat::take(self.clone(), *partition));
            }
            Vec::from_iter(seats.extract_if(.., |partition, _| !partitions.contains(partition)))
        };
        self.metrics.partitions.set(partitions.len() as i64);
        self.held.send_if_modified(|held| std::mem::replace(held, partitions) != *held);
        futures::future::join_all(released.into_iter().map(|(_, seat)| seat.give_up())).await;
    }

    pub fn held_partitions(&self) -> Vec<u32> {
        self.held.borrow().iter().copied().collect()
    }

    /// Whether it has replayed every partition that it holds.
    pub fn is_warm(&self) -> bool {
        self.seats.lock().values().all(|seat| seat.tenure().is_ok())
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
        let seats = self.seats.lock();
        let mut causes = seats.values().filter_map(|seat| seat.tenure().err());
        let cause = causes.find(|cause| !matches!(cause, Error::NotOwner(_)));
        Vec::from_iter(cause.map(|cause| format!("Persons cannot be changed: {cause}.")))
    }

    pub(crate) fn check_follower(&self) -> Result<(), Error> {
        self.follower.fault().map(Error::Unavailable).map_or(Ok(()), Err)
    }

    /// Waits for the calls that are under way, and forgets all that is cached.
    pub(crate) async fn end_tenures(&self) {
        let tenures = Vec::from_iter(self.seats.lock().values().flat_map(Seat::tenure));
        for tenure in tenures {
            let _drained = tenure.serving.write().await;
            tenure.end(Error::NotOwner(tenure.partition));
        }
    }

    /// The follower has everything below these offsets.
    pub(crate) fn note_flushed(&self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            self.tenure(*partition).into_iter().for_each(|tenure| tenure.note_flushed(*offset));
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
        let (owner, tenure) = (self.clone(), self.tenure(partition)?);
        // A caller that gives up must not unlock an entity whose write is under way.
        let served = tokio::spawn(async move { owner.serve(&tenure, &calls).await }).await;
        served.map_err(|error| Error::unavailable("the owner has failed", &error))?
    }

    fn tenure(&self, partition: u32) -> Result<Arc<Tenure>, Error> {
        self.seats.lock().get(&partition).ok_or(Error::NotOwner(partition))?.tenure()
    }

    fn has_valid_lease(&self) -> bool {
        matches!(*self.lease.lock(), Lease::Until(end) if Instant::now() < end)
    }

    async fn serve(&self, tenure: &Tenure, calls: &[Call]) -> Result<Vec<Reply>, Error> {
        let _serving = tenure.serving.read().await;
        self.check_follower()?;
        let mut order = Vec::from_iter(0..calls.len());
        order.sort_by_key(|index| &calls[*index].0);
        let by_entity = Vec::from_iter(order.chunk_by(|a, b| calls[*a].0 == calls[*b].0));
        let keys = Vec::from_iter(by_entity.iter().map(|indexes| &calls[indexes[0]].0));
        let _locks = self.locks.lock_in_order(&keys).await;

        let (mut replies, now) = (vec![Reply::default(); calls.len()], self.clock.now().0 as u64);
        let (mut changed, mut changed_bytes) = (Vec::new(), 0);
        for (keys, by_entity) in keys.chunks(LOADED_AT_ONCE).zip(by_entity.chunks(LOADED_AT_ONCE)) {
            let values = self.load(tenure, keys).await?;
            for ((key, value), indexes) in keys.iter().zip(values).zip(by_entity) {
                let (mut entity, mut has_changed) = (Entity::decode(&value)?, false);
                for index in *indexes {
                    let (reply, is_change) = calls[*index].1.apply(&mut entity);
                    (replies[*index], has_changed) = (reply, has_changed || is_change);
                }
                if has_changed {
                    // With the time in it, a version also rises past those of a lost changelog.
                    let value = entity.encode(now.max(Entity::version(&value) + 1));
                    changed_bytes += value.len();
                    changed.push((*key, Bytes::from(value.into_boxed_slice())));
                }
                if changed_bytes >= MAX_WRITE_BYTES {
                    changed_bytes = 0;
                    self.write(tenure, std::mem::take(&mut changed)).await?;
                }
            }
        }
        match changed.is_empty() && self.has_valid_lease() {
            true => tenure.check()?,
            false => self.write(tenure, changed).await?,
        }
        Ok(replies)
    }

    async fn write(&self, tenure: &Tenure, changed: Vec<(&EntityKey, Bytes)>) -> Result<(), Error> {
        let keys = Vec::from_iter(changed.iter().map(|(key, _)| *key));
        if let Err(error) = tenure.reserve(&keys, self.max_unflushed_bytes) {
            self.metrics.shed_changes.inc_by(keys.len() as u64);
            self.hurry.notify_waiters();
            return Err(error);
        }
        let changes = changed.iter().map(|(key, value)| Change {
            key: Bytes::from_owner((*key).clone()),
            value: value.clone(),
        });
        let offsets = tenure.commit(changes.collect()).await?;
        tenure.index(keys.into_iter().zip(offsets));
        self.cache.put(tenure.generation, changed);
        Ok(())
    }

    /// The latest values of entities that are locked.
    async fn load(&self, tenure: &Tenure, keys: &[&EntityKey]) -> Result<Vec<Bytes>, Error> {
        let mut values = self.cache.get(tenure.generation, keys);
        let missing = |values: &[Option<Bytes>]| {
            Vec::from_iter((0..keys.len()).filter(|index| values[*index].is_none()))
        };
        let uncached = missing(&values);
        self.metrics.loads_from("cache").inc_by((keys.len() - uncached.len()) as u64);

        let unflushed = tenure.offsets_of(uncached.iter().map(|index| (keys[*index], *index)))?;
        let offsets = Vec::from_iter(unflushed.keys().copied());
        let mut recovered = self.recovery.read(tenure.partition, &offsets).await?;
        self.metrics.loads_from("changelog").inc_by(recovered.len() as u64);
        let flushed = tenure.flushed();
        for (offset, index) in unflushed {
            values[index] = recovered.remove(&offset);
            if values[index].is_none() && offset >= flushed {
                return Err(Error::Unavailable(format!("the changelog lacks offset {offset}")));
            }
        }

        let rest = missing(&values);
        if !rest.is_empty() {
            let asked = Vec::from_iter(rest.iter().map(|index| keys[*index]));
            let (found, position) = self.follower.get(tenure.partition, &asked).await?;
            if position < flushed {
                return Err(tenure.end(tenure::went_back()));
            }
            self.metrics.loads_from("follower").inc_by(rest.len() as u64);
            rest.into_iter().zip(found).for_each(|(index, value)| values[index] = Some(value));
        }
        let values = Vec::from_iter(values.into_iter().flatten());
        assert_eq!(values.len(), keys.len(), "the follower answers for every key");
        let loaded = uncached.into_iter().map(|index| (keys[index], values[index].clone()));
        self.cache.put(tenure.generation, loaded);
        Ok(values)
    }
}
