//! The audit of what the log is about to delete, and the repairs of any audit.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::task::spawn_blocking;
use weir_core::Topic;
use weir_log::LogRecord;
use weir_pipeline::Pipeline;
use weir_watch::Repairer;

use crate::server::node::Node;

pub struct Rerun(pub Arc<Pipeline>);

#[async_trait]
impl Repairer for Rerun {
    async fn repair(&self, topic: &Topic, records: Vec<LogRecord>) -> Result<u64, String> {
        tracing::warn!(%topic, records = records.len(), "writing missing records again");
        let (pipeline, topic) = (self.0.clone(), topic.clone());
        spawn_blocking(move || pipeline.repair(&topic, records))
            .await
            .map_err(|it| it.to_string())?
    }
}

pub(super) async fn check_due(node: Arc<Node>) -> Result<()> {
    let rerun = Rerun(node.pipeline.clone());
    // An embedded log is this node's alone.
    while !node.stopping.is_cancelled()
        && (node.parts.disk_log.is_some() || node.is_first_pipeline())
    {
        if !node.audit.check_due(&rerun).await? {
            return Ok(());
        }
    }
    node.audit.leave_due();
    Ok(())
}
