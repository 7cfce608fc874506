//! How a job's runs have gone: when to run it next, and what health says of it.

use std::ops::Range;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;
use weir_core::words::roughly;

use crate::job::{OnFailure, Spec};

/// Failures degrade health once they have gone on for this long.
const FAILING_AFTER: Duration = Duration::from_secs(10);
const SHORTEST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

pub struct Fault {
    pub job: String,
    /// Whether the job is a health check that has stopped, so that other faults would go unnoticed.
    pub is_checker: bool,
    pub message: String,
}

pub(crate) struct JobHealth {
    spec: Spec,
    succeeded_at: Instant,
    failing: Option<Failing>,
    /// The time and cause of the last panic, hang or early exit. The time is `None` while it hangs.
    pub crash: Option<(Option<Instant>, String)>,
}

struct Failing {
    /// From the end of the first failed run to the end of the latest.
    times: Range<Instant>,
    cause: String,
    backoff: ExponentialBackoff,
}

impl JobHealth {
    pub fn new(spec: Spec) -> Self {
        Self { spec, succeeded_at: Instant::now(), failing: None, crash: None }
    }

    /// Records a run's result, and returns the pause before the next run.
    pub fn record(&mut self, result: Result<(), String>, run: Range<Instant>) -> Duration {
        let interval = self.spec.interval.unwrap_or(SHORTEST_BACKOFF);
        let Err(cause) = result else {
            (self.succeeded_at, self.failing) = (run.end, None);
            return interval + (run.end - run.start) * self.spec.rest_factor;
        };
        let failing = self.failing.get_or_insert_with(|| {
            tracing::warn!(job = self.spec.name, error = cause, "a job fails, and is tried again");
            let backoff = ExponentialBuilder::new().with_min_delay(SHORTEST_BACKOFF);
            let backoff = backoff.with_max_delay(LONGEST_BACKOFF).with_factor(1.25);
            let backoff = backoff.without_max_times().build();
            Failing { times: run.end..run.end, cause: String::new(), backoff }
        });
        (failing.times.end, failing.cause) = (run.end, cause);
        if self.spec.on_failure != OnFailure::Degrade {
            return interval;
        }
        // Pause 3 times as long as a repeat failure took, so a costly job cannot run nonstop.
        let cost = 3 * (run.end - run.start.max(failing.times.start));
        failing.backoff.next().unwrap_or(LONGEST_BACKOFF).max(cost).min(LONGEST_BACKOFF)
    }

    /// The job's fault, if any. `window` is how long a crash shows and how late a checker may be.
    pub fn fault(&self, window: Duration) -> Option<Fault> {
        let Spec { name, interval, on_failure, .. } = &self.spec;
        let crash = self.crash.as_ref().filter(|(at, _)| at.is_none_or(|at| at.elapsed() < window));
        let is_checker = *on_failure == OnFailure::MarkUnknown
            && self.succeeded_at.elapsed() >= 3 * interval.unwrap_or_default() + window;
        let message = match (crash, &self.failing) {
            (_, failing) if is_checker => format!(
                "The checker `{name}` has not finished a round for {} ({}). What it looks for \
                 would go unnoticed.",
                roughly(self.succeeded_at.elapsed()),
                failing.as_ref().map_or("it hangs", |it| &it.cause)
            ),
            (Some((_, cause)), _) => {
                format!("The job `{name}` is restarted, because {cause}. No event is lost by that.")
            }
            (None, Some(Failing { times, cause, .. }))
                if *on_failure == OnFailure::Degrade
                    && times.end - times.start >= FAILING_AFTER =>
            {
                format!("Weir fails at {name} ({cause}). No event is lost by that.")
            }
            _ => return None,
        };
        Some(Fault { job: name.clone(), is_checker, message })
    }
}
