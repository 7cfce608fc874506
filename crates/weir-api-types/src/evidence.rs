use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::Refused;
use weir_core::PartitionId;
use weir_store::Summary;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditRequest {
    #[serde(default)]
    pub repair: bool,
    /// Repairs, and accepts the loss of what is still missing, so that queries run without it.
    #[serde(default)]
    pub accept_loss: bool,
}

pub const MAX_TRACED: u16 = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TraceRequest {
    pub project: Option<String>,
    pub id: String,
    pub limit: u16,
    #[serde(default)]
    pub deep: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TailRequest {
    pub project: Option<String>,
    pub event: Option<String>,
    pub distinct_id: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Tailed {
    /// The tail has started, and misses no later event.
    Following,
    Accepted {
        #[serde(flatten)]
        place: PartitionId,
        offset: u64,
        #[serde(flatten)]
        summary: Summary,
        /// The event's properties as JSON text, as in the `events` table.
        properties: Option<String>,
    },
    /// The requests refused for this reason since the previous such line.
    Refused {
        reason: String,
        #[serde(flatten)]
        refused: Refused,
    },
}
