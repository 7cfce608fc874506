//! Made-up traffic of a web shop, in batches and requests.

mod events;

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use weir_core::{Clock, SystemClock, Timestamp};

pub const KEY: &str = "phc_benchmark";
pub const BATCH_EVENTS: usize = 100;
pub const PERSONS: usize = 1_000_000;
const USERS: f64 = 100_000.0;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Standard,
    /// With random (version 4) ids, which are the slowest to check for duplicates
    RandomIds,
    /// Browser events lack the browser, system and device, as those of Segment's SDKs do
    UserAgents,
    /// They also have a campaign only in their URL, as if each were from a landing page
    Bare,
    /// Each event updates one of a million persons, in turn
    Persons,
    /// Only server-side events, with one new user for every five events
    #[value(skip)]
    Crowd,
    /// Events with this many made-up names, each from an app version of its own
    #[value(skip)]
    Names(usize),
}

/// A sequence of generated batches. A batch's number determines its events, however it is sent.
#[derive(Clone, Copy)]
pub struct Workload {
    pub kind: Kind,
    pub batch_events: usize,
    /// The timestamp of the first batch. Each later batch is `step` after the previous one.
    pub start: Timestamp,
    pub step: Duration,
    pub is_history: bool,
}

pub struct Request {
    pub path: &'static str,
    pub gzip: Bytes,
}

impl Workload {
    pub fn live(kind: Kind) -> Self {
        let (start, step) = (SystemClock.now(), Duration::from_millis(1));
        Self { kind, batch_events: BATCH_EVENTS, start, step, is_history: false }
    }

    /// A historical migration of `events` events, spread over the last `days` days.
    pub fn history(kind: Kind, events: usize, days: u32) -> Self {
        let (live, span) = (Self::live(kind), DAY * days);
        let start = Timestamp(live.start.0 - span.as_micros() as i64);
        Self { start, step: span / (events / BATCH_EVENTS) as u32, is_history: true, ..live }
    }

    pub fn time_of(&self, batch: usize) -> Timestamp {
        Timestamp(self.start.0 + batch as i64 * self.step.as_micros() as i64)
    }

    pub fn requests(&self, batches: Range<usize>) -> Result<Vec<Request>> {
        batches.map(|batch| self.request(batch)).collect()
    }

    /// The same events as rows for ClickHouse, a gzip member for each batch.
    pub fn rows(&self, batches: Range<usize>) -> Result<Vec<Bytes>> {
        batches.map(|batch| self.gzip(&(self.events(batch).join("\n") + "\n"))).collect()
    }

    /// Builds a batch's request. Live batches alternate between browser events, sent to PostHog's
    /// v0 capture API, and server events, sent to v1.
    fn request(&self, batch: usize) -> Result<Request> {
        let (at, events) = (self.time_of(batch), self.events(batch).join(","));
        let (path, envelope) = match (self.is_history, batch.is_multiple_of(2)) {
            (true, _) => ("/batch/", format!(r#""api_key":"{KEY}","historical_migration":true"#)),
            (false, true) => ("/e/", format!(r#""api_key":"{KEY}","sent_at":"{at}""#)),
            (false, false) => ("/i/v1/analytics/events", format!(r#""created_at":"{at}""#)),
        };
        Ok(Request { path, gzip: self.gzip(&format!(r#"{{{envelope},"batch":[{events}]}}"#))? })
    }

    pub fn events(&self, batch: usize) -> Vec<String> {
        let at = self.time_of(batch);
        let rng = &mut Rng::with_seed(batch as u64 * 2 + u64::from(self.is_history));
        let serials = batch * self.batch_events..(batch + 1) * self.batch_events;
        Vec::from_iter(serials.map(|serial| match self.kind {
            Kind::Persons => events::update(rng, at, (serial % PERSONS) as u64),
            Kind::Names(names) => events::made_up(rng, at, serial % names),
            Kind::Crowd => events::usual(rng, at, serial as u64 / 5, false, self.kind),
            kind => {
                let user = (USERS * rng.f64().powi(3)) as u64;
                events::usual(rng, at, user, batch.is_multiple_of(2), kind)
            }
        }))
    }

    /// Gzips a body. History is only setup for a measurement, so it skips compression to save time.
    fn gzip(&self, text: &str) -> Result<Bytes> {
        let level = if self.is_history { Compression::none() } else { Compression::default() };
        let mut gzip = GzEncoder::new(Vec::new(), level);
        gzip.write_all(text.as_bytes())?;
        Ok(gzip.finish()?.into())
    }
}
