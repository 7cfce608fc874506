//! From an outbox to its upstream.
//!
//! Invariant: an offset is committed only when the upstream has taken its event, or when the event
//! is counted under another outcome and that count is saved.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use weir_capture::{Outgoing, Protocol};
use weir_consume::Ledgers;
use weir_core::{Timestamp, Topic};
use weir_log::{Log, LogRecord, Polled};

use super::delivery::{Delivery, Outcome};
use crate::server::node::Node;

const GATHER: Duration = Duration::from_millis(200);
const MAX_HELD: usize = 5_000;
const MAX_HELD_BYTES: usize = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub struct Forwarder {
    pub node: Arc<Node>,
    pub project: String,
    pub protocol: Protocol,
    pub topic: Topic,
    pub log: Arc<dyn Log>,
}

#[derive(Clone, Default)]
pub struct Progress {
    /// When the oldest event that it holds was received.
    pub oldest: Option<Timestamp>,
    pub fault: Option<String>,
}

impl Forwarder {
    pub async fn run(self) {
        loop {
            let ended = AssertUnwindSafe(self.consume()).catch_unwind().await;
            let Err(error) = ended.unwrap_or_else(|_| Err(anyhow!("the forwarder panicked")))
            else {
                return;
            };
            self.note(|it| it.fault = Some(format!("{error:#}")));
            if self
                .node
                .stopping
                .run_until_cancelled(tokio::time::sleep(4 * FIRST_PAUSE))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// Until the server stops.
    async fn consume(&self) -> Result<()> {
        let (mut consumer, mut ledgers) =
            (self.log.subscribe(&self.topic).await?, Ledgers::default());
        let (mut held, mut pause) = (Vec::<LogRecord>::new(), None);
        let (mut due, mut has_counted) = (Instant::now(), false);
        while !self.node.stopping.is_cancelled() {
            let wait = due.saturating_duration_since(Instant::now()).min(GATHER);
            let polled = if is_full(&held) {
                tokio::time::sleep(wait).await;
                consumer.stand_by().await?
            } else {
                consumer.poll(wait).await?
            };
            match polled {
                Polled::Idle => {}
                Polled::Assigned(partitions) => {
                    partitions.into_iter().for_each(|it| ledgers.assign(it))
                }
                Polled::Revoked(partitions) => {
                    held.retain(|record| !partitions.contains(&record.partition));
                    partitions.into_iter().for_each(|it| ledgers.revoke(it));
                }
                Polled::Skipped(offsets) => {
                    offsets.into_iter().for_each(|(it, to)| ledgers.skip_to(it, to))
                }
                Polled::Lost(losses) => {
                    for loss in losses {
                        has_counted |=
                            self.count("lost", loss.offsets.end - loss.offsets.start, &loss.cause);
                        ledgers.skip_to(loss.place.partition, loss.offsets.end);
                    }
                }
                Polled::Records(poll) => {
                    for (record, charge) in ledgers.charge(poll)? {
                        held.push(record);
                        // No commit is taken while anything is held.
                        ledgers.settle(charge);
                    }
                }
            }
            if Instant::now() >= due || pause.is_none() && is_full(&held) {
                let asked_pause = self.send(&mut held, &mut has_counted).await;
                let longer = pause.map_or(FIRST_PAUSE, |it| LONGEST_PAUSE.min(2 * it));
                pause = asked_pause.map(|asked| asked.max(longer));
                due = Instant::now() + pause.unwrap_or(GATHER);
                if held.is_empty() {
                    if std::mem::take(&mut has_counted) {
                        self.node.report().await;
                    }
                    match ledgers.take_commit()? {
                        offsets if offsets.is_empty() => {}
                        offsets => consumer.commit(&offsets).await?,
                    }
                }
            }
            // A poll of Kafka never yields.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Keeps what must be tried again, and then returns the pause that the upstream has asked for.
    async fn send(&self, held: &mut Vec<LogRecord>, has_counted: &mut bool) -> Option<Duration> {
        let (projects, erasures) =
            (self.node.projects.current(), self.node.erasures.in_force.load_full());
        let project = projects.find(Some(&self.project)).ok();
        let url = project.and_then(|it| it.routing.upstreams.get(&self.protocol)?.url.as_deref());
        held.retain(|record| {
            let (outcome, cause) = match Outgoing::decode(&record.value) {
                None => ("lost", "the outbox has a record that is not Weir's"),
                Some(_) if url.is_none() => ("dropped", "the upstream was removed"),
                Some(it) if erasures.covers_text(&self.project, it.received_at, it.item) => {
                    ("erased", "the person was erased")
                }
                Some(_) => return true,
            };
            *has_counted |= self.count(outcome, 1, cause);
            false
        });
        let events = Vec::from_iter(held.iter().flat_map(|record| Outgoing::decode(&record.value)));
        self.note(|it| it.oldest = events.iter().map(|it| it.received_at).min());
        let (outcomes, fault) = match project.zip(url) {
            Some((project, url)) => {
                Delivery {
                    forwarding: &self.node.forwarding,
                    project,
                    protocol: self.protocol,
                    url,
                }
                .send(&events)
                .await
            }
            None => Default::default(),
        };
        let mut outcomes = outcomes.into_iter();
        held.retain(|_| match outcomes.next() {
            Some(Outcome::Delivered) => false,
            Some(Outcome::Rejected(cause)) => {
                *has_counted |= self.count("rejected", 1, &cause);
                false
            }
            Some(Outcome::Waiting) | None => true,
        });
        self.note(|it| {
            it.fault = fault.as_ref().map(|it| it.cause.clone());
            it.oldest = it.oldest.filter(|_| !held.is_empty());
        });
        fault.map(|it| it.retry_after)
    }

    fn count(&self, outcome: &str, events: u64, cause: &str) -> bool {
        self.node.capture.tallies.add(format!("{}/{outcome}", self.topic), events, cause.into());
        events > 0
    }

    fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(self.node.forwarding.progress.lock().entry(self.topic.clone()).or_default());
    }
}

fn is_full(held: &[LogRecord]) -> bool {
    held.len() >= MAX_HELD || held.iter().map(|it| it.value.len()).sum::<usize>() >= MAX_HELD_BYTES
}
