//! Reading single changes back from the changelog, for entities that were evicted from the cache
//! before the follower had them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use weir_core::Offsets;
use weir_log::LogError;
use weir_log::changelog::{ChangeReader, Changelog};

use crate::Error;

/// Reading through this many unwanted records is cheaper than a seek.
const MAX_SKIPPED: u64 = 2_000;
/// How long a fetch waits for records. Short, because a seek waits for the previous fetch.
const LONGEST_FETCH: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Recovery {
    changelog: Arc<dyn Changelog>,
    idle: Mutex<Vec<Box<dyn ChangeReader>>>,
    turns: Semaphore,
}

/// A reader from the pool. If dropped without `give_back` it is closed, since it may have failed.
pub(super) struct PooledReader<'a> {
    pub reader: Box<dyn ChangeReader>,
    pool: &'a Recovery,
    _turn: SemaphorePermit<'a>,
}

impl Recovery {
    pub fn new(changelog: Arc<dyn Changelog>, readers: usize) -> Self {
        Self { changelog, idle: Mutex::default(), turns: Semaphore::new(readers) }
    }

    pub async fn borrow(&self) -> Result<PooledReader<'_>, LogError> {
        let turn = self.turns.acquire().await.expect("it is never closed");
        let idle = self.idle.lock().pop();
        let reader = idle.map_or_else(|| self.changelog.reader(LONGEST_FETCH), Ok)?;
        Ok(PooledReader { reader, pool: self, _turn: turn })
    }

    /// The values at the sorted `offsets`, except any that the changelog no longer has.
    pub async fn read(
        &self,
        partition: u32,
        offsets: &[u64],
    ) -> Result<BTreeMap<u64, Bytes>, Error> {
        let runs = offsets.chunk_by(|offset, next| next - offset <= MAX_SKIPPED);
        let runs = try_join_all(Vec::from_iter(runs.map(|run| self.read_run(partition, run))));
        let silent = |_| Error::Unavailable(format!("the changelog gave no answer in {TIMEOUT:?}"));
        Ok(timeout(TIMEOUT, runs).await.map_err(silent)??.into_iter().flatten().collect())
    }

    async fn read_run(&self, partition: u32, run: &[u64]) -> Result<Vec<(u64, Bytes)>, LogError> {
        let (mut pooled, mut found, mut next) = (self.borrow().await?, Vec::new(), run[0]);
        pooled.reader.seek(&Offsets::from([(partition, next)]))?;
        while next <= run[run.len() - 1] {
            let changes = pooled.reader.read().await?;
            let wanted = changes.records.iter().filter(|it| run.binary_search(&it.offset).is_ok());
            // Copied, because a slice would keep the whole read buffer alive in the cache.
            found.extend(wanted.map(|it| (it.offset, Bytes::copy_from_slice(&it.value))));
            next = changes.reached.get(&partition).copied().unwrap_or(next);
        }
        pooled.give_back()?;
        Ok(found)
    }
}

impl PooledReader<'_> {
    pub fn give_back(mut self) -> Result<(), LogError> {
        self.reader.seek(&Offsets::new())?;
        self.pool.idle.lock().push(self.reader);
        Ok(())
    }
}
