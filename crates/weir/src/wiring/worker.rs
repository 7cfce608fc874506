//! `--role worker`: Weir's own transform worker, which applies the `[rules]` settings to the events
//! it is sent. It is stateless, and needs no data directory.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures::{StreamExt, TryStreamExt};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use weir_capture::Routes;
use weir_core::{Clock, SystemClock};
use weir_listen::{Listener, Sockets};
use weir_runtime::Supervisor;
use weir_transform::{HEADERS, Rules, Secret, protocol};

use crate::config::Config;

const MAX_CONNECTIONS: u32 = 512;
/// The most request bodies held in memory at once. Further requests wait.
const MAX_BODIES: usize = 16;

struct Worker {
    rules: Rules,
    secret: Secret,
    max_body_bytes: usize,
    body_timeout: Duration,
    bodies: Semaphore,
}

type Refusal = (StatusCode, String);

pub async fn run(
    config: Config,
    mut sockets: Sockets,
    told_to_stop: impl Future<Output = ()>,
) -> Result<()> {
    let secret = config.worker.secret.as_deref().unwrap_or_default();
    let worker = Worker {
        secret: Secret::parse(secret).context("worker.secret (WEIR_WORKER_SECRET)")?,
        max_body_bytes: config.worker.max_body.0 as usize,
        body_timeout: config.capture.body_timeout.0,
        bodies: Semaphore::new(MAX_BODIES),
        rules: config.rules,
    };
    if worker.rules.are_empty() {
        tracing::warn!("[rules] has none, so this worker keeps every event as it is");
    }
    ensure!(
        config.tls.certificate.is_none(),
        "a worker has no TLS of its own. Put a reverse proxy before it"
    );
    let socket = sockets.need("capture", config.listen).context("--listen")?;
    let listener = Listener::plain(socket, MAX_CONNECTIONS);
    let routes = Router::new().route("/", post(transform)).with_state(Arc::new(worker));
    let routes = routes.route("/livez", get("ok\n")).route("/readyz", get("ok\n"));
    let when_full =
        Router::new().fallback((StatusCode::SERVICE_UNAVAILABLE, "too many connections\n"));
    let (version, url) =
        (env!("CARGO_PKG_VERSION"), super::url_of("http", listener.socket.address));
    let routes = [routes, when_full].map(Routes::new);
    let supervisor = Supervisor::new(config.health.window.0, &mut Registry::default());
    let serving = listener.serve(&supervisor, routes, None, config.capture.idle_timeout.0);
    tracing::info!(version, worker = url, "Weir is running");
    told_to_stop.await;
    supervisor.stopping.cancel();
    if timeout(config.shutdown_timeout.0, serving.close()).await.is_err() {
        tracing::warn!("some calls did not finish, and their events will be sent again");
    }
    Ok(())
}

async fn transform(
    State(worker): State<Arc<Worker>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let signed = HEADERS
        .map(|name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default());
    // Refuse unsigned requests first, so that they cannot take one of the `MAX_BODIES` permits.
    if signed.contains(&"") {
        return Err((StatusCode::UNAUTHORIZED, "the request is not signed".into()));
    }
    let _place = worker.bodies.acquire().await;
    let body = timeout(worker.body_timeout, read(body, &worker)).await;
    let body =
        body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body is too slow".to_owned()))??;
    let verified = worker.secret.verify(signed, SystemClock.now(), &body);
    verified.map_err(|cause| (StatusCode::UNAUTHORIZED, cause.into()))?;
    let answer = protocol::answer(&worker.rules, &body);
    let answer = answer.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], answer).into_response())
}

/// Reads the body, and fails with 413 once it exceeds the limit, whatever Content-Length says.
async fn read(body: axum::body::Body, worker: &Worker) -> Result<Vec<u8>, Refusal> {
    let limit = worker.max_body_bytes;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend(chunk.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?);
        if bytes.len() > limit {
            // Drain the rest, or the sender would see a broken connection instead of the 413.
            let rest = chunks.try_for_each(|_| ready(Ok(())));
            tokio::spawn(timeout(worker.body_timeout, rest));
            let cause = format!("the body is over {limit} bytes (worker.max_body)");
            return Err((StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
    }
    Ok(bytes)
}
