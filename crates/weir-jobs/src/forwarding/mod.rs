//! Forwards accepted events to upstreams (PostHog or Segment APIs), each through its own outbox
//! log.

mod delivery;
mod forwarder;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_capture::Capture;
use weir_core::Topic;
use weir_runtime::Supervisor;

use self::forwarder::{Forwarder, Progress};
pub use self::status::Survey;
use crate::counters::Counters;
use crate::orders::ErasureBook;
use crate::outboxes::Outboxes;
use crate::projects::ProjectBook;

pub const JOB_PREFIX: &str = "forwarding ";

pub struct Forwarding {
    pub capture: Arc<Capture>,
    pub outboxes: Arc<Outboxes>,
    pub projects: Arc<ProjectBook>,
    pub erasures: Arc<ErasureBook>,
    pub counters: Arc<Counters>,
    pub client: reqwest::Client,
    pub timeout: Duration,
    pub lag_after: Duration,
    /// The progress of each forwarder that runs on this node.
    pub progress: Mutex<BTreeMap<Topic, Progress>>,
    pub survey: Survey,
}

impl Forwarding {
    /// Starts a forwarder for each open outbox that has none.
    pub fn start_forwarders(self: &Arc<Self>, supervisor: &Arc<Supervisor>) {
        for (project, protocol, _) in self.projects.current().upstreams() {
            let (project, topic) = (project.name.clone(), protocol.outbox_of(&project.name));
            if let Some(log) = self.outboxes.get(&topic) {
                let (shared, stopping) = (self.clone(), supervisor.stopping.clone());
                let forwarder = Forwarder { shared, stopping, project, protocol, topic, log };
                supervisor.start(Box::new(forwarder));
            }
        }
    }
}
