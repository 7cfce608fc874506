//! Saved charts, and what may be missing from one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::Timestamp;
use weir_watch::Health;

use crate::DataAlert;

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    pub project: String,
    pub name: String,
    /// The query string of the console's link to it.
    pub definition: String,
    pub is_pinned: bool,
    pub saved_by: String,
    pub saved_at: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ChangeChart {
    pub project: Option<String>,
    pub name: String,
    #[serde(flatten)]
    pub change: ChartChange,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ChartChange {
    Save {
        definition: String,
        /// Whether a chart of this name may be replaced.
        #[serde(default)]
        replaces: bool,
    },
    Pin,
    Unpin,
    Delete,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CompletenessRequest {
    pub project: Option<String>,
}

/// Why queries may not see all events that were sent.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Completeness {
    pub health: Health,
    /// How long the oldest event has waited that is accepted and not yet stored. It may be
    /// another project's, since projects share topics.
    pub pending_seconds: u64,
    /// The pipeline's problems. A caller who may not read the status gets only their kinds.
    pub problems: Vec<String>,
    pub data_alerts: Vec<DataAlert>,
}
