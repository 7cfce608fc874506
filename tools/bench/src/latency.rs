//! How long events wait at a steady rate, with and without heavy queries beside them.

use std::path::PathBuf;
use std::thread::{self, ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::load::{self, Timing, percentiles};
use crate::server::Server;
use crate::workload::{BATCH_EVENTS, Kind, Workload};

/// Events stored beforehand, for the heavy queries to scan.
const HISTORY_EVENTS: usize = 2_000_000;
const HEAVY_QUERIES: [&str; 2] = [
    "SELECT properties ->> '$pathname', count(DISTINCT person_id) FROM events GROUP BY 1 LIMIT 1",
    "SELECT uuid FROM events ORDER BY properties LIMIT 1",
];
const LOOK_EVERY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(60);
const REST: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// Events a second
    #[arg(long, default_value = "12000", value_parser = clap::value_parser!(u32).range(100..))]
    rate: u32,
    #[arg(long, default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let server = Server::start(&arguments.weir)?;
    server.wait_until_pending(0)?;
    report_rest("idle, before any load", &server)?;
    load::fill(&server, &Workload::history(Kind::Standard, HISTORY_EVENTS, 7), 0..HISTORY_EVENTS)?;

    let (alone, ()) = beside(&server, arguments, |_, _| Ok(()))?;
    let alone = report("acknowledged", alone.iter().map(|it| it.answered - it.due));

    let (sent, seen) =
        beside(&server, arguments, |workload, sending| watch(&server, workload, sending))?;
    report("readable", sent.iter().zip(seen).map(|(sent, seen)| seen - sent.due));

    let (busy, queries) = beside(&server, arguments, |_, sending| {
        let repeat = |sql| {
            let mut count = 0;
            while !sending.thread.is_finished() {
                count += server.sql(sql)?.len();
            }
            anyhow::Ok(count)
        };
        thread::scope(|scope| {
            let threads = HEAVY_QUERIES.map(|sql| scope.spawn(move || repeat(sql)));
            threads
                .into_iter()
                .map(|it| it.join().expect("it does not panic"))
                .sum::<Result<usize>>()
        })
    })?;
    let busy = report("beside heavy queries", busy.iter().map(|it| it.answered - it.due));
    let [median, p99] = [0, 1].map(|at| busy[at].div_duration_f64(alone[at]));
    println!("{:23}{median:.2} and {p99:.2} times, during {queries} queries", "");

    report_rest("idle, afterwards", &server)
}

fn report_rest(name: &str, server: &Server) -> Result<()> {
    sleep(REST);
    let (all, own) = (server.process().memory_bytes()?, server.process().anonymous_bytes()?);
    println!("{name:<23}{} MiB, of which {} MiB are anonymous", all >> 20, own >> 20);
    Ok(())
}

struct Sending<'a> {
    batches: usize,
    thread: ScopedJoinHandle<'a, Result<Vec<Timing>>>,
}

/// Sends events at the configured rate while `work` runs.
fn beside<T>(
    server: &Server,
    arguments: &Arguments,
    work: impl FnOnce(&Workload, &Sending) -> Result<T>,
) -> Result<(Vec<Timing>, T)> {
    let pace = Duration::from_secs(BATCH_EVENTS as u64) / arguments.rate;
    let batches = arguments.rate as usize * arguments.seconds as usize / BATCH_EVENTS;
    let workload = Workload { step: pace, ..Workload::live(Kind::Standard) };
    let (requests, url) = (workload.requests(0..batches)?, &server.url);
    let result = thread::scope(|scope| {
        let thread = scope.spawn(|| load::send_at_pace(url, &requests, pace));
        let sending = Sending { batches, thread };
        let done = work(&workload, &sending)?;
        Ok((sending.thread.join().expect("it does not panic")?, done))
    });
    server.wait_until_pending(0)?;
    server.wait_until_idle()?;
    result
}

/// Returns, for each batch, the time when queries had first returned it and all earlier batches.
fn watch(server: &Server, workload: &Workload, sending: &Sending) -> Result<Vec<Instant>> {
    let (mut seen, mut progress_at) = (Vec::new(), Instant::now());
    while seen.len() < sending.batches {
        sleep(LOOK_EVERY);
        let first = workload.time_of(seen.len());
        let rows = server.sql(&format!(
            "SELECT epoch_us(client_timestamp) AS at FROM events \
             WHERE client_timestamp >= '{first}' GROUP BY 1 HAVING count(*) = {BATCH_EVENTS} ORDER BY 1"
        ))?;
        for row in rows {
            if row["at"].as_i64().context("no time")? == workload.time_of(seen.len()).0 {
                progress_at = Instant::now();
                seen.push(progress_at);
            }
        }
        ensure!(progress_at.elapsed() < PATIENCE, "the batch of {first} cannot be read");
    }
    Ok(seen)
}

fn report(name: &str, times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let [median, p99] = percentiles(times);
    println!("{name:<23}{median:.1?} median, {p99:.1?} p99");
    [median, p99]
}
