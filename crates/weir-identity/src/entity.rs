//! An entity is the value stored under one changelog key. `docs/formats.md` gives the layout.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Error, Properties};

const FORMAT: u8 = 1;
/// The length of the format byte and the version that precede an encoded entity.
const PREFIX_LEN: usize = 9;

/// The state of a distinct id, a group, or a project's pending operation. Default if never written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entity {
    /// The link and status. It and `members` must stay first, to be decoded without the others.
    pub head: Head,
    /// If this id is a person's root: every id linked to it, and perhaps some whose link failed.
    pub members: BTreeSet<String>,
    pub pending: Option<Operation>,
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub link: Option<Link>,
    /// Whether this id is identified, as by an `$identify`. Only an erasure resets it. Links point
    /// only to identified ids, and only an [`Operation`] can link an identified id to another.
    pub is_identified: bool,
    /// The time of the earliest event about this entity.
    pub created_at_micros: Option<i64>,
    pub tombstone: Option<Tombstone>,
    /// The number of the latest [`Operation`] that has changed this entity.
    pub last_operation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub root: String,
    /// The other id in the merging event. Splitting an id off also takes the ids linked via it.
    pub via: String,
    pub cause: Cause,
}

/// The event that created a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: MergeKind,
    pub event: Uuid,
    pub at_micros: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MergeKind {
    Identify,
    Alias,
    Forced,
}

/// Records a split. It blocks merges from before `at_micros`, and redeliveries of event `undone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub at_micros: i64,
    pub undone: Uuid,
}

/// A forced merge or a split. A project runs one at a time, and any node may finish it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// A forced merge: the root `from` and its members move to the link's root.
    Join { from: String, link: Link },
    /// A split: each branch of ids leaves the person whose root id is `root`.
    Split { root: String, branches: Vec<Branch> },
}

/// Ids that leave a person together, and become a new person with `top` as its root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    pub top: String,
    pub followers: BTreeSet<String>,
    pub tombstone: Tombstone,
}

impl MergeKind {
    pub fn event_name(self) -> &'static str {
        match self {
            Self::Identify => "$identify",
            Self::Alias => "$create_alias",
            Self::Forced => "$merge_dangerously",
        }
    }
}

impl Head {
    /// Whether the id is neither linked nor identified, so that an ordinary merge may link it.
    pub fn is_free(&self) -> bool {
        self.link.is_none() && !self.is_identified
    }

    /// The root of this entity's person, given the entity's own `id`.
    pub fn root<'a>(&'a self, id: &'a str) -> &'a str {
        self.link.as_ref().map_or(id, |link| &link.root)
    }

    pub fn decode(value: &[u8]) -> Result<Self, Error> {
        decode(value)
    }
}

impl Entity {
    /// Encodes the entity. Of two values of a key, the higher `version` wins. A default entity
    /// encodes to no bytes, which makes the changelog and its followers delete the key.
    pub fn encode(&self, version: u64) -> Vec<u8> {
        if *self == Self::default() {
            return Vec::new();
        }
        let mut value = Vec::with_capacity(256);
        value.push(FORMAT);
        value.extend(version.to_le_bytes());
        postcard::to_extend(self, value).expect("a Vec accepts every write")
    }

    pub fn decode(value: &[u8]) -> Result<Self, Error> {
        decode(value)
    }

    /// Decodes only the head and the number of members.
    pub(crate) fn decode_links(value: &[u8]) -> Result<(Head, usize), Error> {
        decode(value)
    }

    pub fn version(value: &[u8]) -> u64 {
        let bytes = value.get(1..).and_then(|rest| rest.first_chunk());
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

fn decode<T: DeserializeOwned + Default>(value: &[u8]) -> Result<T, Error> {
    match value.first() {
        None => Ok(T::default()),
        Some(&FORMAT) => postcard::from_bytes(value.get(PREFIX_LEN..).unwrap_or_default())
            .map_err(|error| Error::unavailable("a stored person is damaged", &error)),
        Some(format) => Err(Error::Unavailable(format!(
            "a stored person has format {format}, and this Weir reads format {FORMAT}"
        ))),
    }
}
