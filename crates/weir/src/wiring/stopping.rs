//! Stopping in an order that loses nothing, within a deadline.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use weir_jobs::forwarding;
use weir_jobs::services::Services;
use weir_listen::Serving;
use weir_log::disk::DiskLog;

pub async fn stop(
    services: &Services,
    disk_log: Option<Arc<DiskLog>>,
    capture: Option<Serving>,
    admin: Serving,
    deadline: Duration,
    told_again: impl Future<Output = ()>,
) -> Result<()> {
    let Services { supervisor, identity, monitor, projects, .. } = services;
    supervisor.stopping.cancel();
    tracing::info!(?deadline, "stopping");
    let drain = async {
        // In a cluster, keep the admin port open: peers call it until our persons are handed over.
        let is_admin_first = identity.membership.is_none();
        let listeners = capture.iter().chain(is_admin_first.then_some(&admin));
        // Requests get half the deadline, so that a slow client leaves time to drain to the store.
        if timeout(deadline / 2, join_all(listeners.map(Serving::close))).await.is_err() {
            tracing::warn!("some requests did not finish, and were not acknowledged");
        }
        let sign_off = async {
            // Wait briefly for forwarding to upstreams. A request cut off is resent after restart.
            if timeout(deadline / 5, supervisor.join(forwarding::JOB_PREFIX)).await.is_err() {
                tracing::warn!("an upstream has not answered, and will get some events twice");
            }
            if let Err(error) = projects.save_exposed_keys().await {
                tracing::warn!(error = format!("{error:#}"), "a key is not yet public for good");
            }
            if !matches!(timeout(deadline / 10, services.audit_log.save()).await, Ok(Ok(()))) {
                tracing::error!(
                    "the latest entries of the audit log are only in this process's log"
                );
            }
            // Stay listed as a live node while still writing, so that erasures wait for this node.
            monitor.report(false).await;
        };
        let resign = async {
            if timeout(deadline / 5, services.destinations.stop()).await.is_err() {
                tracing::warn!(
                    "a destination's batch is cut off, and is sent again after the next start"
                );
            }
            supervisor.resign().await
        };
        let (drained, (), resigned) = tokio::join!(drain(services, disk_log), sign_off, resign);
        if let Err(error) = resigned {
            tracing::warn!(error = format!("{error:#}"), "the leader's lease is left to expire");
        }
        monitor.report(true).await;
        identity.stop().await;
        let drained = drained.and(close_bucket(services).await);
        if timeout(deadline / 10, admin.close()).await.is_err() {
            tracing::warn!("some admin requests did not finish");
        }
        drained
    };
    tokio::select! {
        Ok(drained) = timeout(deadline, drain) => return drained,
        () = tokio::time::sleep(deadline) => {}
        () = told_again => {}
    }
    if timeout(deadline / 10, monitor.report(true)).await.is_err() {
        tracing::warn!("this node could not sign off, so other nodes will report it missing");
    }
    if let Some(lacking @ 1..) =
        services.bucket.replica.as_ref().map(|it| it.status().unreplicated_events)
    {
        tracing::error!(lacking, "the bucket lacks events, which only the data directory has");
    }
    tracing::warn!("stopped early; accepted events wait in the log for the next start");
    Ok(())
}

async fn close_bucket(services: &Services) -> Result<()> {
    let Some(replica) = &services.bucket.replica else { return Ok(()) };
    replica.close().await.map_err(anyhow::Error::msg)?;
    tracing::info!("the bucket has everything");
    Ok(())
}

async fn drain(services: &Services, disk_log: Option<Arc<DiskLog>>) -> Result<()> {
    let close = |are_retries| {
        let log = disk_log.clone();
        spawn_blocking(move || {
            log.map_or(Ok(()), |log| log.close(|it| it.is_retry() == are_retries))
        })
    };
    let closed = close(false).await?;
    services.pipeline.drain();
    services.supervisor.join("consuming ").await;
    closed
        .and(close(true).await?)
        .context("the log could not note where it ends; no event is lost by that")?;
    tracing::info!("stopped with everything that was read in the store");
    Ok(())
}
