//! Checking and rebuilding what is derived from events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PersonsChecked {
    /// Nothing is damaged. Holds the number of distinct ids and groups.
    Whole(u64),
    Damaged(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rebuilt {
    /// How many stored events were read.
    pub events: u64,
    /// A sentence for each way in which the rebuilt data may differ from the data it replaces.
    pub differences: Vec<String>,
    /// The store lacks events, so the rebuild must be repeated once they are back.
    pub is_incomplete: bool,
}
