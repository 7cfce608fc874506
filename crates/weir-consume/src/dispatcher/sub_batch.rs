use std::sync::Arc;
use std::time::Instant;

#[derive(Debug)]
pub(super) struct Entry<T> {
    pub item: T,
    pub key: u64,
    pub bytes: usize,
    /// When the item was pushed, and its sequence number.
    pub arrival: (Instant, u64),
}

/// Items of one partition for one worker. Items with the same key are adjacent and in order.
#[derive(Debug)]
#[must_use = "its keys wait until it is handed back"]
pub struct SubBatch<T> {
    /// A failure count that the caller maintains. It is kept until the sub-batch is split.
    pub strikes: u32,
    pub(super) entries: Vec<Entry<T>>,
    pub(super) partition: u32,
    pub(super) worker: Arc<str>,
    pub(super) id: u64,
    pub(super) has_failed: bool,
}

impl<T> SubBatch<T> {
    /// The worker to send the sub-batch to.
    pub fn worker(&self) -> &str {
        &self.worker
    }

    /// The items. There is always at least one.
    pub fn items(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.item)
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.entries.chunk_by(|a, b| a.key == b.key).map(|entries| entries[0].key)
    }

    /// Splits a failed sub-batch. Returns the parts to retry, and any items to queue behind them.
    /// Two parts never share a key, since they may be in flight together.
    pub(super) fn split(mut self, parts: usize) -> (Vec<Self>, Vec<Entry<T>>) {
        let size = self.entries.len().div_ceil(parts.max(1));
        self.has_failed = true;
        if size == self.entries.len() {
            return (vec![self], Vec::new());
        }
        self.strikes = 0;
        let runs = Vec::from_iter(self.entries.chunk_by(|a, b| a.key == b.key).map(<[_]>::len));
        if runs.len() == 1 {
            let rest = self.entries.split_off(size);
            return (vec![self], rest);
        }
        let mut entries = std::mem::take(&mut self.entries).into_iter();
        let parts = runs.chunks(runs.len().div_ceil(parts)).map(|runs| Self {
            entries: entries.by_ref().take(runs.iter().sum()).collect(),
            worker: self.worker.clone(),
            ..self
        });
        (parts.collect(), Vec::new())
    }
}
