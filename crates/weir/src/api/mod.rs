//! What the commands and the admin API say to each other.

mod erasure;
mod reference;
mod summaries;
mod transfer;
mod upstream;

use std::collections::BTreeMap;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::{HotKey, Protocol, Rates, Refused, ReplayItem, Upstream};
use weir_core::{PartitionId, Timestamp};
use weir_pipeline::Delays;
use weir_store::Summary;
use weir_watch::{Health, Problem, QueueStatus, Status};

pub use self::erasure::*;
pub use self::reference::*;
pub use self::summaries::*;
pub use self::transfer::*;
pub use self::upstream::*;
use crate::config::Role;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    #[serde(flatten)]
    pub status: Status,
    pub catalog: CatalogNotes,
    pub windows: WindowNotes,
    /// Requests that were not accepted, and so are not in the accounts.
    pub refused: BTreeMap<String, Refused>,
    /// Every process that has reported lately, this one first.
    pub nodes: Vec<NodeReport>,
    /// Of all nodes together.
    pub hot_keys: Vec<HotKey>,
    /// The names of whole projects, and the keys of single senders.
    pub forced_overflow: Vec<String>,
    pub upstreams: Vec<UpstreamStatus>,
    /// Of this node.
    pub queues: Vec<QueueStatus>,
    pub store: StoreKind,
    /// Of SDKs that ask for flags in vain. They leave health as it is.
    pub warnings: Vec<String>,
    pub version: String,
}

/// It decides the dialect of SQL.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StoreKind {
    Embedded,
    ClickHouse,
}

/// Rates are in events a second, since the moment before, and null if they could not be counted.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Moment {
    /// Since 1970.
    pub at_seconds: i64,
    pub accepted_rate: Option<f64>,
    pub processed_rate: Option<f64>,
    pub stored_rate: Option<f64>,
    /// Of the stalest partition.
    pub freshness_seconds: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedToken {
    pub project: String,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    /// Its host and admin port.
    pub name: String,
    pub roles: Vec<Role>,
    /// As it listens, and not as a proxy before it does.
    #[serde(default)]
    pub capture_url: Option<String>,
    pub version: String,
    /// The partitions of the persons that it owns.
    #[serde(default)]
    pub identity_partitions: Vec<u32>,
    #[serde(default)]
    pub hot_keys: Vec<HotKey>,
    #[serde(default)]
    pub has_webhook: bool,
    #[serde(default)]
    pub delays: Delays,
    #[serde(default)]
    pub windows_wait_for: Option<String>,
    /// How many it knows of.
    #[serde(default)]
    pub erasures: usize,
    /// What only this process can see.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ProjectChange {
    Create {
        project: String,
        key: String,
    },
    AddKey {
        project: Option<String>,
        name: String,
        key: String,
        #[serde(default)]
        is_public: bool,
    },
    /// What is `None` stays as it is.
    SetKey {
        project: Option<String>,
        key: String,
        is_public: Option<bool>,
        quota: Rates,
        resets_quota: bool,
    },
    AddToken {
        project: Option<String>,
        name: String,
        token: String,
    },
    RevokeToken {
        project: Option<String>,
        name: String,
    },
    Block {
        #[schemars(with = "Vec<String>")]
        networks: Vec<IpNet>,
    },
    Unblock {
        #[schemars(with = "Vec<String>")]
        networks: Vec<IpNet>,
    },
    SetUpstream {
        project: Option<String>,
        protocol: Protocol,
        upstream: Upstream,
    },
    RevokeKey {
        project: Option<String>,
        key: String,
    },
    Partition {
        project: Option<String>,
        by_event: bool,
    },
    /// Both mean the whole project if they name no sender.
    ForceOverflow {
        project: Option<String>,
        sender: Option<String>,
    },
    LiftOverflow {
        project: Option<String>,
        sender: Option<String>,
    },
}

/// A key with the quotas that hold for it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedKey {
    pub project: String,
    pub key: weir_capture::Key,
    pub rates: Rates,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WorkersRequest {
    pub project: Option<String>,
    pub change: Option<WorkersChange>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkersChange {
    pub urls: Vec<String>,
    /// `None` keeps this, and the next, as they are.
    pub secret: Option<String>,
    pub quarantines_when_down: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Workers {
    pub workers: Vec<WorkerState>,
    pub secret: Option<String>,
    /// The project never had any before.
    pub is_new: bool,
    pub quarantines_when_down: bool,
    /// They would apply to the project if it had no workers.
    pub has_rules: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WorkerState {
    pub url: String,
    /// Of a probe just now.
    pub fault: Option<String>,
}

/// For the body of one [`ReplayPiece`].
pub const MAX_REPLAY_BYTES: usize = 64 << 20;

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
    /// The ids of each person that has come of it.
    pub new_persons: Vec<Vec<String>>,
}

/// One line of the answer to a request that may take long.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "LineOf{T}")]
pub enum Line<T> {
    /// About once a second.
    Progress(u64),
    Result(T),
    Error(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditRequest {
    #[serde(default)]
    pub repair: bool,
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
    /// From here on nothing is missed.
    Following,
    Accepted {
        #[serde(flatten)]
        place: PartitionId,
        offset: u64,
        #[serde(flatten)]
        summary: Summary,
        /// JSON text, as in `events`.
        properties: Option<String>,
    },
    /// Since the last such line.
    Refused {
        reason: String,
        #[serde(flatten)]
        refused: Refused,
    },
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub health: Health,
    pub findings: Vec<Finding>,
    /// They leave health as it is.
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

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub message: String,
}
