//! The accounts of each upstream, and what is wrong with it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use weir_core::Depth;
use weir_core::words::{grouped, roughly};
use weir_watch::{Alert, Problem};

use super::Place;
use crate::api::{Forwarded, UpstreamStatus};
use crate::server::node::Node;

/// How long an event that the upstream will never get, or a failed call, keeps health down.
const RECENT: Duration = Duration::from_secs(60);
/// A failure that is fixed within this long is no news.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Survey {
    latest: Mutex<Vec<UpstreamStatus>>,
    gauges: Family<[(&'static str, String); 2], Gauge>,
}

impl Survey {
    pub fn register(registry: &mut Registry) -> Self {
        let gauges = Family::default();
        registry.register(
            "forward_events",
            "The accounts of each upstream, by term",
            gauges.clone(),
        );
        Self { latest: Mutex::default(), gauges }
    }
}

impl Node {
    /// As of the last survey.
    pub fn upstreams(&self) -> Vec<UpstreamStatus> {
        self.forwarding.survey.latest.lock().clone()
    }

    pub async fn survey_upstreams(&self) -> Result<Vec<UpstreamStatus>> {
        let (projects, mut all) = (self.projects.current(), Vec::new());
        for (project, protocol, upstream) in projects.upstreams() {
            let topic = protocol.outbox_of(&project.name);
            let positions = match self.forwarding.outbox(&topic) {
                Some(log) => log.positions().await?,
                None => Vec::new(),
            };
            let (tallies, prefix) = (self.tallies(), format!("{topic}/"));
            let causes =
                tallies.iter().filter_map(|(name, it)| Some((name.strip_prefix(&prefix)?, it)));
            let causes = BTreeMap::from_iter(causes);
            let [rejected, erased, dropped, lost, skipped] =
                ["rejected", "erased", "dropped", "lost", "skipped"]
                    .map(|outcome| causes.get(outcome).map_or(0, |it| it.requests));
            let queued: u64 = positions.iter().map(|it| it.end - it.gaps).sum();
            let pending = positions.iter().map(|it| it.end.saturating_sub(it.committed)).sum();
            let delivered = queued.saturating_sub(pending + rejected + erased + dropped + lost);
            let events =
                Forwarded { queued, delivered, pending, rejected, erased, dropped, lost, skipped };
            for (term, count) in events.terms() {
                let labels = [("topic", topic.to_string()), ("term", term.into())];
                self.forwarding.survey.gauges.get_or_create(&labels).set(count as i64);
            }
            all.push(UpstreamStatus {
                project: project.name.clone(),
                protocol,
                url: upstream.url.clone(),
                assets_url: upstream.assets_url.clone(),
                forwards: upstream.forwards,
                events,
                last_causes: causes
                    .iter()
                    .map(|(name, it)| (name.to_string(), it.last_detail.clone()))
                    .collect(),
            });
        }
        self.forwarding.survey.latest.lock().clone_from(&all);
        Ok(all)
    }

    pub fn outbox_depths(&self) -> Vec<Depth> {
        if matches!(self.forwarding.place, Place::Kafka(_)) {
            return Vec::new();
        }
        let advice = Some(
            "Further events are then stored and not forwarded. Fix the upstream, or raise forward.max_backlog",
        );
        let outboxes = self.capture.outboxes.read().clone();
        let backlogs = outboxes
            .iter()
            .filter_map(|(topic, log)| Some((topic, log.depths().into_iter().next()?)));
        backlogs.map(|(topic, it)| Depth { queue: topic.to_string(), advice, ..it }).collect()
    }

    pub fn upstream_problems(&self) -> Vec<Problem> {
        let (now, mut problems) = (self.clock.now(), Vec::new());
        for (topic, progress) in self.forwarding.progress.lock().iter() {
            let wait = progress.oldest.map(|it| now.since(it));
            let trouble = match (&progress.fault, wait) {
                (Some(fault), wait) if wait.is_none_or(|it| it >= PATIENCE) => {
                    format!("fails: {fault}")
                }
                (_, Some(wait)) if wait >= self.forwarding.lag_after => "is slow".into(),
                _ => continue,
            };
            let wait = wait
                .map(|it| format!(", the oldest for {} so far", roughly(it)))
                .unwrap_or_default();
            let message = format!(
                "The upstream of `{topic}` {trouble}. Its events wait{wait}. Weir stores them all the same."
            );
            problems.push(Alert::Forwarding.about(topic, message));
        }
        for (name, tally) in
            self.capture.tallies.all().iter().filter(|(_, it)| now.since(it.last_at) < RECENT)
        {
            if let Some((topic, outcome @ ("rejected" | "lost" | "skipped"))) =
                name.split_once('/').filter(|it| it.0 != "flags")
            {
                let message = format!(
                    "The upstream of `{topic}` will never get some events: {} {outcome} since the start, the last because {}. Weir has them.",
                    grouped(tally.requests),
                    tally.last_detail
                );
                problems.push(Alert::Forwarding.about(name, message));
            }
        }
        problems.extend(self.capture.failing_upstreams(RECENT).into_iter().map(|(url, cause)| {
            let message = format!("The upstream {url} fails: {cause}. SDKs get no flags or settings from it, and their events are not affected.");
            Alert::UpstreamDown.about(url, message)
        }));
        problems
    }

    /// For the projects whose SDKs have asked for flags within a day, and got none.
    pub fn flag_warnings(&self) -> Vec<String> {
        let (projects, day) = (self.projects.current(), Duration::from_secs(86_400));
        let warnings = self.tallies().into_iter().filter_map(|(name, asked)| {
            let project = projects.find(Some(name.strip_prefix("flags/")?)).ok()?;
            let upstream = project.routing.upstreams.get(&weir_capture::Protocol::PostHog);
            (upstream.is_none_or(|it| it.url.is_none()) && self.clock.now().since(asked.last_at) < day).then(|| {
                format!(
                    "SDKs of `{}` ask for feature flags ({} times so far, lately with the key `{}`), and are told that all are off.",
                    project.name,
                    grouped(asked.requests),
                    asked.last_detail
                )
            })
        });
        warnings.collect()
    }
}
