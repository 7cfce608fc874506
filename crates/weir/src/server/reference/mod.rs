//! Making versions of reference data, and letting them go.

mod expiry;
mod persons;
mod sharing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::block_in_place;
use weir_core::Timestamp;
use weir_core::reference::{Lookup, References, Snapshot};
use weir_reference::Draft;

use super::node::Node;
use super::postgres::Postgres;
use super::projects::REFRESH_INTERVAL;
use crate::config::Config;
use crate::data_dir::random_bytes;

/// A version begins when every capture node can know it.
const NOTICE: Duration = REFRESH_INTERVAL.saturating_mul(2);

pub struct Settings {
    pub max_bytes: u64,
    persons_every: Duration,
    pub expiry_interval: Duration,
    /// A connection of its own, so that a large file cannot delay keys and reports.
    postgres: Option<Arc<Postgres>>,
}

impl Settings {
    pub fn of(config: &Config) -> Result<Self> {
        Ok(Self {
            max_bytes: config.reference.max_size.0,
            persons_every: config.reference.persons_every,
            expiry_interval: config.log.retention.0.min(Duration::from_secs(3_600)),
            postgres: Postgres::new(&config.postgres)?.map(Arc::new),
        })
    }
}

impl Node {
    pub fn new_draft(&self) -> Draft {
        self.pipeline.library.draft(&hex::encode(random_bytes::<16>()))
    }

    /// Afterwards every node can get it.
    pub async fn keep_snapshot(
        &self,
        draft: Draft,
        taken_at: Timestamp,
        rows: Option<u64>,
    ) -> Result<Snapshot> {
        let snapshot = block_in_place(|| self.pipeline.library.keep(draft, taken_at, rows))?;
        self.share(&snapshot).await?;
        Ok(snapshot)
    }

    /// Returns the new version, once it is in force.
    pub async fn set_lookup(
        &self,
        project: &str,
        name: &str,
        lookup: Option<&Lookup>,
    ) -> Result<u32> {
        let set = |references: &mut References| {
            let now = self.clock.now();
            references.set(name, lookup, now.plus(NOTICE), now)
        };
        let version =
            self.projects.change(|projects| Ok(projects.change_references(project, set)?)).await?;
        tracing::info!(project, name, version, "reference data has changed");
        tokio::time::sleep(NOTICE).await;
        Ok(version)
    }
}
