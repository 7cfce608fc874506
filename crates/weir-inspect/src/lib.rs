//! Finding the faults of a Kafka pipeline that is not Weir. Internal to Weir, with no stable API.
//!
//! [`gather`] does all the I/O, and [`judge`] turns its facts into findings.
//!
//! Invariants:
//! - Nothing is written, no group is joined, and no table that consumes when read is read.
//! - An offset counts as unread or missing only once a record has been fetched from it. Control
//!   records, aborted transactions and compaction all leave offsets that hold none.
//! - Whatever a limit leaves unchecked is named in [`Facts::notes`].

mod facts;
mod gather;
mod rules;
mod words;

use std::time::Duration;

pub use self::facts::{Facts, Partition};
pub use self::gather::{Table, TableOptions, gather};
pub use self::rules::{Finding, Kind, judge};
pub use self::words::{size, span};

#[derive(Clone, Copy)]
pub struct Times {
    /// How far back the topic is sampled and the table is checked.
    pub since: Duration,
    /// How long commits are watched.
    pub watch: Duration,
    /// How long a record may wait.
    pub max_delay: Duration,
    /// How long the whole topic may get no record.
    pub max_silence: Duration,
}

type Result<T> = std::result::Result<T, InspectError>;

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error(transparent)]
    Log(#[from] weir_log::LogError),
    #[error(transparent)]
    Store(#[from] weir_store::StoreError),
    #[error("{0}")]
    Table(String),
}
