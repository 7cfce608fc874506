//! The request and response types that the command line and the admin API share.

mod charts;
mod destinations;
mod erasure;
mod evidence;
mod people;
mod privacy;
mod projects;
mod quality;
mod reference;
mod setup;
mod state;
mod status;
mod summaries;
mod transfer;
mod upstream;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::ReplayItem;

pub use self::charts::*;
pub use self::destinations::*;
pub use self::erasure::*;
pub use self::evidence::*;
pub use self::people::*;
pub use self::privacy::*;
pub use self::projects::*;
pub use self::quality::*;
pub use self::reference::*;
pub use self::setup::*;
pub use self::state::*;
pub use self::status::*;
pub use self::summaries::*;
pub use self::transfer::*;
pub use self::upstream::*;

/// The limit on the body of one [`ReplayPiece`].
pub const MAX_REPLAY_BYTES: usize = 64 << 20;

/// The limit on the records of one [`RescuedRecords`]. A frame of the log can have this many bytes.
pub const MAX_RESCUED_BYTES: usize = 1 << 30;

/// Says whose records the body of a request has.
#[derive(Serialize, Deserialize)]
pub struct RescuedRecords {
    pub installation: String,
    pub topic: weir_core::Topic,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplayPiece {
    pub project: String,
    pub items: Vec<ReplayItem>,
    pub is_dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PersonRequest {
    pub project: Option<String>,
    pub distinct_id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Split {
    /// The ids of each person that the split created.
    pub new_persons: Vec<Vec<String>>,
}

/// One line in the NDJSON response to a long-running request.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LineOf{T}")]
pub enum Line<T> {
    /// A progress count, sent about once a second.
    Progress(u64),
    Result(T),
    Error(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub message: String,
}
