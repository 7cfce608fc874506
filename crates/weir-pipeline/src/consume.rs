//! The life of one consumer: poll, charge, gather, change persons, write, settle, commit.

use std::time::{Duration, Instant};

use weir_consume::{Batcher, Charge, LedgerError, Ledgers};
use weir_core::{Loss, Record, Rejected, Topic};
use weir_log::{Consumer, LogError, LogRecord, Polled};
use weir_store::{Batch, Entry};

use crate::metrics::LaneMetrics;
use crate::order::KeyOrder;
use crate::{Hitch, Lane, Pipeline, RETRY_INTERVAL};

/// Also how long an idle lane takes to notice that it should drain.
const LONGEST_POLL: Duration = Duration::from_millis(200);
const PROBATION: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("it is stopping, and leaves its batch to another node: {0}")]
    Abandoned(weir_identity::Error),
}

pub(crate) struct Consumption<'a> {
    pipeline: &'a Pipeline,
    lane: &'a Lane,
    metrics: LaneMetrics,
    consumer: Box<dyn Consumer>,
    started_at: Instant,
    ledgers: Ledgers,
    order: KeyOrder,
    batcher: Batcher<(LogRecord, Charge)>,
}

impl<'a> Consumption<'a> {
    /// Returns when drained, or when no further commit could be honest.
    pub async fn run(pipeline: &'a Pipeline, lane: &'a Lane) -> Result<(), Failure> {
        let mut consumption = Self {
            pipeline,
            lane,
            metrics: pipeline.metrics.of(&lane.topic),
            consumer: pipeline.log.subscribe(&lane.topic).await?,
            started_at: Instant::now(),
            ledgers: Ledgers::default(),
            order: KeyOrder::new(),
            batcher: Batcher::new(lane.limits),
        };
        loop {
            let is_draining = pipeline.draining.is_cancelled();
            let wait = if is_draining { Duration::ZERO } else { consumption.time_to_wait() };
            if is_draining && lane.is_shared {
                return consumption.flush(&[]).await;
            }
            match consumption.consumer.poll(wait).await? {
                Polled::Idle if is_draining => return consumption.flush(&[]).await,
                polled => consumption.take(polled).await?,
            }
        }
    }

    fn time_to_wait(&self) -> Duration {
        let left = self.batcher.deadline().map(|at| at.saturating_duration_since(Instant::now()));
        left.map_or(LONGEST_POLL, |left| left.min(LONGEST_POLL))
    }

    async fn take(&mut self, polled: Polled) -> Result<(), Failure> {
        match polled {
            Polled::Idle if self.batcher.deadline().is_none() => {
                // A consumer that fails again and again is idle at first each time.
                if self.started_at.elapsed() >= PROBATION {
                    self.pipeline.set_hitch(&self.lane.topic, None);
                }
            }
            Polled::Idle => {}
            Polled::Assigned(partitions) => {
                // Redelivery from the commit is in order, and must not meet its first copy.
                self.flush(&[]).await?;
                self.order.reset();
                partitions.into_iter().for_each(|partition| self.ledgers.assign(partition));
            }
            // What is held of them is still written, which at worst repeats their next owner.
            Polled::Revoked(partitions) => {
                partitions.into_iter().for_each(|partition| self.ledgers.revoke(partition));
            }
            Polled::Skipped(offsets) => {
                offsets.into_iter().for_each(|(partition, to)| self.ledgers.skip_to(partition, to));
                if self.batcher.deadline().is_none() {
                    self.commit().await?;
                }
            }
            Polled::Lost(losses) => self.flush(&losses).await?,
            Polled::Records(poll) => {
                let now = Instant::now();
                for mut charged in self.ledgers.charge(poll)? {
                    let bytes = charged.0.value.len();
                    while let Err(refused) = self.batcher.push(charged, bytes, now) {
                        charged = refused;
                        self.flush(&[]).await?;
                    }
                }
            }
        }
        if self.batcher.is_due(Instant::now()) {
            self.flush(&[]).await?;
        }
        Ok(())
    }

    async fn flush(&mut self, losses: &[Loss]) -> Result<(), Failure> {
        let (utilisation, charged) = (self.batcher.utilisation(), self.batcher.take());
        if charged.is_empty() && losses.is_empty() {
            return Ok(());
        }
        self.metrics.observe(utilisation);
        let misplaced =
            charged.iter().filter(|(record, _)| !self.order.is_in_order(record)).count();
        self.metrics.order_violations.inc_by(misplaced as u64);
        self.metrics.order_checks.inc_by(charged.len() as u64);
        self.write(&charged, losses).await?;
        self.metrics.written_records.inc_by(charged.len() as u64);
        charged.into_iter().for_each(|(_, charge)| self.ledgers.settle(charge));
        for loss in losses {
            tracing::error!(%loss, "accepted events are lost");
            self.ledgers.skip_to(loss.place.partition, loss.offsets.end);
        }
        self.commit().await?;
        self.pipeline.set_hitch(&self.lane.topic, None);
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        let offsets = self.ledgers.take_commit()?;
        if !offsets.is_empty() {
            self.consumer.commit(&offsets).await?;
        }
        Ok(())
    }

    /// Tries until the store has the batch.
    async fn write(
        &mut self,
        charged: &[(LogRecord, Charge)],
        losses: &[Loss],
    ) -> Result<(), Failure> {
        let decoded =
            Vec::from_iter(charged.iter().map(|(record, _)| Record::decode(&record.value)));
        let unreadable = decoded.iter().filter_map(|record| Some(record.err()?.to_string()));
        let details = Vec::from_iter(unreadable);
        let (mut details, received_at) = (details.iter(), self.pipeline.clock.now());
        let entries = charged.iter().zip(decoded).map(|((polled, _), record)| {
            let record = record.unwrap_or_else(|_| {
                Record::Rejected(Rejected {
                    received_at,
                    project: "",
                    key_name: "",
                    source: "log",
                    reason: "unreadable_record",
                    detail: details.next().map_or("", String::as_str),
                    original: &polled.value,
                })
            });
            Entry { partition: polled.partition, offset: polled.offset, record }
        });
        let mut entries = Vec::from_iter(entries);
        Self::change_persons(self.pipeline, self.lane, &mut entries).await?;
        let batch = Batch { topic: &self.lane.topic, entries: &entries, losses };

        loop {
            let started = Instant::now();
            let result = self.pipeline.store.write(&batch).await;
            self.metrics.write_seconds.observe(started.elapsed().as_secs_f64());
            let Err(error) = result else { return Ok(()) };
            self.metrics.write_failures.inc();
            self.pipeline.set_hitch(&self.lane.topic, Some(Hitch::StoreFails(error.to_string())));
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Tries until the owners have every change, and gives the events their warnings.
    async fn change_persons(
        pipeline: &Pipeline,
        lane: &Lane,
        entries: &mut [Entry<'_>],
    ) -> Result<(), Failure> {
        let mut events =
            Vec::from_iter(entries.iter_mut().filter_map(|entry| match &mut entry.record {
                Record::Event(event) => Some(event),
                Record::Rejected(_) => None,
            }));
        let is_historical = lane.topic == Topic::historical();
        while let Err(error) = pipeline.persons.apply(&mut events, is_historical).await {
            // The owners may be stopping too.
            if lane.is_shared && pipeline.draining.is_cancelled() {
                return Err(Failure::Abandoned(error));
            }
            pipeline.set_hitch(&lane.topic, Some(Hitch::PersonsFail(error.to_string())));
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Ok(())
    }
}
