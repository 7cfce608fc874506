//! One process of the cluster, and what its admin API says.

use std::env;
use std::path::Path;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::server::Server;

pub const IDENTITY_PARTITIONS: usize = 16;
/// The only `WEIR_*` prefixes that nodes inherit, so that the environment cannot mute an alert.
const SERVICES: [&str; 4] = ["WEIR_KAFKA_", "WEIR_CLICKHOUSE_", "WEIR_POSTGRES_", "WEIR_ETCD_"];
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Node {
    pub server: Server,
    /// Its admin port, which is also how its name in the cluster ends.
    pub port: String,
    token: String,
}

#[derive(Deserialize)]
pub struct Status {
    pub health: String,
    pub problems: Vec<Problem>,
    pub accounting: Accounting,
    pub topics: Vec<Topic>,
    pub nodes: Vec<Report>,
}

#[derive(Deserialize)]
pub struct Problem {
    pub message: String,
}

#[derive(Deserialize)]
pub struct Accounting {
    pub accepted: i64,
    pub stored: i64,
    pub duplicate: i64,
    pub pending: i64,
    pub unexplained: i64,
}

#[derive(Deserialize)]
pub struct Topic {
    pub topic: String,
    pub partitions: Vec<Partition>,
}

#[derive(Deserialize)]
pub struct Partition {
    pub freshness_seconds: Option<u64>,
}

#[derive(Deserialize)]
pub struct Report {
    pub name: String,
    pub identity_partitions: Vec<u32>,
}

impl Node {
    /// Starts a node, and returns it with a channel of its log lines.
    pub fn start(program: &Path, role: &str, webhook: &str) -> Result<(Self, Receiver<String>)> {
        let (token, partitions) =
            (format!("{:032x}", fastrand::u128(..)), IDENTITY_PARTITIONS.to_string());
        let is_kept = |name: &str| {
            !name.starts_with("WEIR_") || SERVICES.iter().any(|it| name.starts_with(it))
        };
        let kept = env::vars_os().filter(|(name, _)| is_kept(&name.to_string_lossy()));
        let own = [
            ("WEIR_ROLE", role),
            ("WEIR_ALERTS_WEBHOOK", webhook),
            ("WEIR_ADMIN_TOKEN", &token),
            ("WEIR_IDENTITY_PARTITIONS", &partitions),
        ];
        let (server, log) = Server::start_with(program, |it| it.env_clear().envs(kept).envs(own))?;
        let port = server.admin_url.rsplit_once(':').context("no admin port")?.1.into();
        Ok((Self { server, port, token }, log))
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_str(&self.get("/api/status")?)?)
    }

    /// Returns the partitions assigned to this node, which are those it exports a lag metric for.
    pub fn assigned_partitions(&self, topic: &str) -> Result<Vec<u32>> {
        let series = format!("weir_kafka_lag{{topic=\"{topic}\",partition=\"");
        let metrics = self.get("/metrics")?;
        let labels = metrics.lines().filter_map(|it| it.strip_prefix(&series)?.split_once('"'));
        labels.map(|(partition, _)| Ok(partition.parse()?)).collect()
    }

    fn get(&self, path: &str) -> Result<String> {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT));
        let request = ureq::Agent::from(config.build())
            .get(format!("{}{path}", self.server.admin_url))
            .header("authorization", format!("Bearer {}", self.token));
        let text = request.call().and_then(|mut answer| answer.body_mut().read_to_string());
        text.with_context(|| format!("{path} of node {}", self.port))
    }
}
