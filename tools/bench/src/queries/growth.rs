//! The same questions on one server, first with a twentieth of the events and then with all.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{DAYS, median, questions, speller};
use crate::load;
use crate::server::Server;
use crate::workload::{Kind, Workload};

const FACTOR: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    #[arg(long, default_value = "200000000", value_parser = clap::value_parser!(u32).range(20_000_000..))]
    events: u32,
}

pub fn run(Arguments { weir, events }: &Arguments) -> Result<()> {
    let (many, few) = (*events as usize, *events as usize / FACTOR);
    let (history, server) = (Workload::history(Kind::Standard, many, DAYS), Server::start(weir)?);
    let mut times = Vec::new();
    for events in [0..few, few..many] {
        load::fill(&server, &history, events.clone())?;
        println!("{} events are stored", events.end);
        let (spelled, counted) =
            (speller(&server)?, server.sql("SELECT count(*) AS n FROM events")?);
        anyhow::ensure!(counted[0]["n"] == events.end, "`events` has {} rows", counted[0]["n"]);
        let time = |it: &questions::Question| {
            let ask = || server.sql(&spelled(it.weir)).context(it.name);
            // A slow question is timed once, so it must not be the run that fills the page cache.
            ask()?;
            Ok(median(ask)?.0)
        };
        times.push(questions::ALL.iter().map(time).collect::<Result<Vec<_>>>()?);
    }
    println!("{:<28}{few:>12}{many:>12}   (ms, and the ratio for {FACTOR} times the rows)", "");
    for ((question, few), many) in questions::ALL.iter().zip(&times[0]).zip(&times[1]) {
        println!("{:<28}{:>12.0}{:>12.0}{:>8.1}", question.name, few * 1e3, many * 1e3, many / few);
    }
    let [rows, receipts] = server.stored_bytes()?.map(|it| it as f64 / many as f64);
    println!("stored: {rows:.1} B per event, and {receipts:.1} B of receipt");
    println!("the server's peak memory: {} MiB", server.process().peak_memory_bytes()? >> 20);
    Ok(())
}
