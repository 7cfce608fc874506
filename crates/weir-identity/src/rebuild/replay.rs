//! Replays stored events. Property writes commute, so they are applied as they are read. Merges are
//! collected first, then applied in order of receipt, interleaved with the recorded splits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use uuid::Uuid;
use weir_core::erasure::InForce;
use weir_core::{Event, Record, Timestamp, Warnings, derived_person_id, uuid_from_parts};

use super::Outcome;
use super::merges::{Merging, SortedMerges};
use crate::follower::{Follower, SplitOff, next_values};
use crate::intent::Intent;
use crate::rules::{Op, Part};
use crate::{EntityKey, Error, Owners, Persons, Subject};

pub(super) struct Replay {
    owners: Arc<dyn Owners>,
    persons: Persons,
    erasures: InForce,
    merges: SortedMerges,
    /// The splits that are still to be applied, earliest first.
    splits: VecDeque<SplitOff>,
    /// Maps the hash of each split id to its project and id, once an event or a key reveals them.
    names: BTreeMap<Uuid, Option<(String, String)>>,
}

impl Replay {
    pub fn new(
        owners: Arc<dyn Owners>,
        erasures: InForce,
        splits: BTreeSet<SplitOff>,
        scratch: &Path,
    ) -> Self {
        Self {
            persons: Persons::new(owners.clone(), &mut Registry::default()),
            merges: SortedMerges::new(scratch.join("merges.redb")),
            names: splits.iter().map(|it| (it.id, None)).collect(),
            splits: splits.into_iter().collect(),
            owners,
            erasures,
        }
    }

    /// Applies the erasures that a follower restored from an earlier time has missed.
    pub async fn erase_from(&mut self, follower: &dyn Follower) -> Result<(), Error> {
        let (erasures, mut after) = (self.erasures.load_full(), Vec::new());
        let mut erased = BTreeMap::<(String, Timestamp), BTreeSet<String>>::new();
        while let Some(values) = next_values(follower, &mut after).await? {
            for key in values.keys() {
                let Some((project, Subject::DistinctId(id))) = key.parts() else { continue };
                self.note_name(project, id);
                if let Some(at) = erasures.erased_at(project, id) {
                    erased.entry((project.into(), at)).or_default().insert(id.into());
                }
            }
        }
        for ((project, at), ids) in erased {
            self.persons.project(&project).erase(&ids, at, true).await?;
        }
        Ok(())
    }

    pub async fn add(&mut self, events: &mut [((u32, u64), Event<'_>)]) -> Result<(), Error> {
        let (mut merges, mut updates) = (Vec::new(), Vec::new());
        for ((partition, offset), event) in events {
            let Some(intent) = Intent::of(event) else { continue };
            let request = match intent.merge {
                Some((kind, source)) => {
                    self.note_name(event.project, &source);
                    self.note_name(event.project, event.distinct_id);
                    Some(self.request_of(event, kind.event_name(), &source))
                }
                None => only_identifies(event).then(|| self.request_of(event, "", "")),
            };
            let order = (event.received_at.0, *offset, *partition, event.uuid.as_u128());
            merges.extend(request.map(|request| Merging { request, order, event: *event }));
            // This warning suppresses the event's merge, so only its properties apply now.
            event.warnings |= Warnings::CANNOT_MERGE_AFTER_SPLIT;
            updates.push(event);
        }
        if !merges.is_empty() {
            self.merges.add(&merges)?;
        }
        updates.retain(|event| !self.is_erased(event, event.distinct_id));
        self.persons.apply(&mut updates, false).await
    }

    pub async fn finish(&mut self, outcome: &mut Outcome) -> Result<(), Error> {
        let mut after = Bound::Unbounded;
        while let records @ [_, ..] = &self.merges.next(&mut after)?[..] {
            let mut run = Vec::new();
            for record in records {
                let Ok(Record::Event(event)) = Record::decode(record) else {
                    return Err(Error::Unavailable("a sorted event cannot be read back".into()));
                };
                let has_split_before =
                    self.splits.front().is_some_and(|it| it.at_micros < event.received_at.0);
                if has_split_before || only_identifies(&event) {
                    self.merge(std::mem::take(&mut run), outcome).await?;
                    self.split_before(event.received_at, outcome).await?;
                }
                if !only_identifies(&event) {
                    run.push(event);
                } else if !self.is_erased(&event, event.distinct_id) {
                    let key = EntityKey::of_id(event.project, event.distinct_id);
                    let adopt = Op::Adopt { at_micros: event.timestamp.0, member: None };
                    self.owners.call(vec![(key, adopt)]).await?;
                }
            }
            self.merge(run, outcome).await?;
        }
        self.split_before(Timestamp::LATEST, outcome).await
    }

    /// Hashes a merge, to drop repeats. A repeat after a split or an erasure gets a different hash.
    fn request_of(&self, event: &Event, kind: &str, source: &str) -> u128 {
        let splits = self.splits.partition_point(|it| it.at_micros < event.received_at.0);
        let is_erased = [source, event.distinct_id].map(|id| u8::from(self.is_erased(event, id)));
        let [project, target, kind, source] =
            [event.project, event.distinct_id, kind, source].map(str::as_bytes);
        uuid_from_parts(&[project, target, kind, source, &splits.to_le_bytes(), &is_erased])
            .as_u128()
    }

    /// Whether `id`, which may be the other id of a merge, was erased after `event` was received.
    fn is_erased(&self, event: &Event, id: &str) -> bool {
        let erasures = self.erasures.load();
        !erasures.is_empty()
            && erasures.erased_at(event.project, id).is_some_and(|at| event.received_at <= at)
    }

    fn note_name(&mut self, project: &str, id: &str) {
        if !self.names.is_empty()
            && let Some(name @ None) = self.names.get_mut(&derived_person_id(project, id))
        {
            *name = Some((project.into(), id.into()));
        }
    }

    async fn merge(&self, mut events: Vec<Event<'_>>, outcome: &mut Outcome) -> Result<(), Error> {
        events.retain(|event| {
            let source = Intent::of(event).and_then(|it| it.merge).map(|(_, source)| source);
            !self.is_erased(event, event.distinct_id)
                && source.is_some_and(|source| !self.is_erased(event, &source))
        });
        self.persons.apply(&mut Vec::from_iter(&mut events), false).await?;
        outcome.refused_merges += events.iter().filter(|it| only_identifies(it)).count() as u64;
        Ok(())
    }

    async fn split_before(&mut self, time: Timestamp, outcome: &mut Outcome) -> Result<(), Error> {
        while let Some(&SplitOff { at_micros, undone, .. }) =
            self.splits.front().filter(|it| it.at_micros < time.0)
        {
            let mut branch = BTreeSet::new();
            while let Some(split) =
                self.splits.pop_front_if(|it| (it.at_micros, it.undone) == (at_micros, undone))
            {
                branch.extend(self.names.get(&split.id).cloned().flatten());
            }
            // Split only the id that links outside the branch. The ids linked via it leave with it.
            for (project, id) in &branch {
                let (persons, at) = (self.persons.project(project), Timestamp(at_micros));
                let head = persons.read_one(id, Part::Head).await?.head;
                let is_done = head.tombstone.is_some_and(|it| it.at_micros >= at_micros)
                    || self.erasures.load().erased_at(project, id) >= Some(at);
                let is_top =
                    head.link.is_some_and(|it| !branch.contains(&(project.clone(), it.via)));
                if is_top && !is_done {
                    persons.split(id, at).await?;
                    outcome.splits += 1;
                }
            }
        }
        Ok(())
    }
}

/// Whether the event's merge was refused. Such a merge still marks its own id as identified.
fn only_identifies(event: &Event) -> bool {
    event.warnings.contains(Warnings::CANNOT_MERGE_ALREADY_IDENTIFIED)
}
