//! Alerts on dependencies that fail some of their calls, which retries would otherwise hide.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Alert, Problem};
use weir_core::words::{grouped, roughly};

/// The fewest failures that raise an alert, so that one restart of a dependency raises none.
const MIN_FAILURES: u64 = 5;
const MIN_PERCENT: u64 = 25;

/// A sample's time, and the total successes and failures up to then.
type Totals = (Instant, u64, u64);

pub struct Ratios {
    window: Duration,
    histories: Mutex<BTreeMap<String, VecDeque<Totals>>>,
}

impl Ratios {
    pub fn new(window: Duration) -> Self {
        Self { window, histories: Mutex::default() }
    }

    /// Call this about once a second, with each dependency's total successes and failures.
    pub fn observe(&self, totals: impl IntoIterator<Item = (String, u64, u64)>, now: Instant) {
        let mut histories = self.histories.lock();
        for (dependency, worked, failed) in totals {
            let history = histories.entry(dependency).or_insert_with(|| [(now, 0, 0)].into());
            while history.pop_front_if(|(at, ..)| now - *at > self.window).is_some() {}
            history.push_back((now, worked, failed));
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let describe = |(dependency, history): (&String, &VecDeque<Totals>)| {
            let (first, last) = (history.front()?, history.back()?);
            let failed = last.2 - first.2;
            let all = failed + last.1 - first.1;
            let percent = (100 * failed).checked_div(all)?;
            let message = format!(
                "{percent}% of the calls to `{dependency}` have failed in the last {} ({} of {}). \
                 Nothing is lost: each is tried again, which slows events down.",
                roughly(self.window),
                grouped(failed),
                grouped(all)
            );
            (failed >= MIN_FAILURES && percent >= MIN_PERCENT)
                .then(|| Alert::DependencyFailing.about(dependency, message))
        };
        self.histories.lock().iter().filter_map(describe).collect()
    }
}
