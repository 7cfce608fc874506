//! The set-up of projects, in the form that `weir apply` reads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::{Rates, SqlAlert, WebhookSource};
use weir_core::{Mistake, Timestamp};
use weir_plan::WrittenPlan;
use weir_transform::Rule;

pub const MAX_SETUP_BYTES: usize = 64 << 20;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    pub projects: BTreeMap<String, ProjectSetup>,
}

/// What is left out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSetup {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, KeySetup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<WrittenPlan>,
    /// The group type that Segment's `groupId` stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment_group_type: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub alerts: BTreeMap<String, SqlAlert>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, WebhookSource>,
    /// The query of each view.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub views: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub destinations: BTreeMap<String, DestinationSetup>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeySetup {
    /// If it is left out, a new key gets a random value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Rates>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DestinationSetup {
    /// If this or the secret is left out, a destination that exists keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// A variable in the server's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_env: Option<String>,
    /// A file on the server's machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_file: Option<PathBuf>,
    /// These two say where a new destination begins.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_start: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except_events: Vec<String>,
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    #[serde(rename = "except_where", skip_serializing_if = "Vec::is_empty")]
    pub except_conditions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omit: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_ms: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApplyRequest {
    pub setup: Setup,
    /// Whether to remove from the projects of `setup` all that it leaves out.
    pub prunes: bool,
    /// What to remove beside that: a project, a section and, unless that is `plan`, a name.
    pub removals: Vec<Vec<String>>,
    pub is_dry_run: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// If this is not null, nothing was changed.
    pub mistake: Option<Mistake>,
    pub changes: Vec<SetupChange>,
    /// What the server has and `setup` leaves out, and that was not removed.
    pub unlisted: Vec<String>,
    /// The keys and signing secrets that Weir has made, by their place.
    pub secrets: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SetupChange {
    /// `+` for something new, `~` for a change and `-` for a removal.
    pub sign: char,
    /// As in `shop.views.orders`.
    pub place: String,
    /// What differs, without any secret.
    pub details: Vec<String>,
}
