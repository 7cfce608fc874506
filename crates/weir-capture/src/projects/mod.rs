//! Projects, and the keys that admit events to them.

mod access;
mod people;
mod policy;
mod routing;
mod source;
mod upstream;

use std::collections::BTreeSet;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::reference::{MAX_LOOKUPS, MAX_VERSIONS, References};
use weir_core::{Timestamp, Topic};

pub(crate) use self::access::BlockList;
pub use self::access::ReadToken;
pub use self::people::{ADMIN_NAME, AccessRole, NamedToken, Rights};
pub use self::policy::{PlanVersion, Policy, SqlAlert};
pub(crate) use self::routing::{MAX_SENDER_BYTES, Route};
pub use self::routing::{Routing, Transform, via};
pub use self::source::{Kind as SourceKind, WebhookSource};
pub use self::upstream::{Protocol, Upstream, cause_of, upstream_client};
use crate::cookieless::Salts;

const MAX_NAME_LEN: usize = 64;
const MAX_KEY_LEN: usize = 256;
const MAX_PROJECTS: usize = 10_000;
/// Limited because a project with transform workers has eight topics, each with a consumer.
const MAX_PROJECTS_WITH_WORKERS: usize = 32;
/// Limited because each upstream needs its own log and its own forwarding task.
const MAX_UPSTREAMS: usize = 64;
const MAX_KEYS_PER_PROJECT: usize = 1_000;

/// The state that all nodes share: projects, cookieless salts, blocked networks and named tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Projects {
    projects: Vec<Project>,
    pub(crate) cookieless_salts: Salts,
    #[serde(default)]
    pub(crate) blocked: BTreeSet<IpNet>,
    #[serde(default)]
    named_tokens: Vec<NamedToken>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// The project's name. It must never change, since dedup keys and partition keys include it.
    pub name: String,
    pub created_at: Timestamp,
    pub keys: Vec<Key>,
    pub routing: Routing,
    pub references: References,
    #[serde(default)]
    pub read_tokens: Vec<ReadToken>,
    #[serde(default)]
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    /// Events record this name, so that the key's value stays out of the tables.
    pub name: String,
    pub value: String,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    /// Whether anybody may know the key, as when it is in a web page.
    #[serde(default)]
    pub is_public: bool,
    /// Whether the key is marked private. An unmarked key turns public when a device uses it.
    #[serde(default)]
    pub is_private: bool,
    /// When a browser or a phone made the key public. Marking the key clears this.
    #[serde(default)]
    pub exposed_at: Option<Timestamp>,
    #[serde(default)]
    pub quota: Rates,
}

/// A quota in bytes a second, for a key and for each address. 0 is no limit, and null the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rates {
    pub key: Option<u64>,
    pub address: Option<u64>,
}

type Result<T> = std::result::Result<T, ProjectError>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProjectError {
    #[error("{0:?} is no valid name: use 1 to {MAX_NAME_LEN} letters, digits, `-`, `_` and `.`")]
    BadName(String),
    #[error("a key has 1 to {MAX_KEY_LEN} ASCII characters, with no spaces or colons")]
    BadKey,
    #[error("a key that begins with `phx_` is a personal PostHog key, and must stay secret")]
    PersonalKey,
    #[error("project `{0}` exists already")]
    ProjectExists(String),
    #[error("there is no project {0:?}; `weir project list` shows them")]
    NoSuchProject(String),
    #[error("there are several projects; choose one with --project")]
    Ambiguous,
    #[error("the project has a key named `{0}` already; choose another name")]
    KeyNameTaken(String),
    #[error("that key is in use already, as `{name}` of project `{project}`")]
    KeyInUse { project: String, name: String },
    #[error("project `{0}` has no such key; `weir project list` shows them")]
    NoSuchKey(String),
    #[error("{0:?} is not forced to overflow; `weir overflow list` shows what is")]
    NotForced(String),
    #[error("{0} is not on the block list as that; `weir block list` shows what is")]
    NotBlocked(IpNet),
    #[error("the project has a read token named `{0}` already; choose another name")]
    TokenNameTaken(String),
    #[error("a read token has at least {0} characters, chosen at random")]
    ShortToken(usize),
    #[error("project `{0}` has no such read token; `weir token list` shows them")]
    NoSuchToken(String),
    #[error("the name `{0}` is taken; choose another, or revoke that token first")]
    PersonNameTaken(String),
    #[error("no token is named {0:?}; `weir token list` shows them")]
    NoSuchPerson(String),
    #[error("{0:?} is no valid group type: use 1 to {MAX_NAME_LEN} characters, with no quotes")]
    BadGroupType(String),
    #[error("write an upstream as in https://eu.i.posthog.com, with no password and no query")]
    BadUpstream,
    #[error("the limit of {0} {1} is reached")]
    Limit(usize, &'static str),
}

impl Key {
    pub fn mark(&mut self, is_public: bool) {
        (self.is_public, self.is_private, self.exposed_at) = (is_public, !is_public, None);
    }

    pub(crate) fn is_unmarked(&self) -> bool {
        !self.is_public && !self.is_private
    }
}

impl Project {
    /// Lists what is forced to the overflow topic, as `project` or as `project:sender`.
    pub fn forced(&self) -> impl Iterator<Item = String> {
        let Self { name, routing, .. } = self;
        let senders = routing.forced_senders.iter().map(move |sender| format!("{name}:{sender}"));
        routing.is_forced_to_overflow.then(|| name.clone()).into_iter().chain(senders)
    }
}

impl Projects {
    pub fn all(&self) -> &[Project] {
        &self.projects
    }

    /// The project called `name` or, with `None`, the only project. Fails if there are several.
    pub fn find(&self, name: Option<&str>) -> Result<&Project> {
        self.index_of(name).map(|index| &self.projects[index])
    }

    /// Finds a key by its value. An active key wins over a revoked key with the same value.
    pub fn find_key(&self, value: &str) -> Option<(&Project, &Key)> {
        let matches = self.keys().filter(|(_, key)| key.value == value.trim());
        matches.min_by_key(|(_, key)| key.revoked_at.is_some())
    }

    pub fn create(&mut self, name: &str, now: Timestamp) -> Result<()> {
        check_name(name)?;
        if self.find(Some(name)).is_ok() {
            return Err(ProjectError::ProjectExists(name.into()));
        }
        check_limit(self.projects.len() + 1, MAX_PROJECTS, "projects")?;
        self.projects.push(Project { name: name.into(), created_at: now, ..Project::default() });
        Ok(())
    }

    pub fn add_key(
        &mut self,
        project: Option<&str>,
        name: &str,
        value: &str,
        now: Timestamp,
    ) -> Result<()> {
        let (index, value) = (self.index_of(project)?, value.trim());
        check_name(name)?;
        check_key(value)?;
        if let Some((project, key @ Key { revoked_at: None, .. })) = self.find_key(value) {
            let (project, name) = (project.name.clone(), key.name.clone());
            return Err(ProjectError::KeyInUse { project, name });
        }
        let keys = &mut self.projects[index].keys;
        if keys.iter().any(|key| key.name == name) {
            return Err(ProjectError::KeyNameTaken(name.into()));
        }
        check_limit(keys.len() + 1, MAX_KEYS_PER_PROJECT, "keys in a project")?;
        keys.push(Key {
            name: name.into(),
            value: value.into(),
            created_at: now,
            ..Key::default()
        });
        Ok(())
    }

    /// Revokes a key, given its name or value. The key stays listed, so that refusals can name it.
    pub fn revoke_key(&mut self, project: Option<&str>, key: &str, now: Timestamp) -> Result<()> {
        self.key_mut(project, key)?.revoked_at.get_or_insert(now);
        Ok(())
    }

    /// Makes the keys with these values public, unless they are already marked public or private.
    pub fn expose_keys(&mut self, values: &[String], now: Timestamp) {
        let keys = self.projects.iter_mut().flat_map(|project| &mut project.keys);
        for key in keys.filter(|key| key.is_unmarked() && values.contains(&key.value)) {
            (key.is_public, key.exposed_at) = (true, Some(now));
        }
    }

    pub fn key_mut(&mut self, project: Option<&str>, name_or_value: &str) -> Result<&mut Key> {
        let wanted = name_or_value.trim();
        let owner = self.find_key(wanted).map(|(owner, _)| &*owner.name);
        let index = self.index_of(project.or(owner))?;
        let Project { name, keys, .. } = &mut self.projects[index];
        let key = keys.iter_mut().rfind(|key| key.name == wanted || key.value == wanted);
        key.ok_or_else(|| ProjectError::NoSuchKey(name.clone()))
    }

    pub fn find_mut(&mut self, name: Option<&str>) -> Result<&mut Project> {
        self.index_of(name).map(|index| &mut self.projects[index])
    }

    /// Every project's upstreams, including those that are switched off.
    pub fn upstreams(&self) -> impl Iterator<Item = (&Project, Protocol, &Upstream)> {
        self.projects.iter().flat_map(|project| {
            project.routing.upstreams.iter().map(move |(protocol, it)| (project, *protocol, it))
        })
    }

    pub fn reroute(
        &mut self,
        project: Option<&str>,
        change: impl FnOnce(&mut Routing) -> Result<()>,
    ) -> Result<()> {
        change(&mut self.find_mut(project)?.routing)?;
        check_limit(self.upstreams().count(), MAX_UPSTREAMS, "upstreams, past ones included")?;
        let with_workers = self.with_own_topics().count();
        check_limit(with_workers, MAX_PROJECTS_WITH_WORKERS, "projects that have had workers")
    }

    pub fn change_references<T>(
        &mut self,
        project: &str,
        change: impl FnOnce(&mut References) -> T,
    ) -> Result<T> {
        let references = &mut self.find_mut(Some(project))?.references;
        let newest = |it: &References| it.snapshots().map(|it| it.taken_at).max();
        let (before, result) = (newest(references), change(references));
        let versions = references.versions();
        let lookups = versions.last().map_or(0, |it| it.lookups.len());
        check_limit(lookups, MAX_LOOKUPS, "lookups in a project")?;
        // The limit applies only if a snapshot was added, so that removing a lookup always works.
        if newest(references) > before {
            let what = "versions of reference data that the log and quarantine still need";
            check_limit(versions.len(), MAX_VERSIONS, what)?;
        }
        Ok(result)
    }

    /// Every topic that may hold events.
    pub fn topics(&self) -> Vec<Topic> {
        let own = self.with_own_topics().flat_map(|project| Topic::own(&project.name));
        Topic::shared().into_iter().chain(own).collect()
    }

    fn with_own_topics(&self) -> impl Iterator<Item = &Project> {
        self.projects.iter().filter(|project| project.routing.transform.is_some())
    }

    /// Creates the coming days' salts for cookieless ids and deletes old ones. Call at least daily.
    pub fn rotate_salts(&mut self, now: Timestamp, random: impl FnMut() -> [u8; 16]) {
        self.cookieless_salts.rotate(now, random);
    }

    fn index_of(&self, name: Option<&str>) -> Result<usize> {
        match name {
            None if self.projects.len() == 1 => Ok(0),
            None => Err(ProjectError::Ambiguous),
            Some(name) => (self.projects.iter().position(|project| project.name == name))
                .ok_or_else(|| ProjectError::NoSuchProject(name.into())),
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = (&Project, &Key)> {
        self.projects.iter().flat_map(|project| project.keys.iter().map(move |key| (project, key)))
    }
}

fn check_limit(count: usize, limit: usize, what: &'static str) -> Result<()> {
    if count > limit { Err(ProjectError::Limit(limit, what)) } else { Ok(()) }
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_valid = is_plain && (1..=MAX_NAME_LEN).contains(&name.len());
    if is_valid { Ok(()) } else { Err(ProjectError::BadName(name.into())) }
}

/// Validates a key. It may have no colon, since Segment's SDKs send it as a Basic auth user name.
fn check_key(value: &str) -> Result<()> {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    if !is_plain || !(1..=MAX_KEY_LEN).contains(&value.len()) {
        return Err(ProjectError::BadKey);
    }
    if value.starts_with("phx_") { Err(ProjectError::PersonalKey) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reason;
    use crate::directory::Directory;

    const NOW: Timestamp = Timestamp(0);

    fn two_projects() -> Projects {
        let mut projects = Projects::default();
        for name in ["shop", "blog"] {
            projects.create(name, NOW).unwrap();
            projects.add_key(Some(name), "web", &format!("key_{name}\n"), NOW).unwrap();
        }
        projects
    }

    #[test]
    fn a_key_admits_to_one_project_at_a_time() {
        let mut projects = two_projects();
        let error = projects.add_key(Some("blog"), "old", "key_shop", NOW).unwrap_err();
        assert_eq!(error, ProjectError::KeyInUse { project: "shop".into(), name: "web".into() });

        projects.revoke_key(Some("blog"), "web", NOW).unwrap();
        let refusal = Directory::of(&projects).grant(Some("key_blog")).err().unwrap();
        assert_eq!(refusal.reason, Reason::RevokedKey);

        projects.add_key(Some("shop"), "moved", "key_blog", NOW).unwrap();
        assert_eq!(Directory::of(&projects).grant(Some("key_blog")).unwrap().project, "shop");
    }

    #[test]
    fn a_name_cannot_blur_a_partition_key_and_a_key_must_be_sendable() {
        let mut projects = two_projects();
        for name in ["", "a:b", "a b", &"n".repeat(65)] {
            assert_eq!(projects.create(name, NOW), Err(ProjectError::BadName(name.into())));
        }
        for value in ["", "a b", "a:b", "é"] {
            assert_eq!(projects.add_key(Some("shop"), "k", value, NOW), Err(ProjectError::BadKey));
        }
        assert_eq!(projects.add_key(None, "k", "v", NOW), Err(ProjectError::Ambiguous));
    }

    #[test]
    fn a_refusal_does_not_repeat_the_key() {
        let directory = Directory::of(&two_projects());
        let refusal = directory.grant(Some("phx_very_secret_value")).err().unwrap();
        assert_eq!(refusal.detail, "no project has the key that begins with \"phx_very\"");
    }
}
