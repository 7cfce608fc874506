//! Events that are stored after their window may have been counted, as by a replay or a repair.
//! Their windows are marked in the store before the batch is committed, and so counted again.
//!
//! A backfill is what comes through the historical topics: an import, a migration or a replay. It
//! may touch thousands of windows in each batch, so one mark stands for all of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::{Clock, Event, Purpose, Timestamp, Topic, Windows};
use weir_store::StoreError;
use weir_store::summaries::{DirtyWindow, Progress, Summaries};

use crate::held::Held;

/// What a window waits past its cutoff and the longest upload, before it closes.
pub const LEAST_SLACK: Duration = Duration::from_secs(2);
/// While the summaries fail and events go on.
const MAX_UNMARKED: usize = 100_000;

pub struct Stragglers {
    windows: Windows,
    store: Arc<dyn Summaries>,
    clock: Arc<dyn Clock>,
    unmarked: Mutex<Vec<DirtyWindow>>,
}

impl Stragglers {
    /// In the place of a window's start, in the mark of a backfill.
    pub const BACKFILL: Timestamp = Timestamp(i64::MIN);

    pub fn new(windows: Windows, store: Arc<dyn Summaries>, clock: Arc<dyn Clock>) -> Self {
        Self { windows, store, clock, unmarked: Mutex::default() }
    }

    /// Call it before the batch is stored or retried, so that no crash can come between the events
    /// and their mark. Whoever acts on the mark waits for the batch first.
    pub(crate) async fn announce(&self, topic: &Topic, held: &[Held]) {
        if topic.purpose() != Purpose::Historical {
            return;
        }
        let (now, mut receipts) = (self.clock.now(), BTreeMap::new());
        let events = held.iter().filter_map(Held::event);
        for event in
            events.filter(|it| self.windows.cutoff_of(it.timestamp) <= now.max(it.received_at))
        {
            let at = event.received_at;
            let (first, last) = receipts.entry(event.project).or_insert((at, at));
            (*first, *last) = (at.min(*first), at.max(*last));
        }
        let marks = receipts.into_iter().map(|(project, (first, last))| DirtyWindow {
            project: project.into(),
            start: Self::BACKFILL,
            // Later than any of the events, even if the clock of capture is ahead.
            made_at: now.max(Timestamp(last.0 + 1)),
            received_at: first,
        });
        self.save_or_keep(marks.collect()).await
    }

    /// Call it once the events are stored.
    pub(crate) async fn observe<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) {
        let (made_at, mut earliest) = (self.clock.now(), BTreeMap::new());
        for event in events.filter(|it| self.windows.cutoff_of(it.timestamp) <= made_at) {
            let at = earliest
                .entry((event.project, self.windows.start_of(event.timestamp)))
                .or_insert(event.received_at);
            *at = event.received_at.min(*at);
        }
        let marks = earliest.into_iter().map(|((project, start), received_at)| DirtyWindow {
            project: project.into(),
            start,
            made_at,
            received_at,
        });
        self.save_or_keep(marks.collect()).await
    }

    async fn save_or_keep(&self, marks: Vec<DirtyWindow>) {
        if let Err(error) = self.save(marks).await {
            tracing::debug!(%error, "windows are marked later");
        }
    }

    pub async fn try_again(&self) -> Result<(), StoreError> {
        let unmarked = std::mem::take(&mut *self.unmarked.lock());
        self.save(unmarked).await
    }

    async fn save(&self, mut marks: Vec<DirtyWindow>) -> Result<(), StoreError> {
        let save = async {
            if marks.iter().any(|it| it.start != Self::BACKFILL) {
                let progress = self.store.progress().await?;
                marks.retain(|it| {
                    it.start == Self::BACKFILL || progress.is_some_and(|to| is_counted(it, to))
                });
            }
            if marks.is_empty() { Ok(()) } else { self.store.mark(&marks).await }
        };
        let result = save.await;
        result.inspect_err(|_| {
            let mut unmarked = self.unmarked.lock();
            if unmarked.len() < MAX_UNMARKED {
                return unmarked.extend(marks);
            }
            let since = marks.iter().map(|it| it.start.max(Timestamp::EARLIEST)).min();
            let since = since.unwrap_or(Timestamp::LATEST);
            tracing::error!(%since, "closed windows may lack events; run `weir windows recompute`");
        })
    }
}

/// Whether a count that should have had the events may have been taken.
fn is_counted(mark: &DirtyWindow, Progress { windows, watermark, closed_until }: Progress) -> bool {
    mark.start < closed_until.max(windows.whole_until(watermark)) && mark.received_at < watermark
}
