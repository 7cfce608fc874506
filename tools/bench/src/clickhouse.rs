//! The baseline: the same events inserted straight into one plain ClickHouse table.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::Value;

use crate::load::{self, CONNECTIONS};
use crate::process::Process;
use crate::workload::{BATCH_EVENTS, Workload};

/// Batches per bulk insert, which makes 50,000 rows.
const BULK_BATCHES: usize = 500;
/// The most batches to insert one request at a time. That is slow, so this many is enough.
const MAX_BATCHES: usize = 5_000;
/// The baseline table, sorted as PostHog sorts its events.
const TABLE: &str = "CREATE OR REPLACE TABLE events (
        uuid UUID,
        event LowCardinality(String),
        distinct_id String CODEC(ZSTD(1)),
        timestamp DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
        properties String CODEC(ZSTD(1))
    ) ENGINE = MergeTree
    ORDER BY (toDate(timestamp), event, cityHash64(distinct_id))
    SETTINGS fsync_after_insert = 1, fsync_part_directory = 1";

#[derive(clap::Args)]
pub struct ClickHouse {
    /// A ClickHouse to compare with. Its tables `events`, `json_events` and `persons` are replaced
    #[arg(long = "clickhouse", value_name = "URL", required = false, requires = "pid_file")]
    url: String,
    #[arg(long = "clickhouse-pid-file", value_name = "FILE", required = false)]
    pid_file: PathBuf,
}

pub struct Costs {
    /// Events per CPU-second, with one insert request per batch.
    pub in_requests: f64,
    pub in_bulk: f64,
    pub bytes_per_event: f64,
}

impl ClickHouse {
    pub fn measure(&self, workload: &Workload, batches: usize) -> Result<Costs> {
        let (rows, process) = (workload.rows(0..batches)?, Process::in_file(&self.pid_file)?);
        let rate = |batches: usize, insert: &dyn Fn() -> Result<()>| {
            self.ask(TABLE)?;
            process.wait_until_idle()?;
            let before = process.cpu_seconds()?;
            insert()?;
            process.wait_until_idle()?;
            let (spent, events) = (process.cpu_seconds()? - before, batches * BATCH_EVENTS);
            let found = self.number("SELECT count() FROM events")?;
            ensure!(found == events as f64, "ClickHouse has {found} of {events} events");
            Ok(found / spent)
        };
        let few = &rows[..batches.min(MAX_BATCHES)];
        let in_requests = rate(few.len(), &|| self.insert(few, true))?;
        let in_bulk = rate(batches, &|| self.insert_in_bulk(&rows))?;
        Ok(Costs { in_requests, in_bulk, bytes_per_event: self.bytes_per_event()? })
    }

    pub fn bytes_per_event(&self) -> Result<f64> {
        self.number(
            "SELECT sum(bytes_on_disk) / sum(rows) FROM system.parts \
             WHERE active AND table = 'events' AND database = currentDatabase()",
        )
    }

    /// Adds the table `persons` with these rows, and `json_events`: `events` with the `JSON` type.
    pub fn derive_tables(&self, persons: &[Value]) -> Result<()> {
        self.ask(
            &TABLE.replace("events", "json_events").replace("properties String", "properties JSON"),
        )?;
        self.ask("INSERT INTO json_events SELECT * FROM events SETTINGS min_insert_block_size_rows = 100000")?;
        self.ask("CREATE OR REPLACE TABLE persons (distinct_id String, plan String) ORDER BY distinct_id")?;
        let rows = String::from_iter(persons.iter().map(|row| format!("{row}\n")));
        self.ask(&format!("INSERT INTO persons FORMAT JSONEachRow {rows}"))?;
        Process::in_file(&self.pid_file)?.wait_until_idle()
    }

    pub fn fill(&self, workload: &Workload, batches: usize) -> Result<()> {
        self.ask(TABLE)?;
        for first in (0..batches).step_by(BULK_BATCHES) {
            self.insert_in_bulk(&workload.rows(first..batches.min(first + BULK_BATCHES))?)?;
        }
        Process::in_file(&self.pid_file)?.wait_until_idle()
    }

    /// Runs a SQL statement, and returns one line of JSON for each row.
    pub fn ask(&self, sql: &str) -> Result<String> {
        let request = (load::agent().post(&self.url))
            .query("default_format", "JSONEachRow")
            .query("output_format_json_quote_64bit_integers", "0")
            // Disable the cache, or a repeated filter would be answered from the last run.
            .query("use_query_condition_cache", "0");
        let mut response = request.send(sql)?;
        let text = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "ClickHouse says: {text}");
        Ok(text)
    }

    fn number(&self, sql: &str) -> Result<f64> {
        let row: Value = serde_json::from_str(&self.ask(sql)?)?;
        let first = row.as_object().and_then(|row| row.values().next()?.as_f64());
        first.with_context(|| format!("{sql} gave {row}"))
    }

    fn insert_in_bulk(&self, rows: &[Bytes]) -> Result<()> {
        rows.chunks(BULK_BATCHES).try_for_each(|rows| self.insert(&[rows.concat().into()], false))
    }

    fn insert(&self, bodies: &[Bytes], is_async: bool) -> Result<()> {
        let url = format!(
            "{}/?query=INSERT+INTO+events+FORMAT+JSONEachRow&date_time_input_format=best_effort\
             &async_insert={}&wait_for_async_insert=1",
            self.url.trim_end_matches('/'),
            u8::from(is_async)
        );
        let post = |client: &_, gzip: &Bytes| load::post_gzip(client, &url, gzip.clone());
        load::in_parallel(bodies, CONNECTIONS, None, post).map(drop)
    }
}
