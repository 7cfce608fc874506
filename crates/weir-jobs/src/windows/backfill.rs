//! Recounts closed time windows after a backfill: an import, a migration or a replay.
//!
//! A backfill saves a marker with only its earliest receipt time. The affected windows are found
//! from the rows stored since then, so re-importing existing rows changes no count.

use std::time::Duration;

use anyhow::Result;
use weir_core::{Clock, Purpose, SystemClock, Timestamp, Topic, Windows};
use weir_runtime::long_step;
use weir_store::summaries::{DirtyWindow, MAX_DIRTY_WINDOWS};

use super::count::Counting;
use super::{BACKFILL, WindowCloser};

/// Counting scans events, so it waits for a pause of this length in a backfill.
pub const QUIET: Duration = Duration::from_secs(2);
/// A backfill that never pauses is counted after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// The most windows recounted at once, since one query lists all their start times.
const WINDOWS_AT_ONCE: usize = 2_000;

impl WindowCloser {
    /// Recounts the backfilled windows of each project whose backfill has paused for `quiet`.
    pub async fn count_backfills(&self, quiet: Duration) -> Result<()> {
        // Waiting for the lock is not a hang: its holder is another recount with its own watchdog.
        let _step = long_step(LONGEST_WAIT);
        let (_backfilling, summaries) = (self.state.backfilling.lock().await, &self.summaries);
        loop {
            let (mut marks, now) = (summaries.marks().await?, SystemClock.now());
            let has_more = marks.len() == MAX_DIRTY_WINDOWS;
            marks.retain(|it| it.start == BACKFILL);
            for marks in marks.chunk_by(|a, b| a.project == b.project) {
                let ages = || marks.iter().map(|it| now.since(it.made_at));
                if has_more || ages().all(|it| it >= quiet) || ages().any(|it| it >= LONGEST_WAIT) {
                    self.count_backfill(marks).await?;
                    summaries.unmark(marks).await?;
                }
            }
            if !has_more || marks.is_empty() {
                return Ok(());
            }
        }
    }

    /// Marks every project's backfills when counting starts over, as after a change of window size.
    pub(super) async fn mark_all_backfills(&self) -> Result<()> {
        let (projects, made_at) = (self.projects.current(), SystemClock.now());
        let marks = Vec::from_iter(projects.all().iter().map(|project| DirtyWindow {
            project: project.name.clone(),
            start: BACKFILL,
            made_at,
            received_at: Timestamp::EARLIEST,
        }));
        Ok(self.summaries.mark(&marks).await?)
    }

    /// Recounts the windows affected by `marks`, which must all belong to one project.
    async fn count_backfill(&self, marks: &[DirtyWindow]) -> Result<()> {
        let (project, now) = (&marks[0].project, SystemClock.now());
        let cutoff = marks.iter().map(|it| it.made_at).fold(now, Timestamp::max);
        let since = marks.iter().map(|it| it.received_at).fold(now, Timestamp::min);
        let progress = self.close_up_to(now.minus(self.slack), cutoff).await?;
        let (windows, summaries) = (progress.windows, &self.summaries);
        let whole_from = self.whole_from().await?;
        let (mut starts, mut in_time) = (Vec::new(), Vec::new());
        for (start, received_at) in self.backfilled_windows(project, windows, since).await? {
            if received_at < windows.cutoff_of(start) {
                // These events first arrived on time, so recount with the window's existing cutoff.
                let mark =
                    || DirtyWindow { project: project.clone(), start, made_at: now, received_at };
                in_time.extend(
                    (start < progress.closed_until && since > Timestamp::EARLIEST).then(mark),
                );
            } else if Some(start) >= whole_from
                || summaries.cutoff(windows.size, project, start).await?.is_none()
            {
                starts.push(start);
            }
        }
        if !in_time.is_empty() {
            summaries.mark(&in_time).await?;
        }
        for only in starts.chunks(WINDOWS_AT_ONCE) {
            let (project, cutoff) = (Some(&**project), Some(cutoff));
            let times = only[0]..only[only.len() - 1].plus(windows.size);
            Counting { closer: self, windows, project, cutoff, only }.count(times).await?;
        }
        Ok(())
    }

    /// The start and latest receipt time of each window backfilled since `since`, oldest first.
    async fn backfilled_windows(
        &self,
        project: &str,
        windows: Windows,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, Timestamp)>> {
        let queries = &self.sql;
        // Include retry topics: a backfilled event that a worker deferred is stored from one.
        let topics =
            Topic::own(project).filter(|it| it.is_retry() || it.purpose() == Purpose::Historical);
        let topics = topics.chain([Topic::historical()]).map(|it| queries.literal(it.as_str()));
        let sql = format!(
            "SELECT {}, max({}) FROM placed_events
             WHERE received_at >= {} AND origin_topic IN ({}) GROUP BY 1 ORDER BY 1",
            queries.floor("timestamp", windows.size),
            queries.micros("received_at"),
            since.to_sql(),
            Vec::from_iter(topics).join(", "),
        );
        let (mut answer, mut found) = (queries.run_with_origins(sql, project), Vec::new());
        while let Some(rows) = answer.next::<(i64, i64)>().await? {
            found.extend(rows.into_iter().map(|(start, at)| (Timestamp(start), Timestamp(at))));
        }
        Ok(found)
    }
}
