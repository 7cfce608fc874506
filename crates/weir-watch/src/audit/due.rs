//! Audits records before the log deletes them, while a repair can still use them.
//!
//! The embedded log keeps a segment until it is audited. Kafka deletes regardless, so its records
//! are audited at half their retention, and any that Kafka deletes before then are reported.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use weir_core::{PartitionId, Ranges, Topic};
use weir_runtime::long_step;

use super::{Audit, AuditError, AuditReport, Repairer, auditable, is_short, known};
use crate::{Alert, Problem};
use weir_core::words::{counted, roughly};

/// How long health stays degraded after Kafka has deleted records that were not yet audited.
const RECENT: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub(super) struct Overdue {
    /// When the current audit round began or, if rounds keep failing, when the first of them did.
    since: Option<Instant>,
    failure: Option<String>,
    /// When records were last found deleted unaudited, and how many have been recently.
    missed: Option<(Instant, u64)>,
}

impl Audit {
    /// Audits the next records that the log is about to delete, and repairs any that are missing.
    /// Returns whether it audited any, since more may be due then.
    pub async fn check_due(&self, repairer: &dyn Repairer) -> Result<bool, AuditError> {
        let due = self.due().await?;
        if !due.is_empty() {
            self.overdue.lock().since.get_or_insert_with(Instant::now);
        }
        let (mut has_audited_any, mut failure) = (false, None);
        // One topic that cannot be repaired must not hold up the others.
        for (topic, ranges) in due {
            match self.audit_due(&topic, ranges, repairer).await {
                Ok(has_audited) => has_audited_any |= has_audited,
                Err(error) => failure = Some(error),
            }
        }
        let overdue = &mut *self.overdue.lock();
        overdue.failure = failure.as_ref().map(ToString::to_string);
        overdue.since.take_if(|_| failure.is_none());
        failure.map_or(Ok(has_audited_any), Err)
    }

    /// Clears the overdue state, because another node has taken over the audit.
    pub fn leave_due(&self) {
        let overdue = &mut *self.overdue.lock();
        (overdue.since, overdue.failure) = (None, None);
    }

    /// Tries a repair, then accepts what is still missing as lost, even if the repair failed.
    /// Queries then run without those records, and the log may delete what is past its retention.
    pub async fn accept_loss(
        &self,
        repairer: &dyn Repairer,
        progress: &AtomicU64,
    ) -> Result<AuditReport, AuditError> {
        let report = match self.run(Some(repairer), progress).await {
            Err(AuditError::Repair(cause)) => {
                tracing::warn!(cause, "accepting the loss of what a repair could not write");
                self.run(None, progress).await
            }
            report => report,
        }?;
        self.watch.store.accept_loss().await?;
        let (positions, tally) = self.take_stock().await?;
        // Mark the whole topic as audited, since `due` lists only its next few segments.
        for (topic, _) in self.due().await? {
            let ours = positions.iter().filter(|it| it.id.topic == topic);
            let ranges = ours.map(|it| (it.id.partition, auditable(it, &tally))).collect();
            self.note_audited(&topic, &ranges).await?;
        }
        Ok(report)
    }

    pub fn problems(&self) -> Vec<Problem> {
        let Overdue { since, failure, missed } = &*self.overdue.lock();
        let waited = since.map(|since| since.elapsed());
        let waited = waited.filter(|it| failure.is_some() || *it >= self.watch.thresholds.window);
        let held = waited.map(|waited| {
            let message = format!(
                "Old records of the log have waited {} for the audit ({}). The embedded log keeps \
                 them and fills up meanwhile, and Kafka deletes them at its retention.",
                roughly(waited),
                failure.as_deref().unwrap_or("it is slow, or hangs")
            );
            Alert::AuditOverdue.about("waiting", message)
        });
        let missed = missed.filter(|(at, _)| at.elapsed() < RECENT).map(|(_, records)| {
            let message = format!(
                "Kafka has deleted {} before the audit had passed them. If the store lacks any, \
                 no repair can bring them back: `weir audit` counts its rows.",
                counted(records, "record")
            );
            Alert::AuditOverdue.about("deleted", message)
        });
        held.into_iter().chain(missed).collect()
    }

    async fn due(&self) -> Result<Vec<(Topic, Ranges)>, AuditError> {
        let (retentions, now) = (self.watch.retentions.lock().clone(), self.watch.clock.now());
        let longest = self.receipt_retention;
        // Audit before receipts expire too: without them, a filtered record looks like a lost one.
        let cutoff = move |topic: &Topic| {
            now.minus(retentions.get(topic).map_or(longest, |it| longest.min(*it)) / 2)
        };
        Ok(self.watch.log.due_for_audit(&cutoff).await?)
    }

    async fn audit_due(
        &self,
        topic: &Topic,
        due: Ranges,
        repairer: &dyn Repairer,
    ) -> Result<bool, AuditError> {
        let (positions, tally) = self.take_stock().await?;
        let (mut ranges, mut missed) = (Ranges::new(), 0);
        for (partition, due) in due {
            let id = PartitionId { topic: topic.clone(), partition };
            let Some(position) = positions.iter().find(|it| it.id == id) else { continue };
            let Range { start, end } = auditable(position, &tally);
            missed += start.saturating_sub(due.start);
            if due.start < end {
                let start = start.max(due.start);
                ranges.insert(partition, start..end.min(due.end).max(start));
            }
        }
        if ranges.is_empty() {
            return Ok(false);
        }
        // Call `holds_all` first, since it also makes the store detect damaged files.
        let is_whole = self.watch.store.holds_all(topic, &ranges).await?
            && !is_short(&positions, &tally)
            && !known(&tally, topic).iter().any(|loss| {
                let due = ranges.get(&loss.place.partition);
                due.is_some_and(|it| it.start < loss.offsets.end && loss.offsets.start < it.end)
            });
        if !is_whole {
            self.repair(topic, &ranges, repairer).await?;
        }
        self.note_audited(topic, &ranges).await?;
        self.watch.metrics.passed.inc_by(ranges.values().map(|it| it.end - it.start).sum());
        if missed > 0 {
            tracing::error!(%topic, records = missed, "Kafka has deleted records before their audit");
            let recent = &mut self.overdue.lock().missed;
            let earlier = recent.filter(|(at, _)| at.elapsed() < RECENT).map_or(0, |it| it.1);
            *recent = Some((Instant::now(), earlier + missed));
        }
        Ok(true)
    }

    /// Repairs the missing records in `ranges`, and fails if any is still missing afterwards.
    async fn repair(
        &self,
        topic: &Topic,
        ranges: &Ranges,
        repairer: &dyn Repairer,
    ) -> Result<(), AuditError> {
        // A full audit may hold the lock for hours. A long wait shows as `audit_overdue`.
        let waiting = long_step(Duration::MAX);
        let _no_samples = self.round.lock().await;
        drop(waiting);
        let ((positions, tally), progress) = (self.take_stock().await?, AtomicU64::new(0));
        let scanner = self.scanner(topic, (&positions, &tally), &progress);
        let (first, left) = scanner.run_and_confirm(Some(repairer), ranges).await?;
        self.save(topic, &tally, &left, &first.checked).await?;
        if first.gaps.records > 0 {
            self.watch.store.end_repair().await?;
        }
        let may_be_lost = first.unverifiable > 0 && self.take_stock().await?.1.lacking > 0;
        match left.ranges().first() {
            None if may_be_lost => Err(AuditError::Repair(format!(
                "a damaged part may have had {} whose receipts have expired",
                counted(first.unverifiable, "record")
            ))),
            None => Ok(()),
            Some(range) => Err(AuditError::Repair(format!("the store still lacks {range}"))),
        }
    }

    async fn note_audited(&self, topic: &Topic, ranges: &Ranges) -> Result<(), AuditError> {
        let below = ranges.iter().map(|(partition, range)| (*partition, range.end)).collect();
        Ok(self.watch.log.note_audited(topic, &below).await?)
    }
}
