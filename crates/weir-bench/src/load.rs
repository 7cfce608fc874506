//! Sending requests over many connections.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ureq::Agent;

use crate::server::Server;
use crate::workload::{BATCH_EVENTS, KEY, Request, Workload};

pub const CONNECTIONS: usize = 64;
/// Of history, which is made while the piece before it is being stored.
pub const PIECE_BATCHES: usize = 2_500;

/// When a request was due, and when it had its answer.
#[derive(Clone, Copy)]
pub struct Timing {
    pub due: Instant,
    pub answered: Instant,
}

pub fn agent() -> Agent {
    Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

/// Sends every request as fast as the server answers.
pub fn send(url: &str, requests: &[Request], connections: usize) -> Result<Vec<Timing>> {
    in_parallel(requests, connections, None, |agent, request| post(agent, url, request))
}

/// Sends a request every `pace`. One that finds no connection free is late by that wait too.
pub fn send_at_pace(url: &str, requests: &[Request], pace: Duration) -> Result<Vec<Timing>> {
    in_parallel(requests, CONNECTIONS, Some(pace), |agent, request| post(agent, url, request))
}

/// Stores the workload's events of those numbers, without ever filling the log.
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

/// The timings are in the order of the items. Any failure ends the run.
pub fn in_parallel<T: Sync>(
    items: &[T],
    connections: usize,
    pace: Option<Duration>,
    send: impl Fn(&Agent, &T) -> Result<()> + Sync,
) -> Result<Vec<Timing>> {
    let (next, start) = (AtomicUsize::new(0), Instant::now());
    let connection = || -> Result<Vec<(usize, Timing)>> {
        let (agent, mut timings) = (agent(), Vec::new());
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return Ok(timings) };
            let due = pace.map_or_else(Instant::now, |pace| start + pace * index as u32);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            send(&agent, item)?;
            timings.push((index, Timing { due, answered: Instant::now() }));
        }
    };
    thread::scope(|scope| {
        let mut timings = Vec::new();
        for thread in Vec::from_iter((0..connections).map(|_| scope.spawn(connection))) {
            timings.extend(thread.join().map_err(|_| anyhow!("a sender panicked"))??);
        }
        timings.sort_unstable_by_key(|(index, _)| *index);
        Ok(timings.into_iter().map(|(_, timing)| timing).collect())
    })
}

/// The median and the 99th percentile.
pub fn percentiles(times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

fn post(agent: &Agent, url: &str, request: &Request) -> Result<()> {
    let mut response = agent
        .post(format!("{url}{}", request.path))
        .header("authorization", format!("Bearer {KEY}"))
        .header("content-encoding", "gzip")
        .send(&request.gzip)?;
    let text = response.body_mut().read_to_string()?;
    ensure!(response.status().is_success(), "{}: {text}", response.status());
    Ok(())
}
