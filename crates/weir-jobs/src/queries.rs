//! Runs SQL queries in separate pools. Exports and Weir's internal queries have their own pools, so
//! they use none of the users' slots and can have longer time limits.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use weir_identity::Feeds;
use weir_runtime::long_step;
use weir_store::sql::{Answer, Dialect, Engine, Limits, Note, Queries, Query, Views};

use crate::projects::CurrentProjects;

const TIME: Duration = Duration::from_secs(3_600);
const CONCURRENT: usize = 2;
const DESTINATIONS: usize = 8;
/// The time limit of an export, which may cover all data and have a slow reader.
const EXPORT_TIME: Duration = Duration::from_secs(86_400);
const REBUILD_TIME: Duration = Duration::from_secs(30 * 86_400);
/// How long a query waits for the changes of persons to reach the store.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
const OWN_CATCH_UP_TIME: Duration = Duration::from_secs(120);
const ROWS_AT_ONCE: usize = 20_000;

#[derive(Clone)]
pub struct Sql {
    pub users: Arc<Queries>,
    pub exports: Arc<Queries>,
    /// The exports of read tokens, which must not hold up an admin's.
    pub readers_exports: Arc<Queries>,
    pub dialect: Dialect,
    /// A destination reads persons at its own pace, which must not hold up Weir's other queries.
    destinations: Arc<Queries>,
    own: Arc<Queries>,
    /// For rebuilds and for learning volumes. It does not wait for person updates, which may be what
    /// is broken.
    scans: Arc<Queries>,
    /// For the queries that projects have saved, which have users' limits.
    alerts: Arc<Queries>,
}

pub struct Rows {
    /// Known once [`Self::next`] has returned.
    pub columns: Vec<String>,
    lines: Pin<Box<dyn Stream<Item = Bytes> + Send>>,
    is_whole: bool,
}

impl Sql {
    /// `limits` are those of users' queries. Without `feeds`, no query waits for changes of persons.
    pub fn new(
        engine: Arc<dyn Engine>,
        dialect: Dialect,
        feeds: Option<&Arc<Feeds>>,
        projects: Arc<CurrentProjects>,
        limits: Limits,
    ) -> Self {
        let engine: Arc<dyn Engine> = Arc::new(WithViews { engine, projects });
        let pool = |persons, limits| {
            let (engine, feeds) = (engine.clone(), feeds.cloned());
            Arc::new(Queries::new(Box::new(AfterPersons { engine, feeds, persons }), limits))
        };
        let lasting = |time| Limits { time, concurrent: CONCURRENT, ..limits };
        Self {
            users: pool(Persons::Wanted, limits),
            exports: pool(Persons::Needed, lasting(EXPORT_TIME)),
            readers_exports: pool(Persons::Needed, lasting(EXPORT_TIME)),
            destinations: pool(
                Persons::Needed,
                Limits { concurrent: DESTINATIONS, ..lasting(TIME) },
            ),
            own: pool(Persons::Needed, lasting(TIME)),
            scans: pool(Persons::Unused, lasting(REBUILD_TIME)),
            alerts: pool(Persons::Wanted, lasting(limits.time)),
            dialect,
        }
    }

    /// The same pools, for queries that have a user's SQL in them.
    pub fn in_users_dialect(&self) -> Arc<Self> {
        let dialect = Dialect { has_origin_log: self.dialect.has_origin_log, ..Dialect::POSTGRES };
        Arc::new(Self { dialect, ..self.clone() })
    }

    pub fn run(&self, sql: String, project: Option<&str>) -> Rows {
        self.start(Query { sql, project: project.map(String::from), ..Query::default() })
    }

    /// Runs a query, skipping files known to be damaged. The query that finds the damage fails.
    pub fn run_despite_damage(&self, sql: String, project: &str) -> Rows {
        let project = Some(project.into());
        self.start(Query { sql, project, skips_damage: true, ..Query::default() })
    }

    /// Runs a query on `placed_events`: the events with their topic, partition and offset.
    pub fn run_with_origins(&self, sql: String, project: &str) -> Rows {
        let project = Some(project.into());
        self.start(Query { sql, project, needs_origins: true, ..Query::default() })
    }

    /// Reads `placed_events` without `person_id`, and leaves out damaged parts.
    pub fn run_without_persons(&self, sql: String) -> Rows {
        let query = Query { sql, needs_origins: true, skips_damage: true, ..Query::default() };
        self.start_in(&self.scans, query)
    }

    pub fn run_for_destination(&self, sql: String, project: String) -> Rows {
        let query = Query { sql, project: Some(project), ..Query::default() };
        self.start_in(&self.destinations, query)
    }

    /// Runs a query that a project has saved, with these views in place of its own.
    pub fn run_for_alert(&self, sql: String, project: &str, views: Option<Views>) -> Rows {
        Rows::of(
            &self.alerts,
            Query { sql, project: Some(project.into()), views, ..Query::default() },
        )
    }

    /// Runs a query for a user who waits for it, under users' limits.
    pub fn run_for_user(&self, sql: String, project: &str) -> Rows {
        Rows::of(&self.users, Query { sql, project: Some(project.into()), ..Query::default() })
    }

    fn start(&self, query: Query) -> Rows {
        self.start_in(&self.own, query)
    }

    fn start_in(&self, pool: &Arc<Queries>, query: Query) -> Rows {
        Rows::of(pool, Query { dialect: self.dialect.name, ..query })
    }

    pub fn literal(&self, text: &str) -> String {
        (self.dialect.literal)(text)
    }

    /// SQL that converts a timestamp column to microseconds since the epoch.
    pub fn micros(&self, column: &str) -> String {
        format!("{}({column})", self.dialect.micros)
    }

    pub fn hash(&self, text: &str) -> String {
        format!("{}({text})", self.dialect.hash)
    }

    /// A column of times, rounded down to a multiple of `period`, in microseconds.
    pub fn floor(&self, column: &str, period: Duration) -> String {
        let (time, period) = (self.micros(column), period.as_micros());
        format!("({time} - ({time} % {period} + {period}) % {period})")
    }
}

impl Rows {
    fn of(pool: &Arc<Queries>, query: Query) -> Self {
        Self { columns: Vec::new(), lines: Box::pin(pool.clone().run(query)), is_whole: false }
    }

    /// The next batch of rows, each as a tuple. `None` at the end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>> {
        let (mut rows, _step) = (Vec::new(), long_step(TIME));
        while !self.is_whole && rows.len() < ROWS_AT_ONCE {
            let lines = self.lines.next().await.context("a query's answer was cut short")?;
            for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                if line.starts_with(b"[") {
                    rows.push(serde_json::from_slice(line)?);
                    continue;
                }
                match serde_json::from_slice(line)? {
                    Note::Columns(names) => self.columns = names,
                    Note::Types(_) => {}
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

/// What a query does if the store has not had all changes of persons in time.
#[derive(Clone, Copy, PartialEq)]
enum Persons {
    /// The query runs with a warning.
    Wanted,
    /// The query fails, because a stale result would be saved.
    Needed,
    /// The query does not wait for persons at all.
    Unused,
}

/// Makes a query wait for person updates, or it could see an `$identify` but not the merge.
struct AfterPersons {
    engine: Arc<dyn Engine>,
    feeds: Option<Arc<Feeds>>,
    persons: Persons,
}

#[async_trait]
impl Engine for AfterPersons {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        let (patience, feeds) = match (self.persons, &self.feeds) {
            (Persons::Wanted, Some(feeds)) => (CATCH_UP_TIME.min(limits.time / 2), feeds),
            (Persons::Needed, Some(feeds)) => (OWN_CATCH_UP_TIME, feeds),
            _ => return self.engine.answer(query, limits, answer).await,
        };
        let cause = match tokio::time::timeout(patience, feeds.catch_up()).await {
            Ok(caught_up) => caught_up.err().map(|cause| cause.to_string()),
            Err(_) => Some("the store is still catching up. See `weir status`".into()),
        };
        if let Some(cause) = cause {
            let warning = format!("persons, groups and person_id may be behind: {cause}");
            if self.persons == Persons::Needed {
                return Err(io::Error::other(warning));
            }
            answer.write(&Note::Warning(warning).line()).await?;
        }
        self.engine.answer(query, limits, answer).await
    }
}

/// Gives a query the views of its project, or of the only project.
struct WithViews {
    engine: Arc<dyn Engine>,
    projects: Arc<CurrentProjects>,
}

#[async_trait]
impl Engine for WithViews {
    async fn answer(
        &self,
        mut query: Query,
        limits: Limits,
        answer: &mut Answer,
    ) -> io::Result<()> {
        let projects = self.projects.get();
        let own = || Some(projects.find(query.project.as_deref()).ok()?.policy.views.clone());
        query.views = query.views.take().or_else(own);
        let words = Vec::from_iter(
            query
                .sql
                .split(|it: char| !it.is_alphanumeric() && it != '_')
                .filter(|it| !it.is_empty()),
        );
        let is_read = |view: &&String| {
            words.windows(2).any(|it| it[0].eq_ignore_ascii_case("from") && it[1] == *view)
        };
        for project in projects.all().iter().filter(|_| query.views.is_none()) {
            if let Some(view) = project.policy.views.keys().find(is_read) {
                let warning = format!(
                    "to read the view `{view}`, choose its project, as with --project {}",
                    project.name
                );
                answer.write(&Note::Warning(warning).line()).await?;
            }
        }
        self.engine.answer(query, limits, answer).await
    }
}
