use std::time::{Duration, Instant};

/// A circuit breaker for a dependency. While it is open, the caller should send only probes.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    first_pause: Duration,
    longest_pause: Duration,
    /// While the breaker is open: the current pause, and its end.
    pause: Option<(Duration, Instant)>,
}

impl Breaker {
    /// A closed breaker. Pauses between probes start at `first_pause` and double up to the longest.
    pub fn new(first_pause: Duration, longest_pause: Duration) -> Self {
        Self { first_pause, longest_pause, pause: None }
    }

    /// Opens the breaker or keeps it open, and returns when to probe. Failures within one pause
    /// count once, since all work in flight fails together.
    pub fn fail(&mut self, now: Instant) -> Instant {
        let pause = match self.pause {
            Some((_, end)) if now < end => return end,
            Some((pause, _)) => (pause * 2).min(self.longest_pause),
            None => self.first_pause,
        };
        self.pause.insert((pause, now + pause)).1
    }

    /// Closes the breaker.
    pub fn succeed(&mut self) {
        self.pause = None;
    }

    /// Whether work should wait.
    pub fn is_open(&self) -> bool {
        self.pause.is_some()
    }
}
