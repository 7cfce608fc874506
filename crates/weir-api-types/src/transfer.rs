use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_capture::Piece;
use weir_core::{Frontier, Timestamp};
use weir_identity::Restored;
use weir_store::sql::Query;

/// The query string of a request that uploads one batch of an import's rows.
#[derive(Serialize, Deserialize)]
pub struct ImportQuery {
    /// An [`ImportPiece`] as JSON.
    pub piece: String,
}

#[derive(Serialize, Deserialize)]
pub struct ImportPiece {
    pub project: Option<String>,
    pub piece: Piece,
    /// The progress to save. It includes this batch's rows; the server adds the batch's rejections.
    pub bookmark: Option<Bookmark>,
}

/// How far an import has got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// A hash of the import's project, files and flags.
    pub fingerprint: String,
    pub run: String,
    pub rows: u64,
    pub rejected: u64,
}

#[derive(Serialize, Deserialize)]
pub struct BookmarkRequest {
    pub fingerprint: String,
    /// Deletes the bookmark. Set at the end of an import.
    pub forgets: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ImportState {
    pub bookmark: Option<Bookmark>,
    /// How many bytes imports may still add to the data directory.
    pub room_bytes: Option<u64>,
    /// At the end of an import, whether `event_counts` already counts the imported events.
    #[serde(default)]
    pub is_counted: bool,
}

pub const MAX_RESTORE_BYTES: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub struct RestoreRequest {
    pub project: Option<String>,
    pub persons: Vec<Restored>,
}

#[derive(Serialize, Deserialize)]
pub enum Restoration {
    Whole,
    Erased,
    /// The person was restored only in part. Holds the names of the warnings that say why.
    InPart(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum ExportTable {
    Events,
    Persons,
    Groups,
}

#[derive(Serialize, Deserialize)]
pub struct ExportRequest {
    pub project: Option<String>,
    pub table: ExportTable,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub is_feed: bool,
    /// Where the incremental export resumes. Null starts from the beginning.
    pub cursor: Option<Cursor>,
}

#[derive(Serialize, Deserialize)]
pub struct ExportPlan {
    pub query: Query,
    pub next: Option<Cursor>,
}

/// The position of an incremental export, which has delivered all events below these offsets.
#[derive(Serialize, Deserialize)]
pub struct Cursor {
    pub log: String,
    pub project: String,
    pub offsets: Frontier,
    /// When the embedded store reached `offsets`. A data directory restored from a backup reuses
    /// offsets, so events received after this time are exported even if their offsets are lower.
    #[serde(default)]
    pub reached_at: Option<Timestamp>,
}

/// The version stamp of each file in the last backup, by path, so that unchanged files are skipped.
pub type Stamps = BTreeMap<String, String>;
pub const MAX_STAMPS_BYTES: usize = 256 << 20;

/// One line in the response to a backup request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackupLine {
    /// The total size of the files that follow.
    TotalBytes(u64),
    /// A file, whose bytes follow this line. Its stamp changes whenever the file does.
    File {
        path: String,
        stamp: String,
        size: u64,
        crc32: Option<u32>,
    },
    Unchanged(String),
    Warning(String),
    Error(String),
    End,
}
