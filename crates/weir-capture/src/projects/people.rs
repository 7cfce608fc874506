//! Named tokens, and the roles that they have in projects.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::Timestamp;

use super::access::hash_of_token;
use super::{ProjectError, Projects, Result, check_limit, check_name};

/// Who the audit log names for the admin token.
pub const ADMIN_NAME: &str = "admin";
const MAX_NAMED_TOKENS: usize = 10_000;
/// A person's oldest session ends when a further one begins.
const MAX_SESSIONS_PER_PERSON: usize = 10;

/// Each role may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum AccessRole {
    Viewer,
    Analyst,
    Operator,
    Admin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rights {
    /// The role in all projects, present and future, and for what concerns the whole server.
    pub everywhere: Option<AccessRole>,
    pub projects: BTreeMap<String, AccessRole>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedToken {
    pub name: String,
    #[serde(with = "hex")]
    hash: [u8; 32],
    pub rights: Rights,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether a sign-in has made it.
    pub is_session: bool,
}

impl AccessRole {
    const NAMES: [(Self, &str); 4] = [
        (Self::Viewer, "viewer"),
        (Self::Analyst, "analyst"),
        (Self::Operator, "operator"),
        (Self::Admin, "admin"),
    ];
}

impl fmt::Display for AccessRole {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for AccessRole {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        let found = Self::NAMES.iter().find(|it| it.1.eq_ignore_ascii_case(name));
        found.map(|it| it.0).ok_or("a role is viewer, analyst, operator or admin")
    }
}

impl Rights {
    /// Adds a role in these projects or, with none, everywhere.
    pub fn grant(&mut self, role: AccessRole, projects: &[String]) {
        self.everywhere = self.everywhere.max(projects.is_empty().then_some(role));
        for project in projects {
            self.projects
                .insert(project.clone(), self.role_in(project).map_or(role, |it| it.max(role)));
        }
    }

    pub fn role_in(&self, project: &str) -> Option<AccessRole> {
        self.everywhere.max(self.projects.get(project).copied())
    }

    pub fn highest(&self) -> Option<AccessRole> {
        self.everywhere.max(self.projects.values().copied().max())
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let everywhere = self.everywhere.map(|role| format!("{role} in all projects"));
        let single = self.projects.iter().map(|(project, role)| format!("{role} in {project}"));
        out.write_str(&Vec::from_iter(everywhere.into_iter().chain(single)).join(", "))
    }
}

impl NamedToken {
    pub fn new(name: &str, token: &str, rights: Rights, created_at: Timestamp) -> Self {
        let (name, hash) = (name.into(), hash_of_token(token));
        Self { name, hash, rights, created_at, expires_at: None, is_session: false }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|it| it <= now)
    }
}

impl Projects {
    pub fn named_tokens(&self) -> &[NamedToken] {
        &self.named_tokens
    }

    /// The named token with this value, even if it has expired.
    pub fn named_token(&self, token: &str) -> Option<&NamedToken> {
        let hash = hash_of_token(token);
        self.named_tokens.iter().find(|it| it.hash == hash)
    }

    pub fn add_named_token(&mut self, token: NamedToken) -> Result<()> {
        let all = &mut self.named_tokens;
        all.retain(|it| !(it.is_session && it.has_expired(token.created_at)));
        let namesakes = Vec::from_iter((0..all.len()).filter(|at| all[*at].name == token.name));
        if token.is_session && namesakes.len() >= MAX_SESSIONS_PER_PERSON {
            all.remove(namesakes[0]);
        } else if !token.is_session {
            check_name(&token.name)?;
            if !namesakes.is_empty() || token.name == ADMIN_NAME {
                return Err(ProjectError::PersonNameTaken(token.name));
            }
            token.rights.projects.keys().try_for_each(|it| self.find(Some(it)).map(drop))?;
        }
        self.named_tokens.push(token);
        check_limit(self.named_tokens.len(), MAX_NAMED_TOKENS, "named tokens and sessions")
    }

    /// Revokes the named token, or all sessions of the person, with this name.
    pub fn revoke_named_token(&mut self, name: &str) -> Result<()> {
        match self.named_tokens.extract_if(.., |it| it.name == name).count() {
            0 => Err(ProjectError::NoSuchPerson(name.into())),
            _ => Ok(()),
        }
    }

    pub fn end_session(&mut self, token: &str) {
        let hash = hash_of_token(token);
        self.named_tokens.retain(|it| !(it.is_session && it.hash == hash));
    }
}
