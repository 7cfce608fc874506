//! The routes behind `weir destination`.

use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use weir_api_types::{
    AddDestination, AddedDestination, ChangeDestination, DestinationName, FailuresRequest,
    MAX_LISTED_FAILURES,
};
use weir_capture::AccessRole;
use weir_destinations::{DestinationStatus, Destinations, RejectedEvent};
use weir_jobs::forwarding::Forwarding;
use weir_jobs::projects::ProjectBook;
use weir_runtime::Supervisor;

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;
use crate::lines;

pub async fn list(
    destinations: Use<Destinations>,
    forwarding: Use<Forwarding>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<DestinationStatus>>, Error> {
    let mut all = [destinations.survey().await?, forwarding.as_destinations().await?].concat();
    all.retain(|it| caller.has_in(&it.project, AccessRole::Operator));
    Ok(Json(all))
}

pub async fn add(
    destinations: Use<Destinations>,
    projects: Use<ProjectBook>,
    Json(AddDestination { project, destination }): Json<AddDestination>,
) -> Result<Json<AddedDestination>, Error> {
    let secret = destinations.add(&projects.name_of(project.as_deref())?, destination).await?;
    Ok(Json(AddedDestination { secret }))
}

pub async fn change(
    destinations: Use<Destinations>,
    projects: Use<ProjectBook>,
    Json(ChangeDestination { destination, change }): Json<ChangeDestination>,
) -> Result<(), Error> {
    let project = projects.name_of(destination.project.as_deref())?;
    Ok(destinations.change(&project, &destination.name, change).await?)
}

pub async fn test(
    destinations: Use<Destinations>,
    projects: Use<ProjectBook>,
    supervisor: Use<Supervisor>,
    Json(DestinationName { project, name }): Json<DestinationName>,
) -> Result<Response, Error> {
    let project = projects.name_of(project.as_deref())?;
    Ok(lines::answer(&supervisor, |lines| async move {
        destinations.test(&project, &name).await?;
        lines.send(true).await
    }))
}

pub async fn failures(
    destinations: Use<Destinations>,
    projects: Use<ProjectBook>,
    Json(FailuresRequest { destination, limit }): Json<FailuresRequest>,
) -> Result<Json<Vec<RejectedEvent>>, Error> {
    if limit > MAX_LISTED_FAILURES {
        return Err(Error(
            StatusCode::BAD_REQUEST,
            format!("the limit may be up to {MAX_LISTED_FAILURES}"),
        ));
    }
    let project = projects.name_of(destination.project.as_deref())?;
    Ok(Json(destinations.rejected(&project, &destination.name, limit.into()).await?))
}
