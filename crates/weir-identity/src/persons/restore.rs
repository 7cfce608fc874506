//! Importing links and properties from an export of persons, without events.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_core::json::Cursor;
use weir_core::{Timestamp, Warnings, is_illegal_to_merge, uuid_from_parts};

use super::Project;
use super::merges::Merge;
use crate::entity::MergeKind;
use crate::rules::{MAX_ID_BYTES, MAX_PROPERTY_BYTES, Op, Part};
use crate::{Action, Cause, Error, Link, Properties, Write};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restored {
    pub root: String,
    pub members: Vec<String>,
    pub is_identified: bool,
    /// The person's properties, as a JSON object.
    pub properties: String,
    pub created_at: Timestamp,
    /// The time of the export.
    pub as_of: Timestamp,
    pub authority: Authority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authority {
    /// The ids are linked as by an `$identify`, which may be refused.
    SignIn,
    /// The ids are one person, even if several were identified.
    Merged,
    /// The ids are one person, and their links to other persons from before the export are undone.
    Exact,
}

impl Restored {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        [&self.root].into_iter().chain(&self.members).map(String::as_str)
    }

    fn patch(&self) -> Option<Properties> {
        let (mut patch, event) = (Properties::default(), uuid_from_parts(&[self.root.as_bytes()]));
        let mut cursor = Cursor::new(self.properties.as_bytes());
        let read = cursor.object(|name, cursor| {
            let value = String::from_utf8_lossy(cursor.value()?.raw()).into();
            let write = Write { at_micros: self.as_of.0, event, action: Action::Set, value };
            patch.add(&String::from_utf8_lossy(&name.name()), write);
            Ok(())
        });
        read.and(cursor.end()).is_ok().then_some(patch)
    }
}

impl Project<'_> {
    /// Imports the persons' links and properties. Returns each person's warnings. Safe to repeat.
    pub async fn restore(
        &self,
        persons: &[Restored],
        now: Timestamp,
    ) -> Result<Vec<Warnings>, Error> {
        self.undo_other_links(persons, now).await?;
        let mut warnings = vec![Warnings::NONE; persons.len()];
        let (mut calls, mut callers, mut merges) = (Vec::new(), Vec::new(), Vec::new());
        for (index, person) in persons.iter().enumerate() {
            let Restored { root, members, created_at, as_of, authority, .. } = person;
            let patch = match person.patch() {
                _ if person.ids().any(|id| id.len() > MAX_ID_BYTES) => Err(Warnings::ID_TOO_LONG),
                Some(it) if it.size_bytes() > MAX_PROPERTY_BYTES => {
                    Err(Warnings::PROFILE_TOO_LARGE)
                }
                patch => patch.ok_or(Warnings::INVALID_PROFILE_UPDATE),
            };
            let Ok(patch) = patch.inspect_err(|it| warnings[index] = *it) else { continue };
            calls.push((self.key(root), Op::Update { at_micros: created_at.0, patch }));
            callers.push(Some(index));
            if person.is_identified {
                calls.push((self.key(root), Op::Adopt { at_micros: created_at.0, member: None }));
                callers.push(None);
            }
            for source in members {
                if is_illegal_to_merge(source) || is_illegal_to_merge(root) {
                    warnings[index] |= Warnings::CANNOT_MERGE_WITH_ILLEGAL_DISTINCT_ID;
                    continue;
                }
                let (kind, known_at_micros) = match authority {
                    Authority::SignIn => (MergeKind::Identify, as_of.0),
                    Authority::Merged => (MergeKind::Forced, as_of.0),
                    Authority::Exact => (MergeKind::Forced, Timestamp::LATEST.0),
                };
                let event = uuid_from_parts(&[root.as_bytes(), source.as_bytes()]);
                let (cause, source) =
                    (Cause { kind, event, at_micros: created_at.0 }, source.clone());
                merges.push(Merge { index, source, target: root, cause, known_at_micros });
            }
        }
        for (index, reply) in callers.into_iter().zip(self.owners.call(calls).await?) {
            if let Some((index, _)) = index.zip(reply.refusal) {
                warnings[index] |= Warnings::PROFILE_TOO_LARGE;
            }
        }
        self.merge(merges).await?.into_iter().for_each(|(index, it)| warnings[index] |= it);
        Ok(warnings)
    }

    /// Splits off ids that are linked to another person than an `Authority::Exact` export says.
    async fn undo_other_links(&self, persons: &[Restored], now: Timestamp) -> Result<(), Error> {
        let exact = || persons.iter().filter(|it| it.authority == Authority::Exact);
        let ids =
            Vec::from_iter(exact().flat_map(Restored::ids).filter(|it| it.len() <= MAX_ID_BYTES));
        let heads = self.read(&ids, Part::Head).await?;
        let mut mislinked = BTreeSet::new();
        for person in exact() {
            let is_wrong =
                |link: &Link| link.root != person.root && link.cause.at_micros <= person.as_of.0;
            let link_of = |id: &str| heads.get(id).and_then(|it| it.head.link.as_ref());
            mislinked.extend(person.ids().filter(|id| link_of(id).is_some_and(is_wrong)));
        }
        for id in mislinked {
            // Skip an id that an earlier split made a root: splitting it would detach its members.
            if self.read_one(id, Part::Head).await?.head.link.is_some() {
                self.split(id, now).await?;
            }
        }
        Ok(())
    }
}
