//! Adapts a transient refusal to the SDK that gets it. SDKs differ in which statuses they retry and
//! in how often, and each drops its events when it gives up.

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;

use crate::client::drops_its_queue;
use crate::refusal::RETRY_AFTER_SECONDS;

/// The `Retry-After` for PostHog's phone SDKs, which delete their queue at the fourth failure in a
/// row. It carries them over a 15-minute outage, or 10 minutes if one failure had another cause.
const PHONE_WAIT_SECONDS: u32 = 300;
/// The longest pause of the backoff that Segment's SDKs use when no answer names a wait.
const LONGEST_SEGMENT_WAIT_SECONDS: u32 = 60;

#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    drops_on_408: bool,
    drops_on_429: bool,
    /// The least `Retry-After`, for an SDK that would otherwise give up too soon.
    least_wait_seconds: Option<u32>,
}

impl RetryPolicy {
    pub fn of(headers: &HeaderMap) -> Self {
        let agent = headers.get(header::USER_AGENT).map_or(&b""[..], |it| it.as_bytes());
        let is = |name: &str| agent.starts_with(name.as_bytes());
        let (is_browser, is_phone) = (headers.contains_key(header::ORIGIN), drops_its_queue(agent));
        Self {
            // Many PostHog and Segment SDKs drop events on a 408, and all of them retry a 503.
            drops_on_408: is_browser || is_phone || is("posthog-") || is("analytics-"),
            drops_on_429: is_browser || is("posthog-server/"),
            least_wait_seconds: match is_phone {
                true => Some(PHONE_WAIT_SECONDS),
                false => number(headers, "x-retry-count").map(segment_wait_seconds),
            },
        }
    }

    /// Turns a 408 or 429 into 503 if this SDK would drop its events, and lengthens `Retry-After`.
    pub fn fit(self, mut response: Response) -> Response {
        let would_drop = match response.status() {
            StatusCode::REQUEST_TIMEOUT => self.drops_on_408,
            StatusCode::TOO_MANY_REQUESTS => self.drops_on_429,
            _ => false,
        };
        if would_drop {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into());
        }
        self.fit_wait(response)
    }

    /// Lengthens `Retry-After`. Used on all routes, as phones also queue session replays and logs.
    pub fn fit_wait(self, mut response: Response) -> Response {
        let status = response.status();
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        if let Some(least) = self.least_wait_seconds.filter(|_| is_transient) {
            let asked = number(response.headers(), "retry-after").unwrap_or(0);
            response.headers_mut().insert(header::RETRY_AFTER, asked.max(least).into());
        }
        response
    }
}

/// An exponential `Retry-After` for Segment's SDKs, which use that header in place of their own
/// backoff. The browser SDK gives up after ten retries, which a fixed wait would use up in 30 s.
fn segment_wait_seconds(retries: u32) -> u32 {
    let wait = u32::from(RETRY_AFTER_SECONDS).saturating_mul(2_u32.saturating_pow(retries));
    wait.min(LONGEST_SEGMENT_WAIT_SECONDS)
}

fn number(headers: &HeaderMap, name: &'static str) -> Option<u32> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}
