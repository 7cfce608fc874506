//! `weir doctor`: what is wrong now, what would make a later fault worse, and what was checked.

mod checklist;
mod risks;

use std::time::Duration;

use weir_core::words::{grouped, roughly};
use weir_watch::{Alert, Problem, Status};

use super::node::Node;
use crate::api::{Diagnosis, Finding};
use crate::config::Config;

/// What of the settings is worth a second look.
pub struct Setup {
    has_canaries: bool,
    has_rate_limit: bool,
    /// The lanes whose batches have no bound in bytes.
    unbounded: Vec<&'static str>,
    audit_interval: Duration,
}

impl Setup {
    pub fn of(config: &Config) -> Self {
        let it = &config.batch;
        let lanes =
            [("events", &it.events), ("overflow", &it.overflow), ("historical", &it.historical)];
        Self {
            has_canaries: config.health.canary_interval.is_some(),
            has_rate_limit: config.capture_settings().rate_limit.rate > 0,
            unbounded: lanes
                .iter()
                .filter(|it| it.1.limits().bytes.is_none())
                .map(|it| it.0)
                .collect(),
            audit_interval: config.health.audit_interval.0,
        }
    }
}

impl Node {
    pub async fn diagnose(&self) -> Diagnosis {
        let server = self.status().await;
        let findings = server.status.problems.iter().map(|it| self.explain(it, &server.status));
        Diagnosis {
            health: server.status.health,
            findings: findings.collect(),
            risks: [self.risks(&server), self.risks_of_topics().await].concat(),
            checklist: self.checklist(&server),
        }
    }

    fn explain(&self, problem: &Problem, status: &Status) -> Finding {
        let (pending, unexplained) =
            (grouped(status.accounting.pending), status.accounting.unexplained);
        let is_blind = status.problems.iter().any(|it| it.alert == Alert::CannotCheck);
        let lost = match problem.alert {
            Alert::Refusing => {
                "No accepted event. SDKs drop refused ones after a few retries.".into()
            }
            Alert::Forwarding => {
                "Not in Weir. `weir upstream list` says what the upstream lacks.".into()
            }
            _ if unexplained > 0 => {
                format!("Yes: {} accepted events are unexplained.", grouped(unexplained))
            }
            _ if is_blind => "Not known, while the accounts cannot be checked.".into(),
            Alert::CheckerStopped | Alert::AuditOverdue => {
                "Not by the accounts, but this checker would not tell.".into()
            }
            _ => {
                format!("No. Every accepted event is accounted for, and {pending} wait in the log.")
            }
        };
        let waits = matches!(
            problem.alert,
            Alert::Stalled
                | Alert::Wedged
                | Alert::ConsumerFailed
                | Alert::Lagging
                | Alert::DependencyDown
                | Alert::DependencyFailing
                | Alert::WorkersDown
                | Alert::IdentityFault
        );
        let own = problem.seconds_left.map(Duration::from_secs);
        let deadline = own.or_else(|| waits.then(|| self.time_left(status)).flatten());
        let time_left = match (problem.alert, deadline) {
            (Alert::Refusing, _) => "None: it is happening.".into(),
            (Alert::Unexplained, _) => "A repair works for as long as the log retains them.".into(),
            (Alert::QueueFilling, Some(left)) => {
                format!("About {}, until the queue is full.", roughly(left))
            }
            (_, Some(left)) if self.parts.disk_log.is_some() => {
                format!(
                    "About {}, until the log is full and capture refuses events.",
                    roughly(left)
                )
            }
            (_, Some(left)) => {
                format!("About {}, until Kafka deletes the oldest unread.", roughly(left))
            }
            (_, None) if waits => "No deadline in sight, at the present traffic.".into(),
            (_, None) => "No deadline.".into(),
        };
        Finding {
            kind: problem.alert.name().into(),
            what: problem.message.clone(),
            seconds_left: deadline.map(|it| it.as_secs()),
            action: problem.alert.advice().into(),
            lost,
            time_left,
        }
    }

    /// Until a backlog costs events.
    fn time_left(&self, status: &Status) -> Option<Duration> {
        let topics = status.topics.iter().filter_map(|it| it.seconds_until_deleted);
        self.queues.time_left("log").or(topics.min().map(Duration::from_secs))
    }
}
