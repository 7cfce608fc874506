//! Named counters, each with the time and detail of its latest increment.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Clock, Timestamp};

/// A count, such as of the requests refused for one reason, with its latest occurrence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub requests: u64,
    pub last_at: Timestamp,
    pub last_detail: String,
}

pub struct Tallies {
    clock: Arc<dyn Clock>,
    by_name: Mutex<BTreeMap<String, Refused>>,
}

impl Tallies {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, by_name: Mutex::default() }
    }

    pub fn add(&self, name: String, count: u64, last_detail: String) {
        let mut by_name = self.by_name.lock();
        let requests = by_name.get(&name).map_or(0, |so_far| so_far.requests) + count;
        by_name.insert(name, Refused { requests, last_at: self.clock.now(), last_detail });
    }

    pub fn all(&self) -> BTreeMap<String, Refused> {
        self.by_name.lock().clone()
    }
}
