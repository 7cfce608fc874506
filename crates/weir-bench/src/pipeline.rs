//! Sends a workload to a real server, and compares its cost with the floor.

use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::server::{Server, services_cpu_seconds};
use crate::workload::{self, Kind, Request};
use crate::{floor, load};

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    #[arg(long, default_value = "standard")]
    workload: Kind,
    #[arg(long, default_value = "2000000")]
    events: usize,
    #[arg(long, default_value = "64")]
    connections: usize,
    /// The directory of a running `scripts/services`, to measure those too. The server takes
    /// their addresses from WEIR_* variables
    #[arg(long, value_name = "DIR")]
    services: Option<PathBuf>,
    /// How often to measure. The median run is reported
    #[arg(long, default_value = "1", conflicts_with = "services")]
    rounds: NonZeroU8,
    /// Another `weir` program, which is measured in turn with the first
    #[arg(long, value_name = "PROGRAM", conflicts_with = "services")]
    baseline: Option<PathBuf>,
}

struct Run {
    /// Events per CPU-second.
    rate: f64,
    service_rates: Vec<(&'static str, f64)>,
    peak_bytes: u64,
    /// Sorted.
    latencies: Vec<Duration>,
    acknowledged_after: Duration,
    readable_after: Duration,
    stored_bytes: Option<u64>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let batches = arguments.events.div_ceil(workload::BATCH_EVENTS).max(1);
    let requests = workload::generate(arguments.workload, batches)?;
    let events = (batches * workload::BATCH_EVENTS) as f64;
    let measure = |program: &Path| measure(program, &requests, &arguments);
    let (floor_before, mut runs, mut baselines) = (floor::measure(&requests)?, vec![], vec![]);
    for _ in 0..arguments.rounds.get() {
        baselines.extend(arguments.baseline.as_deref().map(measure).transpose()?);
        runs.push(measure(&arguments.weir)?);
    }
    let floor_after = floor::measure(&requests)?;

    println!("workload        {events} events of {:.0} B", floor_before.text_bytes as f64 / events);
    let floor = 2.0 * events / (floor_before.cpu_seconds + floor_after.cpu_seconds);
    let [before, after] = [&floor_before, &floor_after].map(|it| events / it.cpu_seconds);
    println!(
        "floor           {floor:.0} events per CPU-second ({before:.0} before, {after:.0} after)"
    );
    let run = median("weir", runs);
    println!("weir / floor    {:.2}", run.rate / floor);
    if !baselines.is_empty() {
        println!("weir / baseline {:.2}", run.rate / median("baseline", baselines).rate);
    }
    for (name, rate) in run.service_rates {
        println!("{name:<15} {rate:.0} events per CPU-second, {:.2} of the floor", rate / floor);
    }
    let [median, p99] = [50, 99].map(|percent| run.latencies[batches * percent / 100]);
    let last_row = run.readable_after - run.acknowledged_after;
    println!("peak memory     {} MiB", run.peak_bytes >> 20);
    println!("throughput      {:.0} events/s", events / run.readable_after.as_secs_f64());
    println!("request time    {median:.1?} median, {p99:.1?} p99");
    println!("last row        {last_row:.1?} after the last answer");
    if let Some(bytes) = run.stored_bytes {
        let [ours, floors] = [bytes, floor_before.compressed_bytes].map(|it| it as f64 / events);
        println!("store           {ours:.0} B per event (floor {floors:.0})");
    }
    Ok(())
}

fn median(name: &str, mut runs: Vec<Run>) -> Run {
    runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    let (least, most) = (runs[0].rate, runs[runs.len() - 1].rate);
    let run = runs.swap_remove(runs.len() / 2);
    println!("{name:<15} {:.0} events per CPU-second ({least:.0} to {most:.0})", run.rate);
    run
}

fn measure(program: &Path, requests: &[Request], arguments: &Arguments) -> Result<Run> {
    let (events, services) =
        (requests.len() * workload::BATCH_EVENTS, arguments.services.as_deref());
    let server = Server::start(program)?;
    server.wait_until_stored()?;
    let services_before = services.map_or(Ok(Vec::new()), services_cpu_seconds)?;
    let started = Instant::now();
    let mut latencies = load::send(&server.url, requests, arguments.connections)?;
    let acknowledged_after = started.elapsed();
    server.wait_until_stored()?;
    let readable_after = started.elapsed();
    server.wait_until_idle()?;
    let (cpu_seconds, peak_bytes) = (server.cpu_seconds()?, server.peak_memory_bytes()?);
    let services_after = services.map_or(Ok(Vec::new()), services_cpu_seconds)?;

    let rows = server.count_rows("events")?;
    ensure!(rows == events, "{events} events were acknowledged, and {rows} can be read");
    if arguments.workload == Kind::Persons {
        let (rows, persons) = (server.count_rows("persons")?, events.min(workload::PERSONS));
        ensure!(rows == persons, "{persons} persons were updated, and {rows} can be read");
    }
    latencies.sort_unstable();
    let service_rates = (services_before.into_iter().zip(services_after))
        .map(|((name, before), (_, after))| (name, events as f64 / (after - before)));
    Ok(Run {
        rate: events as f64 / cpu_seconds,
        service_rates: service_rates.collect(),
        stored_bytes: services.is_none().then(|| server.stored_bytes()).transpose()?,
        peak_bytes,
        latencies,
        acknowledged_after,
        readable_after,
    })
}
