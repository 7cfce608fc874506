//! What may happen to one entity. No I/O.
//!
//! Every operation may be repeated, and may arrive long after its caller has given up.
//!
//! Links cannot form a cycle: [`Op::Link`] goes from an id that is not identified to one that
//! is, and the [`Step`]s that link an identified id run one job at a time, from root to root.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::entity::{Job, Tombstone};
use crate::{Entity, EntityKey, Link, Properties};

/// For a distinct id, and for a group's type and key together.
pub const MAX_ID_BYTES: usize = 1_000;
/// For each distinct id and each group.
pub const MAX_PROPERTY_BYTES: usize = 512 << 10;
/// For each person.
pub const MAX_IDS: usize = 2_500;
pub const MAX_BYTES_OF_IDS: usize = 256 << 10;

pub type Call = (EntityKey, Op);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Read(Part),
    Update {
        at_micros: i64,
        patch: Properties,
    },
    /// Marks a root identified, and lists the id that is about to link to it.
    Adopt {
        at_micros: i64,
        member: Option<String>,
    },
    /// Links a free id, unless a job has reached it since it was read.
    Link {
        link: Link,
        seen_job: u64,
    },
    /// On a project's jobs: starts the next, unless another has started since `seen_job` ended.
    Begin {
        job: Job,
        seen_job: u64,
    },
    Finish {
        job: u64,
    },
    /// Takes effect once for each job.
    Step {
        job: u64,
        step: Step,
    },
    /// Leaves nothing of an entity but the members that are not named.
    Erase {
        members: BTreeSet<String>,
        at_micros: i64,
    },
    /// A root that stays stops listing members that are erased.
    Disown(BTreeSet<String>),
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Head,
    MembersAndJob,
    Properties,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A root links to another. Its members stay listed, for whoever finishes the job.
    Submit(Link),
    Enlist(BTreeSet<String>),
    Discharge(BTreeSet<String>),
    /// A member of `from` goes to `to`.
    Repoint {
        from: String,
        to: String,
        tombstone: Option<Tombstone>,
    },
    /// A member becomes a root.
    Detach {
        followers: BTreeSet<String>,
        tombstone: Tombstone,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub refusal: Option<Refusal>,
    /// As much of it as the caller needs.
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
    /// Roughly what it takes in a request.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Update { patch, .. } => patch.size_bytes(),
            _ => 2 * MAX_ID_BYTES,
        }
    }

    /// Also says whether the entity has changed.
    pub fn apply(&self, entity: &mut Entity) -> (Reply, bool) {
        let result = self.change(entity);
        let part = match self {
            Self::Read(part) => Some(*part),
            Self::Step { step: Step::Submit(_), .. } => Some(Part::MembersAndJob),
            _ => None,
        };
        let mut shown = Entity::default();
        if part >= Some(Part::Head) {
            shown.head = entity.head.clone();
        }
        if part >= Some(Part::MembersAndJob) {
            (shown.members, shown.job) = (entity.members.clone(), entity.job.clone());
        }
        if part >= Some(Part::Properties) {
            shown.properties = entity.properties.clone();
        }
        (Reply { refusal: result.err(), entity: shown }, result == Ok(true))
    }

    fn change(&self, entity: &mut Entity) -> Result<bool, Refusal> {
        let Entity { head, members, job: current_job, properties } = entity;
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
            Self::Link { link, seen_job } => {
                require(head.is_free() && head.last_job == *seen_job, Refusal::Conflict)?;
                head.link = Some(link.clone());
                entity.note_time(link.cause.at_micros);
                Ok(true)
            }
            Self::Begin { job, seen_job } => {
                if head.last_job == seen_job + 1 && current_job.as_ref() == Some(job) {
                    return Ok(false);
                }
                require(head.last_job == *seen_job && current_job.is_none(), Refusal::Conflict)?;
                (head.last_job, *current_job) = (seen_job + 1, Some(job.clone()));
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
            Self::Finish { job } => Ok(current_job.take_if(|_| head.last_job == *job).is_some()),
            Self::Step { job, .. } if head.last_job >= *job => Ok(false),
            Self::Step { job, step } => {
                head.last_job = *job;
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
            Self::Enlist(ids) => members.extend(ids.iter().cloned()),
            Self::Discharge(ids) => members.retain(|id| !ids.contains(id)),
            Self::Repoint { from, to, tombstone } => {
                if let Some(link) = head.link.as_mut().filter(|link| link.root == *from) {
                    link.root = to.clone();
                    head.tombstone = tombstone.or(head.tombstone);
                    // From its time as a root. Every later job would write them again.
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
    /// Whether that is the earliest yet.
    fn note_time(&mut self, at_micros: i64) -> bool {
        let is_earliest = self.head.created_at_micros.is_none_or(|known| at_micros < known);
        if is_earliest {
            self.head.created_at_micros = Some(at_micros);
        }
        is_earliest
    }
}
