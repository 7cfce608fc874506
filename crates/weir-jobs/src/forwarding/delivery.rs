//! Sends one batch of events to an upstream: the PostHog or Segment API that Weir forwards to.
//!
//! An event counts as rejected only if the upstream accepts a probe event and then refuses this
//! event again. Otherwise the upstream is assumed to be failing, and the event is retried later.

use std::time::Duration;

use reqwest::{StatusCode, header};
use serde_json::json;
use weir_capture::{Outgoing, Project, Protocol, cause_of, via};

use super::Forwarding;

const MAX_EVENTS: usize = 1_000;
/// Consecutive refusals before a probe is sent: twice the halvings from a full batch to one event.
const MAX_REFUSALS_IN_A_ROW: usize = 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Delivery<'a> {
    pub forwarding: &'a Forwarding,
    pub project: &'a Project,
    pub protocol: Protocol,
    pub url: &'a str,
    /// Events that are sent out of turn, and so twice, to learn whether the upstream takes any.
    pub probes: &'a [Outgoing<'a>],
}

#[derive(Clone)]
pub enum Outcome {
    Waiting,
    Delivered,
    Rejected(String),
}

pub struct Fault {
    pub cause: String,
    pub retry_after: Duration,
    status: Option<StatusCode>,
}

impl Fault {
    pub fn is_refusal(&self) -> bool {
        self.status.is_some_and(|it| [400, 401, 403, 413, 422].contains(&it.as_u16()))
    }
}

impl Delivery<'_> {
    /// Sets each event's outcome. The error says why some events still wait.
    pub async fn send(
        &self,
        events: &[Outgoing<'_>],
        outcomes: &mut [Outcome],
    ) -> Result<(), Fault> {
        let post =
            async |batch: &[usize]| self.post(batch.iter().map(|at| &events[*at]).collect()).await;
        let (mut waiting, mut refused, mut in_a_row) = (self.batches(events), Vec::new(), 0);
        waiting.reverse();
        while let Some(mut batch) = waiting.pop() {
            let Err(fault) = post(&batch).await else {
                batch.into_iter().for_each(|at| outcomes[at] = Outcome::Delivered);
                in_a_row = 0;
                continue;
            };
            match fault.status.map(|it| it.as_u16()) {
                Some(400 | 413 | 422) if batch.len() > 1 => {
                    let second = batch.split_off(batch.len() / 2);
                    waiting.extend([second, batch]);
                }
                _ if fault.is_refusal() => refused.push(batch),
                _ => return Err(fault),
            }
            in_a_row += 1;
            // Probe once per run of refusals. If the probe fails too, the upstream is at fault.
            if (waiting.is_empty() || in_a_row == MAX_REFUSALS_IN_A_ROW)
                && !self.takes_a_probe().await
            {
                return Err(fault);
            }
        }
        for batch in refused {
            let outcome = match post(&batch).await {
                Ok(()) => Outcome::Delivered,
                Err(fault) if fault.is_refusal() => Outcome::Rejected(fault.cause),
                Err(fault) => return Err(fault),
            };
            batch.into_iter().for_each(|at| outcomes[at] = outcome.clone());
        }
        Ok(())
    }

    async fn takes_a_probe(&self) -> bool {
        for probe in self.probes {
            if self.post(vec![probe]).await.is_ok() {
                return true;
            }
        }
        false
    }

    /// Groups the events' indexes into requests, in order within each API key. The oldest event's
    /// key goes first, so that a refused key is followed by another key that can be accepted.
    fn batches(&self, events: &[Outgoing]) -> Vec<Vec<usize>> {
        let max_bytes = match self.protocol {
            Protocol::PostHog => 4 << 20,
            Protocol::Segment => 450_000,
        };
        let mut batches = Vec::<(Vec<usize>, usize)>::new();
        for (at, event) in events.iter().enumerate() {
            let is_alike = |it: &Outgoing| {
                (it.key_name, it.is_historical) == (event.key_name, event.is_historical)
            };
            let size = event.item.len() + 1;
            match batches.iter_mut().rfind(|(batch, _)| is_alike(&events[batch[0]])) {
                Some((batch, bytes)) if batch.len() < MAX_EVENTS && *bytes + size <= max_bytes => {
                    batch.push(at);
                    *bytes += size;
                }
                _ => batches.push((vec![at], size)),
            }
        }
        batches.into_iter().map(|(batch, _)| batch).collect()
    }

    /// Posts one request. It omits the sending time, so the upstream does not adjust timestamps.
    async fn post(&self, events: Vec<&Outgoing<'_>>) -> Result<(), Fault> {
        let Outgoing { key_name, is_historical, .. } = events[0];
        let key =
            self.project.keys.iter().find(|it| it.name == *key_name).map_or("", |it| &it.value);
        let (client, url) = (&self.forwarding.client, self.url);
        let (request, envelope) = match self.protocol {
            Protocol::PostHog => (
                client.post(format!("{url}/batch/")),
                format!(
                    r#"{{"api_key":{},"historical_migration":{is_historical},"batch":["#,
                    json!(key)
                ),
            ),
            Protocol::Segment => (
                client.post(format!("{url}/v1/batch")).basic_auth(key, Some("")),
                format!(r#"{{"writeKey":{},"batch":["#, json!(key)),
            ),
        };
        let items = Vec::from_iter(events.iter().map(|it| it.item)).join(&b',');
        let request = (request.header(header::CONTENT_TYPE, "application/json"))
            .header(header::VIA, via(self.project.created_at))
            .body([envelope.as_bytes(), &items, b"]}"].concat());
        let _step = weir_runtime::long_step(self.forwarding.timeout);
        let mut response =
            request.timeout(self.forwarding.timeout).send().await.map_err(|error| Fault {
                cause: cause_of(error),
                retry_after: Duration::ZERO,
                status: None,
            })?;
        let (status, headers) = (response.status(), response.headers());
        let seconds =
            headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
        let is_page = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
        // Discard the response body, since it may echo an API key or personal data.
        drop(response.chunk().await);
        let cause = match status.is_success() {
            true if !is_page => return Ok(()),
            true => {
                "it answers with a web page, so the URL is not the one that takes events".into()
            }
            false => format!("it answers {status} to the key `{key_name}`"),
        };
        Err(Fault { cause, retry_after, status: Some(status) })
    }
}
