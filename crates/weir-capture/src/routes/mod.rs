//! Which route speaks what.

mod exchange;
mod import;
mod posthog;
mod segment;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use self::exchange::exchange;
pub(crate) use self::import::admit_row;
pub use self::import::{ImportReport, ImportRow, MAX_PIECE_BYTES, Piece};
use crate::{Capture, Reason};

type Route = MethodRouter<Arc<Capture>>;

const SEGMENT_CALLS: [&str; 6] = ["identify", "track", "page", "screen", "group", "alias"];

/// Each request must carry its peer as `ConnectInfo<SocketAddr>`.
pub fn router(capture: Arc<Capture>) -> Router {
    let mut router = Router::new()
        .route("/", get("This is Weir. Point a PostHog or Segment SDK at this address.\n"))
        .route("/array/{key}/config.js", get(posthog::config_script));
    for (path, route) in routes() {
        router = router.route(&path, route.clone()).route(&format!("{path}/"), route);
    }
    router
        .fallback(unserved)
        .method_not_allowed_fallback(unserved)
        .layer(cors())
        .with_state(capture)
}

/// For connections past the listener's limit.
pub fn when_full(capture: Arc<Capture>) -> Router {
    let detail = "too many connections are open (capture.max_connections)";
    let refuse = async move || capture.refusals.answer(Reason::TooManyConnections.because(detail));
    Router::new().fallback(refuse).layer(cors())
}

fn cors() -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_methods([Method::GET, Method::POST, Method::OPTIONS])
        .allow_credentials(true)
        .expose_headers([header::RETRY_AFTER])
        .max_age(Duration::from_secs(86_400))
}

fn routes() -> Vec<(String, Route)> {
    let v0 = |default_name| {
        let handler = move |capture, request| {
            exchange(capture, request, move |arrival| posthog::v0(arrival, default_name))
        };
        post(handler).get(handler)
    };
    let segment = |kind| {
        post(move |capture, request| {
            exchange(capture, request, move |arrival| segment::calls(arrival, kind))
        })
    };
    let v1 = post(|capture, request| exchange(capture, request, posthog::v1));

    let mut routes = Vec::new();
    let mut add = |paths: &[&str], route: Route| {
        routes.extend(paths.iter().map(|path| (path.to_string(), route.clone())));
    };
    add(&["/e", "/i/v0/e", "/batch", "/capture", "/track"], v0(None));
    add(&["/engage"], v0(Some("$identify")));
    add(&["/i/v1/analytics/events"], v1);
    add(&["/flags", "/decide"], post(posthog::flags).get(posthog::flags));
    add(&["/array/{key}/config"], get(posthog::config));
    add(&["/v1/batch", "/v1/b", "/v1/import"], segment(None));
    for kind in SEGMENT_CALLS {
        add(&[&format!("/v1/{kind}"), &format!("/v1/{}", &kind[..1])], segment(Some(kind)));
    }
    add(&["/v1/projects/{key}/settings"], get(segment::settings));
    routes
}

async fn unserved(State(capture): State<Arc<Capture>>, request: Request) -> Response {
    let path = String::from_iter(request.uri().path().chars().take(60));
    let detail = format!("Weir takes analytics events, and has no {:.10} {path}", request.method());
    capture.refusals.answer(Reason::UnservedRoute.because(detail))
}
