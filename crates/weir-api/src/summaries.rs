use std::collections::BTreeSet;

use axum::Json;
use axum::response::Response;
use weir_api_types::{ForgetRequest, RecomputeRequest};
use weir_core::Timestamp;
use weir_jobs::projects::ProjectBook;
use weir_jobs::rebuild::Rebuilder;
use weir_jobs::windows::WindowCloser;
use weir_pipeline::catalog::KEEP_UP_INTERVAL;
use weir_runtime::Supervisor;
use weir_store::summaries::Kind;
use weir_store::summaries::Summaries;

use crate::error::Error;
use crate::extract::Use;
use crate::lines;

pub async fn recompute(
    projects: Use<ProjectBook>,
    windows: Use<WindowCloser>,
    supervisor: Use<Supervisor>,
    Json(request): Json<RecomputeRequest>,
) -> Result<Response, Error> {
    let project = projects.name_of(request.project.as_deref())?;
    let times =
        request.since.unwrap_or(Timestamp::EARLIEST)..request.until.unwrap_or(Timestamp::LATEST);
    Ok(lines::answer(&supervisor, |lines| async move {
        lines.send(windows.recompute(&project, times).await?).await
    }))
}

/// Removes the names that start with a prefix from the catalog, and returns how many it removed.
pub async fn forget(
    projects: Use<ProjectBook>,
    summaries: Use<dyn Summaries>,
    Json(request): Json<ForgetRequest>,
) -> Result<Json<usize>, Error> {
    let project = &projects.name_of(request.project.as_deref())?;
    let known = summaries.definitions(&[project]).await?;
    let terms = known
        .iter()
        .map(|it| &it.term)
        .filter(|it| it.kind != Kind::Unlisted && it.name.starts_with(&request.prefix));
    let names = BTreeSet::from_iter(terms.map(|it| (it.kind, &it.name)));
    summaries.forget(project, &request.prefix).await?;
    // Wait until every pipeline node knows that the catalog has capacity again.
    tokio::time::sleep(2 * KEEP_UP_INTERVAL).await;
    Ok(Json(names.len()))
}

pub async fn rebuild(rebuilder: Use<Rebuilder>, supervisor: Use<Supervisor>) -> Response {
    lines::answer(&supervisor, |lines| async move {
        lines.send(rebuilder.rebuild_catalog(&lines.progress).await?).await
    })
}
