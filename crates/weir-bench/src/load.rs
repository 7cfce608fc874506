use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::workload::{KEY, Request};

/// Sends every request as fast as the server answers, and returns how long each took. Any
/// answer but a success ends the run.
pub fn send(url: &str, requests: &[Request], connections: usize) -> Result<Vec<Duration>> {
    let next = AtomicUsize::new(0);
    let connection = || -> Result<Vec<Duration>> {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let mut latencies = Vec::new();
        while let Some(request) = requests.get(next.fetch_add(1, Ordering::Relaxed)) {
            let started = Instant::now();
            agent
                .post(format!("{url}{}", request.path))
                .header("authorization", format!("Bearer {KEY}"))
                .header("content-encoding", "gzip")
                .send(&request.gzip)?
                .body_mut()
                .read_to_vec()?;
            latencies.push(started.elapsed());
        }
        Ok(latencies)
    };
    thread::scope(|scope| {
        let mut latencies = Vec::new();
        for thread in Vec::from_iter((0..connections).map(|_| scope.spawn(connection))) {
            latencies.extend(thread.join().map_err(|_| anyhow!("a sender panicked"))??);
        }
        Ok(latencies)
    })
}
