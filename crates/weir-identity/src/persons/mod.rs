//! Changing and reading persons: merges, splits, imports and erasure.

mod erase;
mod merges;
mod operations;
mod restore;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use weir_core::{Event, Warnings};
use weir_log::register;

use self::merges::Merge;
pub use self::restore::{Authority, Restored};
pub(crate) use self::view::Fold;
pub use self::view::{Person, PersonId};
use crate::intent::Intent;
use crate::rules::{Call, Op, Part};
use crate::{Cause, Entity, EntityKey, Error, Owners};

/// Updates are sent once this many bytes are buffered. In memory they take many times this size.
const MAX_HELD_UPDATE_BYTES: usize = 2 << 20;
/// How many members of a person are read at once, each with its properties.
const READ_AT_ONCE: usize = 64;

pub struct Persons {
    owners: Arc<dyn Owners>,
    updates: Counter,
    merges: Counter,
    operations: Counter,
    warnings: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Persons {
    pub fn new(owners: Arc<dyn Owners>, registry: &mut Registry) -> Self {
        Self {
            owners,
            updates: register(registry, "updates", "Events that update a person or a group"),
            merges: register(registry, "merges", "Merges asked for, refused ones too"),
            operations: register(registry, "jobs", "Splits, and merges of identified persons"),
            warnings: register(registry, "warnings", "Refused updates and merges, by warning"),
        }
    }

    /// Applies the events' updates and merges, and adds a warning to each event that is refused.
    /// After an error, call it again with the same events. A merge is ignored if a split came after
    /// its receipt or, for a historical event or topic, after the event's own timestamp.
    pub async fn apply(
        &self,
        events: &mut [&mut Event<'_>],
        is_historical: bool,
    ) -> Result<(), Error> {
        let mut warnings = Vec::new();
        let mut merges = BTreeMap::<&str, Vec<Merge>>::new();
        let (mut updates, mut held_bytes) = (Vec::new(), 0);
        for (index, event) in events.iter().enumerate() {
            let Some(intent) = Intent::of(event) else { continue };
            let at_micros = event.timestamp.0;
            warnings.push((index, intent.warnings));
            if let Some((kind, source)) = intent.merge {
                merges.entry(event.project).or_default().push(Merge {
                    index,
                    source,
                    target: event.distinct_id,
                    cause: Cause { kind, event: event.uuid, at_micros },
                    known_at_micros: match is_historical || event.is_historical {
                        true => at_micros.min(event.received_at.0),
                        false => event.received_at.0,
                    },
                });
            }
            if let Some((key, patch)) = intent.update {
                held_bytes += key.as_bytes().len() + patch.size_bytes() + 64;
                updates.push((index, (key, Op::Update { at_micros, patch })));
            }
            if held_bytes >= MAX_HELD_UPDATE_BYTES {
                held_bytes = 0;
                warnings.extend(self.update(std::mem::take(&mut updates)).await?);
            }
        }
        warnings.extend(self.update(updates).await?);
        for (project, merges) in merges {
            let count = merges.len() as u64;
            warnings.extend(self.project(project).merge(merges).await?);
            self.merges.inc_by(count);
        }
        for (index, found) in warnings {
            events[index].warnings |= found;
            for name in found.names() {
                self.warnings.get_or_create(&[("warning", name)]).inc();
            }
        }
        Ok(())
    }

    /// Sends property updates, each paired with its event's index. Returns warnings by that index.
    async fn update(&self, updates: Vec<(usize, Call)>) -> Result<Vec<(usize, Warnings)>, Error> {
        if updates.is_empty() {
            return Ok(Vec::new());
        }
        let (indexes, calls): (Vec<_>, _) = updates.into_iter().unzip();
        let replies = self.owners.call(calls).await?;
        self.updates.inc_by(replies.len() as u64);
        let refused = indexes.into_iter().zip(replies).filter(|(_, it)| it.refusal.is_some());
        Ok(refused.map(|(index, _)| (index, Warnings::PROFILE_TOO_LARGE)).collect())
    }

    pub fn project<'a>(&'a self, name: &'a str) -> Project<'a> {
        Project { name, owners: &*self.owners, operations: &self.operations }
    }
}

pub struct Project<'a> {
    name: &'a str,
    owners: &'a dyn Owners,
    operations: &'a Counter,
}

impl Project<'_> {
    /// Reads a person from the owners, so the answer is never stale.
    pub async fn show(&self, id: &str) -> Result<Option<Person>, Error> {
        self.finish_pending_operation().await?;
        let root_id = self.read_one(id, Part::Head).await?.head.root(id).to_owned();
        let mut root = self.read_one(&root_id, Part::Properties).await?;
        let Some(mut fold) = Fold::start(&root_id, &mut root) else { return Ok(None) };
        for ids in Vec::from_iter(root.members.iter().map(String::as_str)).chunks(READ_AT_ONCE) {
            let members = self.read(ids, Part::Properties).await?;
            members.into_iter().for_each(|(id, member)| fold.add(id, member));
        }
        fold.into_person(self.name).map(Some)
    }

    fn key(&self, id: &str) -> EntityKey {
        EntityKey::of_id(self.name, id)
    }

    async fn read<'a>(
        &self,
        ids: &[&'a str],
        part: Part,
    ) -> Result<BTreeMap<&'a str, Entity>, Error> {
        let calls = ids.iter().map(|id| (self.key(id), Op::Read(part))).collect();
        let replies = self.owners.call(calls).await?;
        Ok(ids.iter().copied().zip(replies.into_iter().map(|reply| reply.entity)).collect())
    }

    pub(crate) async fn read_one(&self, id: &str, part: Part) -> Result<Entity, Error> {
        Ok(self.read(&[id], part).await?.remove(id).unwrap_or_default())
    }
}
