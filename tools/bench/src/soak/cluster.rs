//! The soak's running nodes, and the logs of every node that it has started.

use std::collections::VecDeque;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, RwLock};

use super::node::{Node, Status};

pub const NODES: usize = 3;
/// The roles of a regular node. With no identity nodes, these nodes also own the persons.
pub const BOTH_ROLES: &str = "capture,pipeline";
const SERVICES: [&str; 4] =
    ["WEIR_KAFKA_BROKERS", "WEIR_CLICKHOUSE_URL", "WEIR_POSTGRES_URL", "WEIR_ETCD_ENDPOINTS"];

pub struct Cluster {
    program: PathBuf,
    webhook: String,
    /// Read-locked through each request, so that a node leaves with none in flight, as it would
    /// behind a load balancer.
    up: RwLock<VecDeque<Node>>,
    logs: Mutex<Vec<(String, Receiver<String>)>>,
}

impl Cluster {
    pub fn start(program: &Path, webhook: &str) -> Result<Self> {
        for name in SERVICES {
            env::var(name).with_context(|| format!("{name} is needed. Run scripts/soak"))?;
        }
        let (up, logs) = Default::default();
        let cluster = Self { program: program.into(), webhook: webhook.into(), up, logs };
        for _ in 0..NODES {
            cluster.join(BOTH_ROLES)?;
        }
        // Sort so that the node that posts alerts and runs audits (first by name) leaves first.
        cluster.up.blocking_write().make_contiguous().sort_by(|a, b| a.port.cmp(&b.port));
        Ok(cluster)
    }

    /// Starts a node with the given roles, and returns its admin port.
    pub fn join(&self, role: &str) -> Result<String> {
        let (node, log) = Node::start(&self.program, role, &self.webhook)?;
        let port = node.port.clone();
        self.logs.blocking_lock().push((port.clone(), log));
        self.up.blocking_write().push_back(node);
        Ok(port)
    }

    /// Stops the node that has been up longest, and returns its port.
    pub fn leave(&self) -> Result<String> {
        let mut node = self.up.blocking_write().pop_front().context("no node is up")?;
        node.server.stop_gently().with_context(|| format!("stopping node {}", node.port))?;
        Ok(node.port)
    }

    pub fn size(&self) -> usize {
        self.up.blocking_read().len()
    }

    /// Runs `work` on a running node, chosen round-robin by `turn`.
    pub fn on_node<T>(&self, turn: usize, work: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        let up = self.up.blocking_read();
        work(&up[turn.checked_rem(up.len()).context("no node is up")?])
    }

    pub fn status(&self) -> Result<Status> {
        self.on_node(0, Node::status)
    }

    /// Returns the log lines written since the last call, each prefixed with its node's port.
    pub fn take_logs(&self) -> Vec<String> {
        let logs = self.logs.blocking_lock();
        let lines = logs.iter().flat_map(|(port, log)| log.try_iter().map(move |it| (port, it)));
        lines.map(|(port, line)| format!("node {port}: {line}")).collect()
    }
}
