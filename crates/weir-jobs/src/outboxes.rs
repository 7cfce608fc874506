//! The log of each upstream, which holds the events that are still to be forwarded to it.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use weir_capture::{Capture, Projects};
use weir_core::Topic;
use weir_log::Log;

pub type OpenLog = Box<dyn Fn(Topic) -> BoxFuture<'static, Result<Arc<dyn Log>>> + Send + Sync>;

pub struct Outboxes {
    pub capture: Arc<Capture>,
    /// Locked while outboxes are opened, so that none is opened twice.
    pub open_log: Mutex<OpenLog>,
}

impl Outboxes {
    pub async fn open(&self, projects: &Projects) -> Result<()> {
        let (open_log, mut result) = (self.open_log.lock().await, Ok(()));
        for (project, protocol, upstream) in projects.upstreams() {
            let topic = protocol.outbox_of(&project.name);
            if upstream.has_forwarded && self.get(&topic).is_none() {
                let opened = open_log(topic.clone()).await.with_context(|| topic.to_string());
                result = result
                    .and(opened.map(|log| _ = self.capture.outboxes.write().insert(topic, log)));
            }
        }
        result
    }

    pub fn get(&self, topic: &Topic) -> Option<Arc<dyn Log>> {
        self.capture.outboxes.read().get(topic).cloned()
    }
}
