//! Reads ranges of one topic, and looks up each record in the store by its offset and dedup key, so
//! that a duplicate row cannot hide a lost record.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use weir_core::{Canary, Ranges, Record, Timestamp, Topic};
use weir_log::LogRecord;
use weir_runtime::{heartbeat, long_step};
use weir_store::{AuditLookup, LookupResult, Outcome};

use super::gaps::{COPY_WITHOUT_ROW, Gaps, NO_RECEIPT};
use super::{AuditError, LONG_STEP, Repairer};
use crate::Watch;
use crate::accounts::NO_ROW;

/// How long to wait for repaired rows to become visible, as with ClickHouse's Kafka engine.
const VISIBILITY_DELAY: Duration = Duration::from_secs(20);
const CHUNK_RECORDS: usize = 20_000;
const CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    pub watch: &'a Watch,
    pub topic: &'a Topic,
    /// Records received before this time may have lost their receipts to retention.
    pub receipts_since: Timestamp,
    /// Whether any record has no row by design, such as a filtered or an erased one.
    pub has_rowless: bool,
    /// Whether event accounting shows more events missing than known losses explain.
    pub is_short: bool,
    pub repairer: Option<&'a dyn Repairer>,
    pub budget: Option<Duration>,
    pub progress: &'a AtomicU64,
}

#[derive(Default)]
pub(super) struct ScanResult {
    /// The ranges that were read. They stop short if the time budget ran out.
    pub checked: Ranges,
    pub records: u64,
    pub unverifiable: u64,
    pub diverted: u64,
    pub gaps: Gaps,
}

impl Scanner<'_> {
    /// Scans and optionally repairs. Returns the first scan's result and the gaps still left.
    pub async fn run_and_confirm(
        self,
        repairer: Option<&dyn Repairer>,
        ranges: &Ranges,
    ) -> Result<(ScanResult, Gaps), AuditError> {
        let first = Scanner { repairer, ..self }.run(ranges).await?;
        let (mut left, started, uncounted) =
            (first.gaps.clone(), Instant::now(), AtomicU64::new(0));
        while repairer.is_some() && left.records > 0 && started.elapsed() < VISIBILITY_DELAY {
            tokio::time::sleep(started.elapsed().min(Duration::from_secs(1))).await;
            left = Scanner { progress: &uncounted, ..self }.run(&left.span).await?.gaps;
        }
        Ok((first, left))
    }

    pub async fn run(&self, ranges: &Ranges) -> Result<ScanResult, AuditError> {
        heartbeat();
        let mut scan = self.watch.log.scan(self.topic, ranges).await?;
        let (mut result, mut chunk, mut bytes) = (ScanResult::default(), Vec::new(), 0);
        let started = Instant::now();
        while let Some(records) = scan.next().await? {
            heartbeat();
            for record in records {
                let checked = result.checked.entry(record.partition).or_insert(record.offset..0);
                checked.end = record.offset + 1;
                if Canary::decode(&record.value).is_none() {
                    bytes += record.value.len();
                    // Copy the bytes, or the record would keep its whole read buffer in memory.
                    let key = record.key.map(|it| it.to_vec().into());
                    chunk.push(LogRecord { value: record.value.to_vec().into(), key, ..record });
                }
            }
            if chunk.len() >= CHUNK_RECORDS || bytes >= CHUNK_BYTES {
                self.check(std::mem::take(&mut chunk), &mut result).await?;
                bytes = 0;
            }
            if self.budget.is_some_and(|it| started.elapsed() >= it && !result.checked.is_empty()) {
                break;
            }
            tokio::task::yield_now().await;
        }
        self.check(chunk, &mut result).await?;
        Ok(result)
    }

    async fn check(
        &self,
        records: Vec<LogRecord>,
        result: &mut ScanResult,
    ) -> Result<(), AuditError> {
        if records.is_empty() {
            return Ok(());
        }
        let (lookups, are_old): (Vec<_>, Vec<_>) =
            records.iter().map(|it| self.lookup_for(it)).unzip();
        let answers = self.watch.store.look_up(self.topic, &lookups).await?;
        result.records += lookups.len() as u64;
        self.progress.fetch_add(lookups.len() as u64, Ordering::Relaxed);
        self.watch.metrics.audited.inc_by(lookups.len() as u64);

        let mut missing = Vec::new();
        for ((record, LookupResult { receipt, has_row }), is_old) in
            records.into_iter().zip(answers).zip(are_old)
        {
            let cause = match (receipt, has_row) {
                (Some(outcome), _) if has_row || !outcome.promises_a_row() => continue,
                (None, true) if is_old => continue,
                (None, true) => NO_RECEIPT,
                (None, false) if self.has_rowless && (is_old || !self.is_short) => {
                    result.unverifiable += 1;
                    continue;
                }
                (Some(Outcome::Duplicate), _) => COPY_WITHOUT_ROW,
                _ => NO_ROW,
            };
            result.gaps.add(self.topic, record.partition, record.offset, cause);
            missing.push(record);
        }
        if let Some(repairer) = self.repairer.filter(|_| !missing.is_empty()) {
            let _slow = long_step(LONG_STEP);
            result.diverted +=
                repairer.repair(self.topic, missing).await.map_err(AuditError::Repair)?;
        }
        Ok(())
    }

    /// Returns the lookup for a record, and whether its receipt may have expired.
    fn lookup_for(&self, logged: &LogRecord) -> (AuditLookup, bool) {
        let &LogRecord { partition, offset, ref value, .. } = logged;
        let record = Record::decode_any(value).ok();
        let dedup_key = match record {
            Some(Record::Event(event)) => Some(event.dedup_key),
            _ => None,
        };
        let is_old = record.is_none_or(|it| it.received_at() < self.receipts_since);
        (AuditLookup { partition, offset, dedup_key }, is_old)
    }
}
