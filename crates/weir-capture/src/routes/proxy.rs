//! The routes of SDKs that bring no analytics events. A project's upstream answers them, or else
//! Weir says what keeps the SDK quiet.
//!
//! Only the paths listed here are passed on, so an upstream's login and API stay unreachable.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::Response;

use super::exchange::{decoded, header_of, query_of, sender_of};
use super::relay::Call;
use super::{posthog, segment, unserved_route};
use crate::directory::{Directory, Grant};
use crate::routing::Route;
use crate::{Capture, Protocol, Refusal, form};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Flags,
    Config,
    ConfigScript,
    Settings,
    /// The same for all projects, and asked for with no key.
    Files,
    Other,
}

pub(super) const SERVICES: [(Protocol, Service, &[&str]); 7] = [
    (Protocol::PostHog, Service::Flags, &["/flags", "/decide"]),
    (Protocol::PostHog, Service::Config, &["/array/{key}/config"]),
    (Protocol::PostHog, Service::ConfigScript, &["/array/{key}/config.js"]),
    (Protocol::PostHog, Service::Files, &["/static/{*file}", "/array/{key}/array.js"]),
    (
        Protocol::PostHog,
        Service::Other,
        &[
            "/s",
            "/flags/definitions",
            "/api/feature_flag/local_evaluation",
            "/api/early_access_features",
            "/api/product_tours",
            "/api/surveys",
            "/api/web_experiments",
            "/i/v0/ai/batch",
            "/i/v1/ai/events",
            "/i/v1/logs",
            "/i/v1/metrics",
            "/i/v1/traces",
        ],
    ),
    (Protocol::Segment, Service::Settings, &["/v1/projects/{key}/settings"]),
    (
        Protocol::Segment,
        Service::Files,
        &["/analytics.js/{*file}", "/analytics-next/{*file}", "/next-integrations/{*file}"],
    ),
];

pub(super) async fn answer(
    capture: Arc<Capture>,
    protocol: Protocol,
    service: Service,
    request: Request,
) -> Response {
    let answered = try_answer(&capture, protocol, service, request).await;
    answered.unwrap_or_else(|refusal| capture.refusals.answer(refusal))
}

async fn try_answer(
    capture: &Capture,
    protocol: Protocol,
    service: Service,
    request: Request,
) -> Result<Response, Refusal> {
    let ((head, body), directory) = (request.into_parts(), capture.directory.load_full());
    let address = sender_of(capture, &head)?;
    let held = capture.proxy.budget.read(body, &capture.settings).await?;
    let found = find_key(capture, &directory, &head, held.bytes());
    let has_upstream = |route: &&Arc<Route>| route.upstream(protocol, &head.headers).is_some();
    let route = match (&found, service) {
        (Some((_, grant)), _) => Some(&grant.route).filter(has_upstream),
        (None, Service::Files) => directory.with_upstreams.iter().find(has_upstream),
        (None, _) => None,
    };
    let call = |route| Call { capture, route, protocol, service, head: &head, address };

    if service == Service::Settings {
        let key = head.uri.path().split('/').nth(3).unwrap_or_default();
        let key = found
            .as_ref()
            .map_or_else(|| directory.grant(Some(key)).map(|_| key), |it| Ok(&it.0))?;
        let theirs = match route {
            // Without them the page loses its other destinations, and not its events.
            Some(route) => {
                call(route).settings().await.map_err(|it| capture.refusals.answer(it)).ok()
            }
            None => None,
        };
        return Ok(segment::settings(key, &head.headers, capture.settings.has_tls, theirs));
    }
    match (route, service) {
        (Some(route), _) => call(route).relay(held.bytes().to_vec()).await,
        (None, Service::Config) => Ok(posthog::config()),
        (None, Service::ConfigScript) => Ok(posthog::config_script()),
        (None, Service::Flags) => {
            if let Some((_, Grant { project, key_name, .. })) = found {
                capture.tallies.add(format!("flags/{project}"), 1, key_name.clone());
            }
            Ok(posthog::flags())
        }
        (None, _) => Err(unserved_route(&head)),
    }
}

/// The first key of a project's that the request has, in the order of what it costs to look.
fn find_key<'d>(
    capture: &Capture,
    directory: &'d Directory,
    head: &Parts,
    body: &[u8],
) -> Option<(String, &'d Grant)> {
    let path = head.uri.path();
    let in_path =
        ["/array/", "/v1/projects/", "/analytics.js/v1/"].into_iter().filter_map(|start| {
            let segment = path.strip_prefix(start)?.split('/').next()?;
            Some(percent_encoding::percent_decode_str(segment).decode_utf8().ok()?.into_owned())
        });
    let in_query = ["token", "api_key"]
        .into_iter()
        .filter_map(|name| String::from_utf8(form::field(query_of(head), name)?).ok());
    let bearer = header_of(head, header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
    let in_body = || posthog::key_in(&decoded(head, body, &capture.settings).ok()?);
    let mut keys = (in_path.chain(in_query).chain(bearer.map(String::from)))
        .chain(std::iter::once_with(in_body).flatten());
    keys.find_map(|key| directory.grant(Some(&key)).ok().map(|grant| (key, grant)))
}
