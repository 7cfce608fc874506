//! The status of a server and of its cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::{HotKey, Refused};
use weir_destinations::DestinationStatus;
use weir_pipeline::Delays;
use weir_watch::{Health, Problem, QueueStatus, Status};

use super::{CatalogNotes, DataAlert, UpstreamStatus, WindowNotes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Capture,
    Pipeline,
    Identity,
    Worker,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    #[serde(flatten)]
    pub status: Status,
    pub catalog: CatalogNotes,
    pub windows: WindowNotes,
    /// Refused requests, by reason. Their events are not counted as accepted.
    pub refused: BTreeMap<String, Refused>,
    /// Every process that has reported lately, this one first.
    pub nodes: Vec<NodeReport>,
    /// The busiest partition keys, over all nodes.
    pub hot_keys: Vec<HotKey>,
    /// The projects (by name) and senders (by partition key) that are forced to the overflow topic.
    pub forced_overflow: Vec<String>,
    pub upstreams: Vec<UpstreamStatus>,
    /// The destinations, as of a check in the last seconds.
    #[serde(default)]
    pub destinations: Vec<DestinationStatus>,
    /// The alerts about the events themselves. They do not affect health.
    #[serde(default)]
    pub data_alerts: Vec<DataAlert>,
    /// Null for a server without a bucket.
    #[serde(default)]
    pub bucket: Option<weir_bucket::BucketStatus>,
    /// This node's queues.
    pub queues: Vec<QueueStatus>,
    pub store: StoreKind,
    /// How many stored events Weir has yet to convert from the format of an earlier release.
    #[serde(default)]
    pub unconverted_events: u64,
    /// Warnings that SDKs ask for feature flags and no upstream serves them. Health is unaffected.
    pub warnings: Vec<String>,
    /// A sentence for each key that has become public because a browser or a phone used it.
    #[serde(default)]
    pub exposed_keys: Vec<String>,
    pub version: String,
}

/// The kind of store.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StoreKind {
    Embedded,
    ClickHouse,
}

/// A sample of throughput. Rates are events per second since the previous sample, or null if unknown.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// Unix time.
    pub at_seconds: i64,
    pub accepted_rate: Option<f64>,
    pub processed_rate: Option<f64>,
    pub stored_rate: Option<f64>,
    /// The age of the newest canary (test record) to reach the store, in the stalest partition.
    pub freshness_seconds: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    /// The node's host and admin port.
    pub name: String,
    pub roles: Vec<Role>,
    /// The URL that capture listens on, which ignores any reverse proxy.
    pub capture_url: Option<String>,
    pub version: String,
    /// The identity partitions that the node owns.
    pub identity_partitions: Vec<u32>,
    pub hot_keys: Vec<HotKey>,
    pub has_webhook: bool,
    pub delays: Delays,
    pub windows_wait_for: Option<String>,
    /// How many erasures the node knows of.
    pub erasures: usize,
    /// The problems that only this node can see.
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub health: Health,
    pub findings: Vec<Finding>,
    /// Conditions that could cause a problem later. They do not affect health.
    pub risks: Vec<Finding>,
    pub checklist: Vec<Check>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: String,
    pub what: String,
    pub lost: String,
    pub time_left: String,
    pub seconds_left: Option<u64>,
    pub action: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub is_met: bool,
    pub detail: String,
}
