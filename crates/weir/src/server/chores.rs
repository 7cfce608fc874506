//! The work whose failure holds up no event: when to try it again, and when that is a problem.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_watch::{Alert, Problem};

/// From the first failure to the latest.
const PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Chores(Mutex<BTreeMap<&'static str, Option<Failing>>>);

struct Failing {
    times: Range<Instant>,
    cause: String,
}

impl Chores {
    pub fn expect(&self, name: &'static str) {
        self.0.lock().insert(name, None);
    }

    /// Returns the pause after a failure, which grows while they go on, and with the work that
    /// each costs. Ignores a name that is not expected.
    pub fn note(
        &self,
        name: &str,
        cause: Option<String>,
        round: Range<Instant>,
    ) -> Option<Duration> {
        let mut chores = self.0.lock();
        let failing = chores.get_mut(name)?;
        let since = failing.take().map_or(round.end, |it| it.times.start);
        *failing = Some(Failing { times: since..round.end, cause: cause? });
        let took = round.end - round.start.max(since);
        Some((3 * took).max((round.end - since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    pub fn problems(&self) -> Vec<Problem> {
        let chores = self.0.lock();
        let problems = chores.iter().filter_map(|(name, failing)| {
            let Failing { times, cause } = failing.as_ref()?;
            let message = format!("Weir fails at {name} ({cause}). No event is lost by that.");
            (times.end - times.start >= PATIENCE).then(|| Alert::UpkeepFault.about(name, message))
        });
        problems.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_after_a_long_round_is_tried_again_soon_and_only_a_run_of_them_is_a_problem() {
        let (chores, start) = (Chores::default(), Instant::now());
        chores.expect("closing");
        let note = |cause: Option<&str>, from, to| {
            let round = start + Duration::from_secs(from)..start + Duration::from_secs(to);
            let pause = chores.note("closing", cause.map(String::from), round);
            (pause.map(|it| it.as_secs()), chores.problems().len())
        };
        assert_eq!(note(Some("down"), 0, 3_600), (Some(2), 0));
        assert_eq!(note(Some("down"), 3_602, 3_612), (Some(30), 1));
        assert_eq!(note(None, 3_642, 3_643), (None, 0));
    }
}
