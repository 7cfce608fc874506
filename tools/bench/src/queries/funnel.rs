//! A funnel of three steps beside ClickHouse's `windowFunnel`, and the view `sessions`.

use anyhow::{Result, ensure};

use super::{median, middle, timed};
use crate::clickhouse::ClickHouse;
use crate::server::{Server, rows_in};

const ROUNDS: usize = 21;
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
    let time = "toUInt64(toUnixTimestamp64Micro(timestamp))";
    let native = format!("windowFunnel(86400000000)({time}, {STEPS})");
    let ask = |clickhouse: &ClickHouse, table| {
        rows_in(clickhouse.ask(&by_steps(&native, table, "distinct_id"))?.as_bytes())
    };
    // In turns, since a host's speed drifts within seconds.
    let (mut own_rounds, mut native_rounds) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        own_rounds.push(timed(|| server.sql(&ours))?);
        native_rounds.extend(clickhouse.map(|it| timed(|| ask(it, "events"))).transpose()?);
    }
    let (ours, rows) = middle(own_rounds);
    println!("{:<28}{:>8.0}", "a funnel of three steps", ours * 1e3);
    if let Some(clickhouse) = clickhouse {
        let (theirs, _) = middle(native_rounds);
        println!("{:<28}{:>8.0}{:>8.2}", "the same by windowFunnel", theirs * 1e3, ours / theirs);
        let native_rows = ask(clickhouse, same_times)?;
        ensure!(native_rows == rows, "{rows:?}, but natively {native_rows:?}");
    }
    let (seconds, _) = median(|| server.sql(SESSIONS))?;
    println!("{:<28}{:>8.0}", "all sessions", seconds * 1e3);
    Ok(())
}
