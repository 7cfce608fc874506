//! The client for one of the user's HTTP transform workers, with a circuit breaker.
//!
//! A failure counts against the events only if a known-good probe event then succeeds. Otherwise
//! the worker is down, and the same probe tells when it is back.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use reqwest::{Method, Request};
use tokio::time::Instant;
use url::Url;
use weir_consume::Breaker;
use weir_core::{Clock, DedupKey, Event, Timestamp, uuid_from_parts};
use weir_runtime::{JobHandle, Spec, long_step, spawn};

use crate::network::{Connection, Http, Network};
use crate::{Fault, FaultKind, HEADERS, Invalid, Secret, Verdict, protocol};

const MAX_URL_BYTES: usize = 2_000;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const JUST_NOW: Duration = Duration::from_secs(2);
/// A worker that answered this recently and says that it is busy gets no probe, which would only
/// use up its rate limit.
const LATELY: Duration = Duration::from_secs(10);
/// An answer may be this much larger than twice its request.
const ANSWER_SLACK_BYTES: usize = 20 << 20;

pub struct Calling {
    pub network: Box<dyn Network>,
    pub clock: Arc<dyn Clock>,
    pub max_event_bytes: usize,
}

pub struct Worker {
    /// The worker's URL without its query string, which may hold a token.
    pub name: String,
    url: Url,
    project: String,
    secret: Secret,
    calling: Arc<Calling>,
    state: Mutex<State>,
    /// When the last probe began, and its result. Held through a probe.
    probed: tokio::sync::Mutex<Option<(Instant, Result<(), Fault>)>>,
}

struct State {
    breaker: Breaker,
    cause: String,
    recovered_at: Option<Instant>,
    answered_at: Option<Instant>,
    probing: Option<JobHandle>,
}

impl State {
    /// Records a failure in the circuit breaker, and returns when to probe the worker.
    fn fail(&mut self) -> Instant {
        self.breaker.fail(Instant::now().into()).into()
    }
}

impl Calling {
    pub fn new(
        clock: Arc<dyn Clock>,
        timeout: Duration,
        max_event_bytes: usize,
    ) -> reqwest::Result<Self> {
        Ok(Self { network: Box::new(Http::new(timeout)?), clock, max_event_bytes })
    }
}

impl Worker {
    pub fn new(
        calling: Arc<Calling>,
        project: &str,
        url: &str,
        secret: &str,
    ) -> Result<Arc<Self>, Invalid> {
        let is_fit = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none()
                && url.as_str().len() <= MAX_URL_BYTES
        };
        let advice = "a worker's URL looks like http://host:8002/path, with no user or password";
        let url = Url::parse(url).ok().filter(is_fit).ok_or_else(|| Invalid(advice.into()))?;
        let (breaker, cause) = (Breaker::new(FIRST_PAUSE, LONGEST_PAUSE), String::new());
        Ok(Arc::new(Self {
            name: url[..url::Position::AfterPath].into(),
            project: project.into(),
            secret: Secret::parse(secret)?,
            state: Mutex::new(State {
                breaker,
                cause,
                recovered_at: None,
                answered_at: None,
                probing: None,
            }),
            probed: None.into(),
            calling,
            url,
        }))
    }

    /// The cause of the worker's outage, or `None` if its circuit breaker is closed.
    pub fn outage(&self) -> Option<String> {
        let state = self.state.lock();
        state.breaker.is_open().then(|| state.cause.clone())
    }

    /// Whether the worker just came back up, so the caller can spot events that keep crashing it.
    pub fn has_just_recovered(&self) -> bool {
        self.state.lock().recovered_at.is_some_and(|at| at.elapsed() < JUST_NOW)
    }

    /// Sends the events to the worker, and returns one verdict for each.
    pub async fn transform(self: &Arc<Self>, events: &[Event<'_>]) -> Result<Vec<Verdict>, Fault> {
        let fault = match self.call(Connection::Pooled, events).await {
            Ok(verdicts) => return Ok(verdicts),
            Err(fault @ Fault { kind: FaultKind::Busy(_), .. }) if self.has_answered_lately() => {
                return Err(fault);
            }
            Err(fault @ Fault { kind: FaultKind::Down | FaultKind::Unreachable, .. }) => fault,
            Err(fault) => match self.probe().await {
                Ok(()) => return Err(fault),
                Err(Fault { cause, .. }) => Fault { kind: FaultKind::Down, cause },
            },
        };
        let mut state = self.state.lock();
        if !state.breaker.is_open() {
            tracing::error!(worker = self.name, cause = fault.cause, "a worker is down");
            let (spec, watched) =
                (Spec::continuous("probing a worker"), (Arc::downgrade(self), state.fail()));
            state.probing = Some(spawn(spec.runs(&Arc::new(watched), |it| async move {
                // A probe has its own timeout, and health already shows the worker as down.
                let _unwatched = long_step(Duration::MAX);
                Self::watch(&it.0, it.1).await;
                Ok(())
            })));
        }
        state.cause.clone_from(&fault.cause);
        Err(fault)
    }

    /// Sends a known-good event to test the worker. Callers that queue up share a single probe.
    pub async fn probe(&self) -> Result<(), Fault> {
        let (asked_at, mut probed) = (Instant::now(), self.probed.lock().await);
        if let Some((at, result)) = &*probed
            && (*at >= asked_at || result.is_err() && self.outage().is_some())
        {
            return result.clone();
        }
        let begun_at = Instant::now();
        probed.insert((begun_at, self.send_probe().await)).1.clone()
    }

    fn has_answered_lately(&self) -> bool {
        self.state.lock().answered_at.is_some_and(|at| at.elapsed() < LATELY)
    }

    async fn send_probe(&self) -> Result<(), Fault> {
        let probe = probe_event(self.calling.clock.now());
        match self.call(Connection::Fresh, &[probe]).await?.remove(0) {
            Verdict::Retry(reason) => Err(Fault {
                kind: FaultKind::Down,
                cause: format!("it defers the probe: {reason}"),
            }),
            Verdict::Reject("invalid_worker_answer", cause) => Err(Fault::of_answer(cause)),
            _ => Ok(()),
        }
    }

    /// Probes a worker that is down until it recovers or is removed from its project.
    async fn watch(worker: &Weak<Self>, mut probe_at: Instant) {
        loop {
            tokio::time::sleep_until(probe_at).await;
            let Some(worker) = worker.upgrade() else { return };
            let result = worker.send_probe().await;
            let mut state = worker.state.lock();
            let Err(fault) = result else {
                state.breaker.succeed();
                state.recovered_at = Some(Instant::now());
                return tracing::info!(worker = worker.name, "a worker is back");
            };
            (state.cause, probe_at) = (fault.cause, state.fail());
        }
    }

    async fn call(
        &self,
        connection: Connection,
        events: &[Event<'_>],
    ) -> Result<Vec<Verdict>, Fault> {
        let Calling { network, clock, max_event_bytes } = &*self.calling;
        let body = protocol::request(&self.project, events);
        let limit = 2 * body.len() + ANSWER_SLACK_BYTES;
        let signed =
            self.secret.sign(format!("msg_{:032x}", fastrand::u128(..)), clock.now(), &body);
        let mut request = Request::new(Method::POST, self.url.clone());
        let headers = HEADERS.into_iter().zip(signed);
        for (name, value) in headers.chain([("content-type", "application/json".into())]) {
            let value = HeaderValue::try_from(value).expect("it is ASCII");
            request.headers_mut().insert(name, value);
        }
        *request.body_mut() = Some(body.into());
        let (mut response, mut answer) = (network.send(request, connection).await?, Vec::new());
        if !response.status().is_success() {
            // The status counts even if the body cannot be read.
            let body = response.chunk().await.unwrap_or_default().unwrap_or_default();
            let body = String::from_utf8_lossy(&body);
            return Err(Fault::of_status(response.status(), response.headers(), &body));
        }
        while let Some(chunk) = response.chunk().await? {
            answer.extend_from_slice(&chunk);
            if answer.len() > limit {
                return Err(Fault::of_answer(format!("it is over {limit} bytes")));
            }
        }
        self.state.lock().answered_at = Some(Instant::now());
        protocol::verdicts(&answer, events, *max_event_bytes).map_err(Fault::of_answer)
    }
}

pub(crate) fn probe_event(now: Timestamp) -> Event<'static> {
    let uuid = uuid_from_parts(&[&now.0.to_le_bytes()]);
    Event {
        received_at: now,
        key_name: "probe",
        dedup_key: DedupKey(uuid.as_u128()),
        uuid,
        timestamp: now,
        name: "$weir_probe",
        distinct_id: "$weir_probe",
        ..Event::BLANK
    }
}
