//! Which topic a project's events go to, and under which key.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use serde::{Deserialize, Serialize};
use weir_core::reference::References;
use weir_core::{Purpose, Timestamp, Topic};

use crate::{ProjectError, Protocol, Upstream};

const MAX_FORCED_SENDERS: usize = 1_000;
const MAX_SENDER_BYTES: usize = 4_096;

/// What may be changed about a project's way through the log, at run time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing {
    /// Never removed, since the project's own topics may hold events.
    pub transform: Option<Transform>,
    pub is_forced_to_overflow: bool,
    /// Distinct ids, and the addresses of cookieless visitors.
    pub forced_senders: BTreeSet<String>,
    /// Whether the event's name is part of the key.
    pub partitions_by_event: bool,
    #[serde(default)]
    pub upstreams: BTreeMap<Protocol, Upstream>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transform {
    /// None switches it off.
    pub urls: Vec<String>,
    pub secret: String,
    /// Events otherwise wait while all workers are down.
    pub quarantines_when_down: bool,
}

impl Routing {
    /// The sender is the one in the key: the address if there is one.
    pub(crate) fn forces(&self, distinct_id: &str, cookieless_address: Option<IpAddr>) -> bool {
        let is_listed = || match cookieless_address {
            Some(address) => self.forced_senders.contains(&address.to_string()),
            None => self.forced_senders.contains(distinct_id),
        };
        self.is_forced_to_overflow || !self.forced_senders.is_empty() && is_listed()
    }

    /// With no sender, the whole project.
    pub fn force(&mut self, sender: Option<&str>) -> Result<(), ProjectError> {
        match sender {
            None => self.is_forced_to_overflow = true,
            Some(sender) if sender.len() > MAX_SENDER_BYTES => {
                return Err(ProjectError::Limit(MAX_SENDER_BYTES, "bytes in a forced sender"));
            }
            Some(_) if self.forced_senders.len() >= MAX_FORCED_SENDERS => {
                return Err(ProjectError::Limit(MAX_FORCED_SENDERS, "forced senders"));
            }
            Some(sender) => _ = self.forced_senders.insert(sender.into()),
        }
        Ok(())
    }

    /// With no sender, everything that is forced.
    pub fn lift(&mut self, sender: Option<&str>) -> Result<(), ProjectError> {
        match sender {
            None => (self.is_forced_to_overflow, self.forced_senders) = Default::default(),
            Some(sender) if self.forced_senders.remove(sender) => {}
            Some(sender) => return Err(ProjectError::NotForced(sender.into())),
        }
        Ok(())
    }
}

/// A project's routing as a request needs it.
pub(crate) struct Route {
    pub routing: Routing,
    pub references: References,
    pub events: Topic,
    pub overflow: Topic,
    pub historical: Topic,
    pub via: String,
}

/// The `Via` header of a project's calls to its upstreams, by which it knows any that come back.
pub fn via(created_at: Timestamp) -> String {
    format!("1.1 weir-{:x}", created_at.0)
}

impl Route {
    pub fn of(
        project: &str,
        created_at: Timestamp,
        routing: &Routing,
        references: &References,
    ) -> Self {
        let has_workers = routing.transform.as_ref().is_some_and(|it| !it.urls.is_empty());
        let [events, overflow, historical] =
            Purpose::CAPTURED.map(|purpose| Topic::of(purpose, has_workers.then_some(project)));
        Self {
            routing: routing.clone(),
            references: references.clone(),
            events,
            overflow,
            historical,
            via: via(created_at),
        }
    }

    /// None for a request that this project has sent there itself.
    pub fn upstream(&self, protocol: Protocol, headers: &HeaderMap) -> Option<&Upstream> {
        let upstream = self.routing.upstreams.get(&protocol).filter(|it| it.url.is_some())?;
        let mut vias = headers.get_all(header::VIA).iter().flat_map(|it| it.to_str());
        (!vias.any(|it| it.contains(&self.via))).then_some(upstream)
    }
}
