//! Checking and rebuilding what is derived from events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PersonsChecked {
    /// How many distinct ids and groups there are.
    Whole(u64),
    Damaged(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rebuilt {
    /// How many stored events were read.
    pub events: u64,
    /// A sentence for each thing that may differ from before.
    pub differences: Vec<String>,
    /// The store lacks events, so the rebuild must be repeated once they are back.
    pub is_incomplete: bool,
}
