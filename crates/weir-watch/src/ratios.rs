//! Dependencies that fail in part. Retries hide that from every other signal.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Alert, Problem};
use weir_core::words::{grouped, roughly};

/// One restart of a dependency may cause fewer failures than this, which is no problem.
const MIN_FAILURES: u64 = 5;
const MIN_PERCENT: u64 = 25;

/// When, and how many attempts had worked and failed by then.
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
