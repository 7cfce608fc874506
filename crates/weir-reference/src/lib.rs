//! Snapshots of reference data, and enriching events from them. Internal to Weir, with no stable
//! API.
//!
//! Invariants:
//! - An event is enriched only from the version stamped on it, and waits if that has not arrived.
//! - A snapshot is checked against its checksum before it is used, and so is each later read.
//! - Enriching only appends properties that the event lacks, so doing it twice changes nothing.

mod enrich;
mod geoip;
mod library;
mod table;

pub use self::geoip::GeoIp;
pub use self::library::{Draft, Library};
pub use self::table::{MAX_KEY_BYTES, MAX_ROW_BYTES, TableBuilder};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    #[error(transparent)]
    Table(#[from] redb::Error),
}
