//! The life of one consumer: poll, run the first stages, call workers, batch, run the rest, commit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use weir_consume::{Batcher, Ledgers};
use weir_core::Loss;
use weir_log::{Consumer, Polled};

use crate::envelope::Envelope;
use crate::metrics::LaneMetrics;
use crate::order::KeyOrder;
use crate::stage::Context;
use crate::workers::WorkerQueue;
use crate::{Failure, Lane, Pipeline};

/// The longest poll, which bounds how long an idle consumer takes to notice a shutdown.
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// How long a new consumer must survive before an empty poll clears its topic's stalled status.
const PROBATION: Duration = Duration::from_secs(15);
/// How long a consumer that is shutting down waits for in-flight calls to workers.
const LAST_CALLS: Duration = Duration::from_secs(3);

pub(crate) struct Consumption<'a> {
    pipeline: &'a Pipeline,
    lane: &'a Lane,
    metrics: &'a LaneMetrics,
    consumer: Box<dyn Consumer>,
    started_at: Instant,
    ledgers: Ledgers,
    workers: Option<WorkerQueue<'a>>,
    /// The rest of a poll, which waits unenriched while the workers' queue is full.
    unprocessed: VecDeque<Envelope>,
    order: KeyOrder,
    batcher: Batcher<Envelope>,
}

impl<'a> Consumption<'a> {
    /// Consumes a topic until it is drained at shutdown, or a failure makes further commits unsafe.
    pub async fn run(pipeline: &Pipeline, lane: &Lane) -> Result<(), Failure> {
        let metrics = &pipeline.metrics.of(&lane.topic);
        metrics.heartbeat.beat("subscribing");
        let mut consumption = Consumption {
            pipeline,
            lane,
            metrics,
            consumer: pipeline.log.subscribe(&lane.topic).await?,
            started_at: Instant::now(),
            ledgers: Ledgers::default(),
            workers: WorkerQueue::of(pipeline, &pipeline.metrics, &lane.topic),
            unprocessed: VecDeque::new(),
            order: KeyOrder::new(),
            batcher: Batcher::new(lane.limits),
        };
        while !pipeline.draining.is_cancelled() {
            let polled = consumption.poll().await?;
            consumption.take(polled).await?;
        }
        consumption.drain().await
    }

    async fn drain(&mut self) -> Result<(), Failure> {
        let started = Instant::now();
        while !self.lane.is_shared && self.workers.is_none() {
            match self.consumer.poll(Duration::ZERO).await? {
                Polled::Idle => break,
                polled => self.take(polled).await?,
            }
        }
        while let Some(workers) =
            self.workers.as_mut().filter(|it| it.is_calling() && started.elapsed() < LAST_CALLS)
        {
            workers.wait().await?;
            self.take(Polled::Idle).await?;
        }
        self.flush(&[]).await
    }

    async fn poll(&mut self) -> Result<Polled, Failure> {
        self.metrics.heartbeat.beat("polling");
        let left = self.batcher.deadline().map(|at| Instant::from_std(at) - Instant::now());
        let wait = left.map_or(LONGEST_POLL, |left| left.min(LONGEST_POLL));
        let busy = self.workers.as_mut().filter(|it| it.is_calling() || !it.has_capacity());
        let Some(workers) = busy else { return Ok(self.consumer.poll(wait).await?) };
        let polled = match workers.has_capacity() {
            true => self.consumer.poll(Duration::ZERO).await?,
            false => self.consumer.poll_paused().await?,
        };
        if matches!(polled, Polled::Idle) {
            workers.wait().await?;
        }
        Ok(polled)
    }

    async fn take(&mut self, polled: Polled) -> Result<(), Failure> {
        match polled {
            Polled::Idle => {
                let is_empty = self.workers.as_ref().is_none_or(WorkerQueue::has_nothing_due);
                // Even a consumer that keeps failing is idle just after each restart.
                if is_empty
                    && self.batcher.deadline().is_none()
                    && self.started_at.elapsed() >= PROBATION
                {
                    self.pipeline.set_stall(&self.lane.topic, None);
                }
            }
            Polled::Assigned(partitions) => {
                // The log delivers again from the commit, so drop the copies that are still queued.
                self.release(&partitions).await?;
                self.order.reset();
                partitions.into_iter().for_each(|partition| self.ledgers.assign(partition));
            }
            Polled::Revoked(partitions) => {
                partitions.iter().for_each(|partition| self.ledgers.revoke(*partition));
                self.release(&partitions).await?;
            }
            Polled::Skipped(offsets) => {
                offsets.into_iter().for_each(|(partition, to)| self.ledgers.skip_to(partition, to));
                if self.batcher.deadline().is_none() {
                    self.commit().await?;
                }
            }
            Polled::Lost(losses) => self.flush(&losses).await?,
            Polled::Records(poll) => {
                for charged in self.ledgers.charge(poll)? {
                    let envelope = Envelope::read(charged, &self.lane.topic, &*self.pipeline.clock);
                    self.unprocessed.push_back(envelope);
                }
            }
        }
        self.process().await?;
        let now = Instant::now();
        while let Some(envelope) = self.workers.as_mut().and_then(WorkerQueue::pop) {
            self.add_to_batch(envelope, now).await?;
        }
        if !self.unprocessed.is_empty() {
            self.process().await?;
        }
        if self.batcher.is_due(Instant::now().into()) {
            self.flush(&[]).await?;
        }
        Ok(())
    }

    /// Runs the stages before the workers, and passes the records on. Records stay behind only if
    /// the workers' queue is full, and then no poll follows.
    async fn process(&mut self) -> Result<(), Failure> {
        let (cx, now) = (self.context(), Instant::now());
        loop {
            let has_capacity = self.workers.as_ref().is_none_or(WorkerQueue::has_capacity);
            let mut growing = self.unprocessed.iter().zip(0..).filter(|it| it.0.needs_enrichment);
            // Enrich one event at a time, since it may grow many times before a limit is checked.
            let end = growing.nth(has_capacity.into());
            let count = end.map_or(self.unprocessed.len(), |(_, index)| index);
            if count == 0 {
                return self.workers.as_mut().map_or(Ok(()), WorkerQueue::turn);
            }
            let mut chunk = Vec::from_iter(self.unprocessed.drain(..count));
            self.pipeline.stages.before_workers(&mut chunk, &cx).await?;
            for envelope in chunk {
                match &mut self.workers {
                    Some(workers) => workers.push(envelope),
                    None => self.add_to_batch(envelope, now).await?,
                }
            }
        }
    }

    /// Drops the queued records of `partitions`. The batch is flushed first, while the workers'
    /// queue still knows which earlier offsets are unfinished. At worst the next owner repeats that
    /// work.
    async fn release(&mut self, partitions: &[u32]) -> Result<(), Failure> {
        self.flush(&[]).await?;
        self.unprocessed.retain(|envelope| !partitions.contains(&envelope.origin.partition));
        if let Some(workers) = &mut self.workers {
            partitions.iter().for_each(|partition| workers.revoke(*partition));
        }
        Ok(())
    }

    async fn add_to_batch(&mut self, envelope: Envelope, now: Instant) -> Result<(), Failure> {
        let bytes = envelope.bytes().len();
        let pushed = self.batcher.push(envelope, bytes, now.into());
        assert!(pushed.is_ok(), "a full batch is flushed at once");
        if self.batcher.is_full() { self.flush(&[]).await } else { Ok(()) }
    }

    async fn flush(&mut self, losses: &[Loss]) -> Result<(), Failure> {
        let (utilisation, mut batch) = (self.batcher.utilisation(), self.batcher.take());
        if batch.is_empty() && losses.is_empty() {
            return Ok(());
        }
        self.metrics.observe(utilisation);
        let ordered = batch.iter().filter(|it| !it.skips_workers);
        let misplaced = ordered.filter(|it| !self.order.is_in_order(&it.origin)).count();
        self.metrics.order_violations.inc_by(misplaced as u64);
        self.metrics.order_checks.inc_by(batch.len() as u64);
        let mut unsettled = self.workers.as_ref().map(WorkerQueue::unsettled).unwrap_or_default();
        // Without workers, records stay in order, so no unprocessed one is below the batch.
        let unprocessed = self.unprocessed.iter().take_while(|_| self.workers.is_some());
        for Envelope { origin, .. } in unprocessed {
            unsettled.entry(origin.partition).or_insert(origin.offset);
        }
        let cx = Context { losses, unsettled, ..self.context() };
        self.pipeline.stages.after_workers(&mut batch, &cx).await?;
        drop(cx);
        let written = batch.iter().filter(|it| it.canary().is_none()).count();
        self.metrics.written_records.inc_by(written as u64);
        batch.into_iter().for_each(|envelope| self.ledgers.settle(envelope.charge));
        for loss in losses {
            tracing::error!(%loss, "accepted events are lost");
            self.ledgers.skip_to(loss.place.partition, loss.offsets.end);
        }
        self.commit().await?;
        self.pipeline.set_stall(&self.lane.topic, None);
        Ok(())
    }

    fn context(&self) -> Context<'a> {
        let cx = Context::new(self.pipeline, &self.lane.topic, self.metrics);
        Context { lane: Some(self.lane), ..cx }
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        let offsets = self.ledgers.take_commit()?;
        if !offsets.is_empty() {
            self.metrics.heartbeat.beat("committing");
            self.consumer.commit(&offsets).await?;
        }
        Ok(())
    }
}
