//! Appends that arrive during one fsync share the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use weir_core::{Canary, CanaryMark, Offsets, PartitionId, Purpose, Timestamp, partition_of};

use super::chain::Chain;
use super::frame::Chunk;
use super::writer::Writer;
use crate::{AppendError, DueCanary, Records};

pub(super) const QUEUE_LIMIT_BYTES: usize = 64 << 20;
/// A frame is read whole and lost whole, so it closes at this much before compression.
const FRAME_LIMIT_BYTES: usize = 4 << 20;
/// A sync costs as much CPU as dozens of events. So once `CROWD` appends have shared one, the
/// next begins no sooner than this after it. A lone sender never waits.
const PACE: Duration = Duration::from_millis(4);
const CROWD: usize = 4;
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct GroupCommit {
    pub chain: Arc<Chain>,
    queue: Arc<(Mutex<Queue>, Condvar)>,
    thread: Mutex<Option<JoinHandle<()>>>,
    next_keyless: AtomicU32,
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
    pub fn start(writer: Writer) -> io::Result<Self> {
        let (chain, queue) = (writer.chain.clone(), Arc::<(Mutex<Queue>, Condvar)>::default());
        let thread = thread::Builder::new().name(format!("log-{}", chain.topic)).spawn({
            let queue = queue.clone();
            move || write_until_closed(writer, &queue.0, &queue.1)
        })?;
        let (thread, next_keyless) = (Mutex::new(Some(thread)), AtomicU32::new(0));
        Ok(Self { chain, queue, thread, next_keyless })
    }

    pub async fn append(&self, records: Records) -> Result<(), AppendError> {
        let (raw_bytes, partitions) = (records.size_bytes(), self.chain.shared.options.partitions);
        let chunk = Chunk::pack(records, partitions, |key| match key {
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
        for &DueCanary { partition, number, lost, .. } in due {
            let place = PartitionId { topic: self.chain.topic.clone(), partition };
            records.push(None, |out| Canary::of(&place, now).encode(out));
            marks.push((partition, CanaryMark { offset: 0, sent_at: now, number, lost }));
        }
        let (raw_bytes, mut due) = (records.size_bytes(), due.iter());
        let choose = |_: Option<&[u8]>| due.next().map_or(0, |it| it.partition);
        let mut chunk = Chunk::pack(records, self.chain.shared.options.partitions, choose);
        chunk.canaries = marks;
        self.enqueue(chunk, raw_bytes).await
    }

    async fn enqueue(&self, chunk: Chunk, raw_bytes: usize) -> Result<(), AppendError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut queue = self.queue.0.lock();
            if queue.is_closed {
                return Err(closed());
            }
            // Checked against what is already held, so the largest request can still pass.
            if queue.held_bytes >= QUEUE_LIMIT_BYTES {
                return Err(AppendError::Overloaded);
            }
            queue.held_bytes += chunk.bytes.len();
            self.chain.shared.metrics.queued_bytes.inc_by(chunk.bytes.len() as i64);
            queue.waiting.push_back(Waiting { chunk, raw_bytes, reply });
        }
        self.queue.1.notify_one();
        answer.await.unwrap_or_else(|_| Err(closed()))
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.0.lock().held_bytes
    }

    pub fn fault(&self) -> Option<AppendError> {
        let is_running = self.thread.lock().as_ref().is_some_and(|thread| !thread.is_finished());
        if is_running { self.queue.0.lock().fault.clone() } else { Some(closed()) }
    }

    pub fn close(&self) -> io::Result<()> {
        self.stop_accepting();
        let thread = self.thread.lock().take();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            return Err(io::Error::other("the log's writer panicked"));
        }
        self.chain.commit(&Offsets::new())
    }

    fn stop_accepting(&self) {
        self.queue.0.lock().is_closed = true;
        self.queue.1.notify_one();
    }
}

impl Drop for GroupCommit {
    fn drop(&mut self) {
        self.stop_accepting();
    }
}

fn write_until_closed(mut writer: Writer, queue: &Mutex<Queue>, wake: &Condvar) {
    let (mut fault, mut noted_at) = (writer.idle(), Instant::now());
    loop {
        let mut queue = queue.lock();
        if fault != queue.fault {
            match &fault {
                Some(error) => {
                    tracing::error!(topic = %writer.chain.topic, %error, "refusing events")
                }
                None => tracing::info!(topic = %writer.chain.topic, "accepting events again"),
            }
            queue.fault = fault;
        }
        if queue.waiting.is_empty() {
            if queue.is_closed {
                return;
            }
            wake.wait_for(&mut queue, IDLE_INTERVAL);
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
        fault = if chunks.is_empty() { writer.idle() } else { writer.append(&chunks).err() };
        for reply in replies {
            // A sender that has hung up was promised nothing.
            drop(reply.send(fault.clone().map_or(Ok(()), Err)));
        }
        if fault.is_none() && noted_at.elapsed() >= NOTE_INTERVAL {
            noted_at = Instant::now();
            if let Err(error) = writer.note_progress() {
                tracing::warn!(topic = %writer.chain.topic, %error, "the log's checkpoint is not saved");
            }
        }
        // Senders in overflow are a crowd by themselves.
        let crowd = if writer.chain.topic.purpose() == Purpose::Overflow { 1 } else { CROWD };
        if chunks.len() >= crowd && frame_bytes < FRAME_LIMIT_BYTES {
            thread::sleep(PACE.saturating_sub(started.elapsed()));
        }
    }
}
