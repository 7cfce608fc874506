//! A circuit breaker for each dependency that all consumers share. HTTP workers have their own.

use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;
use weir_consume::Breaker;

use crate::StallReason;
use crate::attempts::Attempts;
use crate::metrics::Metrics;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dependency {
    Store,
    Persons,
    Log,
    Reference,
}

/// For each [`Dependency`] in order: its breaker, whether that is open, and its counts of calls.
pub(crate) struct Breakers([(Mutex<Breaker>, Gauge, Attempts); 4]);

impl Dependency {
    pub fn of(stall: &StallReason) -> Option<Self> {
        match stall {
            StallReason::StoreFails(_) => Some(Self::Store),
            StallReason::PersonsFail(_) => Some(Self::Persons),
            StallReason::RetriesFail(_) => Some(Self::Log),
            StallReason::ReferenceMissing(_) => Some(Self::Reference),
            StallReason::ErasuresUnknown(_) | StallReason::ConsumerFailed(_) => None,
        }
    }
}

impl Breakers {
    pub fn new(metrics: &Metrics) -> Self {
        Self(["store", "persons", "log", "reference"].map(|name| {
            let breaker = Mutex::new(Breaker::new(FIRST_PAUSE, LONGEST_PAUSE));
            (breaker, metrics.breaker_of(name), metrics.attempts.of(name))
        }))
    }

    /// Records a failed call, and returns when to try the dependency again.
    pub fn fail(&self, dependency: Dependency) -> Instant {
        let (breaker, is_open, attempts) = &self.0[dependency as usize];
        let mut breaker = breaker.lock();
        is_open.set(1);
        attempts.note(false);
        breaker.fail(Instant::now().into()).into()
    }

    pub fn succeed(&self, dependency: Dependency, had_stalled: bool) {
        let (breaker, is_open, attempts) = &self.0[dependency as usize];
        attempts.note(true);
        // A batch that changes no person succeeds even while persons are down, so it proves
        // nothing.
        if had_stalled || dependency != Dependency::Persons {
            let mut breaker = breaker.lock();
            is_open.set(0);
            breaker.succeed();
        }
    }
}
