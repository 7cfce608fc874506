use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use weir_capture::AccessRole::{Analyst, Viewer};
use weir_jobs::projects::CurrentProjects;
use weir_jobs::queries::Sql;
use weir_jobs::services::Services;
use weir_query::postgres::{ViewChanges, view_statement};
use weir_store::sql::{DialectName, Note, Queries, Query};

use crate::access::{Caller, Guard, ViewEditor};
use crate::error::Error;
use crate::extract::Use;

pub const PATH: &str = "/api/sql";
const LINES: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, crate::lines::NDJSON)];

pub async fn run(
    projects: Use<CurrentProjects>,
    engine: Use<Sql>,
    Extension(caller): Extension<Caller>,
    Json(query): Json<Query>,
) -> Result<Response, Error> {
    answer_with(&projects, &engine.users, caller.confine(query, Viewer)?)
}

/// Like [`run`], but a statement may also change a view. Its answer has no columns.
pub async fn run_or_change(
    State(services): State<Arc<Services>>,
    Extension(caller): Extension<Caller>,
    Extension(guard): Extension<Arc<Guard>>,
    Json(query): Json<Query>,
) -> Result<Response, Error> {
    let (projects, engine) = (services.projects.clone(), services.sql.clone());
    let Some(statement) =
        view_statement(&query.sql).filter(|_| query.dialect == DialectName::Postgres)
    else {
        return answer_with(&projects.current, &engine.users, caller.confine(query, Viewer)?);
    };
    let project =
        projects.name_of(caller.project(query.project.as_deref(), Analyst)?.as_deref())?;
    let (editor, mut changes) = (ViewEditor { services, guard }, ViewChanges::default());
    let change = async {
        editor.apply(&project, statement?, &mut changes).await?;
        editor.commit(&caller.name, &project, &changes).await
    };
    let notes = match change.await {
        Ok(()) => vec![Note::Columns(Vec::new()), Note::Types(Vec::new()), Note::Rows(0)],
        Err(error) => vec![Note::Error(error.message().into())],
    };
    Ok((LINES, Vec::from_iter(notes.iter().flat_map(Note::line))).into_response())
}

pub fn answer_with(
    projects: &CurrentProjects,
    queries: &Arc<Queries>,
    query: Query,
) -> Result<Response, Error> {
    if query.project.is_some() {
        projects.get().find(query.project.as_deref())?;
    }
    let lines = queries.clone().run(query).map(Ok::<_, Infallible>);
    Ok((LINES, Body::from_stream(lines)).into_response())
}
