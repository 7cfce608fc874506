//! The checks after the load. Each prints its line of the summary.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::cluster::Cluster;
use super::node::Accounting;
use super::webhook::Webhook;
use super::{PATIENCE, eventually};

const POSTED: &str = "*FIRING ";
const LOGGED: &str = "alert firing";

pub fn check_accounts(cluster: &Cluster, acknowledged: usize) -> Result<()> {
    let Accounting { accepted, stored, duplicate, unexplained, .. } = eventually(|| {
        let accounts = cluster.status()?.accounting;
        let Accounting { accepted, pending, .. } = accounts;
        ensure!(accepted >= acknowledged as i64, "{accepted} of {acknowledged} are accepted");
        ensure!(pending == 0, "{pending} events are pending");
        Ok(accounts)
    })?;
    println!(
        "accounts        {accepted} accepted: {stored} stored, {duplicate} duplicate, \
         {unexplained} unexplained"
    );
    // No event is sent twice, so duplicates are producer retries. `stored` alone must match.
    ensure!(
        stored == acknowledged as i64 && stored + duplicate == accepted && unexplained == 0,
        "the accounts do not match the {acknowledged} events that were acknowledged"
    );
    Ok(())
}

pub fn check_audit(cluster: &Cluster) -> Result<()> {
    let output = cluster.on_node(0, |node| Ok(node.server.command(&["audit"])?))?;
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    println!("audit           {}. {}", output.status, said.lines().next().unwrap_or_default());
    ensure!(output.status.success(), "`weir audit` says:\n{said}");
    Ok(())
}

pub fn check_silence(logs: &[String], webhook: &Webhook) -> Result<()> {
    let logged = Vec::from_iter(logs.iter().filter(|line| line.contains(LOGGED)).cloned());
    let mut posted = webhook.posts.try_iter().collect::<Result<Vec<_>>>()?;
    posted.retain(|text| text.contains(POSTED));
    println!("alerts          {} at the webhook, {} in the logs", posted.len(), logged.len());
    let alerts = [posted, logged].concat();
    ensure!(alerts.is_empty(), "healthy load has raised alerts:\n{}", alerts.join("\n"));
    Ok(())
}

/// Causes a stall by stopping every pipeline node, and checks that the `stalled` alert fires.
pub fn plant_stall(cluster: &Cluster, webhook: &Webhook) -> Result<()> {
    cluster.join("capture")?;
    while cluster.size() > 2 {
        cluster.leave()?;
    }
    // Discard earlier alerts, so that none is mistaken for the alert about this stall.
    for post in webhook.posts.try_iter() {
        eprintln!("before the planted stall: {}", post?);
    }
    let planted = Instant::now();
    cluster.leave()?;
    let next = || webhook.posts.recv_timeout(PATIENCE.saturating_sub(planted.elapsed()));
    let silence = || format!("the webhook has not heard of it in {PATIENCE:?}");
    while !next().with_context(silence)??.contains(&format!("{POSTED}stalled")) {}
    let time = planted.elapsed();
    println!("planted stall   FIRING stalled {time:.1?} after the last pipeline node's SIGTERM");
    eventually(|| {
        let is_it = |line: &String| line.contains(LOGGED) && line.contains(r#""alert":"stalled""#);
        ensure!(cluster.take_logs().iter().any(is_it), "no log tells of it");
        Ok(())
    })
}
