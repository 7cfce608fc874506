//! `weir doctor`: what is wrong now, what would make a later fault worse, and what was checked.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_capture::{HotKey, Reason};
use weir_core::Purpose;
use weir_watch::{Alert, Problem, Status, Verdict, grouped, roughly};

use super::node::Node;
use crate::api::{Check, Diagnosis, Finding, ServerStatus};
use crate::config::Config;

const REFUSALS_MATTER_FOR: Duration = Duration::from_secs(3_600);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TYPE_CHANGES: usize = 5;
/// Against an even share.
const WORST_SKEW: f64 = 3.0;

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
            Alert::CheckerStopped => "Not by the accounts, but this checker would not tell.".into(),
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

    fn risks(&self, server: &ServerStatus) -> Vec<Finding> {
        let mut risks = Vec::new();
        for (reason, it) in &server.refused {
            let (age, is_ours) = (
                self.clock.now().since(it.last_at),
                Reason::OURS.iter().any(|it| it.name() == reason),
            );
            let what = format!(
                "Capture has refused requests as `{reason}`: {} in all, the last {} ago ({}).",
                grouped(it.requests),
                roughly(age),
                it.last_detail
            );
            let action = match is_ours {
                true if reason == Reason::Stopping.name() => {
                    "SDKs wait and try again. With a socket from systemd, a restart refuses none."
                }
                true => "If it comes again, add room or capture nodes.",
                false => {
                    "If they are from your own apps, mend the sender or its key. `weir tail` shows them."
                }
            };
            let (lost, time_left) =
                ("Their events, unless the sender has tried again.".into(), "None.".into());
            risks.extend((age < REFUSALS_MATTER_FOR).then(|| Finding {
                lost,
                time_left,
                ..risk("refusals", what, action)
            }));
        }
        risks.extend(
            server
                .warnings
                .iter()
                .map(|it| risk("flags_are_off", it.clone(), crate::api::FLAGS_ADVICE)),
        );
        risks.extend(server.catalog.type_changes.iter().take(MAX_TYPE_CHANGES).map(|change| {
            risk("type_change", change.describe(), "If it is a mistake, mend that sender. Queries that expect one type miss the other.")
        }));
        risks.extend(server.catalog.unlisted.iter().map(|unlisted| {
            let action = "Mend the sender that invents names, then run `weir catalog forget PREFIX`. Or raise catalog.max_names.";
            risk("unlisted_names", unlisted.describe(), action)
        }));
        if !server.nodes.iter().any(|it| it.has_webhook) {
            let what = "Alerts go only to the server's log and to its metrics.";
            let action =
                "Set alerts.webhook and run `weir alerts test`, unless Prometheus watches Weir.";
            risks.push(risk("no_webhook", what.into(), action));
        }
        let versions = BTreeSet::from_iter(server.nodes.iter().map(|it| &*it.version));
        if versions.len() > 1 {
            let what = format!(
                "The nodes run different versions: {}.",
                Vec::from_iter(versions).join(", ")
            );
            risks.push(risk("mixed_versions", what, "Finish the upgrade."));
        }
        risks
    }

    async fn risks_of_topics(&self) -> Vec<Finding> {
        let reviews = tokio::time::timeout(REVIEW_TIMEOUT, self.parts.log.review()).await;
        let reviews = match reviews
            .map_err(|it| it.to_string())
            .and_then(|it| it.map_err(|it| it.to_string()))
        {
            Ok(reviews) => reviews,
            Err(cause) => {
                let what = format!("The settings of the topics cannot be read ({cause}).");
                return vec![risk(
                    "topics_unread",
                    what,
                    "Let Weir's Kafka user describe their configuration.",
                )];
            }
        };
        let weaknesses = BTreeSet::from_iter(reviews.iter().flat_map(|(_, it)| &it.weaknesses));
        let weak = weaknesses.into_iter().map(|weakness| {
            let topics = reviews.iter().filter(|(_, it)| it.weaknesses.contains(weakness));
            let topics = Vec::from_iter(topics.map(|(topic, _)| topic.as_str())).join(", ");
            let what = format!(
                "The loss of one broker can lose acknowledged events of {topics} ({weakness})."
            );
            risk(
                "weak_topic",
                what,
                "Use three replicas, min.insync.replicas=2 and no unclean elections.",
            )
        });
        let sized = reviews.iter().filter(|(_, it)| it.retention.bytes.is_some()).map(|(topic, _)| {
            let what = format!("Kafka deletes events of {topic} by size, read or not, and no alert foresees that.");
            risk("retention_by_size", what, "Set the topic's retention.bytes to -1, and watch the brokers' disks.")
        });
        weak.chain(sized).collect()
    }

    fn checklist(&self, ServerStatus { status, hot_keys, .. }: &ServerStatus) -> Vec<Check> {
        let has = |alerts: &[Alert]| status.problems.iter().any(|it| alerts.contains(&it.alert));
        let partitions = Vec::from_iter(status.topics.iter().flat_map(|it| &it.partitions));
        let well = partitions.iter().filter(|it| it.verdict == Verdict::Ok).count();
        let stalest = partitions.iter().filter_map(|it| it.freshness_seconds).max();
        let stalest = stalest.map_or("no canary has come back yet".into(), |seconds| {
            format!("the stalest canary is {} old", roughly(Duration::from_secs(seconds)))
        });
        let live = status.topics.iter().filter(|it| it.topic.purpose() == Purpose::Events);
        let skew = live.filter_map(|it| it.skew).map(|it| it.ratio).fold(1.0, f64::max);
        let hottest =
            hot_keys.first().map(|HotKey { key, .. }| format!(" The hottest key is {key}."));
        let Setup { has_canaries, has_rate_limit, unbounded, audit_interval } = &self.setup;
        let check = |name: &str, is_met, detail| Check { name: name.into(), is_met, detail };
        vec![
            check(
                "green lights",
                *has_canaries && !has(&[Alert::CheckerStopped, Alert::CannotCheck]),
                match has_canaries {
                    true => "Canaries test every partition, and each checker must keep reporting.".into(),
                    false => "health.canary_interval is off, so an idle pipeline reads ok even if it is broken.".into(),
                },
            ),
            check(
                "progress and freshness",
                well == partitions.len() && well > 0,
                format!("{well} of {} partitions are ok, and {stalest}.", partitions.len()),
            ),
            check(
                "guard keys",
                *has_rate_limit,
                format!(
                    "{} The busiest live partition gets {skew:.1} times an even share.{}",
                    match has_rate_limit {
                        true => "The rate limit counts by the key that chooses the partition.",
                        false => "overflow.rate is 0, so one sender can hold up a partition.",
                    },
                    hottest.filter(|_| skew >= WORST_SKEW).unwrap_or_default()
                ),
            ),
            check(
                "knob units",
                unbounded.is_empty(),
                match &unbounded[..] {
                    [] => "Every batch is bounded in bytes as well as in events.".into(),
                    lanes => format!(
                        "Batches of {} are bounded in events only, so large events can exhaust memory. Set their max_size.",
                        lanes.join(" and ")
                    ),
                },
            ),
            check(
                "gap checks",
                !has(&[Alert::Unexplained, Alert::CannotCheck]),
                format!(
                    "By distinct offsets, {} events are unexplained. The audit looks up a sample every {}.",
                    grouped(status.accounting.unexplained),
                    roughly(*audit_interval)
                ),
            ),
        ]
    }
}

fn risk(kind: &str, what: String, action: &str) -> Finding {
    let (lost, time_left) = ("No.".into(), "No deadline.".into());
    Finding { kind: kind.into(), what, lost, time_left, seconds_left: None, action: action.into() }
}
