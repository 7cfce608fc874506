//! What the commands and the admin API say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_capture::{Columns, Refused};
use weir_watch::{Problem, Status};

use crate::config::Role;

#[derive(Serialize, Deserialize)]
pub struct ServerStatus {
    #[serde(flatten)]
    pub status: Status,
    /// Requests that were not accepted, and so are not in the accounts.
    pub refused: BTreeMap<String, Refused>,
    /// Every process that has reported lately, this one first.
    pub nodes: Vec<NodeReport>,
    pub version: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeReport {
    /// Its host and admin port.
    pub name: String,
    pub roles: Vec<Role>,
    pub version: String,
    /// The partitions of the persons that it owns.
    #[serde(default)]
    pub identity_partitions: Vec<u32>,
    /// What only this process can see.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ProjectChange {
    Create { project: String, key: String },
    AddKey { project: Option<String>, name: String, key: String },
    RevokeKey { project: Option<String>, key: String },
}

/// The query string of a piece of an import.
#[derive(Serialize, Deserialize)]
pub struct ImportPiece {
    pub project: Option<String>,
    /// The same for all pieces of one import, whose events show it as `key_name`.
    pub run: String,
    #[serde(flatten)]
    pub columns: Columns,
}

#[derive(Serialize, Deserialize)]
pub struct PersonRequest {
    pub project: Option<String>,
    pub distinct_id: String,
}

#[derive(Serialize, Deserialize)]
pub struct Split {
    /// The ids of each person that has come of it.
    pub new_persons: Vec<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
}
