//! A funnel of three steps beside ClickHouse's `windowFunnel`, and the view `sessions`.

use anyhow::{Result, ensure};

use super::median;
use crate::clickhouse::ClickHouse;
use crate::server::{Server, rows_in};

const STEPS: &str = "event = '$pageview', event = '$autocapture', event = 'order placed'";
const IS_STEP: &str = "event IN ('$pageview', '$autocapture', 'order placed')";
const SESSIONS: &str =
    "SELECT count(*), sum(events), count(*) FILTER (WHERE is_bounce) FROM sessions";

/// `same_times` is a table of ClickHouse's whose events have the times that Weir has given them.
pub fn measure(server: &Server, clickhouse: Option<&ClickHouse>, same_times: &str) -> Result<()> {
    let by_steps = |funnel: &str, table: &str, person: &str| {
        format!(
            "SELECT steps, count(*) AS n FROM (SELECT {funnel} AS steps FROM {table} \
             WHERE {IS_STEP} GROUP BY {person}) AS persons GROUP BY 1 ORDER BY 1"
        )
    };
    let funnel = format!("window_funnel(86400, timestamp, {STEPS})");
    let ours = by_steps(&funnel, "events", "person_id");
    let (ours, rows) = median(|| server.sql(&ours))?;
    println!("{:<28}{:>8.0}", "a funnel of three steps", ours * 1e3);
    let mut native_rows = None;
    if let Some(clickhouse) = clickhouse {
        let time = "toUInt64(toUnixTimestamp64Micro(timestamp))";
        let funnel = format!("windowFunnel(86400000000)({time}, {STEPS})");
        let ask =
            |table| rows_in(clickhouse.ask(&by_steps(&funnel, table, "distinct_id"))?.as_bytes());
        let (theirs, _) = median(|| ask("events"))?;
        println!("{:<28}{:>8.0}{:>8.2}", "the same by windowFunnel", theirs * 1e3, ours / theirs);
        native_rows = Some(ask(same_times)?);
    }
    // Its memory grows with the events, so running out of it is a result.
    match median(|| server.sql(SESSIONS)) {
        Ok((seconds, _)) => println!("{:<28}{:>8.0}", "all sessions", seconds * 1e3),
        Err(error) if format!("{error:#}").contains("query.max_memory") => {
            println!("{:<28}over query.max_memory", "all sessions")
        }
        Err(error) => return Err(error),
    }
    ensure!(
        native_rows.as_ref().is_none_or(|it| *it == rows),
        "{rows:?}, but natively {native_rows:?}"
    );
    Ok(())
}
