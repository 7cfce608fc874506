//! The changes that an owner can apply to one entity. No I/O.
//!
//! Every [`Op`] is idempotent, and may arrive long after its caller has given up.
//!
//! Links cannot form a cycle: [`Op::Link`] goes from an id that is not identified to one that is.
//! Only a [`Step`] links an identified id, from root to root, and one operation at a time.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::entity::{Operation, Tombstone};
use crate::{Entity, EntityKey, Link, Properties};

/// The longest distinct id, and the longest type and key of a group together.
pub const MAX_ID_BYTES: usize = 1_000;
/// The limit on the size of one distinct id's or group's properties.
pub const MAX_PROPERTY_BYTES: usize = 512 << 10;
/// The most distinct ids of one person.
pub const MAX_IDS: usize = 2_500;
pub const MAX_BYTES_OF_IDS: usize = 256 << 10;

pub type Call = (EntityKey, Op);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    /// Returns a part of the entity, and changes nothing.
    Read(Part),
    /// Applies property writes, unless they would exceed [`MAX_PROPERTY_BYTES`].
    Update { at_micros: i64, patch: Properties },
    /// Marks a root id as identified, and lists `member`, an id that is about to link to it.
    Adopt { at_micros: i64, member: Option<String> },
    /// Links an unlinked, unidentified id, unless an operation has changed it since `last_seen`.
    Link { link: Link, last_seen: u64 },
    /// Makes an operation pending, unless another has begun since the caller's read.
    Begin { operation: Operation, last_seen: u64 },
    /// Clears the pending operation, if it still has this number.
    Finish { number: u64 },
    /// Applies one step of an operation. An entity takes at most one step of each operation.
    Step { number: u64, step: Step },
    /// Erases the entity. Its members stay listed, except for those in `members`.
    Erase { members: BTreeSet<String>, at_micros: i64 },
    /// Removes erased ids from the members of a root that is not erased.
    Disown(BTreeSet<String>),
}

/// How much of an entity to read. Each part includes the parts before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Head,
    /// The head, the linked ids, and any pending operation (see [`crate::Subject::Operations`]).
    Members,
    Properties,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Links one root id to another. Its members stay listed, so any node can finish the merge.
    Submit(Link),
    /// Lists the ids that a forced merge brings to a root.
    AddMembers(BTreeSet<String>),
    /// Removes the ids that a split takes from a root.
    RemoveMembers(BTreeSet<String>),
    /// Changes a linked id's root from `from` to `to`.
    Repoint { from: String, to: String, tombstone: Option<Tombstone> },
    /// Unlinks an id, and makes it the root of a new person with the ids in `followers`.
    Detach { followers: BTreeSet<String>, tombstone: Tombstone },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub refusal: Option<Refusal>,
    /// Only the [`Part`] of the entity that the call needs.
    pub entity: Entity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The entity is no longer as the caller read it.
    Conflict,
    Full,
}

pub fn fit_one_person<'a>(members: impl Iterator<Item = &'a String>) -> bool {
    let (count, bytes) = members.fold((0, 0), |(count, bytes), id| (count + 1, bytes + id.len()));
    count < MAX_IDS && bytes <= MAX_BYTES_OF_IDS
}

impl Op {
    /// The approximate size of this change when it is sent in a request.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Update { patch, .. } => patch.size_bytes(),
            _ => 2 * MAX_ID_BYTES,
        }
    }

    /// Applies this change to `entity`. Returns the reply, and whether the entity has changed.
    pub fn apply(&self, entity: &mut Entity) -> (Reply, bool) {
        let result = self.change(entity);
        let part = match self {
            Self::Read(part) => Some(*part),
            Self::Step { step: Step::Submit(_), .. } => Some(Part::Members),
            _ => None,
        };
        let mut shown = Entity::default();
        if part >= Some(Part::Head) {
            shown.head = entity.head.clone();
        }
        if part >= Some(Part::Members) {
            (shown.members, shown.pending) = (entity.members.clone(), entity.pending.clone());
        }
        if part >= Some(Part::Properties) {
            shown.properties = entity.properties.clone();
        }
        (Reply { refusal: result.err(), entity: shown }, result == Ok(true))
    }

    fn change(&self, entity: &mut Entity) -> Result<bool, Refusal> {
        let Entity { head, members, pending, properties } = entity;
        let require = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
        match self {
            Self::Read(_) => Ok(false),
            Self::Update { at_micros, patch } => {
                let has_changed = properties.join(patch, MAX_PROPERTY_BYTES);
                Ok(has_changed.map_err(|_| Refusal::Full)? | entity.note_time(*at_micros))
            }
            Self::Adopt { at_micros, member } => {
                require(head.link.is_none(), Refusal::Conflict)?;
                let new = member.as_ref().filter(|member| !members.contains(*member));
                require(new.is_none() || fit_one_person(members.iter().chain(new)), Refusal::Full)?;
                members.extend(new.cloned());
                let was_identified = std::mem::replace(&mut head.is_identified, true);
                Ok(entity.note_time(*at_micros) || new.is_some() || !was_identified)
            }
            Self::Link { link, .. } if head.link.as_ref() == Some(link) => Ok(false),
            Self::Link { link, last_seen } => {
                require(head.is_free() && head.last_operation == *last_seen, Refusal::Conflict)?;
                head.link = Some(link.clone());
                entity.note_time(link.cause.at_micros);
                Ok(true)
            }
            Self::Begin { operation, last_seen } => {
                if head.last_operation == last_seen + 1 && pending.as_ref() == Some(operation) {
                    return Ok(false);
                }
                require(head.last_operation == *last_seen && pending.is_none(), Refusal::Conflict)?;
                (head.last_operation, *pending) = (last_seen + 1, Some(operation.clone()));
                Ok(true)
            }
            Self::Erase { members: leaving, at_micros } => {
                let mut rest = Entity { members: &*members - leaving, ..Entity::default() };
                if !rest.members.is_empty() {
                    rest.head.is_identified = true;
                    rest.note_time(at_micros + 1);
                }
                Ok(std::mem::replace(entity, rest) != *entity)
            }
            Self::Disown(leaving) => {
                Ok(members.extract_if(.., |it| leaving.contains(it)).count() > 0)
            }
            Self::Finish { number } => {
                Ok(pending.take_if(|_| head.last_operation == *number).is_some())
            }
            Self::Step { number, .. } if head.last_operation >= *number => Ok(false),
            Self::Step { number, step } => {
                head.last_operation = *number;
                step.take(entity);
                Ok(true)
            }
        }
    }
}

impl Step {
    fn take(&self, Entity { head, members, .. }: &mut Entity) {
        match self {
            Self::Submit(link) => head.link = Some(link.clone()),
            Self::AddMembers(ids) => members.extend(ids.iter().cloned()),
            Self::RemoveMembers(ids) => members.retain(|id| !ids.contains(id)),
            Self::Repoint { from, to, tombstone } => {
                if let Some(link) = head.link.as_mut().filter(|link| link.root == *from) {
                    link.root = to.clone();
                    head.tombstone = tombstone.or(head.tombstone);
                    // Drop any stale member list from when this id was a root, to keep it small.
                    members.clear();
                }
            }
            Self::Detach { followers, tombstone } => {
                (head.link, head.tombstone) = (None, Some(*tombstone));
                head.is_identified |= !followers.is_empty();
                *members = followers.clone();
            }
        }
    }
}

impl Entity {
    /// Lowers the time of creation to `at_micros`. Returns whether it changed.
    fn note_time(&mut self, at_micros: i64) -> bool {
        let is_earliest = self.head.created_at_micros.is_none_or(|known| at_micros < known);
        if is_earliest {
            self.head.created_at_micros = Some(at_micros);
        }
        is_earliest
    }
}
