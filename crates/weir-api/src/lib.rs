//! The admin API and the console. Internal to Weir, with no stable Rust API.
//!
//! `access` says which token each route takes. `/livez`, `/readyz`, the console's files and the
//! OpenAPI document take none. A node's calls bear the callee's token.

mod access;
mod bucket;
mod charts;
mod console;
mod destinations;
mod erasure;
mod error;
mod evidence;
mod extract;
mod health;
mod lines;
mod nodes;
mod openapi;
mod people;
mod persons;
mod projects;
mod quality;
mod read_only;
mod reference;
mod replay;
mod routes;
mod sign_in;
mod sql;
mod summaries;
mod tail;
mod transfer;
mod transform;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Json, middleware};
use prometheus_client::registry::Registry;
use weir_identity::remote;
use weir_jobs::services::Services;

pub use self::access::{Gate, Guard, PostgresListener};
use self::error::{Error, as_failure};
pub use self::health::probes;
pub use self::read_only::{ReadOnly, read_only_router};
pub use self::sign_in::{GroupRole, Oidc};
pub use self::transfer::LogId;

pub fn router(
    services: Arc<Services>,
    guard: Arc<Guard>,
    oidc: Option<Oidc>,
    registry: Registry,
    log_id: LogId,
) -> Router {
    let (api, description) = routes::all(guard);
    let between_nodes = Router::new()
        .route(remote::PATH, post(persons::call_owner))
        .route_layer(DefaultBodyLimit::max(remote::MAX_BODY_BYTES))
        .route_layer(middleware::from_fn_with_state(services.clone(), access::admit_nodes));
    let api = api.layer(Extension(Arc::new(registry))).layer(Extension(log_id));
    let api = api.layer(Extension(oidc.map(Arc::new)));
    let api = api.layer(middleware::from_fn_with_state(services.clone(), bucket::confirm));
    let api = api.layer(middleware::map_response(as_failure));
    api.merge(between_nodes)
        .with_state(services.clone())
        .route("/openapi.json", get(Json(Arc::new(description))))
        .merge(console::router())
        .merge(probes(services))
}

pub fn when_full() -> Router {
    let message = "the admin listener has too many connections";
    Router::new().fallback(async || Error(StatusCode::SERVICE_UNAVAILABLE, message.into()))
}
