//! SQL over the embedded store. Internal to Weir, with no stable API.
//!
//! Each query runs in a process of its own. An engine's accounting misses what a single
//! function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take capture down.

mod engine;
mod pages;
mod parts;
pub mod postgres;
mod runner;
mod screen;
mod tables;

use serde::{Deserialize, Serialize};
use weir_store::sql::{PostgresCall, Query};
use weir_store::summaries::Progress;
use weir_store_parquet::{PartFile, Table};

pub use self::engine::work;
pub use self::runner::{DIALECT, Runner};

/// What the server tells a worker, as one line on its standard input. That is a socket, over
/// which the worker then asks for pages of rows, a line for each request and each answer.
#[derive(Serialize, Deserialize)]
struct Job {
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
    /// The page of a table that follows this key.
    Page(Served, Option<String>),
    /// A check of the part of this name, which the worker could not read. The answer is whether
    /// it is whole.
    Check(String),
}

/// The tables that only the server can read, since only one process may have their files open.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Served {
    /// Pairs of an erased person id and the one that takes its place.
    Successors,
    Persons(weir_identity::follower::Table),
    Summaries(weir_store_parquet::summaries::Table),
}

fn line_of(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
