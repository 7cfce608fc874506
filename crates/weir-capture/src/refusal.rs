//! Requests that are turned away. SDKs give up after a few retries, so each is counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::json::SyntaxError;
use weir_core::{Clock, Timestamp};
use weir_log::AppendError;

/// The newest SDKs retry three times, so this carries them over an outage of nine seconds.
const RETRY_AFTER_SECONDS: u16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    MissingKey,
    UnknownKey,
    RevokedKey,
    Undecodable,
    Malformed,
    TooLarge,
    SlowBody,
    UnservedRoute,
    LogFull,
    LogUnavailable,
    Overloaded,
    TooManyConnections,
}

impl Reason {
    /// Faults of Weir or its machine, as opposed to faults of the request.
    pub const OURS: [Self; 4] =
        [Self::LogFull, Self::LogUnavailable, Self::Overloaded, Self::TooManyConnections];

    const THEIRS: [Self; 8] = [
        Self::MissingKey,
        Self::UnknownKey,
        Self::RevokedKey,
        Self::Undecodable,
        Self::Malformed,
        Self::TooLarge,
        Self::SlowBody,
        Self::UnservedRoute,
    ];

    pub fn name(self) -> &'static str {
        self.name_and_status().0
    }

    fn name_and_status(self) -> (&'static str, StatusCode) {
        match self {
            Self::MissingKey => ("missing_key", StatusCode::UNAUTHORIZED),
            Self::UnknownKey => ("unknown_key", StatusCode::UNAUTHORIZED),
            Self::RevokedKey => ("revoked_key", StatusCode::UNAUTHORIZED),
            Self::Undecodable => ("undecodable", StatusCode::BAD_REQUEST),
            Self::Malformed => ("malformed", StatusCode::BAD_REQUEST),
            Self::TooLarge => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::SlowBody => ("slow_body", StatusCode::REQUEST_TIMEOUT),
            // Not 404, which the newest PostHog SDKs retry.
            Self::UnservedRoute => ("unserved_route", StatusCode::BAD_REQUEST),
            // Not 429, which the browser SDK takes as final.
            Self::LogFull => ("log_full", StatusCode::SERVICE_UNAVAILABLE),
            Self::LogUnavailable => ("log_unavailable", StatusCode::SERVICE_UNAVAILABLE),
            Self::Overloaded => ("overloaded", StatusCode::SERVICE_UNAVAILABLE),
            Self::TooManyConnections => ("too_many_connections", StatusCode::SERVICE_UNAVAILABLE),
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { reason: self, detail: detail.into() }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
}

impl From<SyntaxError> for Refusal {
    fn from(error: SyntaxError) -> Self {
        Reason::Malformed.because(format!("the body is not JSON: {error}"))
    }
}

impl From<AppendError> for Refusal {
    fn from(error: AppendError) -> Self {
        let reason = match error {
            AppendError::Full(_) => Reason::LogFull,
            AppendError::Overloaded => Reason::Overloaded,
            AppendError::TooLarge(_) => Reason::TooLarge,
            AppendError::Failed(_) => Reason::LogUnavailable,
        };
        reason.because(error.to_string())
    }
}

/// The requests that were refused for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    pub requests: u64,
    pub last_at: Timestamp,
    pub last_detail: String,
}

pub struct Refusals {
    clock: Arc<dyn Clock>,
    by_reason: Mutex<BTreeMap<String, Refused>>,
    counters: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Refusals {
    pub(crate) fn register(clock: Arc<dyn Clock>, registry: &mut Registry) -> Self {
        let counters = Family::<_, Counter>::default();
        // A series that is born at 1 shows no increase, and so fires no alert.
        for reason in Reason::OURS.into_iter().chain(Reason::THEIRS) {
            counters.get_or_create(&[("reason", reason.name())]).inc_by(0);
        }
        registry.register("refused_requests", "Requests refused, by reason", counters.clone());
        Self { clock, by_reason: Mutex::default(), counters }
    }

    /// Counts the refusal. This is the only way to make a response of one.
    pub fn answer(&self, Refusal { reason, detail }: Refusal) -> Response {
        let (name, status) = reason.name_and_status();
        self.counters.get_or_create(&[("reason", name)]).inc();
        {
            let mut by_reason = self.by_reason.lock();
            let requests = by_reason.get(name).map_or(0, |so_far| so_far.requests) + 1;
            let refused =
                Refused { requests, last_at: self.clock.now(), last_detail: detail.clone() };
            by_reason.insert(name.into(), refused);
        }

        // The state of the machine is for its operator, not for whoever sends events.
        let is_ours = Reason::OURS.contains(&reason);
        let message = if is_ours { "events cannot be accepted just now" } else { &detail };
        // PostHog's SDKs read the first two names, and Segment's the others.
        let body =
            json!({"error": name, "error_description": message, "code": name, "message": message});
        let mut response = (status, Json(body)).into_response();
        if is_ours {
            let seconds = HeaderValue::from(RETRY_AFTER_SECONDS);
            response.headers_mut().insert(header::RETRY_AFTER, seconds);
        }
        response
    }

    /// Since this process began.
    pub fn by_reason(&self) -> BTreeMap<String, Refused> {
        self.by_reason.lock().clone()
    }
}
