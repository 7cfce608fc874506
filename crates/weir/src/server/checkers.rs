//! Who watches the watchers. A check that finds nothing and one that no longer runs look alike,
//! so each must keep reporting that it has run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use weir_core::words::roughly;
use weir_watch::{Alert, Problem};

pub struct Checkers {
    window: Duration,
    all: Mutex<BTreeMap<&'static str, Checker>>,
    checks: Family<[(&'static str, &'static str); 1], Counter>,
}

struct Checker {
    patience: Duration,
    finished_at: Instant,
    failure: Option<String>,
}

impl Checkers {
    pub fn new(window: Duration, registry: &mut Registry) -> Self {
        let checks = Family::default();
        registry.register(
            "checks",
            "Rounds that each checker has finished; must grow",
            checks.clone(),
        );
        Self { window, all: Mutex::default(), checks }
    }

    pub fn expect(&self, name: &'static str, pause: Duration, now: Instant) {
        let checker =
            Checker { patience: 3 * pause + self.window, finished_at: now, failure: None };
        self.all.lock().insert(name, checker);
        self.checks.get_or_create(&[("checker", name)]).inc_by(0);
    }

    /// Ignores a name that is not expected.
    pub fn note(&self, name: &'static str, failure: Option<String>, now: Instant) {
        let mut all = self.all.lock();
        let Some(checker) = all.get_mut(name) else { return };
        if failure.is_none() {
            checker.finished_at = now;
            self.checks.get_or_create(&[("checker", name)]).inc();
        }
        checker.failure = failure;
    }

    pub fn problems(&self, now: Instant) -> Vec<Problem> {
        let all = self.all.lock();
        let stopped = all.iter().filter(|(_, it)| now - it.finished_at >= it.patience);
        let describe = |(name, checker): (&&str, &Checker)| {
            let message = format!(
                "The checker `{name}` has not finished a round for {} ({}). What it looks for \
                 would go unnoticed.",
                roughly(now - checker.finished_at),
                checker.failure.as_deref().unwrap_or("it hangs, or has crashed")
            );
            Alert::CheckerStopped.about(name, message)
        };
        stopped.map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checker_that_falls_silent_is_noticed_without_any_word_from_it() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let checkers = Checkers::new(60 * second, &mut Registry::default());
        checkers.expect("audit", 10 * second, start);
        checkers.note("audit", None, start + 10 * second);
        let stopped = [99, 100].map(|seconds| checkers.problems(start + seconds * second).len());
        assert_eq!(stopped, [0, 1]);
    }
}
