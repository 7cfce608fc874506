//! A lane's heartbeat, given in every phase of a batch and at every attempt. So a lane
//! that is slow, or whose store fails, keeps beating, and only a lane that hangs stops.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) struct Heartbeat(Mutex<(Instant, &'static str)>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), "starting")))
    }
}

impl Heartbeat {
    /// `phase` is what the lane does next.
    pub fn beat(&self, phase: &'static str) {
        *self.0.lock() = (Instant::now(), phase);
    }

    pub fn silence(&self) -> (Duration, &'static str) {
        let (at, phase) = *self.0.lock();
        (at.elapsed(), phase)
    }
}
