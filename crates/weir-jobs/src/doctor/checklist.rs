//! The pass/fail checklist that `weir doctor` prints.

use std::time::Duration;

use weir_api_types::{Check, ServerStatus};
use weir_capture::HotKey;
use weir_core::Purpose;
use weir_core::words::{grouped, roughly};
use weir_watch::{Alert, Verdict};

use super::Doctor;

/// The checklist names the hottest key once a partition has this multiple of an even share.
const WORST_SKEW: f64 = 3.0;

impl Doctor {
    pub(super) fn checklist(&self, server: &ServerStatus) -> Vec<Check> {
        let ServerStatus { status, hot_keys, .. } = server;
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
        let Self { has_canaries, has_rate_limit, unbounded_lanes, audit_interval, .. } = self;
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
                unbounded_lanes.is_empty(),
                match &unbounded_lanes[..] {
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
