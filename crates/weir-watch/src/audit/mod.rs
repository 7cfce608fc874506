//! The audit checks that the store has the log's records. It checks small samples continuously,
//! every record before the log deletes it, and the whole log on request.

mod due;
mod gaps;
mod scanner;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use weir_core::{Loss, Ranges, Timestamp, Topic};
use weir_log::{LogError, LogRecord, Position};
use weir_runtime::{heartbeat, long_step};
use weir_store::{StoreError, Tally};

use self::due::Overdue;
use self::gaps::Gaps;

use self::scanner::Scanner;
use crate::accounts::{reconcile, size_of};
use crate::sample::{by_topic, covered};
use crate::{Accounting, Watch};

const SAMPLE_RECORDS: u64 = 1_000;
const SAMPLE_TIME: Duration = Duration::from_millis(250);
/// The most missing ranges saved per topic. It is small because every status check reads them.
const MAX_SAVED_RANGES: usize = 256;
/// How long a repair or a recount may take before its job counts as hung.
const LONG_STEP: Duration = Duration::from_secs(600);

/// Sends records through the pipeline again.
#[async_trait]
pub trait Repairer: Sync {
    /// Reprocesses the records. Returns how many were filtered, rejected or sent to a retry topic.
    async fn repair(&self, topic: &Topic, records: Vec<LogRecord>) -> Result<u64, String>;
}

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("the log cannot be read: {0}")]
    Log(#[from] LogError),
    #[error("the store cannot be read: {0}")]
    Store(#[from] StoreError),
    #[error("the accounts cannot be taken: {0}")]
    Accounts(String),
    #[error("the repair has failed, and can be run again: {0}")]
    Repair(String),
    #[error("another audit is running on this node")]
    Busy,
}

/// What `weir audit` reports. Scripts depend on these names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditReport {
    /// Records of the log that were looked up in the store.
    pub checked: u64,
    /// Records that the store lacked, before any repair.
    pub missing: u64,
    /// The first 10,000 missing ranges of each topic.
    pub missing_ranges: Vec<Loss>,
    pub repaired: u64,
    /// Repaired events that the current transforms filtered, rejected or sent to a retry topic.
    pub diverted: u64,
    /// Records with no row and no receipt that may have been filtered rather than lost: either
    /// their receipts may have expired, or event accounting shows no shortfall.
    pub unverifiable: u64,
    /// How many more events are counted as stored than the store has distinct rows.
    pub rows_short: u64,
    /// Ranges that earlier audits found missing, and that the log has since deleted.
    pub beyond_repair: Vec<Loss>,
    /// The latest ranges that the log itself has lost.
    pub losses: Vec<Loss>,
    /// The event counts after the audit.
    pub accounting: Accounting,
}

impl AuditReport {
    pub fn is_clean(&self) -> bool {
        let is_whole = self.missing == self.repaired && self.beyond_repair.is_empty();
        is_whole && self.rows_short == 0 && self.accounting.unexplained == 0
    }
}

pub struct Audit {
    watch: Arc<Watch>,
    receipt_retention: Duration,
    /// The number of samples taken. Its lock must be held to change the saved missing ranges.
    round: Mutex<u64>,
    full_audit: Mutex<()>,
    overdue: parking_lot::Mutex<Overdue>,
}

impl Audit {
    pub fn new(watch: Arc<Watch>, receipt_retention: Duration) -> Self {
        let (round, full_audit, overdue) = Default::default();
        Self { watch, receipt_retention, round, full_audit, overdue }
    }

    /// Audits up to `SAMPLE_RECORDS` consecutive records of one partition, taking each in turn.
    pub async fn sample(&self) -> Result<(), AuditError> {
        let Ok(mut round) = self.round.try_lock() else { return Ok(()) };
        let (positions, tally) = self.take_stock().await?;
        let counts = reconcile(&positions, &tally).1;
        let with_events = positions.iter().zip(counts).filter(|(_, it)| it.accepted > it.pending);
        let with_events = Vec::from_iter(with_events.map(|(position, _)| position));
        let Some(index) = round.checked_rem(with_events.len() as u64) else { return Ok(()) };
        *round += 1;
        let position = with_events[index as usize];
        let all = auditable(position, &tally);
        // Stepping by the golden ratio spreads even a few samples evenly over the partition.
        let share = (*round as f64 * 0.618_033_988_749_895).fract();
        let span = all.end.saturating_sub(all.start);
        let middle = all.start + (share * span as f64) as u64;
        let last_start = all.start + span.saturating_sub(SAMPLE_RECORDS);
        let start = middle.saturating_sub(SAMPLE_RECORDS / 2).clamp(all.start, last_start);
        let ranges = [(position.id.partition, start..all.end.min(start + SAMPLE_RECORDS))].into();

        let (topic, progress) = (&position.id.topic, AtomicU64::new(0));
        let scanner = Scanner {
            budget: Some(SAMPLE_TIME),
            ..self.scanner(topic, (&positions, &tally), &progress)
        };
        let result = scanner.run(&ranges).await?;
        self.save(topic, &tally, &result.gaps, &result.checked).await
    }

    /// Audits the whole log, and repairs if given a `repairer`. `progress` counts records checked.
    pub async fn run(
        &self,
        repairer: Option<&dyn Repairer>,
        progress: &AtomicU64,
    ) -> Result<AuditReport, AuditError> {
        let _only_one = self.full_audit.try_lock().map_err(|_| AuditError::Busy)?;
        let (_no_samples, store) = (self.round.lock().await, &self.watch.store);
        // The embedded store's counts exclude damaged files, so first make it check every file.
        if !self.take_stock().await?.1.may_count_missing {
            self.recount().await?;
        }
        let ((positions, tally), mut report) = (self.take_stock().await?, AuditReport::default());
        for partitions in by_topic(&positions) {
            let topic = &partitions[0].id.topic;
            let ranges = Ranges::from_iter(
                partitions.iter().map(|it| (it.id.partition, auditable(it, &tally))),
            );
            let scanner = self.scanner(topic, (&positions, &tally), progress);
            let (first, left) = scanner.run_and_confirm(repairer, &ranges).await?;
            report.checked += first.records;
            report.unverifiable += first.unverifiable;
            report.missing += first.gaps.records;
            report.diverted += first.diverted;
            report.missing_ranges.extend(first.gaps.ranges());
            report.repaired += first.gaps.records.saturating_sub(left.records);
            let unchecked = Gaps::default().update(&known(&tally, topic), &first.checked);
            report.beyond_repair.extend(unchecked);
            self.save(topic, &tally, &left, &first.checked).await?;
        }
        if repairer.is_some() {
            store.end_repair().await?;
        }
        if !report.beyond_repair.is_empty() && self.forget_findings_if_whole().await? {
            report.beyond_repair.clear();
        }
        let (positions, tally) = self.take_stock().await?;
        report.accounting = Accounting::of(&positions, &tally);
        if tally.may_count_missing {
            // Rows stored between the two counts can hide a shortfall, but never cause a false one.
            let stored = report.accounting.stored.max(0) as u64;
            report.rows_short = stored.saturating_sub(self.recount().await?);
        }
        Ok(AuditReport { losses: tally.losses, ..report })
    }

    /// Clears the saved missing ranges if the counts show no loss, as after restoring a backup.
    async fn forget_findings_if_whole(&self) -> Result<bool, AuditError> {
        let (positions, mut tally) = self.take_stock().await?;
        let findings = std::mem::take(&mut tally.missing);
        if is_short(&positions, &tally) || self.recount().await? < tally.stored {
            return Ok(false);
        }
        for topic in findings.chunk_by(|a, b| a.place.topic == b.place.topic) {
            self.watch.store.note_missing(&topic[0].place.topic, &[]).await?;
        }
        Ok(true)
    }

    fn scanner<'a>(
        &'a self,
        topic: &'a Topic,
        (positions, tally): (&[Position], &Tally),
        progress: &'a AtomicU64,
    ) -> Scanner<'a> {
        let retention = self.receipt_retention.as_micros() as i64;
        Scanner {
            watch: &self.watch,
            // Rely on receipts for 90% of their retention, since some expire during the audit.
            receipts_since: Timestamp(self.watch.clock.now().0 - retention / 10 * 9),
            has_rowless: tally.has_rowless(),
            is_short: is_short(positions, tally),
            repairer: None,
            budget: None,
            topic,
            progress,
        }
    }

    async fn recount(&self) -> Result<u64, StoreError> {
        let _slow = long_step(LONG_STEP);
        self.watch.store.recount().await
    }

    async fn take_stock(&self) -> Result<(Vec<Position>, Tally), AuditError> {
        heartbeat();
        self.watch.take_stock().await.map_err(AuditError::Accounts)
    }

    async fn save(
        &self,
        topic: &Topic,
        tally: &Tally,
        gaps: &Gaps,
        checked: &Ranges,
    ) -> Result<(), AuditError> {
        for (&partition, range) in &gaps.span {
            // If the log was truncated, these offsets hold new records that are unread, not
            // missing.
            let id = weir_core::PartitionId { topic: topic.clone(), partition };
            if self.watch.log.is_rewound(&id, range.start).await? {
                return Ok(());
            }
        }
        let known = known(tally, topic);
        let mut missing = gaps.update(&known, checked);
        missing.truncate(MAX_SAVED_RANGES);
        if missing != known {
            self.watch.store.note_missing(topic, &missing).await?;
        }
        Ok(())
    }
}

/// Whether more events are unexplained than the log's losses and accepted losses account for.
fn is_short(positions: &[Position], tally: &Tally) -> bool {
    Accounting::of(positions, tally).unexplained > (size_of(&tally.losses) + tally.given_up) as i64
}

fn known(tally: &Tally, topic: &Topic) -> Vec<Loss> {
    tally.missing.iter().filter(|it| it.place.topic == *topic).cloned().collect()
}

/// The offsets that the log still has and that the store should have.
fn auditable(position: &Position, tally: &Tally) -> std::ops::Range<u64> {
    position.start..covered(tally, &position.id).min(position.end).max(position.start)
}
