//! The counts of refused requests, and capture's other tallies, summed over all nodes and restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use weir_capture::{Capture, Refused};
use weir_meta::{Changes, MetaStore, Watch};

const DOCUMENT: &str = "refusals";

type Counts = BTreeMap<String, Refused>;

pub struct Counters {
    capture: Arc<Capture>,
    /// The shared totals. Locked during a save, or two saves could add the same requests twice.
    watch: tokio::sync::Mutex<Watch>,
    saved: Mutex<Saved>,
    pub failure: Mutex<Option<String>>,
}

#[derive(Default)]
struct Saved {
    totals: Counts,
    /// How much of this process's own counts is in `totals`.
    included: Counts,
}

impl Counters {
    /// Fails if a local metadata store is unreadable. A remote store is not checked: it may be
    /// down.
    pub async fn open(capture: Arc<Capture>, meta: Arc<dyn MetaStore>) -> Result<Self> {
        if !meta.is_shared() {
            meta.list(DOCUMENT, (0, "")).await?;
        }
        let (saved, failure) = Default::default();
        Ok(Self { capture, watch: Watch::new(meta, DOCUMENT).into(), saved, failure })
    }

    pub fn refused(&self) -> Counts {
        self.totals_with(&self.capture.refusals.by_reason(), |name| !name.contains('/'))
    }

    /// Capture's counters other than refused requests. Their names contain a slash.
    pub fn tallies(&self) -> Counts {
        self.totals_with(&self.capture.tallies.all(), |name| name.contains('/'))
    }

    /// Adds what this process has counted to the totals, and reads what other nodes have added.
    /// Returns whether that worked. Health shows the cause if not.
    pub async fn save(&self) -> bool {
        let failure = self.try_save().await.err();
        *self.failure.lock() = failure
            .as_ref()
            .map(|error| format!("The counts of refused requests cannot be saved ({error:#})."));
        failure.is_none()
    }

    async fn try_save(&self) -> Result<()> {
        let watch = &mut *self.watch.lock().await;
        let own = Counts::from_iter(
            self.capture.refusals.by_reason().into_iter().chain(self.capture.tallies.all()),
        );
        loop {
            let Changes { documents, is_complete } = watch.poll().await?;
            if is_complete || !documents.is_empty() {
                let content = documents.first().map_or("{}", |it| &it.content);
                self.saved.lock().totals =
                    serde_json::from_str(content).context("they are damaged")?;
            }
            watch.acknowledge();
            let totals = self.totals_with(&own, |_| true);
            if totals == self.saved.lock().totals
                || watch.put(DOCUMENT, &serde_json::to_string(&totals)?).await?
            {
                *self.saved.lock() = Saved { totals, included: own };
                return Ok(());
            }
        }
    }

    fn totals_with(&self, own: &Counts, is_wanted: fn(&str) -> bool) -> Counts {
        let (saved, requests) = (self.saved.lock(), |counts: &Counts, name| {
            counts.get(name).map_or(0, |it| it.requests)
        });
        let mut totals = saved.totals.clone();
        for (name, count) in own {
            if let unsaved @ 1.. = count.requests.saturating_sub(requests(&saved.included, name)) {
                let requests = requests(&totals, name) + unsaved;
                totals.insert(name.clone(), Refused { requests, ..count.clone() });
            }
        }
        totals.retain(|name, _| is_wanted(name));
        totals
    }
}
