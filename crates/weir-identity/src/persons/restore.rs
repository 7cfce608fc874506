//! Links and properties that come from an export, and from no event.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_core::json::Cursor;
use weir_core::{Timestamp, Warnings, is_illegal_to_merge, uuid_from_parts};

use super::Project;
use super::merges::Merge;
use crate::entity::MergeKind;
use crate::rules::{MAX_ID_BYTES, MAX_PROPERTY_BYTES, Op, Part};
use crate::{Action, Cause, Error, Properties, Write};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restored {
    pub root: String,
    pub members: Vec<String>,
    pub is_identified: bool,
    /// The text of a JSON object.
    pub properties: String,
    pub created_at: Timestamp,
    /// When all this held.
    pub as_of: Timestamp,
    pub authority: Authority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authority {
    /// As an `$identify`.
    SignIn,
    /// These ids are one person, whoever each was.
    Merged,
    /// And no other id is that person, unless it was linked later.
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
    /// Returns for each person what could not be done. It may be repeated.
    pub async fn restore(
        &self,
        persons: &[Restored],
        now: Timestamp,
    ) -> Result<Vec<Warnings>, Error> {
        self.part_from_others(persons, now).await?;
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
                let (kind, known_at) = match authority {
                    Authority::SignIn => (MergeKind::Identify, *as_of),
                    Authority::Merged => (MergeKind::Forced, *as_of),
                    Authority::Exact => (MergeKind::Forced, Timestamp::LATEST),
                };
                let event = uuid_from_parts(&[root.as_bytes(), source.as_bytes()]);
                let (cause, source) =
                    (Cause { kind, event, at_micros: created_at.0 }, source.clone());
                merges.push(Merge {
                    index,
                    source,
                    target: root,
                    cause,
                    known_at_micros: known_at.0,
                });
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

    /// Undoes the links that events have made and the export lacks, as it does after a split.
    async fn part_from_others(&self, persons: &[Restored], now: Timestamp) -> Result<(), Error> {
        let exact = || persons.iter().filter(|it| it.authority == Authority::Exact);
        let ids =
            Vec::from_iter(exact().flat_map(Restored::ids).filter(|it| it.len() <= MAX_ID_BYTES));
        let heads = self.read(&ids, Part::Head).await?;
        let mut astray = BTreeSet::new();
        for person in exact() {
            astray.extend(person.ids().filter(|id| {
                let link = heads.get(id).and_then(|it| it.head.link.as_ref());
                link.is_some_and(|it| {
                    it.root != person.root && it.cause.at_micros <= person.as_of.0
                })
            }));
        }
        for id in astray {
            // An earlier split may have made it a root, and splitting that would undo more.
            if self.read_one(id, Part::Head).await?.head.link.is_some() {
                self.split(id, now).await?;
            }
        }
        Ok(())
    }
}
