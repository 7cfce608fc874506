//! Common questions, put to Weir, ClickHouse and DuckDB, which must all give the same answers.

pub mod funnel;
pub mod growth;
pub mod questions;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::questions::{Question, TYPED_EVENTS, TYPED_PERSONS};
use crate::clickhouse::ClickHouse;
use crate::load;
use crate::server::{Server, rows_in};
use crate::workload::{BATCH_EVENTS, Kind, Workload};

const DAYS: u32 = 30;
const ROUNDS: usize = 5;
/// A slow query gets no further round after this.
const ENOUGH_TIME: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    #[arg(long, default_value = "10000000", value_parser = clap::value_parser!(u32).range(1_000_000..))]
    events: u32,
    #[command(flatten)]
    clickhouse: Option<ClickHouse>,
    /// A Python that has the package `duckdb`, to compare with
    #[arg(long, value_name = "PYTHON")]
    duckdb: Option<PathBuf>,
    /// Another `weir` program to compare with
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
}

/// The seconds that a query took, and its rows.
pub type Timed = (f64, Vec<Value>);
type Ask<'a> = Box<dyn Fn(&Question) -> Result<Timed> + 'a>;

pub fn run(Arguments { weir, events, clickhouse, duckdb, baseline }: &Arguments) -> Result<()> {
    let events = *events as usize;
    let history = Workload::history(Kind::Standard, events, DAYS);
    let filled = |program: &Path| {
        let server = Server::start(program)?;
        load::fill(&server, &history, 0..events).map(|()| server)
    };
    let (server, baseline) = (filled(weir)?, baseline.as_deref().map(filled).transpose()?);
    let spelled = &speller(&server)?;

    let (typed, mut rivals) = (server.scratch()?, Vec::<(_, Ask)>::new());
    if let Some(baseline) = &baseline {
        rivals.push(("baseline", Box::new(|it| median(|| baseline.sql(&spelled(it.weir))))));
    }
    if let Some(clickhouse) = clickhouse {
        clickhouse.fill(&history, events / BATCH_EVENTS)?;
        clickhouse.add_json_table()?;
        clickhouse.add_persons(&server.sql(TYPED_PERSONS)?)?;
        for (name, is_json) in [("CH text", false), ("CH JSON", true)] {
            let ask = move |it: &Question| {
                rows_in(clickhouse.ask(&spelled(&it.for_clickhouse(is_json)))?.as_bytes())
            };
            rivals.push((name, Box::new(move |it| median(|| ask(it)))));
        }
    }
    if let Some(python) = duckdb {
        for (file, sql) in [("events.parquet", TYPED_EVENTS), ("persons.parquet", TYPED_PERSONS)] {
            server.output(&[
                "export",
                &typed.path().join(file).to_string_lossy(),
                "--query",
                sql,
            ])?;
        }
        rivals
            .push(("DuckDB", Box::new(|it| ask_duckdb(python, typed.path(), &spelled(it.duckdb)))));
    }

    let names = String::from_iter(rivals.iter().map(|it| format!("{:>18}", it.0)));
    println!("{:<28}{:>8}{names}   (ms, and Weir's time divided by it)", "", "Weir");
    let mut ratios = vec![Vec::new(); rivals.len()];
    for question in &questions::ALL {
        let (ours, rows) = median(|| server.sql(&spelled(question.weir)))?;
        let mut line = format!("{:<28}{:>8.0}", question.name, ours * 1e3);
        for ((rival, ask), ratios) in rivals.iter().zip(&mut ratios) {
            let (theirs, their_rows) = match ask(question) {
                // An earlier build may run out of memory.
                Err(error) if *rival == "baseline" && !question.names_a_property => {
                    eprintln!("baseline: {}: {error}", question.name);
                    (f64::NAN, rows.clone())
                }
                answer => answer.with_context(|| format!("{rival}: {}", question.name))?,
            };
            ensure!(
                rows == their_rows,
                "{}: {rows:?}, but in {rival} {their_rows:?}",
                question.name
            );
            line += &format!("{:>10.0} {:>7.3}", theirs * 1e3, ours / theirs);
            ratios.extend(question.names_a_property.then_some(ours / theirs));
        }
        println!("{line}");
    }
    let means = String::from_iter(ratios.iter().map(|it| format!("{:>18.3}", geometric_mean(it))));
    println!("{:<36}{means}", "geometric mean, with a property");
    println!("{:<28}{:>8.0}", "SELECT 1", median(|| server.sql("SELECT 1"))?.0 * 1e3);
    let [rows, receipts] = server.stored_bytes()?.map(|it| it as f64 / events as f64);
    println!("stored: {rows:.1} B per event, and {receipts:.1} B of receipt");
    if let Some(clickhouse) = clickhouse {
        println!("stored in CH text: {:.1} B per event", clickhouse.bytes_per_event()?);
    }
    funnel::measure(&server, clickhouse.as_ref(), "events")
}

pub fn geometric_mean(all: &[f64]) -> f64 {
    all.iter().product::<f64>().powf(1.0 / all.len() as f64)
}

/// Returns a function that puts an order and a person of this server into a question.
pub fn speller(server: &Server) -> Result<impl Fn(&str) -> String + use<>> {
    let first = |value| {
        server.text(&format!("SELECT min({value}) FROM events WHERE distinct_id = 'user-20000'"))
    };
    let (order, person) = (first("properties->>'order_id'")?, first("person_id")?);
    Ok(move |sql: &str| sql.replace("{order}", &order).replace("{person}", &person))
}

pub fn median(ask: impl Fn() -> Result<Vec<Value>>) -> Result<Timed> {
    let (mut rounds, began) = (Vec::new(), Instant::now());
    while rounds.len() < ROUNDS && began.elapsed() < ENOUGH_TIME {
        rounds.push(timed(&ask)?);
    }
    Ok(middle(rounds))
}

fn timed(ask: impl Fn() -> Result<Vec<Value>>) -> Result<Timed> {
    let started = Instant::now();
    ask().map(|rows| (started.elapsed().as_secs_f64(), rows))
}

fn middle(mut rounds: Vec<Timed>) -> Timed {
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    rounds.swap_remove((rounds.len() - 1) / 2)
}

fn ask_duckdb(python: &Path, dir: &Path, sql: &str) -> Result<Timed> {
    let mut command = Command::new(python);
    command.args(["-c", include_str!("duckdb_times.py")]).arg(dir).args([&ROUNDS.to_string(), sql]);
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rounds = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(middle(rounds.collect::<Result<_, _>>()?))
}
