//! What the changelog holds under one key. `docs/formats.md` gives the layout.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Error, Properties};

const FORMAT: u8 = 1;
/// The format and the version.
const PREFIX_LEN: usize = 9;

/// A distinct id, a group, or a project's jobs. One that was never written is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entity {
    /// First, so that it can be decoded alone.
    pub head: Head,
    /// Of a root: every id that links to it, and perhaps some whose link was then refused.
    pub members: BTreeSet<String>,
    pub job: Option<Job>,
    pub properties: Properties,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub link: Option<Link>,
    /// Only an erasure takes it back. Only an identified id is linked to, and only a job links one.
    pub is_identified: bool,
    /// The time of the earliest event that concerned it.
    pub created_at_micros: Option<i64>,
    pub tombstone: Option<Tombstone>,
    /// The number of the latest job that has reached it.
    pub last_job: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub root: String,
    /// The other id in the event. A split takes along the ids that came by way of its own.
    pub via: String,
    pub cause: Cause,
}

/// The event behind a link.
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

/// Left by a split. It overrides every merge from before it, and any later copy of `undone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub at_micros: i64,
    pub undone: Uuid,
}

/// Work on several entities. A project has one at a time, and anybody may finish it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Job {
    /// The root `from` and its members go to the link's root.
    Join {
        from: String,
        link: Link,
    },
    Split {
        root: String,
        branches: Vec<Branch>,
    },
}

/// Ids that leave a person together, and become one with `top` as its root.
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
    /// Whether an ordinary merge may link it.
    pub fn is_free(&self) -> bool {
        self.link.is_none() && !self.is_identified
    }

    /// `id` is its own.
    pub fn root<'a>(&'a self, id: &'a str) -> &'a str {
        self.link.as_ref().map_or(id, |link| &link.root)
    }

    pub fn decode(value: &[u8]) -> Result<Self, Error> {
        decode(value)
    }
}

impl Entity {
    /// Of two values of one key, the one with the higher version is the later. An entity with
    /// nothing in it has no bytes, which makes the changelog and its followers drop the key.
    pub fn encode(&self, version: u64) -> Vec<u8> {
        if *self == Self::default() {
            return Vec::new();
        }
        let mut value = Vec::with_capacity(256);
        value.push(FORMAT);
        value.extend(version.to_le_bytes());
        postcard::to_extend(self, value).expect("a Vec accepts every write")
    }

    /// No bytes are an entity that was never written.
    pub fn decode(value: &[u8]) -> Result<Self, Error> {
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
