//! A cluster's tables and SQL, beside plain tables in the same ClickHouse.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::clickhouse::ClickHouse;
use crate::queries::questions::{self, TYPED_PERSONS};
use crate::queries::{funnel, geometric_mean, median, speller};
use crate::server::{Server, rows_in};
use crate::workload::{BATCH_EVENTS, Kind, Workload};
use crate::{floor, load};

const SMALL_PROJECT_EVENTS: usize = 10_000;
const ERASED_EVENTS: usize = 35;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure. It takes the addresses of empty services from WEIR_* variables
    weir: PathBuf,
    /// A tenth of them are live, and come after the others have been imported
    #[arg(long, default_value = "10000000", value_parser = clap::value_parser!(u32).range(1_000_000..))]
    events: u32,
    /// How many days the imported events span
    #[arg(long, default_value = "90")]
    days: u32,
    #[command(flatten)]
    clickhouse: ClickHouse,
}

pub fn run(Arguments { weir, events, days, clickhouse }: &Arguments) -> Result<()> {
    let live_events = *events as usize / BATCH_EVENTS / 10 * BATCH_EVENTS;
    let history = Workload::history(Kind::Standard, 9 * live_events, *days);
    let server = ingest(weir, clickhouse, &history, live_events)?;
    questions(&server, clickhouse)?;
    // Weir corrects live events for clock skew, which can change their order.
    let funnel = funnel::measure(&server, Some(clickhouse), "weir.event_rows FINAL");
    bytes_read(&server, clickhouse, &history, *days)?;
    erasure(&server, clickhouse, &history, 9 * live_events).and(funnel)
}

fn ingest(
    weir: &Path,
    clickhouse: &ClickHouse,
    history: &Workload,
    live_events: usize,
) -> Result<Server> {
    let (live, batches) = (Workload::live(Kind::Standard), live_events / BATCH_EVENTS);
    let events = 10.0 * live_events as f64;
    let bulk = clickhouse.cpu_seconds_of(|| {
        clickhouse.fill(history, 9 * batches)?;
        clickhouse.append(&live, batches)
    })?;

    let server = Server::start(weir)?;
    server.wait_until_pending(0)?;
    let imported = clickhouse.cpu_seconds_of(|| {
        load::fill(&server, history, 0..9 * live_events)?;
        wait_for_compaction(clickhouse)
    })?;
    let requests = live.requests(0..batches)?;
    let (floor_before, before) = (floor::measure(&requests)?, server.process().cpu_seconds()?);
    let mut own = 0.0;
    let taken_live = clickhouse.cpu_seconds_of(|| {
        load::send(&server.url, &requests, load::CONNECTIONS)?;
        server.wait_until_pending(0)?;
        server.wait_until_idle()?;
        own = server.process().cpu_seconds()? - before;
        Ok(())
    })?;
    let floor = (floor_before.cpu_seconds + floor::measure(&requests)?.cpu_seconds) / 2.0;

    let rate = |seconds: f64| live_events as f64 / seconds;
    println!("floor           {:.0} events per CPU-second", rate(floor));
    println!("weir            {:.0}, which is {:.2} of the floor", rate(own), floor / own);
    println!("plain table     {:.0} events per CPU-second of ClickHouse's", events / bulk);
    for (name, tenths, seconds) in [
        ("imported", 9.0, imported),
        ("live", 1.0, taken_live),
        ("all", 10.0, imported + taken_live),
    ] {
        let each = seconds / tenths;
        println!("{name:<15} {:.0}, at {:.2} times the CPU", rate(each), 10.0 * each / bulk);
    }
    let stored = parts(clickhouse)?.values().sum::<f64>() / events;
    println!(
        "stored          {stored:.0} B per event, and {:.0} B in the plain table",
        clickhouse.bytes_per_event()?
    );
    Ok(server)
}

fn questions(server: &Server, clickhouse: &ClickHouse) -> Result<()> {
    clickhouse.add_persons(&server.sql(TYPED_PERSONS)?)?;
    let (spelled, mut ratios) = (speller(server)?, Vec::new());
    println!("{:<28}{:>8}{:>10}   (ms, and their ratio)", "", "Weir", "plain");
    for question in &questions::ALL {
        let (ours, rows) = median(|| server.sql(&spelled(question.weir)))?;
        let native = spelled(&question.for_clickhouse(false));
        let (theirs, their_rows) = median(|| rows_in(clickhouse.ask(&native)?.as_bytes()))?;
        // Weir corrects live events for clock skew, which can change their order.
        let sorted = |rows: &[Value]| {
            let mut texts = Vec::from_iter(rows.iter().map(Value::to_string));
            texts.sort();
            texts
        };
        ensure!(
            sorted(&rows) == sorted(&their_rows),
            "{}: {rows:?}, but natively {their_rows:?}",
            question.name
        );
        println!(
            "{:<28}{:>8.0}{:>10.0}{:>8.2}",
            question.name,
            ours * 1e3,
            theirs * 1e3,
            ours / theirs
        );
        ratios.push(ours / theirs);
    }
    println!("{:<46}{:>8.2}", "geometric mean", geometric_mean(&ratios));
    Ok(())
}

fn import(
    server: &Server,
    clickhouse: &ClickHouse,
    project: &str,
    events: &[String],
) -> Result<()> {
    let dir = server.scratch()?;
    let file = dir.path().join("events.ndjson");
    std::fs::write(&file, events.join("\n"))?;
    server.output(&["import", &file.to_string_lossy(), "--project", project])?;
    server.wait_until_pending(0)?;
    wait_for_compaction(clickhouse)
}

/// Until each imported day is one merged part.
fn wait_for_compaction(clickhouse: &ClickHouse) -> Result<()> {
    let sql = "SELECT count() - uniqExact(partition) + countIf(level = 0) FROM system.parts
        WHERE active AND database = 'weir' AND table = 'event_rows' AND NOT endsWith(partition, ',0)')";
    while clickhouse.number(sql)? > 0.0 {
        sleep(Duration::from_secs(2));
    }
    Ok(())
}

fn bytes_read(
    server: &Server,
    clickhouse: &ClickHouse,
    history: &Workload,
    days: u32,
) -> Result<()> {
    let small = Workload::history(Kind::Standard, SMALL_PROJECT_EVENTS, days);
    let events = (0..SMALL_PROJECT_EVENTS / BATCH_EVENTS).flat_map(|it| small.events(it));
    server.output(&["project", "create", "small"])?;
    import(server, clickhouse, "small", &Vec::from_iter(events))?;
    clickhouse.add_table_by_id("weir.event_rows")?;

    let day = |day: u32| {
        weir_core::Timestamp(history.start.0 + i64::from(day) * 86_400_000_000).to_string()[..10]
            .to_owned()
    };
    let of_day = format!(
        "event = 'order placed' AND timestamp >= '{}' AND timestamp < '{}'",
        day(days / 2),
        day(days / 2 + 1)
    );
    let of_user = "project = 'default' AND distinct_id = 'user-20000'";
    for (name, ours, table, theirs) in [
        ("a day of one event", &*format!("project = 'default' AND {of_day}"), "events", &*of_day),
        ("one user", of_user, "events_by_id", of_user),
        ("a small project", "project = 'small'", "events_by_id", "project = 'small'"),
    ] {
        let select = |table, condition| {
            format!("SELECT uuid, timestamp, properties FROM {table} WHERE {condition}")
        };
        let (ours, rows) = clickhouse.bytes_read_by(|| server.sql(&select("events", ours)))?;
        let (theirs, their_rows) = clickhouse
            .bytes_read_by(|| rows_in(clickhouse.ask(&select(table, theirs))?.as_bytes()))?;
        ensure!(rows == their_rows && rows > 0, "{name}: {rows} rows, but natively {their_rows}");
        println!(
            "{name:<20}{ours:>11.0} B read for {rows} rows, {:.2} times the plain table's",
            ours / theirs
        );
    }
    Ok(())
}

/// The size of each part of Weir's table of events, by the hash of its files.
fn parts(clickhouse: &ClickHouse) -> Result<BTreeMap<String, f64>> {
    let sql = "SELECT hash_of_all_files AS name, bytes_on_disk FROM system.parts WHERE active AND database = 'weir' AND table = 'event_rows'";
    let rows = rows_in(clickhouse.ask(sql)?.as_bytes())?;
    rows.iter()
        .map(|it| {
            Ok((it["name"].to_string(), serde_json::from_value(it["bytes_on_disk"].clone())?))
        })
        .collect()
}

/// A part counts as rewritten whole if any of its files differs. A mutation only renames the others.
fn erasure(
    server: &Server,
    clickhouse: &ClickHouse,
    history: &Workload,
    events: usize,
) -> Result<()> {
    let at = history.time_of(events / BATCH_EVENTS / 2);
    let event = |n| {
        json!({"event": "$pageview", "distinct_id": "once", "timestamp": at, "properties": {"n": n}}).to_string()
    };
    import(server, clickhouse, "default", &Vec::from_iter((0..ERASED_EVENTS).map(event)))?;
    let left =
        || clickhouse.number("SELECT count() FROM weir.event_rows WHERE distinct_id = 'once'");
    let (before, had) = (parts(clickhouse)?, left()?);
    server.output(&["person", "erase", "once", "--project", "default", "--yes"])?;
    ensure!(
        [had, left()?] == [ERASED_EVENTS as f64, 0.0],
        "the erasure has not removed the person's rows"
    );
    let rewritten =
        parts(clickhouse)?.into_iter().filter(|it| !before.contains_key(&it.0)).map(|it| it.1);
    println!(
        "erasure         rewrites {:.2}% of the table",
        100.0 * rewritten.sum::<f64>() / before.values().sum::<f64>()
    );
    Ok(())
}
