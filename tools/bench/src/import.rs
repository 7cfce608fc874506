//! Whether an import's time grows with its rows and its memory does not, while live events stay fresh.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::load;
use crate::process::Process;
use crate::server::Server;
use crate::workload::KEY;

const YEAR_SECONDS: u64 = 365 * 86_400;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// Rows in the shorter file
    #[arg(long, default_value = "1000000")]
    rows: u64,
    /// Put the rows in random time order, which is the worst case for deduplication
    #[arg(long)]
    shuffled: bool,
}

struct Run {
    time: Duration,
    /// Peak memory of the command and of the server.
    peak_bytes: [u64; 2],
    /// The time from sending each live event until a query returns it, sorted.
    freshness: Vec<Duration>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (short, long) =
        (generate(arguments, arguments.rows)?, generate(arguments, 10 * arguments.rows)?);
    let mut base = None;
    for (file, rows) in [(&short, arguments.rows), (&long, 10 * arguments.rows)] {
        let Run { time, peak_bytes, freshness } = measure(&arguments.weir, file.path(), rows)?;
        let (base_time, base_bytes) = *base.get_or_insert((time, peak_bytes));
        println!("{rows} rows: {time:.1?} ({:.1} times)", time.div_duration_f64(base_time));
        for ((who, bytes), base) in ["command", "server"].iter().zip(peak_bytes).zip(base_bytes) {
            println!(
                "  {who}'s peak memory: {} MiB ({:.2} times)",
                bytes >> 20,
                bytes as f64 / base as f64
            );
        }
        let (median, worst) = (freshness[freshness.len() / 2], freshness[freshness.len() - 1]);
        println!(
            "  {} live events readable after {median:.2?} at the median, {worst:.2?} at worst",
            freshness.len()
        );
    }
    interrupt(&arguments.weir, long.path(), 10 * arguments.rows)
}

/// Writes a CSV file of events, in which one row in a hundred is a duplicate.
fn generate(arguments: &Arguments, rows: u64) -> Result<NamedTempFile> {
    let file =
        NamedTempFile::new_in(arguments.weir.parent().context("the program has no directory")?)?;
    let (mut out, mut random, mut row) =
        (BufWriter::new(&file), fastrand::Rng::with_seed(rows), String::new());
    writeln!(out, "event,distinct_id,timestamp,path,total,country")?;
    for number in 0..rows {
        if number % 100 != 99 {
            let second = if arguments.shuffled {
                random.u64(..YEAR_SECONDS)
            } else {
                number * YEAR_SECONDS / rows
            };
            let (name, country) = (
                ["seen", "clicked", "paid"][random.usize(..3)],
                ["DE", "US", "JP"][random.usize(..3)],
            );
            let (user, page, cents) =
                (random.u32(..1_000_000), random.u32(..50_000), random.u32(..100));
            row = format!(
                "{name},user-{user},{},/product/{page},{}.{cents:02},{country}",
                1_700_000_000 + second,
                page % 300
            );
        }
        writeln!(out, "{row}")?;
    }
    out.into_inner().map_err(|error| error.into_error())?;
    Ok(file)
}

fn measure(program: &Path, file: &Path, rows: u64) -> Result<Run> {
    let (server, started) = (Server::start(program)?, Instant::now());
    let mut import = server.prepare(&["import"]).arg(file).stdout(Stdio::null()).spawn()?;
    let (mut freshness, (time, command_bytes)) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = 0;
            while import.try_wait()?.is_none() {
                // Sample while the command runs, since its memory cannot be read once it has exited.
                peak = Process(import.id()).peak_memory_bytes().unwrap_or(peak);
                sleep(Duration::from_millis(20));
            }
            ensure!(import.wait()?.success(), "the import has failed");
            Ok((started.elapsed(), peak))
        });
        let mut freshness = Vec::new();
        while !watcher.is_finished() {
            freshness.push(time_a_live_event(&server, freshness.len())?);
            sleep(Duration::from_secs(1));
        }
        anyhow::Ok((freshness, watcher.join().expect("it does not panic")?))
    })?;
    freshness.sort();
    check_rows(&server, rows)?;
    Ok(Run { time, peak_bytes: [command_bytes, server.process().peak_memory_bytes()?], freshness })
}

fn time_a_live_event(server: &Server, earlier: usize) -> Result<Duration> {
    let (agent, sent) = (load::agent(), Instant::now());
    let event = serde_json::json!({"api_key": KEY, "event": "live", "distinct_id": "u"});
    let status = agent.post(format!("{}/capture/", server.url)).send_json(event)?.status();
    ensure!(status.is_success(), "a live event has got {status}");
    let sql = "SELECT count(*) AS n FROM events WHERE key_name = 'default'";
    while server.sql(sql)?[0]["n"] == earlier {
        sleep(Duration::from_millis(200));
    }
    Ok(sent.elapsed())
}

fn interrupt(program: &Path, file: &Path, rows: u64) -> Result<()> {
    let server = Server::start(program)?;
    let mut import = server.prepare(&["import"]).arg(file).spawn()?;
    while server.ask(&["status", "--json"])?["accounting"]["accepted"].as_u64() < Some(rows / 2) {
        ensure!(import.try_wait()?.is_none(), "the import has ended early");
        sleep(Duration::from_millis(200));
    }
    import.kill().and_then(|()| import.wait())?;
    ensure!(server.prepare(&["import"]).arg(file).status()?.success(), "the rerun has failed");
    check_rows(&server, rows)?;
    println!("Killed halfway and run again, it has stored each row once.");
    Ok(())
}

fn check_rows(server: &Server, rows: u64) -> Result<()> {
    let found =
        server.sql("SELECT count(*) AS n FROM events WHERE event <> 'live'")?[0]["n"].take();
    ensure!(found == rows, "{found} of {rows} rows are stored");
    Ok(())
}
