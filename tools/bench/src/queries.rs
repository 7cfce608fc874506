//! Four common questions, put to Weir and to ClickHouse, which must give the same answers.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::clickhouse::ClickHouse;
use crate::load;
use crate::server::{Server, rows_in};
use crate::workload::{BATCH_EVENTS, Kind, Workload};

const DAYS: u32 = 30;
const ROUNDS: usize = 5;
/// Each query's name, its SQL for Weir, and its SQL for ClickHouse. No anonymous id has events
/// here, so ClickHouse gets the same answer by counting ids as Weir does by resolving persons.
const QUESTIONS: [[&str; 3]; 4] = [
    [
        "daily counts",
        "SELECT count(*) AS n FROM events GROUP BY date_trunc('day', timestamp) ORDER BY n",
        "SELECT count(*) AS n FROM events GROUP BY toDate(timestamp) ORDER BY n",
    ],
    [
        "distinct persons",
        "SELECT count(DISTINCT person_id) AS n FROM events",
        "SELECT uniqExact(distinct_id) AS n FROM events",
    ],
    [
        "a property filter",
        "SELECT count(*) AS n FROM events WHERE properties ->> 'utm_source' = 'mail'",
        "SELECT count(*) AS n FROM events WHERE JSONExtractString(properties, 'utm_source') = 'mail'",
    ],
    [
        "one user's history",
        "SELECT uuid, event, length(properties) > 2 AS has_properties FROM events \
         WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
        "SELECT toString(uuid) AS uuid, event, toBool(lengthUTF8(properties) > 2) AS has_properties \
         FROM events WHERE distinct_id = 'user-20000' ORDER BY timestamp, uuid",
    ],
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    #[arg(long, default_value = "10000000", value_parser = clap::value_parser!(u32).range(100..))]
    events: u32,
    #[command(flatten)]
    clickhouse: ClickHouse,
}

pub fn run(Arguments { weir, events, clickhouse }: &Arguments) -> Result<()> {
    let events = *events as usize;
    let (server, history) = (Server::start(weir)?, Workload::history(Kind::Standard, events, DAYS));
    load::fill(&server, &history, 0..events)?;
    clickhouse.fill(&history, events / BATCH_EVENTS)?;
    for [name, ours, theirs] in QUESTIONS {
        let (our_time, our_rows) = median(|| server.sql(ours))?;
        let (their_time, their_rows) = median(|| rows_in(clickhouse.ask(theirs)?.as_bytes()))?;
        ensure!(our_rows == their_rows, "{name}: {our_rows:?}, but in ClickHouse {their_rows:?}");
        let times = our_time.div_duration_f64(their_time);
        println!("{name:<20}{our_time:.0?}, {times:.1} times ClickHouse's {their_time:.0?}");
    }
    Ok(())
}

fn median(ask: impl Fn() -> Result<Vec<Value>>) -> Result<(Duration, Vec<Value>)> {
    let timed = |_| {
        let started = Instant::now();
        ask().map(|rows| (started.elapsed(), rows))
    };
    let mut rounds = (0..ROUNDS).map(timed).collect::<Result<Vec<_>>>()?;
    rounds.sort_by_key(|(time, _)| *time);
    Ok(rounds.swap_remove(ROUNDS / 2))
}
