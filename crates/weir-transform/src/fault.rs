//! Classifies failed calls. A permanent failure that is taken for retriable would repeat forever.

use std::error::Error;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The request is too large. Resending it cannot help, but sending fewer events may.
    TooLarge,
    Permanent,
    Retriable,
    /// Retriable, but each attempt costs a whole timeout.
    TimedOut,
    /// The worker asks for a pause of at least this long.
    Busy(Duration),
    /// The worker is failing, but the request reached it, so the events may be the cause.
    Down,
    /// No connection to the worker could be made, so the events cannot be the cause.
    Unreachable,
}

impl FaultKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::Permanent => "permanent",
            Self::Retriable => "retriable",
            Self::TimedOut => "timed_out",
            Self::Busy(_) => "busy",
            Self::Down => "down",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Fault {
    pub(crate) fn of_status(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let seconds = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let pause = Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
        let kind = match status.as_u16() {
            413 => FaultKind::TooLarge,
            429 | 503 => FaultKind::Busy(pause),
            // Blame the worker even if a probe would pass: only some replicas may be misconfigured.
            401 | 403..=405 | 407 => FaultKind::Down,
            408 | 504 => FaultKind::TimedOut,
            400..500 => FaultKind::Permanent,
            _ => FaultKind::Retriable,
        };
        let cause = format!("it answers {status}: {:.200}", body.trim());
        Self { kind, cause: cause.trim_end_matches(": ").into() }
    }

    pub(crate) fn of_answer(cause: impl std::fmt::Display) -> Self {
        Self { kind: FaultKind::Retriable, cause: format!("its answer is wrong: {cause}") }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let kind = match (error.is_connect(), error.is_timeout()) {
            (true, _) => FaultKind::Unreachable,
            (_, true) => FaultKind::TimedOut,
            _ => FaultKind::Retriable,
        };
        // The URL may hold a token, and only the innermost error names the cause.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        Self { kind, cause: causes.last().map(ToString::to_string).unwrap_or_default() }
    }
}
