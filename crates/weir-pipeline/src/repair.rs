//! Runs records that the audit has found missing through the stages again. Nothing is committed,
//! and the first failure ends the repair.

use std::collections::BTreeSet;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::runtime::Handle;
use weir_consume::{Ledgers, Poll};
use weir_core::Topic;
use weir_log::LogRecord;

use crate::envelope::Envelope;
use crate::metrics::Metrics;
use crate::stage::Context;
use crate::workers::WorkerQueue;
use crate::{Failure, Pipeline};

const PATIENCE: Duration = Duration::from_secs(120);

impl Pipeline {
    /// Reprocesses `records`, which must be in offset order within each partition. Blocks. Returns
    /// how many of the events were filtered, rejected or deferred this time.
    pub fn repair(&self, topic: &Topic, records: Vec<LogRecord>) -> Result<u64, String> {
        let rerun = async { tokio::time::timeout(PATIENCE, self.rerun(topic, records)).await };
        let result = Handle::current().block_on(rerun);
        result
            .map_err(|_| format!("the workers or the store have not answered in {PATIENCE:?}"))?
            .map_err(|error| error.to_string())
    }

    async fn rerun(&self, topic: &Topic, records: Vec<LogRecord>) -> Result<u64, Failure> {
        // Use separate metrics, or the repair's heartbeats would hide a hung consumer of the topic.
        let (metrics, mut ledgers) =
            (Metrics::register(&mut Registry::default()), Ledgers::default());
        BTreeSet::from_iter(records.iter().map(|it| it.partition))
            .into_iter()
            .for_each(|it| ledgers.assign(it));
        let charged = ledgers.charge(Poll::new(records))?.into_iter();
        let mut batch = Vec::from_iter(charged.map(|it| Envelope::read(it, topic, &*self.clock)));
        let count_events = |batch: &[Envelope]| batch.iter().filter_map(Envelope::event).count();
        let (events, lane_metrics) = (count_events(&batch), metrics.of(topic));
        self.stages.before_workers(&mut batch, &Context::new(self, topic, &lane_metrics)).await?;
        if let Some(mut workers) = WorkerQueue::of(self, &metrics, topic) {
            let count = batch.len();
            batch.drain(..).for_each(|envelope| workers.push(envelope));
            while batch.len() < count {
                workers.turn()?;
                workers.wait().await?;
                batch.extend(std::iter::from_fn(|| workers.pop()));
            }
        }
        self.stages.after_workers(&mut batch, &Context::new(self, topic, &lane_metrics)).await?;
        Ok(events.saturating_sub(count_events(&batch)) as u64)
    }
}
