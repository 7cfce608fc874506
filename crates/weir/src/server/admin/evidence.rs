//! The routes behind `weir audit` and `weir trace`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use tokio::sync::Semaphore;
use weir_store::Search;
use weir_watch::Repairer;

use super::{Error, Shared, lines};
use crate::api::{AuditRequest, MAX_TRACED, TraceRequest};
use crate::config::Role;
use crate::server::upkeep::Rerun;

const MAX_ID_BYTES: usize = 4_096;
/// Further traces wait.
static TRACES: Semaphore = Semaphore::const_new(2);

pub async fn audit(node: Shared, Json(request): Json<AuditRequest>) -> Result<Response, Error> {
    let repair = request.repair || request.accept_loss;
    if repair && !node.roles.contains(&Role::Pipeline) {
        return Err(Error(
            StatusCode::BAD_REQUEST,
            "only a node with the pipeline role can repair".into(),
        ));
    }
    Ok(lines::answer(&node.clone(), |lines| async move {
        let rerun = Rerun(node.pipeline.clone());
        let repairer = repair.then_some(&rerun as &dyn Repairer);
        let report = match request.accept_loss {
            true => node.audit.accept_loss(&rerun, &lines.progress).await?,
            false => node.audit.run(repairer, &lines.progress).await?,
        };
        lines.send(report).await
    }))
}

pub async fn trace(node: Shared, Json(request): Json<TraceRequest>) -> Result<Response, Error> {
    let TraceRequest { project, id, limit, deep } = request;
    if project.is_some() {
        node.projects.current().find(project.as_deref())?;
    }
    let is_in_bounds = id.len() <= MAX_ID_BYTES && (1..=MAX_TRACED).contains(&limit);
    let search =
        Search::new(project, &id, limit.into()).filter(|_| is_in_bounds).ok_or_else(|| {
            let message = format!(
                "it takes an id of 1 to {MAX_ID_BYTES} bytes, and a limit of 1 to {MAX_TRACED}"
            );
            Error(StatusCode::BAD_REQUEST, message)
        })?;
    Ok(lines::answer(&node.clone(), |lines| async move {
        let _turn = TRACES.acquire().await?;
        let trace = node.watch.trace(&search, deep).await;
        let trace = super::erasure::without_erased(trace, &id, &node.erasures.in_force.load());
        lines.send(trace).await
    }))
}
