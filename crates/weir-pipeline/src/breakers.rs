//! A breaker for each dependency that all lanes share. Each worker has its own.

use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;
use weir_consume::Breaker;

use crate::attempts::Attempts;
use crate::metrics::Metrics;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Breakers {
    pub store: Shared,
    pub persons: Shared,
    pub log: Shared,
    pub reference: Shared,
}

pub(crate) struct Shared {
    breaker: Mutex<Breaker>,
    is_open: Gauge,
    pub attempts: Attempts,
}

impl Breakers {
    pub fn new(metrics: &Metrics) -> Self {
        let [store, persons, log, reference] =
            ["store", "persons", "log", "reference"].map(|dependency| Shared {
                breaker: Mutex::new(Breaker::new(FIRST_PAUSE, LONGEST_PAUSE)),
                is_open: metrics.breaker_of(dependency),
                attempts: metrics.attempts.of(dependency),
            });
        Self { store, persons, log, reference }
    }
}

impl Shared {
    /// Returns when to try again.
    pub fn fail(&self) -> Instant {
        let mut breaker = self.breaker.lock();
        self.is_open.set(1);
        self.attempts.note(false);
        breaker.fail(Instant::now().into()).into()
    }

    pub fn succeed(&self) {
        let mut breaker = self.breaker.lock();
        self.is_open.set(0);
        self.attempts.note(true);
        breaker.succeed();
    }
}
