//! Projects, with their keys, tokens and workers.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::{Protocol, Rates, Upstream};
use weir_core::Timestamp;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ProjectChange {
    Create {
        project: String,
        key: String,
    },
    /// A key marked neither public nor private becomes public when a browser or a phone uses it.
    AddKey {
        project: Option<String>,
        name: String,
        key: String,
        #[serde(default)]
        is_public: bool,
        #[serde(default)]
        is_private: bool,
    },
    /// Changes a key. Null fields keep their values.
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
    /// Names the type of Segment's groups in events to come.
    SetGroupType {
        project: Option<String>,
        name: String,
    },
    /// Routes a sender's events to the overflow topic. With no sender, this change and
    /// `lift_overflow` apply to the whole project.
    ForceOverflow {
        project: Option<String>,
        sender: Option<String>,
    },
    LiftOverflow {
        project: Option<String>,
        sender: Option<String>,
    },
}

/// A project's API key, with the quotas that apply to it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedKey {
    pub project: String,
    pub key: weir_capture::Key,
    pub rates: Rates,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedToken {
    pub project: String,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WorkersRequest {
    pub project: Option<String>,
    pub change: Option<WorkersChange>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkersChange {
    pub urls: Vec<String>,
    /// The secret that signs calls to the workers. Null keeps the current value, as it does for
    /// `quarantines_when_down`.
    pub secret: Option<String>,
    pub quarantines_when_down: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Workers {
    pub workers: Vec<WorkerState>,
    pub secret: Option<String>,
    /// Whether the project never had workers before.
    pub is_new: bool,
    pub quarantines_when_down: bool,
    /// Whether the server's `[rules]` cover the project.
    pub has_rules: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WorkerState {
    pub url: String,
    /// Why the probe of this worker failed, or null if it works.
    pub fault: Option<String>,
}
