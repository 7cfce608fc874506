//! The draft: a new persons database that a rebuild fills directly, and that is unused until done.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use redb::Durability;
use tokio::time::Instant;
use weir_core::{Clock, Offsets};
use weir_log::changelog::Changelog;

use crate::follower::{EmbeddedFollower, Sink, SplitOff, Values, keyed, next_values};
use crate::rules::{Call, Op, Reply};
use crate::{Entity, EntityKey, Error, Head, Link, Owners, Subject};

const LONGEST_READ: Duration = Duration::from_millis(200);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const MAX_HELD_BYTES: usize = 16 << 20;
/// The draft is fsynced once per this many commits. redb holds unsynced commits in memory.
const COMMITS_PER_SYNC: u64 = 256;

pub(super) struct Draft {
    pub follower: EmbeddedFollower,
    clock: Arc<dyn Clock>,
    commits: AtomicU64,
}

impl Draft {
    pub fn new(follower: EmbeddedFollower, clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self { follower, clock, commits: AtomicU64::new(0) })
    }

    /// Applies the changes that the changelog has and the draft lacks.
    ///
    /// Once changelog records are found missing, only properties and splits are applied. Links are
    /// not, since they are valid only together with other ids' links, which may be missing.
    pub async fn salvage(
        &self,
        changelog: &dyn Changelog,
        splits: &mut BTreeSet<SplitOff>,
    ) -> Result<(), Error> {
        let (ends, stored) = (changelog.ends().await?, self.follower.positions().await?);
        let mut next = Offsets::from_iter(ends.iter().map(|(partition, end)| {
            (*partition, stored.get(partition).copied().filter(|at| at <= end).unwrap_or(0))
        }));
        let (mut reader, mut moved_at) = (changelog.reader(LONGEST_READ)?, Instant::now());
        reader.seek(&next)?;
        let (mut has_gap, mut values, mut held_bytes) = (false, Values::new(), 0);
        while ends.iter().any(|(partition, end)| next[partition] < *end) {
            weir_runtime::heartbeat();
            let (changes, mut updates) = (reader.read().await?, Vec::new());
            has_gap |= !changes.lost.is_empty();
            if has_gap && !values.is_empty() || held_bytes >= MAX_HELD_BYTES {
                held_bytes = 0;
                self.follower.put(&std::mem::take(&mut values), &Offsets::new()).await?;
            }
            for record in changes.records {
                let (key, value) = keyed(record)?;
                splits.extend(SplitOff::of(key.as_bytes(), &value));
                if !has_gap {
                    held_bytes += value.len();
                    values.insert(key, value);
                    continue;
                }
                let Entity { head, properties: patch, .. } = Entity::decode(&value)?;
                let update = |at_micros| (key, Op::Update { at_micros, patch });
                updates.extend(head.created_at_micros.map(update));
            }
            self.call(updates).await?;
            if changes.reached.iter().any(|(partition, at)| Some(at) > next.get(partition)) {
                moved_at = Instant::now();
            } else if moved_at.elapsed() >= LONGEST_SILENCE {
                return Err(Error::Unavailable("the changelog gives no answer".into()));
            }
            next.extend(changes.reached);
        }
        self.follower.put(&values, &Offsets::new()).await?;
        if stored.is_empty() { self.list_members().await } else { Ok(()) }
    }

    /// Adds each linked id to its root's member list. After a restore, the changelog may hold a
    /// link but not its root, and replaying the stored event would not repair the root.
    async fn list_members(&self) -> Result<(), Error> {
        let mut after = Vec::new();
        while let Some(values) = next_values(&self.follower, &mut after).await? {
            let mut calls = Vec::new();
            for (key, value) in values {
                let Some((project, Subject::DistinctId(id))) = key.parts() else { continue };
                let Some(Link { root, cause, .. }) = Head::decode(&value)?.link else { continue };
                let adopt = Op::Adopt { at_micros: cause.at_micros, member: Some(id.into()) };
                calls.push((EntityKey::of_id(project, &root), adopt));
            }
            self.call(calls).await?;
        }
        Ok(())
    }

    pub async fn replace(&self, old: &EmbeddedFollower, ends: &Offsets) -> Result<(), Error> {
        self.follower.put(&Values::new(), ends).await?;
        old.replace_by_copy_of(&self.follower)
    }
}

#[async_trait]
impl Owners for Draft {
    async fn call(&self, calls: Vec<Call>) -> Result<Vec<Reply>, Error> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let (now, mut replies) = (self.clock.now().0 as u64, Vec::new());
        let is_durable =
            self.commits.fetch_add(1, Ordering::Relaxed).is_multiple_of(COMMITS_PER_SYNC);
        let durability = if is_durable { Durability::Immediate } else { Durability::None };
        self.follower.write(
            |it| Ok(it.set_durability(durability)?),
            |_, _, writer| {
                for (key, op) in &calls {
                    let old = writer.entities.get(key.as_bytes())?;
                    let mut entity = Entity::decode(&old).map_err(std::io::Error::other)?;
                    let (reply, has_changed) = op.apply(&mut entity);
                    replies.push(reply);
                    if has_changed {
                        let new = entity.encode(now.max(Entity::version(&old) + 1));
                        writer.replace(key.as_bytes(), &old, &new)?;
                    }
                }
                Ok(())
            },
        )?;
        Ok(replies)
    }
}
