use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use weir_api_types::{FindRequest, PersonRequest, Split};
use weir_capture::AccessRole;
use weir_core::{Clock, SystemClock};
use weir_identity::{Person, remote};
use weir_jobs::identity::Identity;
use weir_jobs::orders::ErasureBook;
use weir_jobs::privacy::Privacy;
use weir_jobs::projects::ProjectBook;
use weir_jobs::rebuild::Rebuilder;
use weir_runtime::Supervisor;

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::lines;

pub async fn show(
    identity: Use<Identity>,
    erasures: Use<ErasureBook>,
    projects: Use<ProjectBook>,
    Json(request): Json<PersonRequest>,
) -> Result<Json<Person>, Error> {
    let (projects, id) = (projects.current(), &request.distinct_id);
    let project = &projects.find(request.project.as_deref())?.name;
    let person = identity.persons.project(project).show(id).await?;
    let erasures = erasures.in_force.load();
    person.map(|it| Json(Person { person_id: erasures.person_id(it.person_id), ..it })).ok_or_else(|| {
        let person_id = erasures.person_id(weir_core::derived_person_id(project, id));
        let message = format!(
            "no event has identified {id:?}, linked it or set a property on it. If it has events, \
             their person_id is {person_id}"
        );
        Error(StatusCode::NOT_FOUND, message)
    })
}

pub async fn find(
    privacy: Use<Privacy>,
    projects: Use<ProjectBook>,
    supervisor: Use<Supervisor>,
    Extension(caller): Extension<Caller>,
    Json(FindRequest { project, sought, is_thorough }): Json<FindRequest>,
) -> Result<Response, Error> {
    let project = projects.name_of(project.as_deref())?;
    // It runs without users' limits, as the erasure that it prepares does.
    is_thorough.then(|| caller.project(Some(&project), AccessRole::Admin)).transpose()?;
    Ok(lines::answer(&supervisor, |lines| async move {
        lines.send(privacy.find(&project, sought, is_thorough).await?).await
    }))
}

pub async fn export(
    privacy: Use<Privacy>,
    projects: Use<ProjectBook>,
    supervisor: Use<Supervisor>,
    Json(PersonRequest { project, distinct_id }): Json<PersonRequest>,
) -> Result<Response, Error> {
    let project = projects.name_of(project.as_deref())?;
    Ok(lines::answer(&supervisor, |lines| async move {
        privacy.export(&project, &distinct_id, |it| lines.send(it)).await
    }))
}

pub async fn split(
    identity: Use<Identity>,
    projects: Use<ProjectBook>,
    Json(request): Json<PersonRequest>,
) -> Result<Json<Split>, Error> {
    let (projects, id) = (projects.current(), &request.distinct_id);
    let project = &projects.find(request.project.as_deref())?.name;
    let new_persons = identity.persons.project(project).split(id, SystemClock.now()).await?;
    if new_persons.is_empty() {
        return Err(Error(StatusCode::NOT_FOUND, format!("{id:?} is linked to no other id")));
    }
    tracing::info!(project, new_persons = new_persons.len(), "split a person");
    Ok(Json(Split { new_persons }))
}

pub async fn check(rebuilder: Use<Rebuilder>, supervisor: Use<Supervisor>) -> Response {
    lines::answer(
        &supervisor,
        |lines| async move { lines.send(rebuilder.check_persons().await?).await },
    )
}

pub async fn rebuild(rebuilder: Use<Rebuilder>, supervisor: Use<Supervisor>) -> Response {
    lines::answer(&supervisor, |lines| async move {
        lines.send(rebuilder.rebuild_persons(&lines.progress).await?).await
    })
}

/// Serves another node's call about persons in an identity partition that this node owns.
pub async fn call_owner(identity: Use<Identity>, request: Bytes) -> Result<Vec<u8>, Error> {
    let answer = remote::answer(&identity.owner, &request).await;
    answer.map_err(|error| {
        Error(StatusCode::BAD_REQUEST, format!("this is no call of Weir's: {error}"))
    })
}
