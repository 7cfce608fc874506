//! A lane for each topic. Projects get topics of their own while the server runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use weir_consume::BatchLimits;
use weir_core::{Purpose, Topic};
use weir_pipeline::{Lane, Pipeline, catalog};

use super::parts::Parts;
use crate::config::{Batch, Config, Role};

pub struct Lanes {
    pipeline: Arc<Pipeline>,
    /// Of events, overflow and historical.
    limits: [BatchLimits; 3],
    is_shared: bool,
    /// `None` if none are to start: in another role, or when stopping.
    running: Mutex<Option<BTreeMap<Topic, JoinHandle<()>>>>,
}

impl Lanes {
    pub fn new(config: &Config, parts: &Parts, pipeline: Arc<Pipeline>) -> Self {
        let limits = |batch: &Batch| {
            let bytes =
                [batch.limits().bytes, parts.largest_batch_bytes].into_iter().flatten().min();
            BatchLimits { bytes, ..batch.limits() }
        };
        let batches = &config.batch;
        Self {
            pipeline,
            limits: [&batches.events, &batches.overflow, &batches.historical].map(limits),
            is_shared: parts.disk_log.is_none(),
            running: Mutex::new(config.has(Role::Pipeline).then(BTreeMap::new)),
        }
    }

    /// Starts those that do not run yet.
    pub fn start(&self, topics: Vec<Topic>) -> io::Result<()> {
        let Some(running) = &mut *self.running.lock() else { return Ok(()) };
        if let Entry::Vacant(place) = running.entry(catalog::topic()) {
            place.insert(self.pipeline.start_catalog()?);
        }
        let [events, overflow, historical] = self.limits;
        for topic in topics {
            let limits = match topic.purpose() {
                Purpose::Events | Purpose::Retry(_) => events,
                Purpose::Overflow => overflow,
                Purpose::Historical => historical,
            };
            if let Entry::Vacant(place) = running.entry(topic.clone()) {
                place.insert(self.pipeline.start(Lane {
                    topic,
                    limits,
                    is_shared: self.is_shared,
                })?);
            }
        }
        Ok(())
    }

    /// Blocks until all have ended.
    pub fn drain(&self) -> Result<()> {
        let running = self.running.lock().take();
        self.pipeline.drain();
        let mut lanes = running.into_iter().flatten();
        lanes.try_for_each(|(topic, it)| {
            it.join().map_err(|_| anyhow!("the lane of `{topic}` panicked"))
        })
    }
}
