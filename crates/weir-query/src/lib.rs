//! SQL over the embedded store. Internal to Weir, with no stable API.
//!
//! Each query runs in a process of its own. An engine's accounting misses what a single
//! function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take capture down.

mod engine;
mod persons;
mod runner;
mod tables;

use serde::{Deserialize, Serialize};
use weir_store::sql::Query;

pub use self::engine::work;
pub use self::runner::Runner;

/// What the server tells a worker, as one line on its standard input. That is a socket, over
/// which the worker then asks for pages of persons, a line for each request and each answer.
#[derive(Serialize, Deserialize)]
struct Job {
    query: Query,
    dir: std::path::PathBuf,
    events: Vec<String>,
    quarantine: Vec<String>,
    memory_bytes: usize,
}

fn line_of(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
