//! Ownership of a partition, which lasts from a claim and a replay until the first failed write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, mpsc, oneshot};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use weir_core::Offsets;
use weir_log::changelog::{Change, ChangeWriter};
use weir_runtime::{JobHandle, Spec, heartbeat, long_step, spawn};

use super::index::Index;
use super::{Lease, Owner};
use crate::follower::keyed;
use crate::{EntityKey, Error};

/// How many offsets before a shared follower's position a replay starts, to warm the cache.
const REPLAY_MARGIN: u64 = 1_000;
/// The most offsets to replay. If the follower lags more, a claim waits, to keep the index small.
const MAX_REPLAYED: u64 = 100_000;
const REPLAY_SILENCE: Duration = Duration::from_secs(10);
const CLAIM_PAUSE: Duration = Duration::from_millis(250);
/// A claim or a write that takes longer has outlasted the changelog's own timeouts, and hangs.
const LONGEST_CALL: Duration = Duration::from_secs(300);
/// The index's placeholder for a change that is still being written.
const NO_OFFSET_YET: u64 = u64::MAX;

/// A partition that this process should own. It is claimed again whenever its ownership ends.
pub(super) struct Assignment {
    current: Arc<Mutex<Result<Arc<PartitionOwnership>, Error>>>,
    given_up: CancellationToken,
    job: JobHandle,
}

pub(super) struct PartitionOwnership {
    pub partition: u32,
    /// Separates this ownership's cache entries from those of any other.
    pub generation: u64,
    /// Each call holds a read lock, so that a drain can wait for the calls in flight.
    pub serving: RwLock<()>,
    /// The queue to the changelog writer. It stays small: each call in flight adds at most one.
    commits: mpsc::UnboundedSender<Commit>,
    index: Mutex<Index>,
    cause_of_end: Mutex<Option<Error>>,
    ended: CancellationToken,
}

struct Commit {
    changes: Vec<Change>,
    reply: oneshot::Sender<Vec<u64>>,
}

pub(super) fn follower_lost_changes() -> Error {
    Error::Unavailable("the follower has lost changes, which are being replayed".into())
}

impl Assignment {
    pub fn start(owner: Arc<Owner>, partition: u32) -> Self {
        let current = Arc::new(Mutex::new(Err(Error::NotOwner(partition))));
        let given_up = CancellationToken::new();
        let state = Arc::new((owner, partition, current.clone(), given_up.clone()));
        let job = Spec::continuous("owning a partition of persons").runs(&state, |it| async move {
            let ((owner, partition, current, given_up), _patience) =
                (&*it, long_step(LONGEST_CALL));
            given_up
                .run_until_cancelled(claim_repeatedly(owner, *partition, current, given_up))
                .await;
            Ok(())
        });
        Self { current, given_up, job: spawn(job) }
    }

    pub fn ownership(&self) -> Result<Arc<PartitionOwnership>, Error> {
        self.current.lock().clone()
    }

    pub async fn give_up(self) {
        if let Ok(ownership) = self.ownership() {
            // End the ownership under the lock, or a call that already holds it could still write.
            let _drained = ownership.serving.write().await;
            self.given_up.cancel();
            ownership.end(Error::NotOwner(ownership.partition));
        }
        self.given_up.cancel();
        if let Err(error) = self.job.join().await {
            tracing::error!(%error, "the owner of a partition of persons had failed");
        }
        if let Ok(ownership) = &*self.current.lock() {
            ownership.end(Error::NotOwner(ownership.partition));
        }
    }
}

async fn claim_repeatedly(
    owner: &Owner,
    partition: u32,
    current: &Mutex<Result<Arc<PartitionOwnership>, Error>>,
    given_up: &CancellationToken,
) {
    // A run that panicked or hung has left its ownership, which has no writer any more.
    if let Ok(ownership) = &*current.lock() {
        ownership.end(Error::NotOwner(partition));
    }
    loop {
        heartbeat();
        let (commits, waiting) = mpsc::unbounded_channel();
        let cause = match PartitionOwnership::start(owner, partition, commits).await {
            Ok((ownership, writer)) => {
                owner.metrics.claims.inc();
                *current.lock() = Ok(ownership.clone());
                ownership.write_until_ended(owner, writer, waiting).await
            }
            Err(cause) => cause,
        };
        let before = std::mem::replace(&mut *current.lock(), Err(cause.clone()));
        if matches!(before, Ok(_) | Err(Error::NotOwner(_))) && !given_up.is_cancelled() {
            tracing::warn!(partition, %cause, "claiming a partition of persons again");
        }
        sleep(CLAIM_PAUSE).await;
    }
}

impl PartitionOwnership {
    async fn start(
        owner: &Owner,
        partition: u32,
        commits: mpsc::UnboundedSender<Commit>,
    ) -> Result<(Arc<Self>, Box<dyn ChangeWriter>), Error> {
        // Claiming without a lease would fence the real owner, which would then serve stale reads.
        let check_lease = || {
            let is_unmanaged = matches!(*owner.lease.lock(), Lease::Unmanaged);
            let lapsed = || Error::Unavailable("this node's lease in etcd has lapsed".into());
            (is_unmanaged || owner.has_valid_lease()).then_some(()).ok_or_else(lapsed)
        };
        let position = async || {
            let positions = owner.follower.positions().await?;
            Ok::<_, Error>(positions.get(&partition).copied().unwrap_or(0))
        };
        // Query the follower before claiming, or its outage would cause claim after claim.
        let mut flushed = position().await?;
        check_lease()?;
        let (writer, end) = owner.changelog.claim(partition).await?;
        while end.saturating_sub(flushed) > MAX_REPLAYED {
            heartbeat();
            owner.flush_now.notify_waiters();
            sleep(CLAIM_PAUSE).await;
            flushed = position().await?;
        }
        let held_bytes = owner.metrics.unflushed_bytes.clone();
        let mut ownership = Self {
            partition,
            generation: owner.cache.new_generation(),
            serving: RwLock::default(),
            index: Mutex::new(Index::new(flushed, held_bytes)),
            cause_of_end: Mutex::default(),
            ended: CancellationToken::new(),
            commits,
        };
        // An embedded follower skips the warm-up: after a rebuild, older changes would be stale.
        let margin = if owner.follower.file().is_none() { REPLAY_MARGIN } else { 0 };
        ownership.replay(owner, flushed.min(end).saturating_sub(margin), end).await?;
        check_lease()?;
        Ok((Arc::new(ownership), writer))
    }

    async fn replay(&mut self, owner: &Owner, mut next: u64, end: u64) -> Result<(), Error> {
        let mut pooled = owner.recovery.borrow().await?;
        pooled.reader.seek(&Offsets::from([(self.partition, next)]))?;
        let mut moved_at = Instant::now();
        while next < end {
            let changes = pooled.reader.read().await?;
            if let Some(loss) = changes.lost.last() {
                if loss.offsets.end > self.flushed() {
                    owner.note_loss(loss);
                }
                // Discard what was replayed so far: the lost records may have held later values.
                self.generation = owner.cache.new_generation();
                self.index.get_mut().prune();
            }
            for record in changes.records {
                let offset = record.offset;
                let (key, value) = keyed(record)?;
                owner.cache.put(self.generation, [(&key, value)]);
                self.index.get_mut().insert(&key, offset);
            }
            match changes.reached.get(&self.partition).filter(|reached| **reached > next) {
                Some(reached) => (next, moved_at) = (*reached, Instant::now()),
                None if moved_at.elapsed() < REPLAY_SILENCE => {}
                None => return Err(Error::Unavailable("the changelog cannot be replayed".into())),
            }
        }
        self.index.get_mut().prune();
        Ok(pooled.give_back()?)
    }

    /// Appends queued changes until the ownership ends. Those queued during a write are batched.
    async fn write_until_ended(
        &self,
        owner: &Owner,
        mut writer: Box<dyn ChangeWriter>,
        mut waiting: mpsc::UnboundedReceiver<Commit>,
    ) -> Error {
        let mut commits = Vec::new();
        loop {
            let idle = long_step(Duration::MAX);
            if self.ended.run_until_cancelled(waiting.recv_many(&mut commits, 16)).await.is_none() {
                return self.end(Error::NotOwner(self.partition));
            }
            drop(idle);
            let changes = Vec::from_iter(commits.iter().flat_map(|it| it.changes.iter().cloned()));
            let started = Instant::now();
            let appended = writer.append(&changes).await.map_err(Error::from);
            owner.metrics.produce_seconds.observe(started.elapsed().as_secs_f64());
            let mut offsets = match appended {
                Ok(offsets) => offsets.into_iter(),
                Err(error) => {
                    owner.metrics.fenced_writes.inc_by((error == Error::Fenced).into());
                    return self.end(error);
                }
            };
            owner.metrics.written_changes.inc_by(changes.len() as u64);
            for Commit { changes, reply } in commits.drain(..) {
                // The receiver is gone only if the process is ending.
                drop(reply.send(offsets.by_ref().take(changes.len()).collect()));
            }
        }
    }

    /// Ends the ownership. If it had already ended, returns the earlier cause.
    pub fn end(&self, cause: Error) -> Error {
        let cause = self.cause_of_end.lock().get_or_insert(cause).clone();
        self.ended.cancel();
        cause
    }

    pub fn check(&self) -> Result<(), Error> {
        self.cause_of_end.lock().clone().map_or(Ok(()), Err)
    }

    pub async fn commit(&self, changes: Vec<Change>) -> Result<Vec<u64>, Error> {
        self.check()?;
        let (reply, offsets) = oneshot::channel();
        // If the writer has ended, `reply` is dropped and the wait below fails.
        drop(self.commits.send(Commit { changes, reply }));
        offsets.await.map_err(|_| self.end(Error::NotOwner(self.partition)))
    }

    /// Adds `keys` to the index of unflushed changes. Returns false if the index is full and a key
    /// is new. Fullness is checked before adding, so no call is too large to ever succeed.
    pub fn reserve(&self, keys: &[&EntityKey], limit_bytes: usize) -> bool {
        let mut index = self.index.lock();
        let is_full = index.held_bytes() >= limit_bytes;
        if is_full && keys.iter().any(|key| index.get(key).is_none()) {
            return false;
        }
        keys.iter().for_each(|key| index.insert(key, NO_OFFSET_YET));
        true
    }

    pub fn index<'a>(&self, written: impl Iterator<Item = (&'a EntityKey, u64)>) {
        let mut index = self.index.lock();
        for (key, offset) in written {
            // The follower may have flushed the change before its write was acknowledged.
            if offset < index.flushed { index.remove(key) } else { index.insert(key, offset) }
        }
    }

    /// Looks up unflushed keys. Maps each one's changelog offset to the caller's tag for it.
    pub fn offsets_of<'a>(
        &self,
        keys: impl Iterator<Item = (&'a EntityKey, usize)>,
    ) -> Result<BTreeMap<u64, usize>, Error> {
        self.check()?;
        let index = self.index.lock();
        Ok(keys.filter_map(|(key, tag)| Some((index.get(key)?, tag))).collect())
    }

    pub fn flushed(&self) -> u64 {
        self.index.lock().flushed
    }

    pub fn note_flushed(&self, offset: u64) {
        let mut index = self.index.lock();
        if offset < index.flushed {
            self.end(follower_lost_changes());
        } else {
            index.flushed = offset;
            index.prune();
        }
    }
}
