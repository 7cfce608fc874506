//! Which route speaks what.

mod exchange;
mod import;
mod posthog;
mod proxy;
mod relay;
mod segment;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use self::exchange::exchange;
pub(crate) use self::import::admit_row;
pub use self::import::{ImportReport, ImportRow, MAX_PIECE_BYTES, Piece};
pub(crate) use self::relay::Proxy;
use crate::{Capture, Reason, Refusal};

type Route = MethodRouter<Arc<Capture>>;

const SEGMENT_CALLS: [&str; 6] = ["identify", "track", "page", "screen", "group", "alias"];

/// Each request must carry its peer as `ConnectInfo<SocketAddr>`.
pub fn router(capture: Arc<Capture>) -> Router {
    let mut router = Router::new()
        .route("/", get("This is Weir. Point a PostHog or Segment SDK at this address.\n"));
    for (path, route) in routes() {
        if !path.contains("{*") {
            router = router.route(&format!("{path}/"), route.clone());
        }
        router = router.route(&path, route);
    }
    router
        .fallback(unserved)
        .method_not_allowed_fallback(unserved)
        .layer(cors())
        .with_state(capture)
}

/// For connections past the listener's limit, or that come while the server stops.
pub fn refusing(capture: Arc<Capture>, reason: Reason, detail: &'static str) -> Router {
    let refuse = async move || capture.refusals.answer(reason.because(detail));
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
    add(&["/v1/batch", "/v1/b", "/v1/import"], segment(None));
    for kind in SEGMENT_CALLS {
        add(&[&format!("/v1/{kind}"), &format!("/v1/{}", &kind[..1])], segment(Some(kind)));
    }
    for (protocol, service, paths) in proxy::SERVICES {
        let handler =
            move |State(capture), request| proxy::answer(capture, protocol, service, request);
        let takes_bodies = matches!(service, proxy::Service::Flags | proxy::Service::Other);
        add(paths, if takes_bodies { get(handler).post(handler) } else { get(handler) });
    }
    routes
}

async fn unserved(State(capture): State<Arc<Capture>>, request: Request) -> Response {
    capture.refusals.answer(unserved_route(&request.into_parts().0))
}

fn unserved_route(head: &Parts) -> Refusal {
    let path = String::from_iter(head.uri.path().chars().take(60));
    Reason::UnservedRoute
        .because(format!("Weir takes analytics events, and has no {:.10} {path}", head.method))
}
