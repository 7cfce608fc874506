//! Background work: finding damage, noticing restored parts and expiring receipts.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use weir_core::Timestamp;
use weir_fs::is_damage;

use super::ParquetStore;
use super::catalog::{Drafts, ORPHAN};
use super::part::{Part, Rowless};
use super::table::Table;

const DAY: Duration = Duration::from_secs(86_400);
const QUICK_CHECKS_PER_CALL: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const SCRUB_BYTES_PER_SECOND: f64 = 32e6;

#[derive(Default)]
pub(super) struct Upkeep {
    next_quick_check: usize,
    /// What the current pass over all checksums has yet to read.
    unscrubbed: Vec<Weak<Part>>,
    next_pass_at: Option<Timestamp>,
    next_scrub_at: Timestamp,
    next_retry_at: Timestamp,
}

impl ParquetStore {
    /// Does a bounded piece of background work. Returns whether more is waiting. A failure
    /// shows in the tally until a later call succeeds.
    pub fn maintain(&self) -> bool {
        let result = self.try_maintain(&mut self.upkeep.lock());
        let failure = result.as_ref().err().map(|error| {
            format!("The store's background work fails: {error}. Nothing is lost by that.")
        });
        let before = std::mem::replace(&mut *self.upkeep_failure.lock(), failure);
        if let (None, Err(error)) = (before, &result) {
            tracing::error!(%error, "the store's background work fails");
        }

        let manifest = self.catalog.current();
        self.metrics.parts.set(manifest.parts.len() as i64);
        self.metrics.damaged_parts.set(manifest.damaged.len() as i64);
        self.metrics.size_bytes.set(manifest.parts.iter().map(|part| part.size as i64).sum());
        result.unwrap_or(false)
    }

    fn try_maintain(&self, upkeep: &mut Upkeep) -> io::Result<bool> {
        self.catalog.collect_garbage(&self.dir)?;
        let parts = self.catalog.current().parts.clone();
        for _ in 0..parts.len().min(QUICK_CHECKS_PER_CALL) {
            upkeep.next_quick_check = (upkeep.next_quick_check + 1) % parts.len();
            self.quick_check(&parts[upkeep.next_quick_check])?;
        }
        self.retry_unreadable(upkeep);
        self.scrub(upkeep)?;
        self.expire_receipts()?;
        self.compact()
    }

    fn retry_unreadable(&self, upkeep: &mut Upkeep) {
        if self.clock.now() < upkeep.next_retry_at {
            return;
        }
        for (part, _) in self.unreadable.among(&self.catalog.current()) {
            // The tally has the cause for as long as it fails.
            if self.full_check(&part).is_err() {
                upkeep.next_retry_at = self.clock.now().plus(RETRY_PAUSE);
            }
        }
    }

    /// Reads every part after a start and daily from then on, slowly.
    fn scrub(&self, upkeep: &mut Upkeep) -> io::Result<()> {
        let now = self.clock.now();
        if upkeep.unscrubbed.is_empty() && upkeep.next_pass_at.is_none_or(|at| now >= at) {
            for damaged in &self.catalog.current().damaged {
                match self.dir.verify(&damaged.part) {
                    Ok(()) => {
                        self.past_damage(damaged.part.table, || self.take_back(&damaged.part))?
                    }
                    Err(error) if is_damage(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            self.expire_orphans(now)?;
            upkeep.unscrubbed = self.catalog.current().parts.iter().map(Arc::downgrade).collect();
            upkeep.next_pass_at = Some(now.plus(DAY));
        }
        let mut seconds = 0.0;
        while now >= upkeep.next_scrub_at && seconds < 0.5 {
            let Some(part) = upkeep.unscrubbed.pop() else { break };
            if let Some(part) = part.upgrade() {
                self.full_check(&part)?;
                seconds += part.size as f64 / SCRUB_BYTES_PER_SECOND;
            }
        }
        upkeep.next_scrub_at = upkeep.next_scrub_at.max(now.plus(Duration::from_secs_f64(seconds)));
        Ok(())
    }

    /// Files that no erasure can search: damaged parts, and those that were set aside.
    pub(crate) fn list_unsearchable(&self) -> io::Result<Vec<PathBuf>> {
        let manifest = self.catalog.current();
        let damaged = manifest.damaged.iter().filter(|it| it.part.table.has_rows());
        let names = Vec::from_iter(damaged.map(|it| it.part.file_name()));
        let files = self.dir.fs.list(&self.dir.path)?.into_iter();
        let files = files.filter(|name| name.contains(ORPHAN) || names.contains(name));
        Ok(files.map(|name| self.dir.path.join(name)).collect())
    }

    /// While anything is missing they are kept, since they may hold it.
    fn expire_orphans(&self, now: Timestamp) -> io::Result<()> {
        let manifest = self.catalog.current();
        if !manifest.damaged.is_empty()
            || !manifest.losses.is_empty()
            || !manifest.missing.is_empty()
        {
            return Ok(());
        }
        for name in self.dir.fs.list(&self.dir.path)? {
            let set_aside_at = name.split_once(ORPHAN).and_then(|(_, at)| at.parse().ok());
            if set_aside_at.is_some_and(|at| now.since(Timestamp(at)) >= DAY) {
                self.dir.fs.remove(&self.dir.path.join(name))?;
            }
        }
        Ok(())
    }

    fn expire_receipts(&self) -> io::Result<()> {
        let today = self.clock.now().day();
        let is_expired = |part: &Part| {
            part.table == Table::Receipts
                && part.written_at.plus(self.receipt_retention).day() < today
        };
        let manifest = self.catalog.current();
        let damaged = manifest.damaged.iter().map(|damaged| &damaged.part);
        if !manifest.parts.iter().chain(damaged).any(|part| is_expired(part)) {
            return Ok(());
        }
        self.catalog.publisher().publish(Drafts::new(&self.dir), |manifest| {
            let whole = manifest.parts.extract_if(.., |part| is_expired(part));
            let damaged = manifest.damaged.extract_if(.., |damaged| is_expired(&damaged.part));
            let expired = whole.chain(damaged.map(|damaged| damaged.part));
            manifest.sealed = expired.map(|part| part.rowless).fold(manifest.sealed, Rowless::plus);
        })
    }
}
