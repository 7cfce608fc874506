//! The routes behind `weir import`, `weir export` and `weir backup`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use futures::StreamExt;
use tokio::time::timeout;
use weir_api_types::*;
use weir_capture::AccessRole::{Admin, Analyst};
use weir_capture::Capture;
use weir_capture::ImportReport;
use weir_core::erasure::Filter;
use weir_core::{Clock, SystemClock, tables};
use weir_jobs::backup::Backups;
use weir_jobs::backup::say;
use weir_jobs::disk::DiskBudget;
use weir_jobs::imports::Imports;
use weir_jobs::projects::{CurrentProjects, ProjectBook};
use weir_jobs::queries::Sql;
use weir_jobs::windows::WindowCloser;
use weir_store::feed::{self, Span};
use weir_store::sql;
use weir_watch::DISK_ALERT_PERCENT;
use weir_watch::Watch;

use crate::access::{Caller, Guard};
use crate::error::Error;
use crate::extract::Use;
use crate::sql::answer_with;

pub const PLAN_PATH: &str = "/api/export/plan";
pub const ROWS_PATH: &str = "/api/export/rows";

/// How long a finished import waits for its events to be counted. The client times out at 60 s.
const WAIT_FOR_COUNTS: Duration = Duration::from_secs(30);

/// The id of this node's log. An export cursor records it, as offsets are valid in only one log.
#[derive(Clone)]
pub struct LogId(pub String);

pub async fn import(
    capture: Use<Capture>,
    disk: Use<DiskBudget>,
    imports: Use<Imports>,
    projects: Use<ProjectBook>,
    (Extension(caller), Extension(guard)): (Extension<Caller>, Extension<Arc<Guard>>),
    Query(query): Query<ImportQuery>,
    body: Body,
) -> Result<Json<ImportReport>, Error> {
    let ImportPiece { project, piece, bookmark } = serde_json::from_str(&query.piece)?;
    let project = match admit(&projects, &imports, &disk, project, piece.is_dry_run).await {
        Ok(project) => project,
        Err(error) => {
            // Drain the body, or a client still sending would see a broken pipe, not the error.
            body.into_data_stream().take_while(|it| std::future::ready(it.is_ok())).count().await;
            return Err(error);
        }
    };
    if !piece.is_dry_run {
        guard.record(&caller.name, "import", Some(&project), "").await?;
    }
    let (report, sign_ins) =
        capture.import(&project, &piece, body).await.map_err(Error::of_refusal)?;
    imports.link_sign_ins(&project, sign_ins).await?;
    if let Some(bookmark) = bookmark {
        imports.bookmarks.remember(Bookmark {
            rejected: bookmark.rejected + report.rejections.len() as u64,
            ..bookmark
        })?;
    }
    Ok(Json(report))
}

/// Returns the project's name, or a 503 if the backlog or the disk is too full to import more.
async fn admit(
    projects: &ProjectBook,
    imports: &Imports,
    disk: &DiskBudget,
    project: Option<String>,
    is_dry_run: bool,
) -> Result<String, Error> {
    let project = projects.name_of(project.as_deref())?;
    if is_dry_run {
        return Ok(project);
    }
    let unavailable = |message| Error(StatusCode::SERVICE_UNAVAILABLE, message);
    let backlog = imports.backlog().await.map_err(|error| unavailable(format!("{error:#}")))?;
    backlog.map_or(Ok(()), |message| Err(unavailable(message)))?;
    if disk.free_bytes_for_imports() == Some(0) {
        return Err(unavailable(format!(
            "the data directory has {DISK_ALERT_PERCENT}% of what the disk or disk.max_size lets it \
             hold, and the rest is kept for live events"
        )));
    }
    Ok(project)
}

pub async fn import_state(
    disk: Use<DiskBudget>,
    imports: Use<Imports>,
    windows: Use<WindowCloser>,
    Json(request): Json<BookmarkRequest>,
) -> Result<Json<ImportState>, Error> {
    let mut is_counted = false;
    if request.forgets {
        imports.bookmarks.forget(Some(&request.fingerprint))?;
        // Counting continues after a timeout. If it fails, a background job retries and reports it.

        let counting = tokio::spawn(async move { windows.count_backfills(Duration::ZERO).await });
        is_counted = matches!(timeout(WAIT_FOR_COUNTS, counting).await, Ok(Ok(Ok(()))));
    }
    Ok(Json(ImportState {
        is_counted,
        bookmark: imports.bookmarks.get(&request.fingerprint),
        room_bytes: disk.free_bytes_for_imports(),
    }))
}

pub async fn restore(
    disk: Use<DiskBudget>,
    imports: Use<Imports>,
    projects: Use<ProjectBook>,
    Json(request): Json<RestoreRequest>,
) -> Result<Json<Vec<Restoration>>, Error> {
    let project = admit(&projects, &imports, &disk, request.project, false).await?;
    Ok(Json(imports.restore_persons(&project, request.persons).await?))
}

pub async fn plan_export(
    watch: Use<Watch>,
    projects: Use<ProjectBook>,
    engine: Use<Sql>,
    Extension(LogId(log_id)): Extension<LogId>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<ExportRequest>,
) -> Result<Json<ExportPlan>, Error> {
    let ExportRequest { project, table, since, until, is_feed, cursor } = request;
    let project = caller.confine(sql::Query { project, ..Default::default() }, Analyst)?.project;
    let project = projects.name_of(project.as_deref())?;
    let times =
        Filter { since, until, ..Filter::default() }.to_sql(["event", "timestamp"], str::to_owned);
    let mut next = None;
    let sql = match table {
        ExportTable::Persons => {
            format!("SELECT *, '{}' AS exported_at FROM persons", SystemClock.now())
        }
        ExportTable::Groups => "SELECT * FROM groups".into(),
        ExportTable::Events if !is_feed => format!("SELECT * FROM events WHERE {times}"),
        ExportTable::Events => {
            let mut offsets = watch.take_stock().await.map_err(|cause| anyhow!(cause))?.1.covered;
            offsets.retain(|topic, _| topic.project().is_none_or(|it| it == project));
            let next = next.insert(Cursor {
                log: log_id,
                project: project.clone(),
                offsets,
                reached_at: (!engine.dialect.has_origin_log).then(|| SystemClock.now()),
            });
            format!(
                "SELECT {} FROM placed_events WHERE {times} AND ({})",
                Vec::from_iter(tables::EVENTS.iter().map(|it| it.name)).join(", "),
                between(&engine, cursor, next)?
            )
        }
    };
    Ok(Json(ExportPlan {
        query: sql::Query {
            sql,
            project: Some(project),
            needs_origins: is_feed,
            ..Default::default()
        },
        next,
    }))
}

/// Builds a SQL condition that selects the events stored after cursor `last` and before `next`.
fn between(engine: &Sql, last: Option<Cursor>, next: &Cursor) -> Result<String, Error> {
    let position = |it: &Cursor| feed::Cursor([(String::new(), it.offsets.clone())].into());
    let (start, end) = (last.as_ref().map(position).unwrap_or_default(), position(next));
    let reached_at = last.as_ref().and_then(|it| it.reached_at);
    if let Some(last) = &last {
        let is_ahead = !end.spans_to(&start, &next.project).is_empty();
        if (&last.log, &last.project) != (&next.log, &next.project)
            || is_ahead && reached_at.is_none()
        {
            let message = "the cursor is of another project or log, or the store has been moved or restored \
                           since. Delete it to start the feed again with all events";
            return Err(Error(StatusCode::BAD_REQUEST, message.into()));
        }
    }
    let within = |Span { place, offsets, .. }: Span| {
        let (topic, partition) = (engine.literal(place.topic.as_str()), place.partition);
        format!(
            "origin_topic = {topic} AND origin_partition = {partition} AND origin_offset >= {} AND origin_offset < {}",
            offsets.start, offsets.end
        )
    };
    let mut ranges = vec!["false".to_owned()];
    ranges.extend(start.spans_to(&end, &next.project).into_iter().map(within));
    if let Some(at) = reached_at {
        let stored = feed::Cursor::default().spans_to(&end, &next.project).into_iter();
        ranges.extend(stored.map(|it| format!("{} AND received_at > {}", within(it), at.to_sql())));
    }
    let (ranges, log) = (ranges.join(" OR "), engine.literal(&next.log));
    Ok(match (engine.dialect.has_origin_log, last) {
        (false, _) => ranges,
        (true, None) => format!("origin_log != {log} OR {ranges}"),
        (true, Some(_)) => format!("origin_log = {log} AND ({ranges})"),
    })
}

pub async fn export(
    projects: Use<CurrentProjects>,
    engine: Use<Sql>,
    Extension(caller): Extension<Caller>,
    Extension(guard): Extension<Arc<Guard>>,
    Json(query): Json<sql::Query>,
) -> Result<Response, Error> {
    let pool = if caller.has_everywhere(Admin) { &engine.exports } else { &engine.readers_exports };
    let query = caller.confine(query, Analyst)?;
    guard.record_export(&caller.name, query.project.as_deref(), &query.sql).await?;
    answer_with(&projects, pool, query)
}

pub async fn back_up(backups: Use<Backups>, Json(known): Json<Stamps>) -> Body {
    let (out, mut chunks) = tokio::sync::mpsc::channel(4);
    tokio::spawn(async move {
        if let Err(error) = backups.back_up(&known, &out).await {
            let cause = format!("{error:#}");
            tracing::warn!(cause, "a backup has failed");
            // Sending fails only if the client has disconnected, and then nobody is left to tell.
            drop(say(&out, &BackupLine::Error(cause)).await);
        }
    });
    Body::from_stream(
        futures::stream::poll_fn(move |context| chunks.poll_recv(context)).map(Ok::<_, Infallible>),
    )
}
