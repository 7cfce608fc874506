//! Reading ranges of one topic, and asking the store for each record. Every record is sought by
//! its own offset and identity, so no copy of another can stand in for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use weir_core::{Canary, Ranges, Record, Timestamp, Topic};
use weir_log::LogRecord;
use weir_store::{AuditLookup, LookupResult, Outcome};

use super::gaps::{COPY_WITHOUT_ROW, Gaps, NO_RECEIPT, NO_ROW};
use super::{AuditError, Repairer};
use crate::Watch;

/// How long repaired rows may take to show, as through ClickHouse's Kafka engine.
const LANDING: Duration = Duration::from_secs(20);
const CHUNK_RECORDS: usize = 20_000;
const CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub watch: &'a Watch,
    pub topic: &'a Topic,
    /// The receipts of records from before may have expired.
    pub receipts_since: Timestamp,
    /// Whether any record ever ended rightly without a row.
    pub has_rowless: bool,
    /// Whether the accounts miss any.
    pub is_short: bool,
    pub repairer: Option<&'a dyn Repairer>,
    pub budget: Option<Duration>,
    pub progress: &'a AtomicU64,
}

#[derive(Default)]
pub(super) struct Passed {
    /// Less than was asked for, if the budget ran out.
    pub checked: Ranges,
    pub records: u64,
    pub unverifiable: u64,
    pub diverted: u64,
    pub gaps: Gaps,
}

impl Pass<'_> {
    /// Also returns what is missing in the end: after a repair, what a second look still misses.
    pub async fn run_and_confirm(
        self,
        repairer: Option<&dyn Repairer>,
        ranges: &Ranges,
    ) -> Result<(Passed, Gaps), AuditError> {
        let first = Pass { repairer, ..self }.run(ranges).await?;
        let (mut left, started, uncounted) =
            (first.gaps.clone(), Instant::now(), AtomicU64::new(0));
        while repairer.is_some() && left.records > 0 && started.elapsed() < LANDING {
            tokio::time::sleep(started.elapsed().min(Duration::from_secs(1))).await;
            left = Pass { progress: &uncounted, ..self }.run(&left.span).await?.gaps;
        }
        Ok((first, left))
    }

    pub async fn run(&self, ranges: &Ranges) -> Result<Passed, AuditError> {
        let mut scan = self.watch.log.scan(self.topic, ranges).await?;
        let (mut passed, mut chunk, mut bytes) = (Passed::default(), Vec::new(), 0);
        let started = Instant::now();
        while let Some(records) = scan.next().await? {
            for record in records {
                let checked = passed.checked.entry(record.partition).or_insert(record.offset..0);
                checked.end = record.offset + 1;
                if Canary::decode(&record.value).is_none() {
                    bytes += record.value.len();
                    // A copy, or each record would keep all that was read with it in memory.
                    chunk.push(LogRecord {
                        value: record.value.to_vec().into(),
                        key: record.key.map(|it| it.to_vec().into()),
                        ..record
                    });
                }
            }
            if chunk.len() >= CHUNK_RECORDS || bytes >= CHUNK_BYTES {
                self.check(std::mem::take(&mut chunk), &mut passed).await?;
                bytes = 0;
            }
            if self.budget.is_some_and(|it| started.elapsed() >= it && !passed.checked.is_empty()) {
                break;
            }
            tokio::task::yield_now().await;
        }
        self.check(chunk, &mut passed).await?;
        Ok(passed)
    }

    async fn check(&self, records: Vec<LogRecord>, passed: &mut Passed) -> Result<(), AuditError> {
        if records.is_empty() {
            return Ok(());
        }
        let (sought, are_old): (Vec<_>, Vec<_>) = records.iter().map(|it| self.seek(it)).unzip();
        let standings = self.watch.store.look_up(self.topic, &sought).await?;
        passed.records += sought.len() as u64;
        self.progress.fetch_add(sought.len() as u64, Ordering::Relaxed);
        self.watch.metrics.audited.inc_by(sought.len() as u64);

        let mut missing = Vec::new();
        for ((record, LookupResult { receipt, has_row }), is_old) in
            records.into_iter().zip(standings).zip(are_old)
        {
            let cause = match (receipt, has_row) {
                (Some(outcome), _) if has_row || !outcome.promises_a_row() => continue,
                (None, true) if is_old => continue,
                (None, true) => NO_RECEIPT,
                (None, false) if self.has_rowless && (is_old || !self.is_short) => {
                    passed.unverifiable += 1;
                    continue;
                }
                (Some(Outcome::Duplicate), _) => COPY_WITHOUT_ROW,
                _ => NO_ROW,
            };
            passed.gaps.add(self.topic, record.partition, record.offset, cause);
            missing.push(record);
        }
        if let Some(repairer) = self.repairer.filter(|_| !missing.is_empty()) {
            passed.diverted +=
                repairer.repair(self.topic, missing).await.map_err(AuditError::Repair)?;
        }
        Ok(())
    }

    /// Also whether its receipt may have expired.
    fn seek(
        &self,
        &LogRecord { partition, offset, ref value, .. }: &LogRecord,
    ) -> (AuditLookup, bool) {
        let record = Record::decode_any(value).ok();
        let dedup_key = match record {
            Some(Record::Event(event)) => Some(event.dedup_key),
            _ => None,
        };
        let is_old = record.is_none_or(|it| it.received_at() < self.receipts_since);
        (AuditLookup { partition, offset, dedup_key }, is_old)
    }
}
