//! The admin listener's routes. All but the probes need a token: the admin's, for SQL also a read
//! token, and for calls from other nodes this node's own.

mod erasure;
mod evidence;
mod lines;
mod projects;
mod reference;
mod replay;
mod summaries;
mod tail;
mod transfer;
mod transform;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use subtle::ConstantTimeEq;
use weir_capture::{ProjectError, Reason, Refusal};
use weir_identity::{Person, remote};
use weir_query::postgres::Access;
use weir_store::sql::{Queries, Query};

use super::node::Node;
use super::readers::Gate;
use crate::api::{
    Failure, MAX_ERASE_BYTES, MAX_REPLAY_BYTES, MAX_RESTORE_BYTES, MAX_STAMPS_BYTES, PersonRequest,
    Split,
};
use crate::config::Role;

type Shared = State<Arc<Node>>;

struct Error(StatusCode, String);

impl Error {
    fn of_refusal(refusal: Refusal) -> Self {
        match Reason::OURS.contains(&refusal.reason) {
            true => Self(StatusCode::SERVICE_UNAVAILABLE, refusal.detail),
            false => Self(StatusCode::BAD_REQUEST, refusal.detail),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { message: self.1 })).into_response()
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = if error.is::<ProjectError>() || error.is::<weir_transform::Invalid>() {
            StatusCode::BAD_REQUEST
        } else if error.is::<weir_identity::Error>() {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self(status, format!("{error:#}"))
    }
}

pub fn router(gate: Arc<Gate>) -> Router {
    let (node, token) = (gate.node.clone(), gate.admin_token.clone());
    let for_readers = Router::new().route("/api/sql", post(sql)).with_state(gate);
    let between_nodes = Router::new()
        .route(remote::PATH, post(call_owner))
        .route_layer(DefaultBodyLimit::max(remote::MAX_BODY_BYTES))
        .route_layer(middleware::from_fn_with_state(Arc::from(&*node.identity.token), authorise))
        .with_state(node.clone());
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/status", get(async |node: Shared| Json(node.status().await)))
        .route("/api/doctor", get(async |node: Shared| Json(node.diagnose().await)))
        .route("/api/alerts", get(async |node: Shared| Json(node.alerting.firing())))
        .route("/api/alerts/test", post(test_alerts))
        .route("/api/audit", post(evidence::audit))
        .route("/api/trace", post(evidence::trace))
        .route("/api/tail", post(tail::tail))
        .route("/api/projects", get(projects::list).post(projects::change))
        .route("/api/keys", get(projects::keys))
        .route("/api/blocked", get(projects::blocked))
        .route("/api/upstreams", get(projects::upstreams))
        .route("/api/import", post(transfer::import))
        .route("/api/import/state", post(transfer::import_state))
        .route(
            "/api/import/persons",
            post(transfer::restore).layer(DefaultBodyLimit::max(MAX_RESTORE_BYTES)),
        )
        .route("/api/export/plan", post(transfer::plan_export))
        .route("/api/export/rows", post(transfer::export))
        .route(
            "/api/backup",
            post(transfer::back_up).layer(DefaultBodyLimit::max(MAX_STAMPS_BYTES)),
        )
        .route(
            "/api/erasures",
            get(erasure::list).post(erasure::erase).layer(DefaultBodyLimit::max(MAX_ERASE_BYTES)),
        )
        .route("/api/transform", post(transform::workers))
        .route(
            "/api/quarantine/replay",
            post(replay::replay).layer(DefaultBodyLimit::max(MAX_REPLAY_BYTES)),
        )
        .route("/api/reference/load", post(reference::load))
        .route("/api/reference/persons", post(reference::persons))
        .route("/api/reference/remove", post(reference::remove))
        .route("/api/windows/recompute", post(summaries::recompute))
        .route("/api/catalog/forget", post(summaries::forget))
        .route("/api/persons/show", post(show_person))
        .route("/api/persons/split", post(split_person))
        .layer(middleware::from_fn_with_state(Arc::from(token), authorise))
        .with_state(node.clone())
        .merge(between_nodes)
        .merge(for_readers)
        .merge(probes(node))
}

/// Readiness is about accepting events, so a failing store does not take a node out of service.
/// Nor does a lane that hangs end a process that captures: that would turn a delay into a loss.
pub fn probes(node: Arc<Node>) -> Router {
    let live = async |node: Shared| match node.roles.contains(&Role::Capture)
        || node.wedged_lanes().is_empty()
    {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "a lane hangs; see `weir status`\n"),
    };
    let ready = async |node: Shared| match node.parts.log.append_fault() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the log takes no events; see `weir status`\n")
        }
    };
    Router::new().route("/livez", get(live)).route("/readyz", get(ready)).with_state(node)
}

pub fn when_full() -> Router {
    let message = "the admin listener has too many connections";
    Router::new().fallback(async || Error(StatusCode::SERVICE_UNAVAILABLE, message.into()))
}

async fn authorise(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    match bearer(request.headers())
        .is_some_and(|sent| sent.as_bytes().ct_eq(token.as_bytes()).into())
    {
        true => next.run(request).await,
        false => unauthorised(),
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

fn unauthorised() -> Response {
    let message = "the admin token is missing or wrong. It is the server's WEIR_ADMIN_TOKEN, or \
                   else in the file `admin-token` of its data directory. A read token works only for SQL";
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, Error(StatusCode::UNAUTHORIZED, message.into())).into_response()
}

async fn metrics(node: Shared) -> Result<impl IntoResponse, Error> {
    // A scrape must not time out with the store. The gauges of the last check then stand in.
    let checking = tokio::spawn({
        let node = node.clone();
        async move { node.status().await }
    });
    if let Ok(checked) = tokio::time::timeout(Duration::from_secs(3), checking).await {
        checked?;
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &node.registry)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}

async fn test_alerts(node: Shared) -> Result<(), Error> {
    let status =
        if node.alerting.has_webhook() { StatusCode::BAD_GATEWAY } else { StatusCode::BAD_REQUEST };
    node.alerting.test().await.map_err(|error| Error(status, format!("{error:#}")))
}

async fn sql(State(gate): State<Arc<Gate>>, request: Request) -> Response {
    let Some(access) = bearer(request.headers()).and_then(|token| gate.access_of(token)) else {
        return unauthorised();
    };
    let query = match Json::<Query>::from_request(request, &()).await {
        Ok(Json(query)) => query,
        Err(rejection) => return rejection.into_response(),
    };
    let forbidden = |message: &str| Error(StatusCode::FORBIDDEN, message.into()).into_response();
    let query = match access {
        Access::All => query,
        // There, the filter on a project is a convenience that a query can get around.
        Access::Project(_) if gate.node.parts.clickhouse.is_some() => {
            return forbidden(
                "read tokens are for the embedded store. `weir store reader-ddl` makes a user of ClickHouse's",
            );
        }
        Access::Project(own) if query.project.as_ref().is_some_and(|it| *it != own) => {
            return forbidden("the token is for another project");
        }
        access => access.query(query.sql),
    };
    answer_with(&gate.node, &gate.node.queries, query).into_response()
}

fn answer_with(node: &Node, queries: &Arc<Queries>, query: Query) -> Result<Response, Error> {
    if query.project.is_some() {
        node.projects.current().find(query.project.as_deref())?;
    }
    let lines = queries.clone().run(query).map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn show_person(
    node: Shared,
    Json(request): Json<PersonRequest>,
) -> Result<Json<Person>, Error> {
    let (projects, id) = (node.projects.current(), &request.distinct_id);
    let project = &projects.find(request.project.as_deref())?.name;
    let person = node.identity.persons.project(project).show(id).await?;
    let erasures = node.erasures.in_force.load();
    person.map(|it| Json(Person { person_id: erasures.person_id(it.person_id), ..it })).ok_or_else(|| {
        let person_id = erasures.person_id(weir_core::derived_person_id(project, id));
        let message = format!(
            "no event has identified {id:?}, linked it or set a property on it. If it has events, \
             their person_id is {person_id}"
        );
        Error(StatusCode::NOT_FOUND, message)
    })
}

async fn split_person(
    node: Shared,
    Json(request): Json<PersonRequest>,
) -> Result<Json<Split>, Error> {
    let (projects, id) = (node.projects.current(), &request.distinct_id);
    let project = &projects.find(request.project.as_deref())?.name;
    let new_persons = node.identity.persons.project(project).split(id, node.clock.now()).await?;
    if new_persons.is_empty() {
        return Err(Error(StatusCode::NOT_FOUND, format!("{id:?} is linked to no other id")));
    }
    tracing::info!(project, new_persons = new_persons.len(), "split a person");
    Ok(Json(Split { new_persons }))
}

async fn call_owner(node: Shared, request: Bytes) -> Result<Vec<u8>, Error> {
    let answer = remote::answer(&node.identity.owner, &request).await;
    answer.map_err(|error| {
        Error(StatusCode::BAD_REQUEST, format!("this is no call of Weir's: {error}"))
    })
}
