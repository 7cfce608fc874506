//! What a project has set up for its events: rules, a tracking plan, sources, views and alerts.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Mistake, Timestamp};
use weir_plan::{Plan, WrittenPlan};
use weir_transform::{HashKey, MAX_RULES, Rule, RuleSet};

use super::{MAX_NAME_LEN, ProjectError, WebhookSource, check_name};
use crate::enrichment::SEGMENT_GROUP;

const KEPT_PLANS: usize = 20;
/// The most sources, and likewise alerts, in one project.
const MAX_NAMED: usize = 100;
const MAX_VIEWS: usize = 1_000;
const MAX_SQL_BYTES: usize = 64 << 10;
/// Each query of a project is handed all of its views.
const MAX_BYTES_OF_VIEWS: usize = 4 << 20;
const LEAST_INTERVAL_SECONDS: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    rules: Arc<[Rule]>,
    /// Made with the first rules. It never changes, so that equal values keep equal hashes.
    hash_key: Option<HashKey>,
    /// The latest versions of the plan, oldest first.
    plans: Vec<PlanVersion>,
    pub sources: BTreeMap<String, WebhookSource>,
    pub views: BTreeMap<String, Arc<str>>,
    pub alerts: BTreeMap<String, SqlAlert>,
    segment_group_type: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanVersion {
    pub version: u32,
    pub applied_at: Timestamp,
    /// Null if this version has removed the plan.
    pub plan: Option<Arc<WrittenPlan>>,
}

/// An alert that fires while its query returns a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlAlert {
    pub sql: String,
    #[serde(default = "five_minutes")]
    pub every_seconds: u64,
}

fn five_minutes() -> u64 {
    300
}

impl Policy {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: &[Rule], random: HashKey) -> Result<(), Mistake> {
        if rules.len() > MAX_RULES {
            return Err(Mistake::at(&["rules"], format!("a project may have {MAX_RULES} rules")));
        }
        self.rules = rules.into();
        self.ensure_hash_key(random);
        Ok(())
    }

    pub fn ensure_hash_key(&mut self, random: HashKey) {
        self.hash_key.get_or_insert(random);
    }

    /// These rules, hashing as the project's own do.
    pub fn rule_set(&self, rules: &[Rule]) -> RuleSet {
        RuleSet::new(rules, self.hash_key.unwrap_or_default())
    }

    /// The group type of Segment's `groupId`, if it is not the default.
    pub fn segment_group_type(&self) -> Option<&str> {
        self.segment_group_type.as_deref()
    }

    pub fn set_segment_group_type(&mut self, name: Option<&str>) -> Result<(), ProjectError> {
        let name = name.map(str::trim).filter(|it| *it != SEGMENT_GROUP);
        let is_bad = |name: &&str| {
            !(1..=MAX_NAME_LEN).contains(&name.chars().count())
                || name.contains(|it: char| it.is_control() || "\"\\".contains(it))
        };
        if let Some(name) = name.filter(is_bad) {
            return Err(ProjectError::BadGroupType(name.into()));
        }
        self.segment_group_type = name.map(Into::into);
        Ok(())
    }

    pub fn plans(&self) -> &[PlanVersion] {
        &self.plans
    }

    pub fn written_plan(&self) -> Option<&WrittenPlan> {
        self.plans.last()?.plan.as_deref()
    }

    pub fn plan(&self) -> Result<Option<Plan>, Mistake> {
        let version = self.plans.last().map_or(0, |it| it.version);
        self.written_plan().map(|it| Plan::new(it, version)).transpose()
    }

    /// Adds a version, unless the plan is the present one.
    pub fn set_plan(&mut self, plan: Option<&WrittenPlan>, now: Timestamp) -> Result<(), Mistake> {
        if plan != self.written_plan() {
            let version = self.plans.last().map_or(0, |it| it.version) + 1;
            plan.map(|it| Plan::new(it, version)).transpose().map_err(|it| it.within(&["plan"]))?;
            self.plans.push(PlanVersion {
                version,
                applied_at: now,
                plan: plan.cloned().map(Arc::new),
            });
            self.plans.drain(..self.plans.len().saturating_sub(KEPT_PLANS));
        }
        Ok(())
    }

    /// Checks the sources, the views and the alerts.
    pub fn check(&self) -> Result<(), Mistake> {
        let check_sql = |sql: &str| match sql.len() {
            ..=MAX_SQL_BYTES => Ok(()),
            _ => Err(format!("its SQL may have {MAX_SQL_BYTES} bytes")),
        };
        if self.views.values().map(|it| it.len()).sum::<usize>() > MAX_BYTES_OF_VIEWS {
            return Err(Mistake::at(&["views"], "a project's views may have 4 MiB of SQL"));
        }
        check_each(("sources", MAX_NAMED), &self.sources, |_, source| source.check())?;
        check_each(("views", MAX_VIEWS), &self.views, |name, sql| {
            check_view_name(name).and(check_sql(sql))
        })?;
        check_each(("alerts", MAX_NAMED), &self.alerts, |_, alert| match alert.every_seconds {
            LEAST_INTERVAL_SECONDS.. => check_sql(&alert.sql),
            _ => Err("its interval is at least a second".into()),
        })
    }
}

fn check_each<T>(
    (what, most): (&str, usize),
    all: &BTreeMap<String, T>,
    check: impl Fn(&str, &T) -> Result<(), String>,
) -> Result<(), Mistake> {
    if all.len() > most {
        return Err(Mistake::at(&[what], format!("a project may have {most} {what}")));
    }
    all.iter().try_for_each(|(name, it)| {
        let checked = check_name(name).map_err(|it| it.to_string()).and(check(name, it));
        checked.map_err(|cause| Mistake::at(&[what, name], cause))
    })
}

/// A view's name needs no quotes in any dialect, and hides no table.
fn check_view_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_lowercase())
        && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match weir_core::tables::is_reserved(name) {
        true => Err("Weir has a table of that name".into()),
        false if is_plain => Ok(()),
        false => {
            Err("a view's name has small letters, digits and `_`, and begins with a letter".into())
        }
    }
}
