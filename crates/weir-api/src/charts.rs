//! The routes for saved charts, and for whether a chart's data is complete.

use std::sync::Arc;

use axum::{Extension, Json};
use weir_api_types::*;
use weir_capture::AccessRole::{Operator, Viewer};
use weir_jobs::charts::Charts;
use weir_jobs::health::Monitor;
use weir_jobs::projects::ProjectBook;
use weir_jobs::services::Services;
use weir_watch::Problem;

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::openapi::Api;

pub fn routes(api: &mut Api<Arc<Services>>) {
    api.get("/api/charts", "The saved charts", list).gives::<Vec<Chart>>();
    api.post("/api/charts", "Save, pin, unpin or delete a chart", change)
        .takes::<ChangeChart>()
        .gives_nothing();
    api.post("/api/completeness", "Why queries may not see all events, checked now", completeness)
        .takes::<CompletenessRequest>()
        .gives::<Completeness>();
}

async fn list(
    charts: Use<Charts>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<Chart>>, Error> {
    Ok(Json(
        charts
            .all()
            .await?
            .iter()
            .filter(|it| caller.has_in(&it.project, Viewer))
            .cloned()
            .collect(),
    ))
}

async fn change(
    charts: Use<Charts>,
    projects: Use<ProjectBook>,
    Extension(caller): Extension<Caller>,
    Json(ChangeChart { project, name, change }): Json<ChangeChart>,
) -> Result<(), Error> {
    Ok(charts.change(&caller.name, &projects.name_of(project.as_deref())?, &name, &change).await?)
}

async fn completeness(
    monitor: Use<Monitor>,
    Extension(caller): Extension<Caller>,
    Json(CompletenessRequest { project }): Json<CompletenessRequest>,
) -> Json<Completeness> {
    let ServerStatus { status, mut data_alerts, .. } = monitor.status().await;
    let is_its = |other: Option<&str>| project.as_deref().zip(other).is_none_or(|(a, b)| a == b);
    let topics = status.topics.iter().filter(|it| is_its(it.topic.project()));
    let waiting = topics.flat_map(|it| &it.partitions).filter(|it| it.pending > 0);
    let pending_seconds = waiting.map(|it| it.lag_seconds).max().unwrap_or(0);
    // A message may name other projects, hosts and paths.
    let describe = |it: &Problem| match caller.has_everywhere(Operator) {
        true => it.message.clone(),
        false => serde_json::json!(it.alert).as_str().unwrap_or_default().replace('_', " "),
    };
    let mut problems = Vec::from_iter(status.problems.iter().map(describe));
    problems.sort();
    problems.dedup();
    data_alerts.retain(|it| is_its(it.project.as_deref()) && may_see(&caller, it));
    Json(Completeness { health: status.health, pending_seconds, problems, data_alerts })
}

pub fn may_see(caller: &Caller, alert: &DataAlert) -> bool {
    alert.project.as_ref().map_or(caller.has_everywhere(Viewer), |it| caller.has_in(it, Viewer))
}
