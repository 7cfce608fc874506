//! The life of one consumer: poll, charge, enrich, transform, gather, write, settle, commit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use weir_consume::{Batcher, LedgerError, Ledgers, NoProgress};
use weir_core::{Loss, Record};
use weir_log::{Consumer, LogError, Polled};

use crate::held::Held;
use crate::metrics::LaneMetrics;
use crate::order::KeyOrder;
use crate::stage::Stage;
use crate::write::Writer;
use crate::{Lane, Pipeline, StallReason};

/// Also how long an idle lane takes to notice that it should drain.
const LONGEST_POLL: Duration = Duration::from_millis(200);
const PROBATION: Duration = Duration::from_secs(15);
/// How long a lane that is stopping waits for workers.
const LAST_CALLS: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("the workers do nothing: {0} (transform.patience)")]
    Workers(#[from] NoProgress),
    #[error("a call to a worker has failed: {0}")]
    Call(#[from] tokio::task::JoinError),
    #[error("it is stopping, and leaves its batch to another node")]
    Abandoned,
    #[error("{0}")]
    StallReason(StallReason),
}

pub(crate) struct Consumption<'a> {
    pipeline: &'a Pipeline,
    lane: &'a Lane,
    metrics: LaneMetrics,
    consumer: Box<dyn Consumer>,
    started_at: Instant,
    ledgers: Ledgers,
    stage: Option<Stage<'a>>,
    /// The rest of a poll that the stage has no room for. Enriching may multiply its size.
    unstaged: VecDeque<Held>,
    order: KeyOrder,
    batcher: Batcher<Held>,
}

impl<'a> Consumption<'a> {
    /// Returns when drained, or when no further commit could be honest.
    pub async fn run(pipeline: &'a Pipeline, lane: &'a Lane) -> Result<(), Failure> {
        let metrics = pipeline.metrics.of(&lane.topic);
        metrics.heartbeat.beat("subscribing");
        let mut consumption = Self {
            pipeline,
            lane,
            metrics,
            consumer: pipeline.log.subscribe(&lane.topic).await?,
            started_at: Instant::now(),
            ledgers: Ledgers::default(),
            stage: Stage::of(pipeline, &pipeline.metrics, &lane.topic),
            unstaged: VecDeque::new(),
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
        while !self.lane.is_shared && self.stage.is_none() {
            match self.consumer.poll(Duration::ZERO).await? {
                Polled::Idle => break,
                polled => self.take(polled).await?,
            }
        }
        while let Some(stage) =
            self.stage.as_mut().filter(|it| it.is_calling() && started.elapsed() < LAST_CALLS)
        {
            stage.wait().await?;
            self.take(Polled::Idle).await?;
        }
        self.flush(&[]).await
    }

    async fn poll(&mut self) -> Result<Polled, Failure> {
        self.metrics.heartbeat.beat("polling");
        let left = self.batcher.deadline().map(|at| Instant::from_std(at) - Instant::now());
        let wait = left.map_or(LONGEST_POLL, |left| left.min(LONGEST_POLL));
        let Some(stage) = self.stage.as_mut().filter(|it| it.is_calling() || !it.has_room()) else {
            return Ok(self.consumer.poll(wait).await?);
        };
        let polled = match stage.has_room() {
            true => self.consumer.poll(Duration::ZERO).await?,
            false => self.consumer.poll_paused().await?,
        };
        if matches!(polled, Polled::Idle) {
            stage.wait().await?;
        }
        Ok(polled)
    }

    async fn take(&mut self, polled: Polled) -> Result<(), Failure> {
        match polled {
            Polled::Idle => {
                let is_empty = self.stage.as_ref().is_none_or(Stage::has_nothing_due);
                // A consumer that fails again and again is idle at first each time.
                if is_empty
                    && self.batcher.deadline().is_none()
                    && self.started_at.elapsed() >= PROBATION
                {
                    self.pipeline.set_stall(&self.lane.topic, None);
                }
            }
            Polled::Assigned(partitions) => {
                // Redelivery from the commit is in order, and must not meet its first copy.
                self.let_go(&partitions).await?;
                self.order.reset();
                partitions.into_iter().for_each(|partition| self.ledgers.assign(partition));
            }
            Polled::Revoked(partitions) => {
                partitions.iter().for_each(|partition| self.ledgers.revoke(*partition));
                self.let_go(&partitions).await?;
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
                for (record, charge) in self.ledgers.charge(poll)? {
                    let mut held = Held::new(record, charge);
                    if self.stage.is_some() {
                        self.unstaged.push_back(held);
                        continue;
                    }
                    self.writer().enrich(&mut held).await?;
                    held.apply_rules(&self.pipeline.rules);
                    self.gather(held, now).await?;
                }
                // Workers see events before the writer does.
                self.writer().refresh_erasures(&self.unstaged).await?;
            }
        }
        self.fill_stage().await?;
        self.stage.as_mut().map_or(Ok(()), Stage::turn)?;
        let now = Instant::now();
        while let Some(held) = self.stage.as_mut().and_then(Stage::pop) {
            self.gather(held, now).await?;
        }
        if !self.unstaged.is_empty() {
            self.fill_stage().await?;
            self.stage.as_mut().map_or(Ok(()), Stage::turn)?;
        }
        if self.batcher.is_due(Instant::now().into()) {
            self.flush(&[]).await?;
        }
        Ok(())
    }

    /// Leaves records only if the stage is full, and so no poll follows.
    async fn fill_stage(&mut self) -> Result<(), Failure> {
        while let Some(mut held) = self.unstaged.pop_front_if(|held| {
            self.stage.as_ref().is_some_and(Stage::has_room)
                || !Record::has_reference_version(&held.record.value)
        }) {
            self.writer().enrich(&mut held).await?;
            if let Some(stage) = &mut self.stage {
                stage.push(held);
            }
        }
        Ok(())
    }

    /// What has its verdict is still written, which at worst repeats the next owner. That comes
    /// first, while the stage can still tell the store what it must leave room for.
    async fn let_go(&mut self, partitions: &[u32]) -> Result<(), Failure> {
        self.flush(&[]).await?;
        self.unstaged.retain(|held| !partitions.contains(&held.record.partition));
        if let Some(stage) = &mut self.stage {
            partitions.iter().for_each(|partition| stage.revoke(*partition));
        }
        Ok(())
    }

    async fn gather(&mut self, held: Held, now: Instant) -> Result<(), Failure> {
        let bytes = held.record.value.len();
        assert!(
            self.batcher.push(held, bytes, now.into()).is_ok(),
            "a full batch is flushed at once"
        );
        if self.batcher.is_full() { self.flush(&[]).await } else { Ok(()) }
    }

    async fn flush(&mut self, losses: &[Loss]) -> Result<(), Failure> {
        let (utilisation, mut batch) = (self.batcher.utilisation(), self.batcher.take());
        if batch.is_empty() && losses.is_empty() {
            return Ok(());
        }
        self.metrics.observe(utilisation);
        let misplaced = batch
            .iter()
            .filter(|held| !held.skips_workers && !self.order.is_in_order(&held.record))
            .count();
        self.metrics.order_violations.inc_by(misplaced as u64);
        self.metrics.order_checks.inc_by(batch.len() as u64);
        let mut unsettled = self.stage.as_ref().map(Stage::unsettled).unwrap_or_default();
        for Held { record, .. } in &self.unstaged {
            unsettled.entry(record.partition).or_insert(record.offset);
        }
        let written = self.writer().write(&mut batch, losses, unsettled).await?;
        self.metrics.written_records.inc_by(written as u64);
        batch.into_iter().for_each(|held| self.ledgers.settle(held.charge));
        for loss in losses {
            tracing::error!(%loss, "accepted events are lost");
            self.ledgers.skip_to(loss.place.partition, loss.offsets.end);
        }
        self.commit().await?;
        self.pipeline.set_stall(&self.lane.topic, None);
        Ok(())
    }

    fn writer(&self) -> Writer<'_> {
        let Self { pipeline, lane, metrics, .. } = self;
        Writer { pipeline, topic: &lane.topic, lane: Some(lane), metrics }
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
