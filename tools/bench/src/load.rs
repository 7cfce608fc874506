//! Sends requests over many connections from one thread, so that the load generator takes little
//! CPU from the server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, RequestBuilder};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::server::Server;
use crate::workload::{BATCH_EVENTS, KEY, Request, Workload};

pub const CONNECTIONS: usize = 64;
/// How many batches of history `fill` generates at a time, while the previous ones are stored.
pub const PIECE_BATCHES: usize = 2_500;

/// When a request was due, and when it had its answer.
#[derive(Clone, Copy)]
pub struct Timing {
    pub due: Instant,
    pub answered: Instant,
}

pub fn agent() -> Agent {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
    let config =
        Agent::config_builder().tls_config(tls.root_certs(RootCerts::PlatformVerifier).build());
    config.proxy(None).http_status_as_error(false).build().into()
}

/// Sends every request as fast as the server answers.
pub fn send(url: &str, requests: &[Request], connections: usize) -> Result<Vec<Timing>> {
    in_parallel(requests, connections, None, |client, request| post(client, url, request))
}

/// Sends a request every `pace`. Time spent waiting for a free connection counts as latency.
pub fn send_at_pace(url: &str, requests: &[Request], pace: Duration) -> Result<Vec<Timing>> {
    in_parallel(requests, CONNECTIONS, Some(pace), |client, request| post(client, url, request))
}

/// Sends the given range of the workload's events and waits until stored, never filling the log.
pub fn fill(server: &Server, history: &Workload, events: std::ops::Range<usize>) -> Result<()> {
    let batches = events.start / BATCH_EVENTS..events.end / BATCH_EVENTS;
    for first in batches.clone().step_by(PIECE_BATCHES) {
        let requests = history.requests(first..batches.end.min(first + PIECE_BATCHES))?;
        server.wait_until_pending(PIECE_BATCHES * BATCH_EVENTS)?;
        send(&server.url, &requests, CONNECTIONS)?;
    }
    server.wait_until_pending(0)?;
    server.wait_until_idle()
}

/// Sends a request for each item, and returns the timings in item order. Any failure ends the run.
pub fn in_parallel<T>(
    items: &[T],
    connections: usize,
    pace: Option<Duration>,
    prepare: impl Fn(&Client, &T) -> RequestBuilder,
) -> Result<Vec<Timing>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (client, start) = (Client::builder().no_proxy().build()?, Instant::now());
    let send = async |(index, item): (usize, &T)| {
        let due = pace.map_or_else(Instant::now, |pace| start + pace * index as u32);
        if due > Instant::now() {
            tokio::time::sleep_until(due.into()).await;
        }
        let response = prepare(&client, item).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{status}: {text}");
        Ok((index, Timing { due, answered: Instant::now() }))
    };
    let timings = stream::iter(items.iter().enumerate()).map(send).buffer_unordered(connections);
    let mut timings: Vec<_> = runtime.block_on(timings.try_collect())?;
    timings.sort_unstable_by_key(|(index, _)| *index);
    Ok(timings.into_iter().map(|(_, timing)| timing).collect())
}

pub fn post_gzip(client: &Client, url: &str, gzip: Bytes) -> RequestBuilder {
    client.post(url).header("content-encoding", "gzip").body(gzip)
}

/// The median and the 99th percentile.
pub fn percentiles(times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

fn post(client: &Client, url: &str, request: &Request) -> RequestBuilder {
    post_gzip(client, &format!("{url}{}", request.path), request.gzip.clone()).bearer_auth(KEY)
}
