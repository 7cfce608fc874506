//! Risks: what could make a later fault worse. They do not change health.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_api_types::{Finding, ServerStatus};
use weir_capture::Reason;
use weir_core::words::{grouped, roughly};
use weir_core::{Clock, SystemClock};

use super::Doctor;

const REFUSALS_MATTER_FOR: Duration = Duration::from_secs(3_600);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TYPE_CHANGES: usize = 5;

impl Doctor {
    pub(super) fn risks(&self, server: &ServerStatus) -> Vec<Finding> {
        let mut risks = Vec::new();
        for (reason, it) in &server.refused {
            let age = SystemClock.now().since(it.last_at);
            let is_ours = Reason::OURS.iter().any(|it| it.name() == reason);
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
                true => "If it comes again, add capacity or capture nodes.",
                false => {
                    "If they are from your own apps, fix the sender or its key. `weir tail` shows them."
                }
            };
            let (lost, time_left) =
                ("Their events, unless the sender has tried again.".into(), "None.".into());
            if age < REFUSALS_MATTER_FOR {
                risks.push(Finding { lost, time_left, ..risk("refusals", what, action) });
            }
        }
        for warning in &server.warnings {
            risks.push(risk("flags_are_off", warning.clone(), weir_api_types::FLAGS_ADVICE));
        }
        for change in server.catalog.type_changes.iter().take(MAX_TYPE_CHANGES) {
            let action =
                "If it is a mistake, fix that sender. Queries that expect one type miss the other.";
            risks.push(risk("type_change", change.describe(), action));
        }
        risks.extend(server.catalog.unlisted.iter().map(|unlisted| {
            let action = "Fix the sender that invents names, then run `weir catalog forget PREFIX`. Or raise catalog.max_names.";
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
            let versions = Vec::from_iter(versions).join(", ");
            let what = format!("The nodes run different versions: {versions}.");
            risks.push(risk("mixed_versions", what, "Finish the upgrade."));
        }
        risks
    }

    pub(super) async fn risks_of_topics(&self) -> Vec<Finding> {
        let reviews = tokio::time::timeout(REVIEW_TIMEOUT, self.log.review()).await;
        let reviews = reviews.map_err(|it| it.to_string());
        let reviews = match reviews.and_then(|it| it.map_err(|it| it.to_string())) {
            Ok(reviews) => reviews,
            Err(cause) => {
                let what = format!("The settings of the topics cannot be read ({cause}).");
                let action = "Let Weir's Kafka user describe their configuration.";
                return vec![risk("topics_unread", what, action)];
            }
        };
        let weaknesses = BTreeSet::from_iter(reviews.iter().flat_map(|(_, it)| &it.weaknesses));
        let weak = weaknesses.into_iter().map(|weakness| {
            let topics = reviews.iter().filter(|(_, it)| it.weaknesses.contains(weakness));
            let topics = Vec::from_iter(topics.map(|(topic, _)| topic.as_str())).join(", ");
            let what = format!(
                "The loss of one broker can lose acknowledged events of {topics} ({weakness})."
            );
            let action = "Use three replicas, min.insync.replicas=2 and no unclean elections.";
            risk("weak_topic", what, action)
        });
        let sized = reviews.iter().filter(|(_, it)| it.retention.bytes.is_some()).map(|(topic, _)| {
            let what = format!("Kafka deletes events of {topic} by size, read or not, and no alert foresees that.");
            risk("retention_by_size", what, "Set the topic's retention.bytes to -1, and watch the brokers' disks.")
        });
        weak.chain(sized).collect()
    }
}

fn risk(kind: &str, what: String, action: &str) -> Finding {
    let (lost, time_left) = ("No.".into(), "No deadline.".into());
    Finding { kind: kind.into(), what, lost, time_left, seconds_left: None, action: action.into() }
}
