use serde::{Deserialize, Serialize};
use weir_core::reference::Lookup;

/// The query string of an upload.
#[derive(Serialize, Deserialize)]
pub struct LoadRequest {
    pub project: Option<String>,
    pub name: String,
    /// The table's key column. Omitted for a GeoIP file.
    pub key: Option<String>,
    /// The event property that holds the key. An omitted `by` or `prefix` keeps its current value.
    pub by: Option<String>,
    pub prefix: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct PersonsRequest {
    pub project: Option<String>,
    pub properties: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RemoveRequest {
    pub project: Option<String>,
    pub name: String,
    pub purge: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub version: u32,
    pub lookup: Lookup,
}
