//! Who calls the API: named tokens, signing in, and the audit log.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::{AccessRole, Rights};
use weir_core::Timestamp;

pub const MAX_LISTED_ENTRIES: u32 = 100_000;

/// Who the token of this request stands for.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Me {
    pub name: String,
    /// The role for what concerns the whole server, if any.
    pub everywhere: Option<AccessRole>,
    /// The role in each project that the caller may see.
    pub projects: BTreeMap<String, AccessRole>,
    pub version: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum PeopleChange {
    CreateToken {
        name: String,
        role: AccessRole,
        /// Null for all projects, present and future.
        projects: Option<Vec<String>>,
        expires_at: Option<Timestamp>,
    },
    /// Revokes a named token, or ends all sessions of a person who has signed in.
    RevokeToken { name: String },
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// It is not shown again. Null after a revocation.
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedPerson {
    pub name: String,
    pub rights: Rights,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether a sign-in has made the token.
    pub is_session: bool,
}

/// The browser keeps this while it visits `url`, and must get the same `state` back.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignInStarted {
    pub url: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FinishSignIn {
    pub code: String,
    pub nonce: String,
    pub verifier: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditLogRequest {
    pub project: Option<String>,
    pub since: Option<Timestamp>,
    pub who: Option<String>,
    pub limit: u32,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub who: String,
    pub action: String,
    /// Null if the request named none.
    pub project: Option<String>,
    /// It has no secret and no distinct id.
    pub detail: String,
    /// How often the same was done in a row, within a minute of `at`.
    pub times: u32,
}
