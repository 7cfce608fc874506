//! Sends the standard workload to a real server, and compares its cost with a floor that is
//! measured in the same run. `docs/benchmark.md` gives the method.

mod floor;
mod load;
mod server;
mod workload;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use self::server::{Server, services_cpu_seconds};

#[derive(Parser)]
struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    #[arg(long, default_value = "2000000")]
    events: usize,
    #[arg(long, default_value = "64")]
    connections: usize,
    /// The directory of a running `scripts/services`, to measure those too. The server takes
    /// their addresses from WEIR_* variables
    #[arg(long, value_name = "DIR")]
    services: Option<PathBuf>,
    /// Use random (version 4) ids, which are the slowest to check for duplicates
    #[arg(long)]
    random_ids: bool,
}

fn main() -> Result<()> {
    let Arguments { weir, events, connections, services, random_ids } = Arguments::parse();
    let requests = workload::generate(events.div_ceil(workload::BATCH_EVENTS).max(1), random_ids)?;
    let events = (requests.len() * workload::BATCH_EVENTS) as f64;
    let floor_before = floor::measure(&requests)?;

    let server = Server::start(&weir)?;
    server.wait_until_stored()?;
    let services_before = services.as_deref().map_or(Ok(Vec::new()), services_cpu_seconds)?;
    let started = Instant::now();
    let mut latencies = load::send(&server.url, &requests, connections)?;
    let acknowledged_after = started.elapsed();
    server.wait_until_stored()?;
    let readable_after = started.elapsed();
    server.wait_until_idle()?;
    let (cpu_seconds, peak_bytes) = (server.cpu_seconds()?, server.peak_memory_bytes()?);
    let services_after = services.as_deref().map_or(Ok(Vec::new()), services_cpu_seconds)?;
    let rows = server.count_rows()?;
    ensure!(rows as f64 == events, "{events} events were acknowledged, and {rows} can be read");
    let stored_bytes = services.is_none().then(|| server.stored_bytes()).transpose()?;
    drop(server);

    let floor_after = floor::measure(&requests)?;
    let floor = 2.0 * events / (floor_before.cpu_seconds + floor_after.cpu_seconds);
    let [before, after] = [&floor_before, &floor_after].map(|it| events / it.cpu_seconds);
    latencies.sort_unstable();
    let [median, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
    let rate = events / cpu_seconds;
    println!("workload        {events} events of {:.0} B", floor_before.text_bytes as f64 / events);
    println!(
        "floor           {floor:.0} events per CPU-second ({before:.0} before, {after:.0} after)"
    );
    println!("weir            {rate:.0} events per CPU-second");
    println!("weir / floor    {:.2}", rate / floor);
    for ((name, before), (_, after)) in services_before.iter().zip(services_after) {
        let rate = events / (after - before);
        println!("{name:<15} {rate:.0} events per CPU-second, {:.2} of the floor", rate / floor);
    }
    println!("peak memory     {} MiB", peak_bytes >> 20);
    println!("throughput      {:.0} events/s", events / readable_after.as_secs_f64());
    println!("request time    {median:.1?} median, {p99:.1?} p99");
    println!("last row        {:.1?} after the last answer", readable_after - acknowledged_after);
    if let Some(bytes) = stored_bytes {
        let [ours, floors] = [bytes, floor_before.compressed_bytes].map(|it| it as f64 / events);
        println!("store           {ours:.0} B per event (floor {floors:.0})");
    }
    Ok(())
}
