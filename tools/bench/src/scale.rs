//! Whether speed, memory and the time to restart stay the same as history grows tenfold.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::load;
use crate::server::Server;
use crate::workload::{BATCH_EVENTS, Kind, Request, Workload};

const DAYS: u32 = 1_000;
const ROUNDS: usize = 4;
const ROUND_EVENTS: usize = 500_000;
/// How many events are sent just before SIGKILL, so that the store is busy when it is killed.
const LAST_EVENTS: usize = 200_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// Events in the whole history, which has a fifth as many ids
    #[arg(long, default_value = "50000000", value_parser = clap::value_parser!(u32).range(1_000..))]
    events: u32,
}

/// Hands out the workload's requests in order, never repeating one.
struct Traffic {
    workload: Workload,
    events: usize,
}

impl Traffic {
    fn next(&mut self, events: usize) -> Result<Vec<Request>> {
        let first = self.events / BATCH_EVENTS;
        self.events += events;
        self.workload.requests(first..self.events / BATCH_EVENTS)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let events = arguments.events as usize / 1_000 * 1_000;
    let histories = [events / 10, events];
    println!("history         {} events; {events}", histories[0]);
    let mut pair = [migrated(&arguments.weir, histories[0])?, migrated(&arguments.weir, events)?];
    print_peaks("while migrating", &pair)?;

    let mut traffic = Traffic { workload: Workload::live(Kind::Standard), events: 0 };
    print_speeds("speed", &pair, &mut traffic)?;
    let last = traffic.next(LAST_EVENTS)?;
    let [short, long] = [restart(&mut pair[0], &last)?, restart(&mut pair[1], &last)?];
    println!("restart         {short:.2?}; {long:.2?} from SIGKILL to an acknowledged event");
    // Measure again: after a start the server verifies all checksums, for longer with more history.
    print_speeds("speed after it", &pair, &mut traffic)?;
    print_peaks("since the start", &pair)?;

    for (server, history) in pair.iter().zip(histories) {
        let rows = server.sql("SELECT count(*) AS n FROM events")?.remove(0)["n"].take();
        ensure!(rows == history + traffic.events, "{rows} events can be read");
    }
    Ok(())
}

fn migrated(weir: &Path, events: usize) -> Result<Server> {
    let server = Server::start(weir)?;
    load::fill(&server, &Workload::history(Kind::Crowd, events, DAYS), 0..events)?;
    Ok(server)
}

fn restart(server: &mut Server, requests: &[Request]) -> Result<Duration> {
    let (before, after) = requests.split_at(requests.len() - 1);
    load::send(&server.url, before, load::CONNECTIONS)?;
    let killed = Instant::now();
    server.kill_and_start()?;
    load::send(&server.url, after, 1)?;
    let restart = killed.elapsed();
    server.wait_until_pending(0)?;
    server.sql("SELECT 1")?;
    Ok(restart)
}

/// Prints both servers' speeds. They take turns on the same requests, since the machine's speed
/// drifts within minutes. CPU that a server uses during the other's turn counts too.
fn print_speeds(label: &str, pair: &[Server; 2], traffic: &mut Traffic) -> Result<()> {
    let cpu_seconds = |which: usize| pair[which].process().cpu_seconds();
    let mut rounds = [[0.0; 2]; ROUNDS];
    for (round, spent) in rounds.iter_mut().enumerate() {
        let (requests, before) = (traffic.next(ROUND_EVENTS)?, [cpu_seconds(0)?, cpu_seconds(1)?]);
        for server in [&pair[round % 2], &pair[1 - round % 2]] {
            load::send(&server.url, &requests, load::CONNECTIONS)?;
            server.wait_until_pending(0)?;
            server.wait_until_idle()?;
        }
        *spent = [cpu_seconds(0)? - before[0], cpu_seconds(1)? - before[1]];
    }
    let [short, long] = [0, 1].map(|which| {
        (ROUNDS * ROUND_EVENTS) as f64 / rounds.iter().map(|spent| spent[which]).sum::<f64>()
    });
    let (times, each) = (long / short, rounds.map(|[a, b]| format!("{:.2}", a / b)).join(", "));
    println!("{label:<15} {short:.0}; {long:.0} events per CPU-second, {times:.2} times ({each})");
    Ok(())
}

fn print_peaks(when: &str, pair: &[Server; 2]) -> Result<()> {
    let [short, long] = pair.each_ref().map(|it| it.process().peak_memory_bytes());
    println!("peak memory     {}; {} MiB {when}", short? >> 20, long? >> 20);
    Ok(())
}
