//! Appending to Kafka, and probing it so that appends fail fast while it is down.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use tokio::sync::oneshot;
use weir_core::Depth;
use weir_fs::blocking;
use weir_runtime::{JobHandle, Spec, spawn};

use super::KafkaOptions;
use super::config::Role;
use super::instruments::QuietContext;
use crate::{AppendError, LogError, Records};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// If Kafka has not answered for this long, appends are refused without being tried.
const SILENCE: Duration = Duration::from_secs(4);
/// How long a failed append keeps the node unready. It expires, since unready nodes get no appends.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);
/// An upper estimate of the bytes that Kafka's framing adds to a record.
const FRAMING_BYTES: usize = 1_024;

pub(super) struct Producer {
    client: ThreadedProducer<QuietContext<Deliveries>>,
    max_record_bytes: usize,
    timeout: Duration,
    queued_bytes: Arc<AtomicU64>,
    queue_bytes: u64,
    state: Mutex<State>,
    topics: Vec<String>,
    probing: OnceLock<JobHandle>,
}

struct State {
    last_answer_at: Instant,
    is_down: bool,
    probes: usize,
    last_failure: Option<(Instant, AppendError)>,
}

/// Yields the offset of an append's last record.
type Answer = oneshot::Receiver<Result<u64, AppendError>>;

/// Tracks the delivery of one append. Each record holds a reference, and the last drop replies.
struct Receipt {
    undelivered: Mutex<(u64, Option<KafkaError>)>,
    last_offset: AtomicU64,
    reply: Option<oneshot::Sender<Result<u64, AppendError>>>,
    bytes: u64,
    queued_bytes: Arc<AtomicU64>,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.queued_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        let result = match self.undelivered.get_mut() {
            (0, _) => Ok(*self.last_offset.get_mut()),
            (_, Some(error)) => Err(AppendError::Failed(format!("Kafka: {error}"))),
            (_, None) => Err(AppendError::Failed("it is closed".into())),
        };
        // The caller may have gone. It got no acknowledgement, so it can assume nothing.
        drop(self.reply.take().map(|reply| reply.send(result)));
    }
}

#[derive(Default)]
struct Deliveries;

impl ProducerContext for QuietContext<Deliveries> {
    type DeliveryOpaque = Arc<Receipt>;

    fn delivery(&self, result: &DeliveryResult, receipt: Arc<Receipt>) {
        let (undelivered, cause) = &mut *receipt.undelivered.lock();
        match result {
            Ok(message) => {
                *undelivered -= 1;
                receipt.last_offset.store(message.offset() as u64, Ordering::Relaxed);
            }
            Err((error, _)) => *cause = Some(error.clone()),
        }
    }
}

impl Producer {
    pub fn start(
        options: &KafkaOptions,
        topics: Vec<String>,
        max_message_bytes: usize,
    ) -> Result<Arc<Self>, LogError> {
        let options = KafkaOptions { max_message_bytes, ..options.clone() };
        let state =
            State { last_answer_at: Instant::now(), is_down: false, probes: 0, last_failure: None };
        let producer = Arc::new(Self {
            client: options.create(Role::Producer, QuietContext::default())?,
            max_record_bytes: max_message_bytes.saturating_sub(FRAMING_BYTES),
            timeout: options.append_timeout,
            queued_bytes: Arc::default(),
            queue_bytes: options.producer_queue_bytes() as u64,
            state: Mutex::new(state),
            topics,
            probing: OnceLock::new(),
        });
        let spec = Spec::every(PROBE_INTERVAL, "probing Kafka");
        let job = spec.runs(&Arc::new(Arc::downgrade(&producer)), |producer| async move {
            blocking(|| producer.upgrade().iter().for_each(|it| it.probe()));
            Ok(())
        });
        producer.probing.get_or_init(|| spawn(job));
        Ok(producer)
    }

    pub async fn append(&self, topic: &str, records: Records) -> Result<(), AppendError> {
        let answer = self.enqueue(topic, None, records)?;
        let result = self.wait_for(answer, Instant::now()).await.map(drop);
        let mut state = self.state.lock();
        match &result {
            Ok(()) => state.last_answer_at = Instant::now(),
            Err(error) => state.last_failure = Some((Instant::now(), error.clone())),
        }
        result
    }

    /// Appends to given partitions, concurrently. Failures here do not count against readiness.
    pub async fn place(
        &self,
        topic: &str,
        records: Vec<(u32, Records)>,
    ) -> Vec<Result<u64, AppendError>> {
        let answers =
            Vec::from_iter(records.into_iter().map(|(id, it)| self.enqueue(topic, Some(id), it)));
        let (mut offsets, since) = (Vec::new(), Instant::now());
        for answer in answers {
            offsets.push(async { self.wait_for(answer?, since).await }.await);
        }
        offsets
    }

    /// Waits for delivery with its own deadline: librdkafka's misses requests to a frozen broker.
    async fn wait_for(&self, answer: Answer, since: Instant) -> Result<u64, AppendError> {
        let deadline = since + self.timeout + Duration::from_secs(1);
        match tokio::time::timeout_at(deadline.into(), answer).await {
            Ok(Ok(result)) => result,
            _ => Err(AppendError::Failed(format!("Kafka gave no answer in {:?}", self.timeout))),
        }
    }

    pub fn fault(&self) -> Option<AppendError> {
        let state = self.state.lock();
        let recent = state.last_failure.clone().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY);
        if state.is_down { Some(self.down_error()) } else { recent.map(|(_, error)| error) }
    }

    pub fn depth(&self) -> Depth {
        Depth {
            queue: "appends".into(),
            held: self.queued_bytes.load(Ordering::Relaxed),
            capacity: self.queue_bytes,
            advice: Some("Capture then answers 503. Kafka answers too slowly for this traffic"),
        }
    }

    fn enqueue(
        &self,
        topic: &str,
        partition: Option<u32>,
        records: Records,
    ) -> Result<Answer, AppendError> {
        if self.state.lock().is_down {
            return Err(self.down_error());
        }
        let mut sizes = records.iter().map(|(key, it)| key.map_or(0, <[u8]>::len) + it.len());
        if sizes.any(|size| size > self.max_record_bytes) {
            return Err(AppendError::TooLarge(self.max_record_bytes));
        }
        let (reply, answer) = oneshot::channel();
        let bytes = records.size_bytes() as u64;
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        let receipt = Arc::new(Receipt {
            bytes,
            queued_bytes: self.queued_bytes.clone(),
            undelivered: Mutex::new((records.count(), None)),
            last_offset: AtomicU64::new(0),
            reply: Some(reply),
        });
        for (key, value) in records.iter() {
            // A missing key stays `None`: an empty key would send all those to one partition.
            let record = BaseRecord::with_opaque_to(topic, receipt.clone());
            let record = BaseRecord { key, partition: partition.map(|id| id as i32), ..record };
            self.client.send(record.payload(value)).map_err(|(error, _)| match error {
                KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => {
                    AppendError::Overloaded
                }
                error => AppendError::Failed(format!("Kafka: {error}")),
            })?;
        }
        Ok(answer)
    }

    fn down_error(&self) -> AppendError {
        let cause = self.client.context().last_error().unwrap_or("no answer".into());
        AppendError::Failed(format!("Kafka is away ({cause})"))
    }

    /// Checks that Kafka answers. The metadata also tells the producer about new partitions.
    fn probe(&self) {
        let topic = &self.topics[self.state.lock().probes % self.topics.len()];
        let answer = self.client.client().fetch_metadata(Some(topic), PROBE_TIMEOUT);
        let mut state = self.state.lock();
        state.probes += 1;
        if answer.is_ok() {
            state.last_answer_at = Instant::now();
        }
        let is_down = state.last_answer_at.elapsed() >= SILENCE;
        match (std::mem::replace(&mut state.is_down, is_down), is_down) {
            (false, true) => tracing::error!(error = %self.down_error(), "refusing events"),
            (true, false) => tracing::info!("accepting events again"),
            _ => {}
        }
    }
}
