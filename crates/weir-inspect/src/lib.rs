//! Diagnoses a Kafka pipeline that is not Weir. Internal to Weir, with no stable API.
//!
//! [`gather`] does all the I/O, and [`judge`] turns its facts into findings.
//!
//! Invariants:
//! - Inspection writes nothing, joins no consumer group, and reads no Kafka engine or queue table.
//! - An offset is reported as unread or missing only if inspection itself can fetch a record there.
//!   Control records, aborted transactions and compaction all leave offsets with no record.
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
    /// How long a record may stay unconsumed, or a transaction open, before that is reported.
    pub max_delay: Duration,
    /// How long the whole topic may receive no record before that is reported.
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
