//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// On two cores, asking often is what keeps a condition from coming true.
pub(super) fn pause_after(started: Instant) -> Duration {
    (started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(started.elapsed() < PATIENCE, "never came true: {what}");
        std::thread::sleep(pause_after(started));
    }
}
