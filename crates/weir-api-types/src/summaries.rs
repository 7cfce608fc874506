//! The catalog of event and property names, and the time windows in which events are counted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::Timestamp;
use weir_pipeline::catalog::{MAX_NAME_BYTES, OVER_CAP};

/// What the catalog noticed in the last week.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CatalogNotes {
    /// Properties whose type changed, latest first.
    pub type_changes: Vec<TypeChange>,
    pub unlisted: Vec<Unlisted>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TypeChange {
    pub project: String,
    pub property: String,
    /// The property's types, in order of first appearance.
    pub types: Vec<TypeSeen>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TypeSeen {
    #[serde(rename = "type")]
    pub name: String,
    pub first_seen: Timestamp,
    pub first_sdk: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Unlisted {
    pub project: String,
    pub kind: String,
    pub reason: String,
    pub first_sdk: String,
    pub last_seen: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WindowNotes {
    pub size_seconds: u64,
    pub bound_seconds: u64,
    pub closed_until: Option<Timestamp>,
    /// A partition that must catch up before the next window can close.
    pub waits_for: Option<String>,
    pub lateness: Option<LatenessNotes>,
}

/// The delay from timestamp to receipt, for live events of the last hour or two.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LatenessNotes {
    pub events: u64,
    pub p50_seconds: f64,
    pub p95_seconds: f64,
    pub p99_seconds: f64,
    pub p999_seconds: f64,
    pub share_within_bound: f64,
    pub late: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecomputeRequest {
    pub project: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Recomputed {
    pub rows: u64,
    pub events: u64,
    pub closed_until: Timestamp,
    /// Windows before this time were not recounted, since some of their events may have expired.
    pub kept_until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ForgetRequest {
    pub project: Option<String>,
    pub prefix: String,
}

impl TypeChange {
    pub fn describe(&self) -> String {
        let Self { project, property, types } = self;
        let [earlier @ .., TypeSeen { name, first_seen, first_sdk }] = &types[..] else {
            return String::new();
        };
        let earlier = Vec::from_iter(earlier.iter().map(|it| &*it.name)).join(" or ");
        let (at, sender) = (to_the_minute(*first_seen), sender(first_sdk));
        format!(
            "`{property}` in project `{project}` was {earlier}, and came as {name} at {at}, from {sender}."
        )
    }
}

impl Unlisted {
    pub fn describe(&self) -> String {
        let Self { project, kind, reason, first_sdk, last_seen } = self;
        let why = match &**reason {
            OVER_CAP => "past catalog.max_names".into(),
            _ => format!("of over {MAX_NAME_BYTES} bytes"),
        };
        let (at, sender) = (to_the_minute(*last_seen), sender(first_sdk));
        format!(
            "Project `{project}` has {kind} names {why}, first from {sender} and last at {at}. \
             They go unlisted, and their events are stored whole."
        )
    }
}

pub fn to_the_minute(time: Timestamp) -> String {
    time.to_utc().format("%Y-%m-%d %H:%M UTC").to_string()
}

fn sender(sdk: &str) -> &str {
    if sdk.is_empty() { "a sender that names no SDK" } else { sdk }
}
