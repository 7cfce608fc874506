//! Proxies a request to an upstream, with limits on time and on concurrent calls.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::Response;
use futures::StreamExt;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use reqwest::Url;
use serde_json::{Map, Value as Json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::exchange::json_text;
use super::fallback::Fallbacks;

use super::unserved_route;
use crate::body::Budget;
use crate::projects::Route;
use crate::{Capture, Protocol, Reason, Refusal, cause_of, upstream_client};

const MAX_CALLS: usize = 512;
/// The most concurrent calls to one upstream, so that a hung upstream cannot block the others.
const MAX_CALLS_TO_ONE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for fetching SDK settings. Short, since a page sends no events until it has them.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_SETTINGS_BYTES: usize = 4 << 20;

/// The request headers passed to an upstream. Cookies are not, as they belong to Weir's own site.
const REQUEST_HEADERS: [HeaderName; 10] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::AUTHORIZATION,
    header::CONTENT_ENCODING,
    header::CONTENT_TYPE,
    header::IF_NONE_MATCH,
    header::ORIGIN,
    header::REFERER,
    header::USER_AGENT,
    HeaderName::from_static("x-conversations-token"),
];
/// The headers passed on when fetching PostHog's config, which varies by site and by SDK.
const CONFIG_HEADERS: [HeaderName; 3] = [header::ORIGIN, header::REFERER, header::USER_AGENT];
const RESPONSE_HEADERS: [HeaderName; 7] = [
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_TYPE,
    header::ETAG,
    header::LOCATION,
    header::RETRY_AFTER,
    header::VARY,
];

pub(crate) struct Proxy {
    client: reqwest::Client,
    calls: Arc<Semaphore>,
    /// The permits of each upstream that has calls in flight, by URL.
    calls_to: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    /// Memory for proxied bodies. Separate from capture's, so a hung upstream cannot starve events.
    pub(super) budget: Budget,
    answered: Counter,
    fallbacks: Fallbacks,
    /// For each upstream whose last call has failed, when and why.
    failures: Mutex<BTreeMap<String, (Instant, String)>>,
}

impl Proxy {
    pub fn register(max_body_bytes: usize, registry: &mut Registry) -> reqwest::Result<Self> {
        let (registry, answered) = (registry.sub_registry_with_prefix("proxy"), Counter::default());
        registry.register("requests", "Requests that an upstream has answered", answered.clone());
        Ok(Self {
            client: upstream_client()?,
            calls: Semaphore::new(MAX_CALLS).into(),
            budget: Budget::register(max_body_bytes, registry),
            answered,
            fallbacks: Fallbacks::default(),
            failures: Mutex::default(),
            calls_to: Mutex::default(),
        })
    }
}

impl Capture {
    /// The URL and the error of each upstream whose latest call failed less than `within` ago.
    pub fn failing_upstreams(&self, within: Duration) -> Vec<(String, String)> {
        let mut failures = self.proxy.failures.lock();
        failures.retain(|_, (at, _)| at.elapsed() < within);
        failures.iter().map(|(url, (_, cause))| (url.clone(), cause.clone())).collect()
    }
}

pub(super) struct Call<'a> {
    pub capture: &'a Capture,
    pub route: &'a Arc<Route>,
    pub protocol: Protocol,
    /// Whether the call goes to the upstream's `assets_url`, its host for scripts and settings.
    pub is_asset: bool,
    pub head: &'a Parts,
    pub address: IpAddr,
}

impl Call<'_> {
    pub async fn relay(&self, body: Vec<u8>) -> Result<Response, Refusal> {
        let headers = only(&REQUEST_HEADERS, &self.head.headers);
        self.send(headers, body, TIMEOUT).await
    }

    /// Fetches PostHog's config. An upstream's 4xx, such as for an unknown key, is passed on.
    pub async fn config(&self) -> Result<Response, Refusal> {
        let fallback = self.capture.proxy.fallbacks.get(&self.url()?);
        let timeout = if fallback.is_some() { SETTINGS_TIMEOUT } else { TIMEOUT };
        let fresh = async {
            let headers = only(&CONFIG_HEADERS, &self.head.headers);
            let (head, body) = self.send(headers, Vec::new(), timeout).await?.into_parts();
            if head.status.is_success() {
                return Ok(Response::from_parts(head, self.read_document(body).await?.into()));
            }
            Ok::<_, Refusal>(Response::from_parts(head, body))
        };
        match (fresh.await, fallback) {
            (Ok(theirs), Some(last)) if theirs.status().is_server_error() => Ok(json_text(last)),
            (Err(refusal), Some(last)) => {
                self.capture.refusals.answer(refusal);
                Ok(json_text(last))
            }
            (fresh, _) => fresh,
        }
    }

    /// Fetches Segment's settings. `None` if the upstream fails and no fallback is cached.
    pub async fn settings(&self) -> Option<Map<String, Json>> {
        let fresh = async {
            let response = self.send(HeaderMap::new(), Vec::new(), SETTINGS_TIMEOUT).await?;
            match response.status() {
                status if status.is_success() => self.read_document(response.into_body()).await,
                status => Err(self.unavailable(format!("it answers {status}, and no settings"))),
            }
        };
        let document = match fresh.await {
            Ok(document) => document,
            Err(refusal) => {
                self.capture.refusals.answer(refusal);
                self.capture.proxy.fallbacks.get(&self.url().ok()?)?
            }
        };
        serde_json::from_slice(&document).ok()
    }

    /// Reads a JSON object, and caches it as the fallback for this URL.
    async fn read_document(&self, body: Body) -> Result<Bytes, Refusal> {
        let body = Limited::new(body, MAX_SETTINGS_BYTES).collect().await;
        let document = body.map_err(|error| self.unavailable(error))?.to_bytes();
        serde_json::from_slice::<Map<String, Json>>(&document)
            .map_err(|_| self.unavailable("its settings are no JSON object"))?;
        self.capture.proxy.fallbacks.keep(&self.url()?, document.clone());
        Ok(document)
    }

    async fn send(
        &self,
        headers: HeaderMap,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Response, Refusal> {
        let proxy = &self.capture.proxy;
        let (permits, deadline) = (self.take_permits()?, Instant::now() + timeout);
        let request =
            (proxy.client.request(self.head.method.clone(), self.url()?).headers(headers))
                .header("x-forwarded-for", self.address.to_string())
                .header(header::VIA, &self.route.via);
        let request = if body.is_empty() { request } else { request.body(body) };
        let theirs =
            request.timeout(timeout).send().await.map_err(|it| self.unavailable(cause_of(it)))?;
        proxy.answered.inc();
        match theirs.status() {
            status if status.is_server_error() => self.note_failure(format!("it answers {status}")),
            _ => _ = proxy.failures.lock().remove(self.name()),
        }

        let (status, headers) = (theirs.status(), only(&RESPONSE_HEADERS, theirs.headers()));
        // Read in a task, so that a client that stops reading holds no permit past the deadline.
        let (sender, mut chunks) = tokio::sync::mpsc::channel(2);
        tokio::spawn(tokio::time::timeout_at(deadline.into(), async move {
            let (_permits, mut theirs) = (permits, theirs);
            loop {
                let chunk = theirs.chunk().await;
                let is_last = !matches!(chunk, Ok(Some(_)));
                if sender.send(chunk).await.is_err() || is_last {
                    return;
                }
            }
        }));
        // A truncated response must end in an error, or it would look complete.
        let chunks = futures::stream::poll_fn(move |context| {
            chunks.poll_recv(context).map(|chunk| match chunk {
                Some(chunk) => chunk.map_err(io::Error::other).transpose(),
                None => Some(Err(io::ErrorKind::TimedOut.into())),
            })
        });
        let mut response = Response::new(Body::from_stream(chunks.fuse()));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    fn take_permits(&self) -> Result<[OwnedSemaphorePermit; 2], Refusal> {
        let (proxy, name) = (&self.capture.proxy, self.name());
        let mut calls_to = proxy.calls_to.lock();
        calls_to.retain(|_, it| it.available_permits() < MAX_CALLS_TO_ONE);
        let own =
            calls_to.entry(name.into()).or_insert_with(|| Semaphore::new(MAX_CALLS_TO_ONE).into());
        match [&*own, &proxy.calls].map(|it| it.clone().try_acquire_owned()) {
            [Ok(own), Ok(shared)] => Ok([own, shared]),
            [Err(_), _] => Err(self.unavailable(format!("{MAX_CALLS_TO_ONE} calls are waiting"))),
            _ => Err(Reason::UpstreamUnavailable
                .because(format!("{MAX_CALLS} calls wait for upstreams"))),
        }
    }

    fn url(&self) -> Result<Url, Refusal> {
        let upstream = &self.route.routing.upstreams[&self.protocol];

        let base = upstream.assets_url.as_ref().filter(|_| self.is_asset).or(upstream.url.as_ref());
        // An upstream could resolve dots or escapes to a path outside the allowed list.
        let path = self.head.uri.path();
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"/-_.~@+=".contains(&it);
        let url = base.filter(|_| path.bytes().all(is_plain) && !path.contains(".."));
        let mut url = url
            .and_then(|base| Url::parse(&format!("{base}{path}")).ok())
            .ok_or_else(|| unserved_route(self.head))?;
        url.set_query(self.head.uri.query());
        Ok(url)
    }

    fn name(&self) -> &str {
        self.route.routing.upstreams[&self.protocol].url.as_deref().unwrap_or_default()
    }

    fn note_failure(&self, cause: String) {
        self.capture.proxy.failures.lock().insert(self.name().into(), (Instant::now(), cause));
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> Refusal {
        self.note_failure(cause.to_string());
        Reason::UpstreamUnavailable.because(format!("the upstream {} fails: {cause}", self.name()))
    }
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    let is_kept = |name: &HeaderName| names.contains(name) || name.as_str().starts_with("posthog-");
    headers.iter().filter(|it| is_kept(it.0)).map(|it| (it.0.clone(), it.1.clone())).collect()
}
