//! Work that nobody asks for. Each kind has a task of its own, so none can delay another.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tokio::task::block_in_place;

use super::node::Node;
use super::projects::REFRESH_INTERVAL;
use crate::config::{Config, Role};
use crate::data_dir::random_bytes;

pub fn start(node: &Arc<Node>, config: &Config) -> io::Result<()> {
    if let Some(store) = node.parts.parquet.clone() {
        thread::Builder::new().name("store-upkeep".into()).spawn(move || {
            loop {
                while store.maintain() {}
                thread::sleep(Duration::from_millis(500));
            }
        })?;
    }
    // On ClickHouse each check is a query over the unsealed tail.
    let check_interval = Duration::from_secs(if config.uses_clickhouse() { 5 } else { 1 });
    repeat(node, "checking health", check_interval, |node| async move {
        node.status().await;
        Ok(())
    });
    repeat(node, "reporting", Duration::from_secs(2), |node| async move {
        node.report().await;
        Ok(())
    });
    repeat(node, "refreshing projects", REFRESH_INTERVAL, |node| async move {
        node.projects.refresh().await
    });
    repeat(node, "watching queues", Duration::from_secs(1), |node| async move {
        block_in_place(|| node.observe_queues());
        Ok(())
    });
    repeat(node, "sweeping the limiter", Duration::ZERO, |node| async move {
        // Random, so that the nodes of a fleet do not all take its lock in the same second.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(60_000..70_000))).await;
        node.capture.overflow.sweep();
        Ok(())
    });
    repeat(node, "rotating cookieless salts", Duration::from_secs(600), rotate_salts);
    if config.has(Role::Pipeline) {
        repeat(node, "starting lanes", Duration::from_millis(200), |node| async move {
            Ok(node.lanes.start(node.projects.current().topics())?)
        });
        repeat(node, "sealing counts", Duration::from_secs(10), |node| async move {
            Ok(node.watch.seal().await?)
        });
        repeat(node, "finishing splits and forced merges", Duration::from_secs(15), finish_jobs);
    }
    Ok(())
}

/// Logs the first of a run of failures.
fn repeat<F>(node: &Arc<Node>, what: &'static str, pause: Duration, work: fn(Arc<Node>) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (node, mut is_failing) = (node.clone(), false);
    tokio::spawn(async move {
        loop {
            let result = work(node.clone()).await;
            if let (false, Err(error)) =
                (std::mem::replace(&mut is_failing, result.is_err()), result)
            {
                tracing::warn!(error = format!("{error:#}"), "{what} fails, and is tried again");
            }
            tokio::time::sleep(pause).await;
        }
    });
}

async fn rotate_salts(node: Arc<Node>) -> Result<()> {
    let rotate = node.projects.change(|projects| {
        projects.rotate_salts(node.clock.now(), random_bytes);
        Ok(())
    });
    rotate.await
}

/// Those of a process that died halfway.
async fn finish_jobs(node: Arc<Node>) -> Result<()> {
    for project in node.projects.current().all() {
        node.identity.persons.project(&project.name).finish_job().await?;
    }
    Ok(())
}
