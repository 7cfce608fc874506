//! Checking the persons, and building them again from the stored events.
//!
//! Events are replayed through [`crate::Persons::apply`], which is idempotent. A healthy follower
//! (the persons database) gets them directly, and gains only what it lacks. A damaged follower
//! stays out of use while a new one, the draft, is built, and is replaced in the last step.

mod draft;
mod merges;
mod replay;

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::erasure::InForce;
use weir_core::{Event, Offsets};

use self::draft::Draft;
use self::replay::Replay;
use crate::follower::{EmbeddedFollower, Follower, Values, next_values};
use crate::{Entity, Error, Feeds, Owners, Subject};

pub struct Rebuild<'a> {
    feeds: &'a Feeds,
    /// The draft, and the damaged follower that it will replace.
    draft: Option<(Arc<Draft>, &'a EmbeddedFollower)>,
    replay: Replay,
    outcome: Outcome,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub events: u64,
    /// Whether the old file was unusable, so that only the events and the changelog were used.
    pub is_from_scratch: bool,
    /// How many splits were applied again.
    pub splits: u64,
    /// Whether the record of splits was lost too.
    pub lacks_splits: bool,
    /// How many merges succeeded originally, but now conflict with others.
    pub refused_merges: u64,
}

/// Reads every entity. Returns how many distinct ids and groups there are.
pub async fn check(follower: &dyn Follower) -> Result<u64, Error> {
    let (mut after, mut count) = (Vec::new(), 0);
    while let Some(values) = next_values(follower, &mut after).await? {
        for (key, value) in values {
            Entity::decode(&value)?;
            count += u64::from(!matches!(key.parts(), Some((_, Subject::Operations))));
        }
    }
    Ok(count)
}

impl<'a> Rebuild<'a> {
    /// Starts a rebuild. `scratch` must be an empty directory, for temporary files.
    pub async fn start(
        (owners, feeds): (Arc<dyn Owners>, &'a Feeds),
        erasures: InForce,
        scratch: &Path,
    ) -> Result<Self, Error> {
        let mut outcome = Outcome::default();
        let Some(old) = feeds.owner.follower.as_embedded().filter(|it| it.fault().is_some()) else {
            let replay = Replay::new(owners, erasures, Default::default(), scratch);
            return Ok(Self { feeds, draft: None, replay, outcome });
        };
        feeds.owner.end_ownerships().await;
        let recorded = old.splits();
        outcome.lacks_splits = recorded.is_none();
        let (follower, is_copy) = old.draft(scratch.join("persons.redb"))?;
        let (draft, mut splits) =
            (Draft::new(follower, feeds.owner.clock.clone()), recorded.unwrap_or_default());
        outcome.is_from_scratch = !is_copy;
        draft.salvage(&*feeds.changelog, &mut splits).await?;
        let mut replay = Replay::new(draft.clone(), erasures, splits, scratch);
        replay.erase_from(&draft.follower).await?;
        Ok(Self { feeds, draft: Some((draft, old)), replay, outcome })
    }

    /// Takes stored events in any order, each with its partition and offset.
    pub async fn add(&mut self, events: &mut [((u32, u64), Event<'_>)]) -> Result<(), Error> {
        self.outcome.events += events.len() as u64;
        self.replay.add(events).await
    }

    pub async fn finish(mut self) -> Result<Outcome, Error> {
        self.replay.finish(&mut self.outcome).await?;
        let Some((draft, old)) = self.draft else {
            return self.feeds.flush_all().await.map(|()| self.outcome);
        };
        let (sinks, ends) = (self.feeds.halted().await, self.feeds.changelog.ends().await?);
        for sink in sinks {
            let mut after = Vec::new();
            while let Some(values) = next_values(&draft.follower, &mut after).await? {
                sink.put(&values, &Offsets::new()).await?;
            }
            sink.put(&Values::new(), &ends).await?;
        }
        self.feeds.owner.end_ownerships().await;
        draft.replace(old, &ends).await?;
        Ok(self.outcome)
    }
}
