//! The kinds of trouble. Scripts, Prometheus rules and the runbook depend on their names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Health;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Alert {
    Stalled,
    Wedged,
    ConsumerFailed,
    CannotCheck,
    CheckerStopped,
    Unexplained,
    Refusing,
    AgingOut,
    QueueFilling,
    Lagging,
    Rewound,
    DependencyDown,
    DependencyFailing,
    WorkersDown,
    QuarantineSpike,
    Disorder,
    StoreFault,
    LogFault,
    IdentityFault,
    UpkeepFault,
    ReportsFault,
    AlertsUndelivered,
    Forwarding,
    UpstreamDown,
    AuditOverdue,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub alert: Alert,
    /// Tells problems of one kind apart, such as by their topic. It may be empty.
    pub subject: String,
    pub health: Health,
    /// What happened, what it means for the data, and what to do.
    pub message: String,
    /// Until events are refused or deleted, if that can be told.
    pub seconds_left: Option<u64>,
}

impl Alert {
    pub const ALL: [Self; 25] = [
        Self::Stalled,
        Self::Wedged,
        Self::ConsumerFailed,
        Self::CannotCheck,
        Self::CheckerStopped,
        Self::Unexplained,
        Self::Refusing,
        Self::AgingOut,
        Self::QueueFilling,
        Self::Lagging,
        Self::Rewound,
        Self::DependencyDown,
        Self::DependencyFailing,
        Self::WorkersDown,
        Self::QuarantineSpike,
        Self::Disorder,
        Self::StoreFault,
        Self::LogFault,
        Self::IdentityFault,
        Self::UpkeepFault,
        Self::ReportsFault,
        Self::AlertsUndelivered,
        Self::Forwarding,
        Self::UpstreamDown,
        Self::AuditOverdue,
    ];

    pub fn because(self, message: String) -> Problem {
        self.about("", message)
    }

    pub fn about(self, subject: impl ToString, message: String) -> Problem {
        let health = match self {
            Self::Stalled | Self::Wedged | Self::ConsumerFailed => Health::Stalled,
            Self::CannotCheck | Self::CheckerStopped => Health::Unknown,
            _ => Health::Degraded,
        };
        Problem { alert: self, subject: subject.to_string(), health, message, seconds_left: None }
    }

    pub fn name(self) -> &'static str {
        self.name_and_advice().0
    }

    /// The first thing to do. The runbook has the rest.
    pub fn advice(self) -> &'static str {
        self.name_and_advice().1
    }

    fn name_and_advice(self) -> (&'static str, &'static str) {
        match self {
            Self::Stalled => (
                "stalled",
                "Fix any other finding first. With none, see that a pipeline node runs, and restart it.",
            ),
            Self::Wedged => {
                ("wedged", "See whether its disk or the store hangs, then restart the process.")
            }
            Self::ConsumerFailed => {
                ("consumer_failed", "Fix the cause. The consumer starts again by itself.")
            }
            Self::CannotCheck => {
                ("cannot_check", "Bring back what does not answer, then run `weir audit`.")
            }
            Self::CheckerStopped => (
                "checker_stopped",
                "Fix the cause, or restart the process if none is given. Then run `weir audit`.",
            ),
            Self::Unexplained => (
                "unexplained",
                "Run `weir audit --repair` while the log still has them. Older ones need a backup.",
            ),
            Self::Refusing => {
                ("refusing", "Make room or bring the log back, or add capture nodes if it is load.")
            }
            Self::AgingOut => {
                ("aging_out", "Raise the topic's retention.ms now, then get the pipeline moving.")
            }
            Self::QueueFilling => {
                ("queue_filling", "Find out why what empties this queue is slow.")
            }
            Self::Lagging => (
                "lagging",
                "Look for a hot key in `weir status`. With none, add pipeline nodes or speed up the store.",
            ),
            Self::Rewound => (
                "rewound",
                "Find out who reset the offsets or which broker lost data, then run `weir audit`.",
            ),
            Self::DependencyDown => ("dependency_down", "Fix the cause. Weir goes on by itself."),
            Self::DependencyFailing => (
                "dependency_failing",
                "Find the replica or worker that fails. Restarting Weir does not help.",
            ),
            Self::WorkersDown => {
                ("workers_down", "Try them with `weir transform show`, and bring them back.")
            }
            Self::QuarantineSpike => (
                "quarantine_spike",
                "Run `weir quarantine list`, fix the sender, then `weir quarantine replay`.",
            ),
            Self::Disorder => {
                ("disorder", "Report it, with the server's log. A restart clears the alert.")
            }
            Self::StoreFault => (
                "store_fault",
                "Fix the cause. For a damaged part, put the file back or run `weir audit --repair`.",
            ),
            Self::LogFault => {
                ("log_fault", "Look at the brokers or the disk, and at the server's log.")
            }
            Self::IdentityFault => (
                "identity_fault",
                "Bring back PostgreSQL, etcd or the node that it names. If the persons are damaged or missing, run `weir person rebuild`.",
            ),
            Self::UpkeepFault => ("upkeep_fault", "Fix the cause. Weir catches up by itself."),
            Self::ReportsFault => (
                "reports_fault",
                "Bring back PostgreSQL or the node that it names, or make room on the disk.",
            ),
            Self::Forwarding => {
                ("forwarding", "Look at `weir upstream list`, and fix the upstream or its URL.")
            }
            Self::UpstreamDown => (
                "upstream_down",
                "Bring the upstream back, or fix its URL with `weir upstream set`.",
            ),
            Self::AuditOverdue => (
                "audit_overdue",
                "Fix the cause, then run `weir audit --repair`. If Kafka was first, raise its retention.",
            ),
            Self::AlertsUndelivered => {
                ("alerts_undelivered", "Check alerts.webhook with `weir alerts test`.")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_alert_has_one_name_and_an_entry_in_the_runbook() {
        let runbook = include_str!("../../../docs/runbook.md");
        for (index, alert) in Alert::ALL.into_iter().enumerate() {
            assert_eq!(alert as usize, index);
            assert_eq!(serde_json::json!(alert), alert.name());
            assert!(runbook.contains(&format!("\n## {}\n", alert.name())), "{alert:?}");
        }
    }
}
