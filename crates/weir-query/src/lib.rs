//! SQL over the embedded store. Internal to Weir, with no stable API.
//!
//! Each query runs in a process of its own. An engine's accounting misses what a single
//! function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take capture down.

mod engine;
mod runner;
mod tables;

use serde::{Deserialize, Serialize};
use weir_store::sql::Query;

pub use self::engine::work;
pub use self::runner::Runner;

/// What the server tells a worker, as one line on its standard input.
#[derive(Serialize, Deserialize)]
struct Job {
    query: Query,
    dir: std::path::PathBuf,
    events: Vec<String>,
    quarantine: Vec<String>,
    memory_bytes: usize,
}
