//! What callers build on a [`MetaStore`]: following a collection, and mutual exclusion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use crate::{CHECKSUM_MODULUS, Document, MetaStore, Version};

/// Follows one collection by polling, and writes to it by compare-and-swap.
///
/// A poll reads only the versions after the last one seen. That misses a deletion, a write that
/// commits out of order, and a restore of the database. Each of those changes the collection's
/// checksum, and the poll then reads everything again.
pub struct Watch {
    store: Arc<dyn MetaStore>,
    collection: &'static str,
    versions: BTreeMap<String, Version>,
    cursor: (Version, String),
    is_acknowledged: bool,
}

pub struct Changes {
    /// The documents written since the last poll, which may include this watch's own writes.
    pub documents: Vec<Document>,
    /// Whether `documents` is the whole collection, so that any other document is gone.
    pub is_complete: bool,
}

impl Watch {
    pub fn new(store: Arc<dyn MetaStore>, collection: &'static str) -> Self {
        let (versions, cursor, is_acknowledged) = Default::default();
        Self { store, collection, versions, cursor, is_acknowledged }
    }

    /// What has changed since the last poll. Call [`Self::acknowledge`] once that is applied:
    /// otherwise the next poll reads everything, so a failed or cancelled caller misses nothing.
    pub async fn poll(&mut self) -> Result<Changes> {
        let mut is_complete = !self.is_acknowledged;
        loop {
            if is_complete {
                (self.versions, self.cursor, self.is_acknowledged) = Default::default();
            }
            let mut documents = BTreeMap::new();
            let checksum = loop {
                let page =
                    self.store.list(self.collection, (self.cursor.0, &self.cursor.1)).await?;
                // Reset only after a successful read, so that an outage does not force a full
                // reload.
                self.is_acknowledged = false;
                for document in page.documents {
                    self.cursor = (document.version, document.key.clone());
                    self.versions.insert(document.key.clone(), document.version);
                    documents.insert(document.key.clone(), document);
                }
                if let Some(checksum) = page.checksum {
                    break checksum;
                }
            };
            if checksum == self.versions.values().fold(0, |sum, it| (sum + it) % CHECKSUM_MODULUS) {
                return Ok(Changes { documents: documents.into_values().collect(), is_complete });
            }
            is_complete = true;
        }
    }

    pub fn acknowledge(&mut self) {
        self.is_acknowledged = true;
    }

    /// Whether the document existed at the last poll, or has been written since.
    pub fn contains(&self, key: &str) -> bool {
        self.versions.contains_key(key)
    }

    /// Writes a document. `false` if another writer has changed it since the last poll.
    pub async fn put(&mut self, key: &str, content: &str) -> Result<bool> {
        let version = self.store.put(key, content, self.versions.get(key).copied()).await?;
        self.versions.extend(version.map(|it| (key.to_owned(), it)));
        Ok(version.is_some())
    }
}

/// Runs `work` while holding the lease `name`, so that no two tasks on any nodes run at once.
/// `work` is cancelled if the lease cannot be renewed.
pub async fn with_lease<T>(
    store: &dyn MetaStore,
    name: &'static str,
    work: impl Future<Output = T>,
) -> Result<T> {
    const TTL: Duration = Duration::from_secs(10);
    let (holder, started) = (weir_fs::random_hex::<16>(), Instant::now());
    let lease = loop {
        if let Some(lease) = store.acquire(name, &holder, TTL).await? {
            break lease;
        }
        ensure!(started.elapsed() < 3 * TTL, "another {name} is running");
        sleep(Duration::from_millis(50)).await;
    };
    let renew = async {
        while store.renew(lease, TTL).await? {
            sleep(TTL / 5).await;
        }
        bail!("another {name} has taken over")
    };
    let result = tokio::select! { result = work => result, lost = renew => return lost };
    if let Err(error) = store.renew(lease, Duration::ZERO).await {
        tracing::warn!(name, error = format!("{error:#}"), "a lease is left to expire");
    }
    Ok(result)
}
