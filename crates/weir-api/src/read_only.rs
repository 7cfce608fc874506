//! The admin listener of a server that only answers SQL from a bucket.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use prometheus_client::registry::Registry;
use weir_jobs::projects::CurrentProjects;
use weir_jobs::queries::Sql;
use weir_jobs::services::Provides;

use crate::access::Guard;
use crate::error::{Error, as_failure};
use crate::{health, sql};

pub struct ReadOnly {
    pub projects: Arc<CurrentProjects>,
    pub sql: Arc<Sql>,
    /// Says why the answers may be out of date, if they may.
    pub staleness: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

impl Provides<CurrentProjects> for ReadOnly {
    fn provide(&self) -> Arc<CurrentProjects> {
        self.projects.clone()
    }
}

impl Provides<Sql> for ReadOnly {
    fn provide(&self) -> Arc<Sql> {
        self.sql.clone()
    }
}

pub fn read_only_router(server: Arc<ReadOnly>, guard: Arc<Guard>, registry: Registry) -> Router {
    let metrics = async |Extension(registry): Extension<Arc<Registry>>| health::encode(&registry);
    let ready = async |State(server): State<Arc<ReadOnly>>| {
        (server.staleness)().map_or((StatusCode::OK, "ok\n"), |_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "its copy is out of date; a query's warning says why\n",
            )
        })
    };
    let message = "this server is read-only, and answers only SQL. Ask the one that has the bucket";
    Router::new()
        .route(sql::PATH, guard.protect(("post", sql::PATH), post(sql::run)).0)
        .route("/metrics", guard.protect(("get", "/metrics"), get(metrics)).0)
        .layer(Extension(Arc::new(registry)))
        .layer(middleware::map_response(as_failure))
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .fallback(async || Error(StatusCode::NOT_FOUND, message.into()))
        .with_state(server)
}
