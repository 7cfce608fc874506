//! Events that are stored after their window may have been counted, as by a replay or a repair.
//! Their windows are marked in the store before the batch is committed, and so counted again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::{Clock, Event, Timestamp, Windows};
use weir_store::StoreError;
use weir_store::summaries::{Mark, Summaries};

/// No watermark is newer than this.
pub const LEAST_SLACK: Duration = Duration::from_secs(2);
/// While the summaries fail and events go on.
const MAX_UNMARKED: usize = 100_000;

pub struct Stragglers {
    windows: Windows,
    store: Arc<dyn Summaries>,
    clock: Arc<dyn Clock>,
    unmarked: Mutex<Vec<Mark>>,
}

impl Stragglers {
    pub fn new(windows: Windows, store: Arc<dyn Summaries>, clock: Arc<dyn Clock>) -> Self {
        Self { windows, store, clock, unmarked: Mutex::default() }
    }

    /// Call it once the events are stored.
    pub(crate) async fn observe<'a>(&self, events: impl Iterator<Item = &'a Event<'a>>) {
        let (made_at, mut earliest) = (self.clock.now(), BTreeMap::new());
        let newest = made_at.minus(LEAST_SLACK);
        for event in events
            .filter(|it| it.received_at < newest && self.windows.cutoff_of(it.timestamp) <= newest)
        {
            let at = earliest
                .entry((event.project, self.windows.start_of(event.timestamp)))
                .or_insert(event.received_at);
            *at = event.received_at.min(*at);
        }
        let marks = earliest.into_iter().map(|((project, start), received_at)| Mark {
            project: project.into(),
            start,
            made_at,
            received_at,
        });
        if let Err(error) = self.save(marks.collect()).await {
            tracing::debug!(%error, "windows are marked later");
        }
    }

    pub async fn try_again(&self) -> Result<(), StoreError> {
        let unmarked = std::mem::take(&mut *self.unmarked.lock());
        self.save(unmarked).await
    }

    async fn save(&self, mut marks: Vec<Mark>) -> Result<(), StoreError> {
        let save = async {
            let progress = if marks.is_empty() { None } else { self.store.progress().await? };
            let Some(progress) = progress else { return Ok(()) };
            let counted_until =
                progress.closed_until.max(progress.windows.whole_until(progress.watermark));
            marks.retain(|it| it.start < counted_until && it.received_at < progress.watermark);
            if marks.is_empty() { Ok(()) } else { self.store.mark(&marks).await }
        };
        let result = save.await;
        result.inspect_err(|_| {
            let mut unmarked = self.unmarked.lock();
            if unmarked.len() < MAX_UNMARKED {
                return unmarked.extend(marks);
            }
            let since = marks.iter().map(|it| it.start).min().unwrap_or(Timestamp::LATEST);
            tracing::error!(%since, "closed windows may lack events; run `weir windows recompute`");
        })
    }
}
