//! The part of a set-up that the projects' document holds.

use std::collections::BTreeMap;

use weir_api_types::{ApplyRequest, KeySetup, ProjectSetup};
use weir_capture::{Key, Policy, Project, ProjectError, Projects, Rates, SqlAlert, WebhookSource};
use weir_core::{Mistake, Timestamp};

use super::Removals;
use crate::projects::random_key;

pub fn setup_of(Project { keys, policy, .. }: &Project, has_secrets: bool) -> ProjectSetup {
    let key = |Key { name, value, is_public, is_private, quota, .. }: &Key| {
        let value = (has_secrets || *is_public).then(|| value.clone());
        let (public, quota) = (
            (*is_public || *is_private).then_some(*is_public),
            Some(*quota).filter(|it| *it != Rates::default()),
        );
        (name.clone(), KeySetup { value, public, quota })
    };
    let mut sources = policy.sources.clone();
    sources.values_mut().filter(|_| !has_secrets).for_each(|it| it.secret = None);
    ProjectSetup {
        keys: keys.iter().filter(|it| it.revoked_at.is_none()).map(key).collect(),
        rules: Some(policy.rules().to_vec()).filter(|it| !it.is_empty()),
        plan: policy.written_plan().cloned(),
        segment_group_type: policy.segment_group_type().map(Into::into),
        alerts: policy.alerts.clone(),
        views: policy.views.iter().map(|(name, sql)| (name.clone(), sql.to_string())).collect(),
        destinations: BTreeMap::new(),
        sources,
    }
}

pub struct Editor<'a> {
    pub request: &'a ApplyRequest,
    pub now: Timestamp,
}

/// A statement that can stand in brackets.
fn bare(sql: &str) -> &str {
    sql.trim().trim_end_matches(';').trim_end()
}

impl Editor<'_> {
    /// Returns the keys that it has made, by their place.
    pub fn edit(&self, projects: &mut Projects) -> Result<BTreeMap<String, String>, Mistake> {
        let mut made = BTreeMap::new();
        for (name, setup) in &self.request.setup.projects {
            let removals = Removals { request: self.request, project: name };
            let mut edit = || {
                let whole = |error: ProjectError| Mistake::at(&[], error);
                if projects.find(Some(name)).is_err() {
                    projects.create(name, self.now).map_err(whole)?;
                }
                let project = projects.find_mut(Some(name)).map_err(whole)?;
                self.edit_policy(&mut project.policy, setup, removals)?;
                for key in project.keys.iter_mut().filter(|it| !setup.keys.contains_key(&it.name)) {
                    key.revoked_at =
                        key.revoked_at.or(removals.has(&["keys", &key.name]).then_some(self.now));
                }
                for (key, setup) in &setup.keys {
                    let new = self
                        .edit_key(projects, [name, key], setup)
                        .map_err(|it| Mistake::at(&["keys", key], it))?;
                    made.extend(new.map(|it| (format!("{name}.keys.{key}"), it)));
                }
                Ok(())
            };
            edit().map_err(|it: Mistake| it.within(&["projects", name]))?;
        }
        Ok(made)
    }

    /// Returns the key's value, if it has made one.
    fn edit_key(
        &self,
        projects: &mut Projects,
        [project, name]: [&str; 2],
        setup: &KeySetup,
    ) -> anyhow::Result<Option<String>> {
        let (old, mut made) =
            (projects.find(Some(project))?.keys.iter().find(|it| it.name == name), None);
        match (old, &setup.value) {
            (None, Some(value)) => projects.add_key(Some(project), name, value, self.now)?,
            (None, None) => {
                projects.add_key(Some(project), name, made.insert(random_key()), self.now)?
            }
            (Some(Key { revoked_at: Some(_), .. }), _) => {
                anyhow::bail!("this key was revoked. Give the new one another name")
            }
            (Some(old), Some(value)) if old.value != value.trim() => {
                anyhow::bail!(
                    "this key has another value, which senders may use. Give the new one another name"
                )
            }
            (Some(_), _) => {}
        }
        let keys = &mut projects.find_mut(Some(project))?.keys;
        for key in keys.iter_mut().filter(|it| it.name == name) {
            match setup.public {
                Some(true) if !key.is_public => key.mark(true),
                Some(false) if !key.is_private => key.mark(false),
                _ => {}
            }
            key.quota = setup.quota.unwrap_or(key.quota);
        }
        Ok(made)
    }

    fn edit_policy(
        &self,
        policy: &mut Policy,
        setup: &ProjectSetup,
        removals: Removals,
    ) -> Result<(), Mistake> {
        if let Some(rules) = setup.rules.as_deref().or(removals.has(&["rules"]).then_some(&[])) {
            policy.set_rules(rules, weir_fs::random_bytes())?;
        }
        if setup.plan.is_some() || removals.has(&["plan"]) {
            policy.set_plan(setup.plan.as_ref(), self.now)?;
        }
        if setup.segment_group_type.is_some() || removals.has(&["segment_group_type"]) {
            let set = policy.set_segment_group_type(setup.segment_group_type.as_deref());
            set.map_err(|it| Mistake::at(&["segment_group_type"], it))?;
        }
        for (name, source) in &setup.sources {
            let secret = source.secret.as_deref().map(|it| it.trim().into());
            let secret = secret.or_else(|| policy.sources.get(name)?.secret.clone());
            policy.sources.insert(name.clone(), WebhookSource { secret, ..source.clone() });
        }
        policy.views.extend(setup.views.iter().map(|(name, sql)| (name.clone(), bare(sql).into())));
        let alert = |it: &SqlAlert| SqlAlert { sql: bare(&it.sql).into(), ..*it };
        policy.alerts.extend(setup.alerts.iter().map(|(name, it)| (name.clone(), alert(it))));
        policy.sources.retain(|name, _| {
            setup.sources.contains_key(name) || !removals.has(&["sources", name])
        });
        policy
            .views
            .retain(|name, _| setup.views.contains_key(name) || !removals.has(&["views", name]));
        policy
            .alerts
            .retain(|name, _| setup.alerts.contains_key(name) || !removals.has(&["alerts", name]));
        policy.check()
    }
}
