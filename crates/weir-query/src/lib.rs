//! SQL in PostgreSQL's dialect, over either store. Internal to Weir, with no stable API.
//!
//! Each query runs in a worker process of its own. DataFusion's memory accounting misses what a
//! single function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take down event capture.

mod clickhouse;
mod engine;
mod links;
mod memory;
mod pages;
mod parts;
pub mod postgres;
mod process;
mod remote;
mod runner;
mod scan;
mod schema;
mod sessions;
mod spill;
mod tables;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_fs::FileRange;
use weir_identity::follower::Table as Entities;
use weir_store::sql::{Limits, PostgresCall, Query, Views};
use weir_store::summaries::Progress;
use weir_store_parquet::summaries::Table as Summaries;
use weir_store_parquet::{PartFile, Table};

pub use self::clickhouse::ClickHouseRunner;
pub use self::engine::work;
pub use self::process::Worker;
pub use self::runner::Runner;
pub use self::spill::SpillOptions;

/// What the server tells a worker, as one line on its standard input, which is a socket. The worker
/// then sends each [`Request`] as a line. A reply is its length in eight bytes, a line with a
/// `Result` in JSON, and for a page its rows.
#[derive(Serialize, Deserialize)]
struct QuerySpec {
    query: Query,
    is_confined: bool,
    postgres: Option<PostgresCall>,
    views: Views,
    /// `None` on ClickHouse.
    embedded: Option<Embedded>,
    memory_bytes: usize,
    spill: SpillOptions,
}

impl QuerySpec {
    fn new(query: Query, embedded: Option<Embedded>, limits: Limits, worker: &Worker) -> Self {
        let (postgres, views) = (query.postgres.clone(), query.views.clone().unwrap_or_default());
        let (is_confined, memory_bytes) = (query.is_confined, limits.memory_bytes);
        Self {
            query,
            is_confined,
            postgres,
            views,
            embedded,
            memory_bytes,
            spill: worker.spill.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Embedded {
    events: Vec<PartFile>,
    quarantine: Vec<PartFile>,
    /// The tables that are missing rows because one of their data files is damaged.
    incomplete: Vec<Table>,
    progress: Progress,
}

/// What a worker asks of ClickHouse. The reply to the first two is the statement's number if more
/// bytes will come, and then a piece of its Arrow IPC stream.
#[derive(Serialize, Deserialize)]
enum RemoteRequest {
    Select(String),
    More(usize),
    Cancel(usize),
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// Asks for a table's page of rows after this key. The reply has the next page's key, if any,
    /// and the rows as an Arrow IPC stream.
    Page(Served, Option<String>),
    /// Like `Page`, but the rows are pairs of ids, of 16 bytes each.
    Pairs(Pairs, Option<String>),
    LinkCount,
    /// Asks for the person that each of these derived person ids is linked to, or else that id.
    Resolve(Vec<Uuid>),
    /// Asks for the distinct ids of each of these persons. The reply is null if those are not known.
    IdsOf(Vec<Uuid>),
    /// Asks the server to verify a data file that the worker could not read. True means intact.
    Check(String),
    /// These three ask for a data file that only the bucket has. The bytes follow the reply to `Read`.
    Size(PathBuf),
    Read(FileRange),
    Prefetch(Vec<FileRange>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Pairs {
    /// A linked id's derived person id, and the id of its person.
    Links,
    /// An erased person's id, and the new person id that replaces it.
    Successors,
}

/// The tables that only the server can read, since only one process may have their files open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Served {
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
