//! Handles events stored after their time window may have been counted, as by a replay or repair.
//! Their windows are marked dirty before the batch is committed, so that they are recounted.
//!
//! A backfill is what comes through the historical topics: an import, a migration or a replay. It
//! may touch thousands of windows in each batch, so one mark stands for all of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::{Clock, Event, Timestamp, Windows};
use weir_store::StoreError;
use weir_store::summaries::{DirtyWindow, Progress, Summaries};

/// The least time that a window stays open beyond its cutoff and the longest allowed upload.
pub const LEAST_SLACK: Duration = Duration::from_secs(2);
/// The most marks that are kept in memory while the store cannot save them.
const MAX_UNMARKED: usize = 100_000;

pub struct Stragglers {
    windows: Windows,
    store: Arc<dyn Summaries>,
    clock: Arc<dyn Clock>,
    unmarked: Mutex<Vec<DirtyWindow>>,
}

impl Stragglers {
    /// The sentinel in `DirtyWindow::start` that marks a whole backfill rather than one window.
    pub const BACKFILL: Timestamp = Timestamp(i64::MIN);

    pub fn new(windows: Windows, store: Arc<dyn Summaries>, clock: Arc<dyn Clock>) -> Self {
        Self { windows, store, clock, unmarked: Mutex::default() }
    }

    /// Marks a backfill for a recount. Call it before the batch is stored or deferred, so that a
    /// crash cannot leave events with no mark. The recount waits until the batch is stored.
    pub(crate) async fn mark_backfill<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) {
        let (now, mut receipts) = (self.clock.now(), BTreeMap::new());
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
            // Date the mark after every event's receipt, even if capture's clock is ahead.
            made_at: now.max(Timestamp(last.0 + 1)),
            received_at: first,
        });
        self.save_or_keep(marks.collect()).await
    }

    /// Marks these events' windows for a recount if already counted. Call it after storing them.
    pub(crate) async fn mark_windows<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) {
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
        let Err(error) = self.save(marks.clone()).await else { return };
        tracing::debug!(%error, "windows are marked later");
        let mut unmarked = self.unmarked.lock();
        if unmarked.len() < MAX_UNMARKED {
            return unmarked.extend(marks);
        }
        let since = marks.iter().map(|it| it.start.max(Timestamp::EARLIEST)).min();
        let since = since.unwrap_or(Timestamp::LATEST);
        tracing::error!(%since, "closed windows may lack events; run `weir windows recompute`");
    }

    /// Retries saving the marks held in memory. Safe to cancel: they are removed only once saved.
    pub async fn try_again(&self) -> Result<(), StoreError> {
        let marks = self.unmarked.lock().clone();
        let count = marks.len();
        self.save(marks).await?;
        self.unmarked.lock().drain(..count);
        Ok(())
    }

    async fn save(&self, mut marks: Vec<DirtyWindow>) -> Result<(), StoreError> {
        if marks.iter().any(|it| it.start != Self::BACKFILL) {
            let progress = self.store.progress().await?;
            marks.retain(|it| {
                it.start == Self::BACKFILL || progress.is_some_and(|to| is_counted(it, to))
            });
        }
        if marks.is_empty() { Ok(()) } else { self.store.mark(&marks).await }
    }
}

/// Whether the window may already have been counted without the marked events.
fn is_counted(mark: &DirtyWindow, Progress { windows, watermark, closed_until }: Progress) -> bool {
    mark.start < closed_until.max(windows.whole_until(watermark)) && mark.received_at < watermark
}
