//! The routes behind `weir person erase`, and the commands that delete.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use weir_api_types::{Erase, EraseRequest};
use weir_capture::AccessRole;
use weir_core::erasure::{Erasures, Stage};
use weir_jobs::erasure::Eraser;
use weir_jobs::orders::ErasureBook;
use weir_runtime::Supervisor;
use weir_watch::{Fate, Trace, Traced};

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::lines;

pub async fn erase(
    eraser: Use<Eraser>,
    supervisor: Use<Supervisor>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<EraseRequest>,
) -> Result<Response, Error> {
    // Each order of a list names its own project.
    if matches!(request.what, Erase::List(_)) {
        caller.require_everywhere(AccessRole::Admin)?;
    }
    Ok(lines::answer(
        &supervisor,
        |lines| async move { lines.send(eraser.erase(request).await?).await },
    ))
}

pub async fn list(erasures: Use<ErasureBook>) -> Response {
    Json(erasures.up_to(Stage::Done)).into_response()
}

/// Removes the ids, names and reasons of erased persons' events from a trace. A trace reads the
/// log, which still holds those events until its retention ends.
pub fn without_erased(mut trace: Trace, sought: &str, erasures: &Erasures) -> Trace {
    for Traced { summary, outcome, steps, destinations, .. } in &mut trace.events {
        let id = summary.distinct_id.as_deref().unwrap_or(sought);
        let erased_at = erasures.erased_at(&summary.project, id);
        if erased_at.is_some_and(|at| summary.received_at <= at || *outcome == Fate::Erased) {
            (summary.uuid, summary.event, summary.distinct_id) = (None, None, None);
            (summary.warnings, summary.fault) = (Vec::new(), None);
            steps.iter_mut().for_each(|step| step.reason = None);
            destinations.clear();
        }
    }
    trace
}
