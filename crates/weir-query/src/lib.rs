//! SQL over the embedded store. Internal to Weir, with no stable API.
//!
//! Each query runs in a process of its own. An engine's accounting misses what a single
//! function allocates, and it cannot stop a loop that never yields. A process can be capped
//! and killed, so no query can take capture down.
//!
//! An answer is lines of JSON: a [`Note::Columns`], an array for each row, and then either
//! [`Note::Rows`] or [`Note::Error`]. An answer without one of those two was cut short.

mod engine;
mod runner;
mod tables;

use serde::{Deserialize, Serialize};

pub use self::engine::work;
pub use self::runner::{Limits, Runner};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub sql: String,
    /// Shows the tables with this project's rows alone.
    pub project: Option<String>,
}

/// A line of an answer that is not a row.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Columns(Vec<String>),
    Rows(u64),
    Error(String),
}

impl Note {
    fn line(&self) -> Vec<u8> {
        format!("{}\n", serde_json::json!(self)).into_bytes()
    }
}

/// What the server tells a worker, as one line on its standard input.
#[derive(Serialize, Deserialize)]
struct Job {
    query: Query,
    dir: std::path::PathBuf,
    events: Vec<String>,
    quarantine: Vec<String>,
    memory_bytes: usize,
}
