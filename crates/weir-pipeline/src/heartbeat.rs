//! A consumer's heartbeat, recorded at every phase of a batch and every retry. A consumer that is
//! slow or whose store fails keeps beating, so only a hung consumer goes silent.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) struct Heartbeat(Mutex<(Instant, &'static str)>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), "starting")))
    }
}

impl Heartbeat {
    /// Records a heartbeat. `phase` names what the consumer does next.
    pub fn beat(&self, phase: &'static str) {
        *self.0.lock() = (Instant::now(), phase);
        weir_runtime::heartbeat();
    }

    pub fn silence(&self) -> (Duration, &'static str) {
        let (at, phase) = *self.0.lock();
        (at.elapsed(), phase)
    }
}
