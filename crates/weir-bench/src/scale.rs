//! Whether speed, memory and the time to restart stay the same as history grows tenfold.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::server::Server;
use crate::workload::{BATCH_EVENTS, Kind, Workload};
use crate::{floor, load};

const DAYS: u32 = 1_000;
const LIVE_EVENTS: usize = 1_000_000;
/// Sent just before the kill, so that it finds the store at work.
const LAST_EVENTS: usize = 200_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// Of the whole history, which has a fifth as many ids
    #[arg(long, default_value = "50000000", value_parser = clap::value_parser!(u32).range(1_000..))]
    events: u32,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let events = arguments.events as usize / 1_000 * 1_000;
    let history = Workload::history(Kind::Crowd, events, DAYS);
    let (mut server, mut base) = (Server::start(&arguments.weir)?, None);
    for (round, more) in [0..events / 10, events / 10..events].into_iter().enumerate() {
        load::fill(&server, &history, more.clone())?;
        let migration_peak = server.process().peak_memory_bytes()?;
        let batches = (LAST_EVENTS + LIVE_EVENTS) / BATCH_EVENTS;
        let requests = Workload::live(Kind::Standard).requests(0..batches)?;
        let (last, requests) = requests.split_at(LAST_EVENTS / BATCH_EVENTS);

        load::send(&server.url, last, load::CONNECTIONS)?;
        let killed = Instant::now();
        server.kill_and_start()?;
        load::send(&server.url, &requests[..1], 1)?;
        let restart = killed.elapsed();
        server.wait_until_pending(0)?;
        server.wait_until_idle()?;

        let (floor, before) = (floor::measure(requests)?, server.process().cpu_seconds()?);
        load::send(&server.url, &requests[1..], load::CONNECTIONS)?;
        server.wait_until_pending(0)?;
        server.wait_until_idle()?;
        let spent = server.process().cpu_seconds()? - before;
        let (share, peak) = (floor.cpu_seconds / spent, server.process().peak_memory_bytes()?);
        let rows = server.sql("SELECT count(*) AS n FROM events")?.remove(0)["n"].take();
        ensure!(
            rows == more.end + (round + 1) * (LAST_EVENTS + LIVE_EVENTS),
            "{rows} events can be read"
        );

        let (base_share, base_peak) = *base.get_or_insert((share, peak));
        println!("{} events of {} ids", more.end, more.end / 5);
        let (rate, times) = (LIVE_EVENTS as f64 / spent, share / base_share);
        println!(
            "  speed        {rate:.0} events per CPU-second, {share:.2} of the floor ({times:.2} times)"
        );
        println!("  peak memory  {} MiB ({:.2} times)", peak >> 20, peak as f64 / base_peak as f64);
        println!("  migration    {} MiB at most", migration_peak >> 20);
        println!("  restart      {restart:.2?} from SIGKILL to an acknowledged event");
    }
    Ok(())
}
