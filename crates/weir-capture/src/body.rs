//! Reading a request's body within limits on its size, its time and the memory of all bodies.

use axum::body::{Body, HttpBody};
use bytesize::ByteSize;
use http_body_util::BodyExt;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use weir_core::Depth;

use crate::{Reason, Refusal, Settings};

/// The memory for all bodies being read. It is raised to twice the body limit if that is more.
const BUDGET_BYTES: usize = 256 << 20;
/// A quarter of the budget is reserved for bodies up to this size, so huge ones cannot starve them.
const SMALL_BODY_BYTES: usize = 512 << 10;

pub(crate) struct Budget {
    held_bytes: Gauge,
    limit_bytes: i64,
}

/// A body, charged to the budget for as long as it lives.
pub(crate) struct Held<'a> {
    bytes: Vec<u8>,
    budget: &'a Budget,
}

impl Budget {
    pub fn register(max_body_bytes: usize, registry: &mut Registry) -> Self {
        let (held_bytes, limit) = (Gauge::default(), Gauge::<i64>::default());
        limit.set(BUDGET_BYTES.max(2 * max_body_bytes) as i64);
        registry.register("body_bytes", "Bytes of bodies being read", held_bytes.clone());
        registry.register("body_limit_bytes", "Most bytes of bodies being read", limit.clone());
        Self { held_bytes, limit_bytes: limit.get() }
    }

    pub fn depth(&self) -> Depth {
        Depth {
            queue: "bodies".into(),
            held: self.held_bytes.get() as u64,
            capacity: self.limit_bytes as u64,
            advice: Some("Capture then answers 503. Senders upload large bodies, or slowly"),
        }
    }

    pub async fn read(&self, body: Body, settings: &Settings) -> Result<Held<'_>, Refusal> {
        let Settings { max_body_bytes, body_timeout, .. } = *settings;
        let read = tokio::time::timeout(body_timeout, self.read_all(body, max_body_bytes));
        read.await.unwrap_or_else(|_| {
            let detail = format!("the body took over {body_timeout:?} (capture.body_timeout)");
            Err(Reason::SlowBody.because(detail))
        })
    }

    async fn read_all(&self, mut body: Body, limit: usize) -> Result<Held<'_>, Refusal> {
        let mut held = Held { bytes: Vec::new(), budget: self };
        loop {
            if body.size_hint().lower().saturating_add(held.bytes.len() as u64) > limit as u64 {
                let limit = ByteSize(limit as u64);
                let detail = format!("the body is larger than {limit} (capture.max_body)");
                return Err(Reason::TooLarge.because(detail));
            }
            let Some(frame) = body.frame().await else { return Ok(held) };
            let frame = frame.map_err(|error| {
                Reason::Undecodable.because(format!("the body broke off: {error}"))
            })?;
            let Some(data) = frame.data_ref() else { continue };
            held.bytes.extend_from_slice(data);
            // Charged as bytes arrive, or a large `Content-Length` alone could use up the budget.
            let reserve =
                if held.bytes.len() > SMALL_BODY_BYTES { self.limit_bytes / 4 } else { 0 };
            if self.held_bytes.inc_by(data.len() as i64) > self.limit_bytes - reserve {
                return Err(Reason::Overloaded.because("too many large bodies are being read"));
            }
        }
    }
}

impl Held<'_> {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.budget.held_bytes.dec_by(self.bytes.len() as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bodies_past_the_budget_are_refused_until_others_are_done() {
        let budget = Budget { held_bytes: Gauge::default(), limit_bytes: 10 };
        let read = || budget.read_all(Body::from("twelve bytes"), 100);
        let first = read().await.unwrap();
        assert_eq!(read().await.err().unwrap().reason, Reason::Overloaded);
        drop(first);
        assert_eq!(read().await.unwrap().bytes(), b"twelve bytes");
    }

    #[tokio::test]
    async fn large_bodies_leave_capacity_for_small_ones() {
        let budget = Budget { held_bytes: Gauge::default(), limit_bytes: 4 << 20 };
        let read = |len| budget.read_all(Body::from(vec![0; len]), usize::MAX);
        let _stalled = read(7 << 19).await.unwrap();
        assert!(read(1 << 20).await.is_err() && read(1 << 10).await.is_ok());
    }
}
