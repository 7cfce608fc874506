//! Which topic a project's events go to, and under which key.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use serde::{Deserialize, Serialize};
use weir_core::reference::References;
use weir_core::{Purpose, Timestamp, Topic};
use weir_plan::Plan;
use weir_transform::RuleSet;

use super::{Project, ProjectError, Protocol, Result, Upstream, check_limit};

const MAX_FORCED_SENDERS: usize = 1_000;
pub(crate) const MAX_SENDER_BYTES: usize = 4_096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing {
    /// The transform workers. Never reset to `None`: the project's own topics may hold events.
    pub transform: Option<Transform>,
    pub is_forced_to_overflow: bool,
    /// Senders whose events always go to overflow: distinct ids, or cookieless visitors' addresses.
    pub forced_senders: BTreeSet<String>,
    /// Whether the event's name is part of the partition key.
    pub partitions_by_event: bool,
    #[serde(default)]
    pub upstreams: BTreeMap<Protocol, Upstream>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transform {
    /// The workers' URLs. An empty list switches the transform off.
    pub urls: Vec<String>,
    pub secret: String,
    /// Whether events go to quarantine while all workers are down. Otherwise they wait.
    pub quarantines_when_down: bool,
}

impl Routing {
    /// Whether this sender is forced to overflow. A cookieless visitor is matched by address.
    /// A partition key that ends in an event's name matches too, since status lists it so.
    pub(crate) fn forces(&self, id: &str, cookieless_address: Option<IpAddr>, event: &str) -> bool {
        let has = |sender: &str| {
            self.forced_senders.contains(sender)
                || self.partitions_by_event
                    && self.forced_senders.contains(&format!("{sender}:{event}"))
        };
        let is_listed = || cookieless_address.map_or_else(|| has(id), |it| has(&it.to_string()));
        self.is_forced_to_overflow || !self.forced_senders.is_empty() && is_listed()
    }

    /// Forces a sender to overflow or, with `None`, the whole project.
    pub fn force(&mut self, sender: Option<&str>) -> Result<()> {
        match sender {
            None => self.is_forced_to_overflow = true,
            Some(sender) => {
                check_limit(sender.len(), MAX_SENDER_BYTES, "bytes in a forced sender")?;
                check_limit(self.forced_senders.len() + 1, MAX_FORCED_SENDERS, "forced senders")?;
                self.forced_senders.insert(sender.into());
            }
        }
        Ok(())
    }

    /// Stops forcing a sender or, with `None`, the project and all its senders.
    pub fn lift(&mut self, sender: Option<&str>) -> Result<()> {
        match sender {
            None => (self.is_forced_to_overflow, self.forced_senders) = Default::default(),
            Some(sender) if self.forced_senders.remove(sender) => {}
            Some(sender) => return Err(ProjectError::NotForced(sender.into())),
        }
        Ok(())
    }
}

/// What a request needs to know of its project: settings, reference data and target topics.
pub(crate) struct Route {
    pub routing: Routing,
    pub references: References,
    pub events: Topic,
    pub overflow: Topic,
    pub historical: Topic,
    pub via: String,
    pub rules: RuleSet,
    pub plan: Option<Plan>,
    pub segment_group_type: Option<String>,
}

/// The `Via` header of a project's calls to its upstreams, which reveals a forwarding loop.
pub fn via(created_at: Timestamp) -> String {
    format!("1.1 weir-{:x}", created_at.0)
}

impl Route {
    pub fn of(Project { name, created_at, routing, references, policy, .. }: &Project) -> Self {
        let has_workers = routing.transform.as_ref().is_some_and(|it| !it.urls.is_empty());
        let [events, overflow, historical] =
            Purpose::CAPTURED.map(|purpose| Topic::of(purpose, has_workers.then_some(name)));
        let (routing, references) = (routing.clone(), references.clone());
        let plan = policy.plan().unwrap_or_else(|mistake| {
            tracing::error!(project = name, %mistake, "the tracking plan is not in force");
            None
        });
        let (via, rules) = (via(*created_at), policy.rule_set(policy.rules()));
        let segment_group_type = policy.segment_group_type().map(Into::into);
        Self {
            routing,
            references,
            events,
            overflow,
            historical,
            via,
            rules,
            plan,
            segment_group_type,
        }
    }

    /// The upstream for `protocol`, if any. `None` if `Via` shows that the request has looped.
    pub fn upstream(&self, protocol: Protocol, headers: &HeaderMap) -> Option<&Upstream> {
        let upstream = self.routing.upstreams.get(&protocol).filter(|it| it.url.is_some())?;
        let mut vias = headers.get_all(header::VIA).iter().flat_map(|it| it.to_str());
        (!vias.any(|it| it.contains(&self.via))).then_some(upstream)
    }
}
