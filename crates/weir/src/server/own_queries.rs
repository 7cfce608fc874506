//! The queries that Weir runs for itself. They take no turn from users, and may take long.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use weir_store::sql::{Limits, Note, Queries, Query};
use weir_store_clickhouse::ClickHouseSql;

use super::queries::Sources;

const TIME: Duration = Duration::from_secs(3_600);
const CONCURRENT: usize = 2;
const ROWS_AT_ONCE: usize = 20_000;

pub struct OwnQueries {
    queries: Arc<Queries>,
    /// ClickHouse without the wait for persons, which a rebuild of those would never get past.
    ungated: Arc<Queries>,
    is_clickhouse: bool,
}

pub struct Rows {
    lines: Pin<Box<dyn Stream<Item = Bytes> + Send>>,
    is_whole: bool,
}

impl OwnQueries {
    pub fn open(sources @ Sources { config, .. }: Sources) -> Result<Self> {
        let limits = Limits { time: TIME, concurrent: CONCURRENT, ..config.query.limits() };
        let queries = Arc::new(super::queries::open(sources, limits, true)?);
        let ungated = match config.uses_clickhouse() {
            true => {
                let engine = ClickHouseSql::new(&config.clickhouse_options())?;
                Arc::new(Queries::new(Box::new(engine), limits))
            }
            false => queries.clone(),
        };
        Ok(Self { queries, ungated, is_clickhouse: config.uses_clickhouse() })
    }

    pub fn run(&self, sql: String, project: Option<&str>) -> Rows {
        self.start(Query { sql, project: project.map(String::from), ..Query::default() })
    }

    /// Leaves out the parts that are known to be damaged. The first query to meet one still fails.
    pub fn run_despite_damage(&self, sql: String, project: &str) -> Rows {
        let project = Some(project.into());
        self.start(Query { sql, project, skips_damage: true, ..Query::default() })
    }

    /// Of one that reads `placed_events`.
    pub fn run_with_origins(&self, sql: String, project: &str) -> Rows {
        let project = Some(project.into());
        self.start(Query { sql, project, needs_origins: true, ..Query::default() })
    }

    /// Of one on ClickHouse that needs no person.
    pub fn run_without_persons(&self, sql: String) -> Rows {
        let query = Query { sql, ..Query::default() };
        Rows { lines: Box::pin(self.ungated.clone().run(query)), is_whole: false }
    }

    fn start(&self, query: Query) -> Rows {
        Rows { lines: Box::pin(self.queries.clone().run(query)), is_whole: false }
    }

    /// A string, in the store's dialect.
    pub fn literal(&self, text: &str) -> String {
        match self.is_clickhouse {
            true => weir_store_clickhouse::literal(text),
            false => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// A column of times as a number, in the store's dialect.
    pub fn micros(&self, column: &str) -> String {
        match self.is_clickhouse {
            true => format!("toUnixTimestamp64Micro({column})"),
            false => format!("epoch_us({column})"),
        }
    }

    /// Of a text, and likewise.
    pub fn hash(&self, text: &str) -> String {
        format!("{}({text})", if self.is_clickhouse { "xxHash32" } else { "weir_hash" })
    }

    /// Likewise the start of its period.
    pub fn floor(&self, column: &str, period: Duration) -> String {
        let (time, period) = (self.micros(column), period.as_micros());
        format!("({time} - ({time} % {period} + {period}) % {period})")
    }
}

impl Rows {
    /// Some more, each as a tuple. `None` at the end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>> {
        let mut rows = Vec::new();
        while !self.is_whole && rows.len() < ROWS_AT_ONCE {
            let lines = self.lines.next().await.context("a query's answer was cut short")?;
            for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                if line.starts_with(b"[") {
                    rows.push(serde_json::from_slice(line)?);
                    continue;
                }
                match serde_json::from_slice(line)? {
                    Note::Columns(_) | Note::Types(_) => {}
                    Note::Warning(warning) => {
                        tracing::warn!(warning, "a query of Weir's own has a warning")
                    }
                    Note::Rows(_) => self.is_whole = true,
                    Note::Error(message) => bail!(message),
                }
            }
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
