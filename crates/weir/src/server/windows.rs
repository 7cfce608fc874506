//! Closing windows, and counting them again.
//!
//! Invariants:
//! - A window closes only when all that was received before its cutoff is stored.
//! - Counts are taken from the rows of `events`, never added up, so no retry can count twice.
//! - The watermark is saved before the counts that rest on it. So an event from before it is
//!   either in those counts, or the process that stores it knows to count its window again.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use weir_core::{PartitionId, Timestamp, Windows};
use weir_pipeline::Lateness;
use weir_store::summaries::{Count, Progress};

use super::node::Node;
use crate::api::Recomputed;

/// From an event's time of receipt to its place in the log.
const SLACK: Duration = Duration::from_secs(2);

pub struct Closer {
    pub settings: Windows,
    /// As this process has last read or saved it.
    pub progress: Mutex<Option<Progress>>,
    pub waits_for: Mutex<Option<PartitionId>>,
    /// Held from reading the progress to saving it.
    changing: tokio::sync::Mutex<()>,
}

impl Closer {
    pub fn new(settings: Windows) -> Self {
        Self {
            settings,
            progress: Mutex::default(),
            waits_for: Mutex::default(),
            changing: ().into(),
        }
    }
}

impl Node {
    /// Returns only when the backlog is through.
    pub async fn close_windows(&self) -> Result<()> {
        let (settings, watermark) = (self.closer.settings, self.clock.now().minus(SLACK));
        let known = self.closer.progress.lock().filter(|it| it.windows == settings);
        if known.is_some_and(|it| it.closed_until >= settings.whole_until(watermark)) {
            return Ok(());
        }
        self.change_progress(|it| match it.windows.size == settings.size {
            true => it.windows = settings,
            false => *it = Progress::new(settings),
        })
        .await?;
        self.close_up_to(watermark).await.map(drop)
    }

    /// Makes the closed windows that touch these times count all that has been received by now.
    pub async fn recompute(&self, project: &str, times: Range<Timestamp>) -> Result<Recomputed> {
        let cutoff = self.clock.now();
        tokio::time::sleep(SLACK).await;
        let Progress { windows, closed_until, .. } = self.close_up_to(cutoff).await?;
        let end = windows.start_of(Timestamp(times.end.0 - 1)).plus(windows.size);
        let range = windows.start_of(times.start)..end.min(closed_until);
        let (rows, events) = self.count(windows, Some(project), range, Some(cutoff)).await?;
        tracing::info!(project, rows, events, "recomputed windows");
        Ok(Recomputed { rows, events, closed_until })
    }

    /// For events that were received in time and stored after their window was counted, as by a
    /// replay or a repair.
    pub async fn correct_windows(&self, lateness: &Lateness) -> Result<()> {
        let mut touched = lateness.take_touched();
        let correct = async {
            if touched.is_empty() {
                return Ok(());
            }
            let Some(Progress { windows, watermark, closed_until }) =
                self.parts.summaries.progress().await?
            else {
                return Ok(());
            };
            let counted_until = closed_until.max(windows.whole_until(watermark));
            touched.retain(|(start, _), received_at| {
                *start < counted_until && *received_at < watermark
            });
            while let Some(next) = touched.first_entry() {
                let (start, project) = (windows.start_of(next.key().0), &next.key().1);
                let cutoff = self.parts.summaries.cutoff(windows.size, project, start).await?;
                let cutoff = cutoff.unwrap_or(windows.cutoff_of(start));
                if *next.get() < cutoff {
                    self.count(
                        windows,
                        Some(project),
                        start..start.plus(windows.size),
                        Some(cutoff),
                    )
                    .await?;
                }
                next.remove();
            }
            anyhow::Ok(())
        };
        let result = correct.await;
        result.inspect_err(|_| lateness.touch(touched))
    }

    async fn close_up_to(&self, watermark: Timestamp) -> Result<Progress> {
        let tally = self.watch.settle(|id| *self.closer.waits_for.lock() = Some(id.clone())).await;
        *self.closer.waits_for.lock() = None;
        let tally = tally.map_err(|cause| anyhow!(cause))?;
        let Progress { windows, closed_until, .. } =
            self.change_progress(|it| it.watermark = it.watermark.max(watermark)).await?;
        let whole_until = windows.whole_until(watermark);
        if tally.stored > 0 {
            self.count(windows, None, closed_until..whole_until, None).await?;
        }
        self.change_progress(|it| {
            if it.windows.size == windows.size {
                it.closed_until = it.closed_until.max(whole_until);
            }
        })
        .await
    }

    async fn change_progress(&self, change: impl FnOnce(&mut Progress)) -> Result<Progress> {
        let _changing = self.closer.changing.lock().await;
        let old = self.parts.summaries.progress().await?;
        let mut new = old.unwrap_or(Progress::new(self.closer.settings));
        change(&mut new);
        if old != Some(new) {
            self.parts.summaries.set_progress(new).await?;
        }
        *self.closer.progress.lock() = Some(new);
        Ok(new)
    }

    /// Halves a range that does not fit into memory. Returns how many rows and events it has.
    async fn count(
        &self,
        windows: Windows,
        project: Option<&str>,
        range: Range<Timestamp>,
        cutoff: Option<Timestamp>,
    ) -> Result<(u64, u64)> {
        let (mut waiting, mut totals) = (vec![range], (0, 0));
        while let Some(range) = waiting.pop() {
            let middle = windows.start_of(Timestamp(range.start.0.midpoint(range.end.0)));
            match self.count_at_once(windows, project, &range, cutoff).await {
                Ok((rows, events)) => totals = (totals.0 + rows, totals.1 + events),
                Err(error)
                    if middle > range.start && error.to_string().contains("query.max_memory") =>
                {
                    waiting.extend([middle..range.end, range.start..middle]);
                }
                Err(error) => {
                    return Err(error).with_context(|| format!("counting up to {}", range.end));
                }
            }
        }
        Ok(totals)
    }

    /// With no `cutoff`, each window has its own.
    async fn count_at_once(
        &self,
        windows: Windows,
        project: Option<&str>,
        range: &Range<Timestamp>,
        cutoff: Option<Timestamp>,
    ) -> Result<(u64, u64)> {
        if range.is_empty() {
            return Ok((0, 0));
        }
        let (start, received) = (
            self.own_queries.floor("timestamp", windows.size),
            self.own_queries.micros("received_at"),
        );
        let own_cutoff = format!("{start} + {}", (windows.size + windows.lateness).as_micros());
        let sql = format!(
            "SELECT project, event, {start}, count(*), count(DISTINCT person_id) FROM events
             WHERE timestamp >= {} AND timestamp < {} AND {received} < {} GROUP BY 1, 2, 3",
            range.start.to_sql(),
            range.end.to_sql(),
            cutoff.map_or(own_cutoff, |it| it.0.to_string()),
        );
        let (mut answer, mut totals) = (self.own_queries.run(sql, project), (0, 0));
        while let Some(rows) = answer.next().await? {
            let counts =
                Vec::from_iter(rows.into_iter().map(|(project, event, start, events, users)| {
                    let (start, size) = (Timestamp(start), windows.size);
                    totals = (totals.0 + 1, totals.1 + events);
                    Count {
                        size,
                        project,
                        start,
                        event,
                        cutoff: cutoff.unwrap_or(windows.cutoff_of(start)),
                        events,
                        users,
                    }
                }));
            self.parts.summaries.save_counts(&counts).await?;
        }
        Ok(totals)
    }
}
