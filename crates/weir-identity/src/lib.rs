//! Persons and groups. Internal to Weir, with no stable API.
//!
//! ```text
//! events ─▶ Persons ─▶ Router ─▶ Owner ─▶ changelog ─▶ follower (redb or PostgreSQL), store
//! ```
//!
//! State is kept per entity (a distinct id or a group), and a person is a root id plus the ids that
//! link to it. An [`Owner`] changes one entity at a time by the [`rules`], and [`Persons`] builds
//! merges and splits from such changes. All are idempotent, so none needs a transaction.

pub mod cluster;
mod entity;
mod feeds;
pub mod follower;
mod intent;
mod key;
mod owner;
mod persons;
mod properties;
pub mod rebuild;
pub mod remote;
mod router;
pub mod rules;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weir_log::changelog::ChangeError;

pub use self::entity::{Cause, Entity, Head, Link, MergeKind};
pub use self::feeds::Feeds;
pub use self::key::{EntityKey, Subject};
pub use self::owner::{Lease, Owner, OwnerOptions};
pub use self::persons::{Authority, Person, PersonId, Persons, Restored};
pub use self::properties::{Action, Properties, Write};
pub use self::router::{Route, Router};
use self::rules::{Call, Reply};

/// Sends calls to the owners of entities, wherever they run.
#[async_trait]
pub trait Owners: Send + Sync {
    /// Returns one reply for each call. Calls on one entity take effect in order. After an error,
    /// any of the calls may still take effect, even later.
    async fn call(&self, calls: Vec<Call>) -> Result<Vec<Reply>, Error>;
}

/// A failure to read or change persons. No variant is caused by a bad event, so callers retry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("partition {0} of the persons has no owner that is ready")]
    NotOwner(u32),
    #[error(
        "an entity of partition {actual} was sent to partition {claimed}, so the nodes disagree \
         about identity.partitions"
    )]
    WrongPartition { claimed: u32, actual: u32 },
    #[error(
        "resource exhausted: changes of persons are shed until the follower catches up \
         (identity.max_unflushed)"
    )]
    Exhausted,
    #[error("{}", ChangeError::Fenced)]
    Fenced,
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Builds `Unavailable` from `error` and its sources, since the top one seldom names the cause.
    pub fn unavailable(what: &str, error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let causes = Vec::from_iter(causes.map(ToString::to_string));
        Self::Unavailable(format!("{what}: {}", causes.join(": ")))
    }
}

impl From<ChangeError> for Error {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Fenced => Self::Fenced,
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<weir_log::LogError> for Error {
    fn from(error: weir_log::LogError) -> Self {
        Self::Unavailable(format!("the changelog cannot be read: {error}"))
    }
}
