//! SQL over the embedded store. Internal to Weir, with no stable API.
//!
//! Each query runs in a process of its own. An engine's accounting misses what a single
//! function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take capture down.

mod barrier;
mod engine;
mod pages;
mod parts;
pub mod postgres;
mod runner;
mod schema;
mod tables;

use serde::{Deserialize, Serialize};
use weir_identity::follower::Table as Entities;
use weir_store::sql::{PostgresCall, Query};
use weir_store::summaries::Progress;
use weir_store_parquet::summaries::Table as Summaries;
use weir_store_parquet::{PartFile, Table};

pub use self::engine::work;
pub use self::runner::{DIALECT, Runner};

/// What the server tells a worker, as one line on its standard input, which is a socket. The worker
/// then sends each [`Request`] as a line. A reply is its length in eight bytes, a line with a
/// `Result` in JSON, and for a page the rows as an Arrow IPC stream.
#[derive(Serialize, Deserialize)]
struct QuerySpec {
    query: Query,
    is_confined: bool,
    postgres: Option<PostgresCall>,
    events: Vec<PartFile>,
    quarantine: Vec<PartFile>,
    /// The tables that lack the rows of a damaged part.
    incomplete: Vec<Table>,
    progress: Progress,
    memory_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// The page of a table that follows this key. The result is the key of the next page, if any.
    Page(Served, Option<String>),
    /// A check of a part that the worker could not read. The result is whether it is intact.
    Check(String),
}

/// The tables that only the server can read, since only one process may have their files open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Served {
    /// Pairs of an erased person id and the one that takes its place.
    Successors,
    Persons(Entities),
    Summaries(Summaries),
}

impl Served {
    fn named(table: &str) -> Option<Self> {
        Some(match table {
            "persons" => Self::Persons(Entities::Persons),
            "groups" => Self::Persons(Entities::Groups),
            "event_definitions" => Self::Summaries(Summaries::EventDefinitions),
            "property_definitions" => Self::Summaries(Summaries::PropertyDefinitions),
            "closed_counts" => Self::Summaries(Summaries::Counts),
            _ => return None,
        })
    }
}

fn line_of(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
