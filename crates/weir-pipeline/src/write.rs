//! Making a batch durable: retries first, then persons, then the store. Each is tried until it
//! works, behind its breaker.

use tokio::time::Instant;
use weir_core::{Canary, Loss, Offsets, Purpose, Record, Rejected, Retry, Topic};
use weir_log::{AppendError, Records};
use weir_store::{Batch, DropKind, DroppedEvent, Entry};
use weir_transform::Verdict;

use crate::consume::Failure;
use crate::held::{Aside, Held};
use crate::metrics::LaneMetrics;
use crate::{Lane, Pipeline, RETRY_INTERVAL, StallReason};

const APPEND_BYTES: usize = 4 << 20;

pub(crate) struct Writer<'a> {
    pub pipeline: &'a Pipeline,
    pub topic: &'a Topic,
    /// `None` in a repair.
    pub lane: Option<&'a Lane>,
    pub metrics: &'a LaneMetrics,
}

impl Writer<'_> {
    /// Returns how many of the records were not canaries.
    pub async fn write(
        &self,
        held: &mut [Held],
        losses: &[Loss],
        unsettled: Offsets,
    ) -> Result<usize, Failure> {
        self.refresh_erasures(&*held).await?;
        // Kept until the batch is stored: no erasure is done while a node holds an older set.
        let erasures = self.pipeline.erasures.load_full();
        held.iter_mut().for_each(|held| held.erase(&erasures, self.topic));
        if let Some(observers) = &self.pipeline.observers {
            observers.stragglers.announce(self.topic, held).await;
        }
        self.put_off(held).await?;
        let records = || held.iter().filter(|it| it.aside.is_none()).map(|it| &it.record);
        let canaries =
            records().filter_map(|it| Some((it.partition, it.offset, Canary::decode(&it.value)?)));
        let canaries = Vec::from_iter(canaries);
        let rows =
            || records().filter(|it| canaries.is_empty() || Canary::decode(&it.value).is_none());
        let decoded = Vec::from_iter(rows().map(|record| Record::decode(&record.value)));
        let details = Vec::from_iter(decoded.iter().filter_map(|it| Some(it.err()?.to_string())));
        let (mut details, received_at) = (details.iter(), self.pipeline.clock.now());
        let entries = rows().zip(decoded).map(|(polled, record)| {
            let record = record.unwrap_or_else(|_| {
                Record::Rejected(Rejected {
                    received_at,
                    project: self.topic.project().unwrap_or_default(),
                    key_name: "",
                    source: "log",
                    reason: "unreadable_record",
                    detail: details.next().map_or("", String::as_str),
                    original: &polled.value,
                    request: "",
                })
            });
            Entry { partition: polled.partition, offset: polled.offset, record }
        });
        let mut entries = Vec::from_iter(entries);
        self.change_persons(&mut entries).await?;
        let events = entries.iter().filter_map(|entry| match &entry.record {
            Record::Event(event) => Some(event),
            Record::Rejected(_) => None,
        });
        if let Some(observers) = &self.pipeline.observers {
            self.metrics.heartbeat.beat("adding to the catalog");
            observers.catalog.observe(events.clone()).await;
        }

        let dropped = Vec::from_iter(held.iter().filter_map(|Held { record, aside, .. }| {
            let Aside { outcome, dedup_key, ref reason } = **aside.as_ref()?;
            Some(DroppedEvent {
                partition: record.partition,
                offset: record.offset,
                dedup_key,
                outcome,
                reason,
            })
        }));
        let batch = Batch {
            topic: self.topic,
            entries: &entries,
            dropped: &dropped,
            canaries: &canaries,
            is_repair: self.lane.is_none(),
            losses,
            unsettled,
        };
        loop {
            self.metrics.heartbeat.beat("writing to the store");
            let started = Instant::now();
            let result = self.pipeline.store.write(&batch).await;
            self.metrics.write_seconds.observe(started.elapsed().as_secs_f64());
            let Err(error) = result else { break };
            self.metrics.write_failures.inc();
            self.pause(StallReason::StoreFails(error.to_string())).await?;
        }
        self.pipeline.breakers.store.succeed();
        self.pipeline.metrics.count(&batch);
        if let Some(observers) = &self.pipeline.observers {
            // Imports and repairs say nothing about the right bound.
            if self.lane.is_some() && self.topic.purpose() != Purpose::Historical {
                observers.lateness.observe(
                    events.clone().filter(|it| !it.is_historical),
                    self.pipeline.clock.now(),
                );
            }
            observers.stragglers.observe(events).await;
        }
        Ok(held.len() - canaries.len())
    }

    /// An erasure waits for the records that the log has when it is ordered, and those that come
    /// later are of somebody who has returned. Only old events can come later and still be covered,
    /// so only they wait while this node cannot learn of erasures.
    pub async fn refresh_erasures(
        &self,
        held: impl IntoIterator<Item = &Held>,
    ) -> Result<(), Failure> {
        let Some(refresh) = self.pipeline.refresh_erasures.get() else { return Ok(()) };
        let are_old = self.lane.is_none() || self.topic.purpose() == Purpose::Historical;
        let is_old = |Held { record, .. }: &Held| match are_old {
            true => Canary::decode(&record.value).is_none(),
            false => {
                matches!(Record::decode_any(&record.value), Ok(Record::Event(it)) if it.is_historical)
            }
        };
        if !(are_old || self.topic.is_retry()) || !held.into_iter().any(is_old) {
            return Ok(());
        }
        loop {
            self.metrics.heartbeat.beat("reading erasures");
            let Err(cause) = refresh().await else { return Ok(()) };
            self.pause_unless_stopping(StallReason::ErasuresUnknown(cause)).await?;
        }
    }

    /// Appends the events that are to be tried again to the next retry topic.
    async fn put_off(&self, held: &mut [Held]) -> Result<(), Failure> {
        let is_retried =
            |it: &&mut Held| it.aside.as_ref().is_some_and(|it| it.outcome == DropKind::Retried);
        let mut waiting = Vec::from_iter(held.iter_mut().filter(is_retried));
        let failures = self.topic.failures() + 1;
        let topic = Topic::of(Purpose::Retry(failures), self.topic.project());
        let (mut done, mut most_bytes) = (0, APPEND_BYTES);
        while done < waiting.len() {
            let (mut records, failed_at) = (Records::default(), self.pipeline.clock.now());
            for Held { record, .. } in &waiting[done..] {
                let retry = Retry { failed_at, record: &record.value };
                records.push_again(record.key.as_deref(), |out| retry.encode(out));
                if records.size_bytes() >= most_bytes {
                    break;
                }
            }
            let count = records.count() as usize;
            self.metrics.heartbeat.beat("saving retries");
            match self.pipeline.log.append(&topic, records).await {
                Ok(()) => {
                    self.pipeline.breakers.log.succeed();
                    done += count;
                }
                Err(AppendError::TooLarge(_)) if count > 1 => most_bytes = 0,
                Err(error @ AppendError::TooLarge(_)) => {
                    waiting[done].obey(Verdict::Reject("retries_exhausted", error.to_string()));
                    done += 1;
                }
                Err(error) => {
                    self.pause_unless_stopping(StallReason::RetriesFail(error.to_string())).await?
                }
            }
        }
        Ok(())
    }

    /// Also gives the events their warnings.
    async fn change_persons(&self, entries: &mut [Entry<'_>]) -> Result<(), Failure> {
        let mut events =
            Vec::from_iter(entries.iter_mut().filter_map(|entry| match &mut entry.record {
                Record::Event(event) => Some(event),
                Record::Rejected(_) => None,
            }));
        let is_historical = self.topic.purpose() == Purpose::Historical;
        let (breaker, mut has_failed) = (&self.pipeline.breakers.persons, false);
        loop {
            self.metrics.heartbeat.beat("changing persons");
            let Err(error) = self.pipeline.persons.apply(&mut events, is_historical).await else {
                break;
            };
            has_failed = true;
            self.pause_unless_stopping(StallReason::PersonsFail(error.to_string())).await?;
        }
        // A batch that changes no person succeeds whatever the owners do.
        if has_failed {
            breaker.succeed();
        } else if !events.is_empty() {
            breaker.attempts.note(true);
        }
        Ok(())
    }

    /// What fails may be stopping too.
    pub async fn pause_unless_stopping(&self, stall: StallReason) -> Result<(), Failure> {
        if self.lane.is_some_and(|lane| lane.is_shared) && self.pipeline.draining.is_cancelled() {
            return Err(Failure::Abandoned);
        }
        self.pause(stall).await
    }

    /// The batch at hand is the probe.
    async fn pause(&self, stall: StallReason) -> Result<(), Failure> {
        if self.lane.is_none() {
            return Err(Failure::StallReason(stall));
        }
        let breakers = &self.pipeline.breakers;
        let next_attempt = match stall {
            StallReason::PersonsFail(_) => breakers.persons.fail(),
            StallReason::RetriesFail(_) => breakers.log.fail(),
            StallReason::ReferenceMissing(_) => breakers.reference.fail(),
            StallReason::ErasuresUnknown(_) => Instant::now() + RETRY_INTERVAL,
            _ => breakers.store.fail(),
        };
        self.pipeline.set_stall(self.topic, Some(stall));
        tokio::time::sleep_until(next_attempt).await;
        Ok(())
    }
}
