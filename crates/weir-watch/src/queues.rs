//! Queues that fill up, and how long they have left.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::Depth;

use crate::{Alert, Problem};
use weir_core::words::roughly;

/// Growth is measured over this long, because the log grows and shrinks by whole segments.
const WINDOW: Duration = Duration::from_secs(120);

/// The queue name for the data directory. It fills over months, so it alerts at 80%, not 50%.
pub const DISK_QUEUE: &str = "disk";
pub const DISK_ALERT_PERCENT: u64 = 80;
const DISK_WINDOW: Duration = Duration::from_secs(3_600);

type Gauges = Family<[(&'static str, String); 1], Gauge>;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct QueueStatus {
    pub queue: String,
    /// The queue's depth. It and `capacity` are bytes, except that `queries` counts queries.
    pub held: u64,
    pub capacity: u64,
    pub is_alerting: bool,
}

pub struct Queues {
    alert_after: Duration,
    histories: Mutex<BTreeMap<String, History>>,
    held: Gauges,
    capacity: Gauges,
    seconds_left: Gauges,
}

#[derive(Default)]
struct History {
    samples: VecDeque<(Instant, u64)>,
    too_full_since: Option<Instant>,
    left: Option<Duration>,
    latest: QueueStatus,
    alert: Option<Problem>,
}

impl Queues {
    pub fn new(alert_after: Duration, registry: &mut Registry) -> Self {
        let (held, capacity, seconds_left) = <(Gauges, Gauges, Gauges)>::default();
        let registry = registry.sub_registry_with_prefix("queue");
        registry.register("depth", "What a queue holds: bytes, or queries", held.clone());
        registry.register("capacity", "The most that it can hold", capacity.clone());
        let help = "Until it is full at the present rate, or -1 if it does not grow";
        registry.register("seconds_left", help, seconds_left.clone());
        Self { alert_after, histories: Mutex::default(), held, capacity, seconds_left }
    }

    /// Records the queues' depths, and updates their alerts. Call this about once a second.
    pub fn observe(&self, depths: impl IntoIterator<Item = Depth>, now: Instant) {
        let mut histories = self.histories.lock();
        for Depth { queue, held, capacity, advice } in depths {
            let history = histories.entry(queue.clone()).or_default();
            let (window, percent) =
                if queue == DISK_QUEUE { (DISK_WINDOW, DISK_ALERT_PERCENT) } else { (WINDOW, 50) };
            while history.samples.pop_front_if(|(at, _)| now - *at > window).is_some() {}
            history.samples.push_back((now, held));
            // Measure growth from the latest minimum, or earlier idle time would understate it.
            let (low_at, low) =
                history.samples.iter().rev().min_by_key(|it| it.1).copied().unwrap_or((now, held));
            let free = capacity.saturating_sub(held);
            let left = (held > low || free == 0)
                .then(|| (now - low_at).as_secs_f64() * free as f64 / (held - low).max(1) as f64);
            let left = left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            history.left = left;

            let since = (u128::from(held) * 100 > u128::from(capacity) * u128::from(percent))
                .then(|| history.too_full_since.unwrap_or(now));
            history.too_full_since = since;
            let advice = advice.filter(|_| since.is_some_and(|at| now - at >= self.alert_after));
            history.alert = advice.map(|advice| {
                let percent = (100 * held / capacity.max(1)).min(100);
                let outlook = outlook(left);
                let message =
                    format!("The queue `{queue}` is at {percent}%, and {outlook}. {advice}.");
                let seconds_left = left.map(|left| left.as_secs());
                Problem { seconds_left, ..Alert::QueueFilling.about(&queue, message) }
            });
            let is_alerting = history.alert.is_some();
            history.latest = QueueStatus { queue: queue.clone(), held, capacity, is_alerting };
            let labels = [("queue", queue)];
            self.held.get_or_create(&labels).set(held as i64);
            self.capacity.get_or_create(&labels).set(capacity as i64);
            self.seconds_left.get_or_create(&labels).set(left.map_or(-1, |it| it.as_secs() as i64));
        }
    }

    pub fn all(&self) -> Vec<QueueStatus> {
        self.histories.lock().values().map(|it| it.latest.clone()).collect()
    }

    /// The time until the queue is full, if it is growing.
    pub fn time_left(&self, queue: &str) -> Option<Duration> {
        self.histories.lock().get(queue)?.left
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.histories.lock().values().filter_map(|history| history.alert.clone()).collect()
    }
}

fn outlook(left: Option<Duration>) -> String {
    match left {
        None => "is not growing towards full".into(),
        Some(left) if left.as_secs() == 0 => "is as good as full".into(),
        Some(left) => format!("is full in about {}", roughly(left)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_stays_over_half_alerts_with_the_time_that_is_left() {
        let (start, queues) =
            (Instant::now(), Queues::new(Duration::from_secs(10), &mut Registry::default()));
        let at = |second: u64, held: u64| {
            let depth = Depth { queue: "q".into(), held, capacity: 10_000, advice: Some("Fix it") };
            queues.observe([depth], start + Duration::from_secs(second));
            Vec::from_iter(queues.problems().into_iter().map(|it| it.message))
        };
        assert!(at(0, 9_000).is_empty(), "a burst");
        assert!((1..=1_010).all(|second| at(second, 5 * second).is_empty()));
        assert_eq!(
            at(1_011, 5_055),
            ["The queue `q` is at 50%, and is full in about 16 min. Fix it."]
        );
        assert!(at(1_012, 4_000).is_empty());
    }
}
