//! The names of events and properties, in two passes. Each process first drops what it has seen
//! already, and sends the rest to a topic that is keyed by the name. The one reader of each key
//! then drops what other processes have seen, so more processes do not mean more writes.
//!
//! Invariants:
//! - While the topic is up, a batch's new names are appended to it before the batch is stored.
//! - No fault of the catalog holds up an event for longer than one append.
//! - Any record may be repeated, and their order does not matter.

mod first_pass;
mod second_pass;
mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use weir_core::{Depth, Event, Topic};
use weir_log::{Log, Position, Records};
use weir_store::StoreError;
use weir_store::summaries::{Definition, Summaries, Term};

use self::first_pass::FirstPass;
use crate::metric;

pub const MAX_NAME_BYTES: usize = 256;
/// This constant and `TOO_LONG` are the reasons for leaving a name out of the catalog.
pub const OVER_CAP: &str = "over_cap";
pub const TOO_LONG: &str = "too_long";
pub const KEEP_UP_INTERVAL: Duration = Duration::from_secs(2);
const APPEND_RECORDS: usize = 5_000;

#[derive(Clone, Copy, Debug)]
pub struct CatalogOptions {
    /// The most event names, and separately property names, that a project may have.
    pub max_names: usize,
    /// How often the last-seen time of a recurring name is updated.
    pub precision: Duration,
}

pub struct Catalog {
    log: Arc<dyn Log>,
    store: Arc<dyn Summaries>,
    options: CatalogOptions,
    first_pass: FirstPass,
    faults: Mutex<BTreeMap<Step, String>>,
    events: Counter,
    sent: Counter,
    written: Counter,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Sending,
    Reading,
    Writing,
}

/// Finds the definitions of events from scratch, whatever the catalog has seen before.
pub struct Census(FirstPass);

impl Census {
    /// Returns only the definitions that earlier calls have not returned.
    pub fn definitions_of(&self, events: &[Event]) -> Vec<Definition> {
        self.0.observe(events.iter());
        self.0.take_unsent()
    }
}

pub fn topic() -> Topic {
    Topic::new("catalog")
}

impl Catalog {
    /// `log` must have the [`topic`] and no events, since its records are outside the accounting.
    pub fn new(
        log: Arc<dyn Log>,
        store: Arc<dyn Summaries>,
        options: CatalogOptions,
        registry: &mut Registry,
    ) -> Self {
        let registry = registry.sub_registry_with_prefix("catalog");
        let events = metric(registry, "events", "Events that the first pass has looked at");
        let sent = metric(registry, "sent_records", "Records from the first pass to the topic");
        let written =
            metric(registry, "written_records", "Records from the second pass to the store");
        let (first_pass, faults) = (FirstPass::new(options), Mutex::default());
        Self { log, store, options, first_pass, faults, events, sent, written }
    }

    pub async fn observe<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) {
        self.events.inc_by(self.first_pass.observe(events));
        // After a failure, only `keep_up` retries the topic, so that events do not wait for it.
        if !self.faults.lock().contains_key(&Step::Sending) {
            self.send().await;
        }
    }

    pub fn census(&self) -> Census {
        Census(FirstPass::new(self.options))
    }

    /// Resends names that failed to send, and reloads the names of projects at `max_names`.
    pub async fn keep_up(&self) -> Result<(), StoreError> {
        self.send().await;
        for project in self.first_pass.due_for_names() {
            self.first_pass.set_names(&project, self.store.definitions(&[&project]).await?);
        }
        Ok(())
    }

    /// Waits until every record now in the catalog topic has been written to the store.
    pub async fn catch_up(&self) -> Result<(), weir_log::LogError> {
        let ends = self.log.positions().await?;
        let is_behind = |(now, then): (&Position, &Position)| now.committed < then.end;
        while self.log.positions().await?.iter().zip(&ends).any(is_behind) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// The catalog log's queue depths. They raise no alert: a full queue shows in [`Self::fault`].
    pub fn depths(&self) -> impl Iterator<Item = Depth> {
        let renamed =
            |it: Depth| Depth { queue: format!("catalog/{}", it.queue), advice: None, ..it };
        self.log.depths().into_iter().map(renamed)
    }

    pub fn fault(&self) -> Option<String> {
        self.faults.lock().values().next().cloned()
    }

    async fn send(&self) {
        // An append has a timeout of its own, and cancelling one would lose these definitions.
        let _step = weir_runtime::long_step(Duration::MAX);
        let mut unsent = self.first_pass.take_unsent();
        while !unsent.is_empty() {
            let (rest, mut records) =
                (unsent.len().saturating_sub(APPEND_RECORDS), Records::default());
            for definition in &unsent[rest..] {
                let Term { project, kind, name, .. } = &definition.term;
                let key = format!("{project}:{}:{name}", kind.name());
                let write = |out: &mut Vec<u8>| serde_json::to_writer(out, definition);
                records.push_again(Some(key.as_bytes()), |out| {
                    write(out).expect("a Vec accepts every write")
                });
            }
            let appended = self.log.append(&topic(), records).await;
            self.note(Step::Sending, appended.clone());
            if appended.is_err() {
                return self.first_pass.put_back(unsent);
            }
            self.sent.inc_by(unsent.drain(rest..).count() as u64);
        }
    }

    fn note(&self, step: Step, result: Result<(), impl ToString>) {
        match result.map_err(|error| error.to_string()) {
            Ok(()) => drop(self.faults.lock().remove(&step)),
            Err(cause) if self.faults.lock().insert(step, cause.clone()).is_none() => {
                tracing::warn!(cause, "the catalog falls behind");
            }
            Err(_) => {}
        }
    }
}
