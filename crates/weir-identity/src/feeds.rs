//! Copies this process's partitions of the changelog to the sinks (databases that hold persons).
//! Each sink has its own job, so a sink that is down delays no other.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use weir_core::Offsets;
use weir_log::changelog::{ChangeReader, Changelog, Changes};
use weir_runtime::{Spec, Supervisor, heartbeat, long_step};

use crate::follower::{Sink, Values, keyed};
use crate::{Error, Owner};

const MAX_BATCH_VALUES: usize = 50_000;
const MAX_BATCH_BYTES: usize = 16 << 20;
const LONGEST_READ: Duration = Duration::from_millis(200);
/// The time allowed for a call to a sink. redb can take minutes to verify or copy its file.
const LONGEST_SINK_CALL: Duration = Duration::from_secs(600);
const LONGEST_CHECK_PAUSE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

type PerSink = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Feeds {
    pub(crate) changelog: Arc<dyn Changelog>,
    pub(crate) owner: Arc<Owner>,
    /// One feed per sink. The first writes to the follower, the database that the owner reads.
    feeds: Vec<Feed>,
    values: PerSink,
    failures: PerSink,
}

struct Feed {
    sink: Arc<dyn Sink>,
    /// How long changes are batched, unless a caller asks for a flush.
    linger: Duration,
    positions: Mutex<Offsets>,
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Batch {
    values: Values,
    bytes: usize,
    reached: Offsets,
    started_at: Option<Instant>,
}

impl Feed {
    /// Fails if the sink's offsets went back, as after a restore. Writing on would hide the gap.
    async fn check_nothing_is_lost(&self) -> Result<(), Error> {
        let stored = self.sink.positions().await?;
        if self.positions.lock().iter().any(|(id, ours)| stored.get(id).unwrap_or(&0) < ours) {
            return Err(Error::Unavailable("it has lost changes, which it gets again".into()));
        }
        Ok(())
    }
}

impl Feeds {
    /// Starts a job per sink, given with its batching delay. The owner's follower must be first.
    pub fn start(
        changelog: Arc<dyn Changelog>,
        owner: Arc<Owner>,
        sinks: Vec<(Arc<dyn Sink>, Duration)>,
        supervisor: &Arc<Supervisor>,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let feeds = sinks.into_iter().map(|(sink, linger)| {
            let (positions, failure) = Default::default();
            Feed { sink, linger, positions, failure }
        });
        let (values, failures) = (PerSink::default(), PerSink::default());
        registry.register("followed_changes", "Changes passed on; must grow", values.clone());
        registry.register("follower_failures", "Failures to pass them on", failures.clone());
        let feeds = Arc::new(Self { changelog, owner, feeds: feeds.collect(), values, failures });
        for (index, Feed { sink, .. }) in feeds.feeds.iter().enumerate() {
            let spec = Spec::continuous(format!("passing changes of persons to {}", sink.name()));
            let feed = Arc::new((feeds.clone(), index));
            supervisor.start(spec.runs(&feed, |it| async move { it.0.run(it.1).await }));
        }
        feeds
    }

    /// Returns once the last sink, which queries read, has every change acknowledged so far.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.wait_for(&*self.feeds.last().expect("there is a follower").sink).await
    }

    /// Returns once every sink has every change acknowledged so far.
    pub async fn flush_all(&self) -> Result<(), Error> {
        for feed in &self.feeds {
            self.wait_for(&*feed.sink).await?;
        }
        Ok(())
    }

    async fn wait_for(&self, sink: &dyn Sink) -> Result<(), Error> {
        let (ends, started) = (self.changelog.ends().await?, Instant::now());
        loop {
            heartbeat();
            self.owner.check_follower()?;
            let positions = sink.positions().await?;
            if ends.iter().all(|(partition, end)| positions.get(partition).unwrap_or(&0) >= end) {
                return Ok(());
            }
            self.owner.flush_now.notify_waiters();
            sleep(LONGEST_CHECK_PAUSE.min(Duration::from_millis(5) + started.elapsed() / 2)).await;
        }
    }

    pub fn problems(&self) -> Vec<String> {
        let problems = self.feeds.iter().filter_map(|feed| {
            let (name, cause) = (feed.sink.name(), feed.failure.lock().clone()?);
            Some(format!(
                "Changes of persons are not reaching {name}: {cause}. Nothing is lost: they \
                 wait in the changelog, and Weir keeps trying."
            ))
        });
        problems.collect()
    }

    /// Waits until a follower fault has stopped every feed. Returns all sinks but the follower.
    pub(crate) async fn halted(&self) -> Vec<Arc<dyn Sink>> {
        let is_running = |feed: &Feed| feed.failure.lock().is_none();
        while self.feeds.iter().any(is_running) && !self.owner.held.borrow().is_empty() {
            heartbeat();
            sleep(LONGEST_READ / 4).await;
        }
        self.feeds[1..].iter().map(|feed| feed.sink.clone()).collect()
    }

    /// Feeds one sink for ever. Safe to cancel, since each run resumes from the sink's offsets.
    async fn run(&self, index: usize) -> anyhow::Result<()> {
        let (feed, mut held, mut reader) = (&self.feeds[index], self.owner.held.subscribe(), None);
        let sink = feed.sink.name();
        loop {
            let partitions = held.borrow_and_update().clone();
            if partitions.is_empty() {
                (reader, *feed.failure.lock()) = (None, None);
                let _idle = long_step(Duration::MAX);
                held.changed().await?;
            } else if let Err(cause) = self.follow(index, &partitions, &held, &mut reader).await {
                self.failures.get_or_create(&[("sink", sink)]).inc();
                if feed.failure.lock().replace(cause.clone()).is_none() {
                    tracing::error!(sink, %cause, "changes of persons are not passed on");
                }
                reader = None;
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Feeds one sink until the set of owned partitions changes.
    async fn follow(
        &self,
        index: usize,
        partitions: &BTreeSet<u32>,
        held: &watch::Receiver<BTreeSet<u32>>,
        reader: &mut Option<Box<dyn ChangeReader>>,
    ) -> Result<(), Error> {
        self.owner.check_follower()?;
        let (feed, starting) = (&self.feeds[index], long_step(LONGEST_SINK_CALL));
        let (stored, ends) = (feed.sink.positions().await?, self.changelog.ends().await?);
        // A stored offset past the end belongs to a deleted changelog, so start from 0 instead.
        let start = |partition| stored.get(partition).filter(|at| Some(*at) <= ends.get(partition));
        let from = Offsets::from_iter(partitions.iter().map(|it| (*it, *start(it).unwrap_or(&0))));
        feed.positions.lock().clear();
        self.note_positions(index, &from)?;
        if from.iter().all(|(partition, from)| Some(from) == ends.get(partition)) {
            *feed.failure.lock() = None;
        }
        let reader = match reader {
            Some(reader) => reader,
            None => reader.insert(self.changelog.reader(LONGEST_READ)?),
        };
        reader.seek(&from)?;
        drop(starting);

        let (mut batch, mut flush_now) = (Batch::default(), pin!(self.owner.flush_now.notified()));
        while held.has_changed().is_ok_and(|has_changed| !has_changed) {
            heartbeat();
            let is_awaited = tokio::select! {
                biased;
                () = &mut flush_now => true,
                changes = reader.read() => {
                    self.gather(feed, changes?, &mut batch)?;
                    false
                }
            };
            self.owner.check_follower()?;
            if is_awaited {
                flush_now.set(self.owner.flush_now.notified());
            }
            let is_full = batch.values.len() >= MAX_BATCH_VALUES || batch.bytes >= MAX_BATCH_BYTES;
            let _writing = long_step(LONGEST_SINK_CALL);
            match batch.started_at {
                Some(at) if is_awaited || is_full || at.elapsed() >= feed.linger => {
                    self.flush(index, std::mem::take(&mut batch)).await?;
                }
                // A caller waits for a flush, and nothing is batched. Check that the sink has lost
                // nothing, and tell the owner the offsets again in case it has claimed anew.
                None if is_awaited => {
                    feed.check_nothing_is_lost().await?;
                    let positions = feed.positions.lock().clone();
                    self.note_positions(index, &positions)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn gather(&self, feed: &Feed, changes: Changes, batch: &mut Batch) -> Result<(), Error> {
        // Fail without advancing the offset, so that a restart reports the loss again.
        if let Some(loss) = changes.lost.first() {
            self.owner.note_loss(loss);
            return Err(Error::Unavailable(format!("changes are lost: {loss}")));
        }
        for record in changes.records {
            let (key, value) = keyed(record)?;
            batch.bytes += key.as_bytes().len() + value.len();
            batch.values.insert(key, value);
        }
        let positions = feed.positions.lock();
        let moved = changes.reached.into_iter().filter(|(id, at)| positions.get(id) < Some(at));
        batch.reached.extend(moved);
        if !batch.reached.is_empty() {
            batch.started_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    async fn flush(&self, index: usize, batch: Batch) -> Result<(), Error> {
        let feed = &self.feeds[index];
        feed.check_nothing_is_lost().await?;
        feed.sink.put(&batch.values, &batch.reached).await?;
        self.values.get_or_create(&[("sink", feed.sink.name())]).inc_by(batch.values.len() as u64);
        if feed.failure.lock().take().is_some() {
            tracing::info!(sink = feed.sink.name(), "changes of persons are passed on again");
        }
        self.note_positions(index, &batch.reached)
    }

    fn note_positions(&self, index: usize, positions: &Offsets) -> Result<(), Error> {
        self.feeds[index].positions.lock().extend(positions);
        if index == 0 {
            self.owner.note_flushed(positions);
        }
        let slowest = |partition| {
            let all = self.feeds.iter().map(|feed| feed.positions.lock().get(partition).copied());
            Some((*partition, all.min()??))
        };
        Ok(self.changelog.release(&positions.keys().filter_map(slowest).collect())?)
    }
}
