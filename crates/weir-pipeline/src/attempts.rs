//! How often each dependency has worked, and how often it has failed.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::metric;

#[derive(Clone)]
pub(crate) struct Attempts {
    worked: Counter,
    failed: Counter,
}

pub(crate) struct AllAttempts {
    family: Family<[(&'static str, String); 2], Counter>,
    known: Mutex<BTreeMap<String, Attempts>>,
}

impl Attempts {
    pub fn note(&self, has_worked: bool) {
        if has_worked { &self.worked } else { &self.failed }.inc();
    }
}

impl AllAttempts {
    pub fn register(registry: &mut Registry) -> Self {
        let family = metric(registry, "dependency_calls", "Calls to a dependency, by result");
        Self { family, known: Mutex::default() }
    }

    pub fn of(&self, dependency: &str) -> Attempts {
        let [worked, failed] = ["ok", "failed"].map(|result| {
            let labels = [("dependency", dependency.into()), ("result", result.into())];
            self.family.get_or_create_owned(&labels)
        });
        self.known.lock().entry(dependency.into()).or_insert(Attempts { worked, failed }).clone()
    }

    pub fn totals(&self) -> Vec<(String, u64, u64)> {
        let known = self.known.lock();
        known.iter().map(|(name, it)| (name.clone(), it.worked.get(), it.failed.get())).collect()
    }
}
