//! Healthy, bursty load on a cluster whose nodes come and go must raise no alert. A stall that is
//! planted afterwards must raise one, or the silence would prove nothing.

mod cluster;
mod ending;
mod node;
mod ownership;
mod plan;
mod rebalances;
mod samples;
mod traffic;
mod webhook;

use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::value_parser;

use self::cluster::Cluster;
use self::ownership::Ownership;
use self::plan::Plan;
use self::rebalances::Rebalances;
use self::samples::Samples;
use self::traffic::Traffic;
use self::webhook::Webhook;

/// The deadline for anything that a healthy cluster does in seconds.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to run
    weir: PathBuf,
    /// Seconds of load. Under six minutes, rebalances come faster, so that every node still leaves
    #[arg(long, default_value = "600", value_parser = value_parser!(u32).range(120..))]
    seconds: u32,
    /// Events a second in the highest bursts
    #[arg(long, default_value = "500", value_parser = value_parser!(u32).range(100..))]
    peak: u32,
    /// The seed for the bursts, the events and the times of rebalances
    #[arg(long, default_value = "1")]
    seed: u64,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (plan, webhook) = (Plan::new(arguments), Webhook::start()?);
    let cluster = Cluster::start(&arguments.weir, &webhook.url)?;
    let owners = Ownership::settled(&cluster).with_context(|| cluster.take_logs().join("\n"))?;
    let accepted = cluster.status()?.accounting.accepted;
    ensure!(accepted == 0, "the services must be empty, and hold {accepted} events");

    let (mut traffic, mut rebalances, mut samples) =
        (Traffic::default(), Rebalances::default(), Samples::default());
    let start = Instant::now();
    let mut checks = thread::scope(|scope| {
        let work = [
            scope.spawn(|| traffic.send(&cluster, &plan, start).context("the load")),
            scope.spawn(|| rebalances.cause(&cluster, &plan, start, owners).context("a rebalance")),
        ];
        let sampled = samples.take(&cluster, || work.iter().all(|it| it.is_finished()));
        let ends = work.map(|it| it.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked"))));
        Vec::from_iter(ends.into_iter().chain([sampled.context("a status sample")]))
    });
    println!("duration        {:.0?}, with seed {}", start.elapsed(), arguments.seed);
    println!("events          {} acknowledged", traffic.acknowledged);
    println!("bursts          {plan}");
    println!("rebalances      {rebalances}");
    println!("status samples  {samples}");
    println!("worst freshness {}", samples.worst_freshness());

    checks.push(ending::check_accounts(&cluster, traffic.acknowledged));
    checks.push(ending::check_audit(&cluster));
    let logs = cluster.take_logs();
    checks.push(ending::check_silence(&logs, &webhook));
    checks.push(ending::plant_stall(&cluster, &webhook).context("the planted stall"));
    let faults = Vec::from_iter(checks.into_iter().filter_map(Result::err));
    if faults.is_empty() {
        println!("passed");
        return Ok(());
    }
    logs.iter().chain(&cluster.take_logs()).for_each(|line| eprintln!("{line}"));
    faults.iter().for_each(|fault| println!("FAILED          {fault:#}"));
    bail!("the soak has failed")
}

fn sleep_until(start: Instant, second: usize) {
    sleep(Duration::from_secs(second as u64).saturating_sub(start.elapsed()));
}

/// Tries until it succeeds. Past the deadline, the last error says what is still wrong.
fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_secs(1)),
            result => return result.with_context(|| format!("after {PATIENCE:?}")),
        }
    }
}
