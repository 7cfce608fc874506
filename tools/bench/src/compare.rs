//! Compares the CPU cost of two builds that run at the same time, on the same requests. A host's
//! speed drifts by more than most features cost, and this way the drift reaches both alike.

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, anyhow};

use crate::load;
use crate::server::Server;
use crate::workload::{BATCH_EVENTS, Kind, Workload};

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// The other `weir` program. The same one shows the noise
    #[arg(long, value_name = "PROGRAM")]
    baseline: PathBuf,
    #[arg(long, default_value = "standard")]
    workload: Kind,
    #[arg(long, default_value = "10000000")]
    events: usize,
}

pub fn run(Arguments { weir, baseline, workload, events }: Arguments) -> Result<()> {
    let servers = [Server::start(&weir)?, Server::start(&baseline)?];
    let (batches, workload) = (events.div_ceil(BATCH_EVENTS).max(1), Workload::live(workload));
    let on_both = |work: &(dyn Fn(&Server) -> Result<()> + Sync)| {
        thread::scope(|scope| {
            let threads = servers.each_ref().map(|it| scope.spawn(move || work(it)));
            threads.into_iter().try_for_each(|it| it.join().map_err(|_| anyhow!("a panic"))?)
        })
    };
    on_both(&|it| it.wait_until_pending(0))?;
    for first in (0..batches).step_by(load::PIECE_BATCHES) {
        let requests = workload.requests(first..batches.min(first + load::PIECE_BATCHES))?;
        on_both(&|it| load::send(&it.url, &requests, load::CONNECTIONS).map(drop))?;
        on_both(&|it| it.wait_until_pending(0))?;
    }
    on_both(&Server::wait_until_idle)?;

    let [ours, theirs] = servers.each_ref().map(|it| it.process().cpu_seconds());
    let ([ours, theirs], events) = ([ours?, theirs?], batches * BATCH_EVENTS);
    on_both(&|it| it.expect_rows("events", events))?;
    for (name, seconds, server) in [("weir", ours, &servers[0]), ("baseline", theirs, &servers[1])]
    {
        let (rate, bytes) = (events as f64 / seconds, server.stored_bytes()?[0] / events as u64);
        println!("{name:<15} {rate:.0} events per CPU-second, {bytes} B stored per event");
    }
    println!("weir / baseline {:.3}", theirs / ours);
    Ok(())
}
