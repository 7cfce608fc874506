//! Sub-batches for workers: concurrent across keys, and in order within a key.
//!
//! Invariants:
//! - A key is in at most one sub-batch. Its later items are deferred until that is handed back.
//! - Deferred items are the key's queue, which new ones join. The next sub-batch takes them all
//!   together, so a key that is in every poll still drains.
//! - A key is in `ready` if and only if it has a queue and is not busy.

mod sub_batch;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::sub_batch::Entry;
pub use self::sub_batch::SubBatch;
use crate::Scaler;
use crate::ring::{Ring, hash};

const MAX_LANES: usize = 8;
/// The most time counted between two ticks. Any more is the caller's delay, not the workers'.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// How often the byte limit of sub-batches doubles again after `Dispatcher::shrink` lowered it.
const REGROWTH: Duration = Duration::from_secs(10);

/// The bounds and times of a [`Dispatcher`].
#[derive(Clone, Copy, Debug)]
pub struct DispatchLimits {
    /// The most items in a sub-batch.
    pub count: usize,
    /// The size at which a sub-batch is full.
    pub bytes: usize,
    /// How long an item should wait at most. After a quarter of this time, the item may go to any
    /// worker, not only the one that its key hashes to.
    pub latency_target: Duration,
    /// A partition that misses `latency_target` for this long doubles its lanes (parallel streams
    /// of sub-batches), up to 8. Waits under half the target for as long halve the lanes.
    pub split_after: Duration,
    /// How long items may wait with none completing before `tick` returns [`NoProgress`].
    pub patience: Duration,
}

/// The error when items have waited for [`DispatchLimits::patience`] with a worker up, and none has
/// completed. A slow drain does not cause it, nor does splitting a failed sub-batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no sub-batch has landed for {0:?}")]
pub struct NoProgress(pub Duration);

/// A partition, and the hash of a key.
type Key = (u32, u64);

/// A stream from one lane (subset of keys) of a partition to a worker, one sub-batch at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Channel {
    partition: u32,
    lane: usize,
    worker: usize,
}

#[derive(Debug)]
struct Flight {
    partition: u32,
    /// The lane in use. `None` for the retry of a failed sub-batch, which must not block a lane.
    lane: Option<usize>,
    worker: Arc<str>,
    sent_at: Instant,
    is_revoked: bool,
}

/// Decides what to send where. The caller does the sending, hands back each [`SubBatch`], and
/// stops pushing when [`Self::held_bytes`] is as high as it can afford.
#[derive(Debug)]
pub struct Dispatcher<T> {
    limits: DispatchLimits,
    ring: Ring,
    queues: HashMap<Key, VecDeque<Entry<T>>>,
    busy: HashSet<Key>,
    ready: BTreeMap<Channel, VecDeque<u64>>,
    /// Parts of failed sub-batches that wait to be sent again. Their keys stay in `busy`.
    suspects: VecDeque<SubBatch<T>>,
    flights: HashMap<u64, Flight>,
    lanes: BTreeMap<u32, Scaler>,
    /// The byte limit of a sub-batch, which [`Self::shrink`] lowers, and the time since it changed.
    batch_bytes: (usize, Duration),
    held_bytes: usize,
    serial: u64,
    ticked_at: Option<Instant>,
    without_progress: Duration,
}

impl<T> Dispatcher<T> {
    /// A dispatcher with no workers yet.
    pub fn new(limits: DispatchLimits) -> Self {
        Self {
            limits,
            ring: Ring::default(),
            queues: HashMap::new(),
            busy: HashSet::new(),
            ready: BTreeMap::new(),
            suspects: VecDeque::new(),
            flights: HashMap::new(),
            lanes: BTreeMap::new(),
            batch_bytes: (limits.bytes, Duration::ZERO),
            held_bytes: 0,
            serial: 0,
            ticked_at: None,
            without_progress: Duration::ZERO,
        }
    }

    /// Sets the workers that are up. Keys are pinned to them on a hash ring. A key that is in
    /// flight moves only once its sub-batch is back.
    pub fn set_workers(&mut self, workers: &[&str]) {
        if !self.ring.workers.iter().map(|it| &**it).eq(workers.iter().copied()) {
            self.ring = Ring::new(workers.iter().map(|it| Arc::from(*it)).collect());
            self.sort_again();
        }
    }

    /// Queues an item. Items without a key have no order among themselves.
    pub fn push(
        &mut self,
        item: T,
        partition: u32,
        key: Option<&[u8]>,
        bytes: usize,
        now: Instant,
    ) {
        self.serial += 1;
        self.held_bytes += bytes;
        let split_after = self.limits.split_after;
        self.lanes.entry(partition).or_insert_with(|| Scaler::new(1..=MAX_LANES, split_after));
        let key = (partition, key.map_or_else(|| hash(self.serial), hash));
        let queue = self.queues.entry(key).or_default();
        queue.push_back(Entry { item, key: key.1, bytes, arrival: (now, self.serial) });
        if queue.len() == 1 && !self.busy.contains(&key) {
            self.make_ready(key);
        }
    }

    /// The oldest waiting sub-batch for a worker that has fewer than `concurrency` in flight.
    pub fn next(&mut self, concurrency: usize, now: Instant) -> Option<SubBatch<T>> {
        let load =
            |worker: &Arc<str>| self.flights.values().filter(|it| it.worker == *worker).count();
        let loads = Vec::from_iter(self.ring.workers.iter().map(load));
        let mut free = Vec::from_iter((0..loads.len()).filter(|it| loads[*it] < concurrency));
        free.sort_by_key(|worker| loads[*worker]);
        let idlest = *free.first()?;
        if let Some(suspect) = self.suspects.pop_front() {
            let pinned = self.ring.pin(suspect.entries[0].key);
            let worker = if free.contains(&pinned) { pinned } else { idlest };
            return Some(self.take_off(suspect, None, worker, now));
        }

        let mut channels = Vec::from_iter(self.ready.keys().map(|it| (self.oldest(it), *it)));
        channels.sort_unstable();
        let (channel, worker) = channels.into_iter().find_map(|((since, _), channel)| {
            let is_overdue = now - since >= self.limits.latency_target / 4;
            let pinned = free.iter().filter(|worker| **worker == channel.worker);
            let mut workers = pinned.chain(free.iter().filter(|_| is_overdue));
            Some((channel, *workers.find(|it| !self.is_taken(channel, **it, now))?))
        })?;
        let (entries, partition) = (self.gather(channel), channel.partition);
        let name = self.ring.workers[worker].clone();
        let batch =
            SubBatch { strikes: 0, entries, partition, worker: name, id: 0, has_failed: false };
        Some(self.take_off(batch, Some(channel.lane), worker, now))
    }

    /// Takes back a completed sub-batch, and releases its keys. Returns its items, or none if their
    /// partition was revoked meanwhile.
    pub fn land(&mut self, batch: SubBatch<T>) -> Vec<T> {
        let is_revoked = self.flights.remove(&batch.id).is_some_and(|it| it.is_revoked);
        self.without_progress = Duration::ZERO;
        self.release(&batch);
        batch.entries.into_iter().filter(|_| !is_revoked).map(|entry| entry.item).collect()
    }

    /// Takes back a failed sub-batch, to be sent again in up to the given number of parts. Repeated
    /// halving isolates the item that causes the failure.
    pub fn give_back(&mut self, batch: SubBatch<T>, parts: usize) {
        if self.flights.remove(&batch.id).is_some_and(|it| it.is_revoked) {
            return self.release(&batch);
        }
        let partition = batch.partition;
        let (parts, rest) = batch.split(parts);
        if parts.len() > 1 || !rest.is_empty() {
            self.without_progress = Duration::ZERO;
        }
        self.suspects.extend(parts);
        for entry in rest.into_iter().rev() {
            self.queues.entry((partition, entry.key)).or_default().push_front(entry);
        }
    }

    /// Lowers the byte limit to half the size of `batch`, which overloaded its worker. The limit
    /// grows back over time. Does nothing if `batch` is a retry or has only one item.
    pub fn shrink(&mut self, batch: &SubBatch<T>) {
        if !batch.has_failed && batch.entries.len() > 1 {
            self.batch_bytes = (self.batch_bytes.0.min(batch.bytes() / 2).max(1), Duration::ZERO);
        }
    }

    /// Drops the partition's items. Its next owner reads them again.
    pub fn revoke(&mut self, partition: u32) {
        let dropped = self.queues.extract_if(|key, _| key.0 == partition).flat_map(|(_, it)| it);
        self.held_bytes -= dropped.map(|entry| entry.bytes).sum::<usize>();
        for suspect in std::mem::take(&mut self.suspects) {
            match suspect.partition == partition {
                true => self.release(&suspect),
                false => self.suspects.push_back(suspect),
            }
        }
        self.ready.retain(|channel, _| channel.partition != partition);
        self.lanes.remove(&partition);
        self.flights.values_mut().for_each(|it| it.is_revoked |= it.partition == partition);
    }

    /// Adjusts each partition's number of lanes to its backlog. Call it several times a second.
    ///
    /// # Errors
    /// If the backlog has stopped moving.
    pub fn tick(&mut self, now: Instant) -> Result<(), NoProgress> {
        let passed = (now - self.ticked_at.replace(now).unwrap_or(now)).min(LONGEST_TICK);
        self.batch_bytes = match self.batch_bytes {
            (bytes, age) if age < REGROWTH => (bytes, age + passed),
            (bytes, _) => (self.limits.bytes.min(bytes.saturating_mul(2)), Duration::ZERO),
        };
        let mut waits = BTreeMap::<u32, Duration>::new();
        for channel in self.ready.keys() {
            let wait = waits.entry(channel.partition).or_default();
            *wait = (now - self.oldest(channel).0).max(*wait);
        }
        let mut has_changed = false;
        for (partition, lanes) in &mut self.lanes {
            let (before, wait) = (lanes.level(), waits.remove(partition).unwrap_or_default());
            lanes.observe(wait.div_duration_f64(self.limits.latency_target), now);
            has_changed |= lanes.level() != before;
        }
        if has_changed {
            self.sort_again();
        }

        let is_paused = self.is_empty() || self.ring.workers.is_empty();
        self.without_progress =
            if is_paused { Duration::ZERO } else { self.without_progress + passed };
        match self.without_progress < self.limits.patience {
            true => Ok(()),
            false => Err(NoProgress(self.limits.patience)),
        }
    }

    /// The size of all items that have not completed.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Whether every item has completed.
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.busy.is_empty()
    }

    /// The partitions that are split into several lanes (parallel streams) to keep up.
    pub fn split_partitions(&self) -> impl Iterator<Item = u32> {
        self.lanes.iter().filter(|(_, lanes)| lanes.level() > 1).map(|(partition, _)| *partition)
    }

    fn make_ready(&mut self, (partition, key): Key) {
        let lanes = self.lanes.get(&partition).map_or(1, Scaler::level);
        let channel = Channel { partition, lane: key as usize % lanes, worker: self.ring.pin(key) };
        self.ready.entry(channel).or_default().push_back(key);
    }

    /// Reassigns the waiting keys after a change of workers or of lanes.
    fn sort_again(&mut self) {
        let ready = std::mem::take(&mut self.ready).into_iter();
        let keys =
            ready.flat_map(|(it, keys)| keys.into_iter().map(move |key| (it.partition, key)));
        let mut keys = Vec::from_iter(keys);
        keys.sort_by_cached_key(|key| self.queues[key][0].arrival);
        keys.into_iter().for_each(|key| self.make_ready(key));
    }

    fn oldest(&self, channel: &Channel) -> (Instant, u64) {
        self.queues[&(channel.partition, self.ready[channel][0])][0].arrival
    }

    /// Whether the channel's lane has a sub-batch in flight to `worker`. A sub-batch older than the
    /// latency target does not count, since it may hang and must not block other keys.
    fn is_taken(&self, channel: Channel, worker: usize, now: Instant) -> bool {
        let wanted = (channel.partition, Some(channel.lane), &self.ring.workers[worker]);
        let mut recent =
            self.flights.values().filter(|it| now - it.sent_at < self.limits.latency_target);
        recent.any(|it| (it.partition, it.lane, &it.worker) == wanted)
    }

    fn gather(&mut self, channel: Channel) -> Vec<Entry<T>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let limit = (self.limits.count, self.batch_bytes.0);
        let has_room =
            |count: usize, bytes: usize| count == 0 || count < limit.0 && bytes < limit.1;
        let mut keys = self.ready.remove(&channel).unwrap_or_default();
        while let Some(key) = keys.pop_front_if(|_| has_room(entries.len(), bytes)) {
            let key = (channel.partition, key);
            let mut queue = self.queues.remove(&key).unwrap_or_default();
            while let Some(entry) = queue.pop_front_if(|_| has_room(entries.len(), bytes)) {
                bytes += entry.bytes;
                entries.push(entry);
            }
            self.queues.extend((!queue.is_empty()).then_some((key, queue)));
            self.busy.insert(key);
        }
        self.ready.extend((!keys.is_empty()).then_some((channel, keys)));
        entries
    }

    fn take_off(
        &mut self,
        batch: SubBatch<T>,
        lane: Option<usize>,
        worker: usize,
        now: Instant,
    ) -> SubBatch<T> {
        self.serial += 1;
        let (partition, worker) = (batch.partition, self.ring.workers[worker].clone());
        let flight =
            Flight { partition, lane, worker: worker.clone(), sent_at: now, is_revoked: false };
        self.flights.insert(self.serial, flight);
        SubBatch { id: self.serial, worker, ..batch }
    }

    fn release(&mut self, batch: &SubBatch<T>) {
        self.held_bytes -= batch.bytes();
        for key in batch.keys().map(|key| (batch.partition, key)) {
            self.busy.remove(&key);
            if self.queues.contains_key(&key) {
                self.make_ready(key);
            }
        }
    }
}
