//! Appends that arrive during one fsync share the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};
use weir_core::{CanaryMark, Offsets, Purpose, Timestamp, partition_of};
use weir_runtime::{JobHandle, Spec, heartbeat, spawn};

use super::chain::Chain;
use super::frame::Chunk;
use super::writer::Writer;
use crate::{AppendError, DueCanary, Records};

pub(super) const QUEUE_LIMIT_BYTES: usize = 64 << 20;
/// A frame takes no more appends past this uncompressed size, since it is read and lost whole.
const FRAME_LIMIT_BYTES: usize = 4 << 20;
/// The least time between fsyncs once `BUSY_APPENDS` appends share one, since an fsync costs as
/// much CPU as dozens of events. With fewer concurrent appends there is no delay.
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(4);
const BUSY_APPENDS: usize = 4;
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct GroupCommit {
    pub chain: Arc<Chain>,
    inbox: Arc<Inbox>,
    _writing: JobHandle,
    next_keyless: AtomicU32,
}

#[derive(Default)]
struct Inbox {
    queue: Mutex<Queue>,
    wake_thread: Condvar,
    wake_task: Notify,
    /// Locked for each frame. A panic leaves `None`, and the next writer starts a new segment.
    writer: Mutex<Option<WriterLoop>>,
}

impl Inbox {
    fn wake(&self) {
        self.wake_thread.notify_one();
        self.wake_task.notify_one();
    }

    fn turn(&self, chain: &Arc<Chain>) -> Option<Duration> {
        heartbeat();
        let mut slot = self.writer.lock();
        let new = || WriterLoop { writer: Writer::new(chain.clone()), noted_at: Instant::now() };
        let mut writer = slot.take().unwrap_or_else(new);
        let pause = writer.turn(self);
        *slot = Some(writer);
        pause
    }
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    held_bytes: usize,
    is_closed: bool,
    fault: Option<AppendError>,
}

struct Waiting {
    chunk: Chunk,
    raw_bytes: usize,
    reply: oneshot::Sender<Result<(), AppendError>>,
}

fn closed() -> AppendError {
    AppendError::Failed("it is closed".into())
}

impl GroupCommit {
    pub fn start(chain: Arc<Chain>) -> Self {
        let inbox = Arc::<Inbox>::default();
        let (spec, state) = (
            Spec::continuous(format!("writing {}", chain.topic)),
            Arc::new((inbox.clone(), chain.clone())),
        );
        let job = match weir_fs::is_single_threaded() {
            true => spec.runs(&state, write_as_task),
            false => spec.runs_on_thread(format!("log-{}", chain.topic), &state, write_on_thread),
        };
        Self { chain, inbox, _writing: spawn(job), next_keyless: AtomicU32::new(0) }
    }

    pub async fn append(&self, records: Records) -> Result<(), AppendError> {
        let (raw_bytes, partitions) = (records.size_bytes(), self.chain.shared.options.partitions);
        let chunk = Chunk::new(records, partitions, |key| match key {
            Some(key) => partition_of(key, partitions),
            None => self.next_keyless.fetch_add(1, Ordering::Relaxed) % partitions,
        });
        self.enqueue(chunk, raw_bytes).await
    }

    pub async fn send_canaries(
        &self,
        due: &[DueCanary],
        now: Timestamp,
    ) -> Result<(), AppendError> {
        let (mut records, mut marks) = (Records::default(), Vec::new());
        for canary @ &DueCanary { partition, number, lost, .. } in due {
            records.extend(canary.record(&self.chain.topic, now));
            marks.push((partition, CanaryMark { offset: 0, sent_at: now, number, lost }));
        }
        let (raw_bytes, mut due) = (records.size_bytes(), due.iter());
        let choose = |_: Option<&[u8]>| due.next().map_or(0, |it| it.partition);
        let mut chunk = Chunk::new(records, self.chain.shared.options.partitions, choose);
        chunk.canaries = marks;
        self.enqueue(chunk, raw_bytes).await
    }

    async fn enqueue(&self, chunk: Chunk, raw_bytes: usize) -> Result<(), AppendError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut queue = self.inbox.queue.lock();
            if queue.is_closed {
                return Err(closed());
            }
            // The limit is checked before adding, so the largest request can still pass.
            if queue.held_bytes >= QUEUE_LIMIT_BYTES {
                return Err(AppendError::Overloaded);
            }
            queue.held_bytes += chunk.bytes.len();
            self.chain.shared.metrics.queued_bytes.inc_by(chunk.bytes.len() as i64);
            queue.waiting.push_back(Waiting { chunk, raw_bytes, reply });
        }
        self.inbox.wake();
        answer.await.unwrap_or_else(|_| Err(closed()))
    }

    /// Makes the writer run its maintenance now.
    pub fn wake(&self) {
        self.inbox.wake();
    }

    pub fn queued_bytes(&self) -> usize {
        self.inbox.queue.lock().held_bytes
    }

    pub fn fault(&self) -> Option<AppendError> {
        let queue = self.inbox.queue.lock();
        if queue.is_closed { Some(closed()) } else { queue.fault.clone() }
    }

    pub fn close(&self) -> io::Result<()> {
        self.stop_accepting();
        while self.inbox.turn(&self.chain).is_some() {}
        self.chain.commit(&Offsets::new())
    }

    fn stop_accepting(&self) {
        self.inbox.queue.lock().is_closed = true;
        self.inbox.wake();
    }
}

impl Drop for GroupCommit {
    fn drop(&mut self) {
        self.stop_accepting();
    }
}

async fn write_on_thread(state: Arc<(Arc<Inbox>, Arc<Chain>)>) -> anyhow::Result<()> {
    let (inbox, chain) = &*state;
    while let Some(pause) = inbox.turn(chain) {
        thread::sleep(pause);
        // Lets the supervisor cancel a run that has hung on the disk.
        tokio::task::yield_now().await;
        let mut queue = inbox.queue.lock();
        if queue.waiting.is_empty() && !queue.is_closed {
            inbox.wake_thread.wait_for(&mut queue, IDLE_INTERVAL);
        }
    }
    Ok(())
}

async fn write_as_task(state: Arc<(Arc<Inbox>, Arc<Chain>)>) -> anyhow::Result<()> {
    let (inbox, chain) = &*state;
    while let Some(pause) = inbox.turn(chain) {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        if inbox.queue.lock().waiting.is_empty() {
            // Ignore the result: the loop goes on after either a wake-up or a timeout.
            drop(timeout(IDLE_INTERVAL, inbox.wake_task.notified()).await);
        }
    }
    Ok(())
}

/// Moves queued appends from the inbox to the writer.
struct WriterLoop {
    writer: Writer,
    noted_at: Instant,
}

impl WriterLoop {
    /// Writes a frame, or else runs maintenance. Returns the pause to take, or `None` once closed.
    fn turn(&mut self, inbox: &Inbox) -> Option<Duration> {
        let (writer, mut queue) = (&mut self.writer, inbox.queue.lock());
        if queue.waiting.is_empty() && queue.is_closed {
            return None;
        }
        let (mut chunks, mut replies, mut frame_bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(next) = queue.waiting.pop_front_if(|_| frame_bytes < FRAME_LIMIT_BYTES) {
            frame_bytes += next.raw_bytes;
            queue.held_bytes -= next.chunk.bytes.len();
            writer.chain.shared.metrics.queued_bytes.dec_by(next.chunk.bytes.len() as i64);
            chunks.push(next.chunk);
            replies.push(next.reply);
        }
        drop(queue);

        let started = Instant::now();
        let fault = if chunks.is_empty() { writer.idle() } else { writer.append(&chunks).err() };
        let before = std::mem::replace(&mut inbox.queue.lock().fault, fault.clone());
        for reply in replies {
            // The caller may have gone. It got no acknowledgement, so it can assume nothing.
            drop(reply.send(fault.clone().map_or(Ok(()), Err)));
        }
        let topic = writer.chain.topic.clone();
        match &fault {
            _ if fault == before => {}
            Some(error) => tracing::error!(%topic, %error, "refusing events"),
            None => tracing::info!(%topic, "accepting events again"),
        }
        if fault.is_none() && self.noted_at.elapsed() >= NOTE_INTERVAL {
            self.noted_at = Instant::now();
            if let Err(error) = writer.note_progress() {
                tracing::warn!(%topic, %error, "the log's checkpoint is not saved");
            }
        }
        // The overflow topic gets only heavy traffic, so always space out its fsyncs.
        let busy_appends = if topic.purpose() == Purpose::Overflow { 1 } else { BUSY_APPENDS };
        let is_paced = chunks.len() >= busy_appends && frame_bytes < FRAME_LIMIT_BYTES;
        Some(if is_paced {
            MIN_SYNC_INTERVAL.saturating_sub(started.elapsed())
        } else {
            Duration::ZERO
        })
    }
}
