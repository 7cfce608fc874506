use std::time::{Duration, Instant};

/// The limits at which a batch is closed. Reaching any one of them closes it.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The most items in a batch.
    pub count: usize,
    /// The size at which a batch is full. Without it, memory depends on the size of items.
    pub bytes: Option<usize>,
    /// The longest that the first item waits for more items.
    pub wait: Duration,
}

/// A bound on the size of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// [`BatchLimits::count`].
    Count,
    /// [`BatchLimits::bytes`].
    Bytes,
}

/// How full a batch is, by whichever limit (count or bytes) it is closest to. Measured against the
/// other limit, a saturated consumer would seem to have spare capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Utilisation {
    /// The bound that the batch is nearest to.
    pub bound: Bound,
    /// The fraction of that bound in use. It exceeds 1.0 if the last item overshot the byte limit.
    pub ratio: f64,
}

/// Gathers items into batches bounded by count, bytes and time.
#[derive(Debug)]
pub struct Batcher<T> {
    limits: BatchLimits,
    items: Vec<T>,
    held_bytes: usize,
    deadline: Option<Instant>,
}

impl<T> Batcher<T> {
    /// An empty batcher.
    pub fn new(limits: BatchLimits) -> Self {
        Self { limits, items: Vec::new(), held_bytes: 0, deadline: None }
    }

    /// Adds an item.
    ///
    /// # Errors
    /// Hands the item back if the batch is full.
    pub fn push(&mut self, item: T, bytes: usize, now: Instant) -> Result<(), T> {
        if self.is_full() {
            return Err(item);
        }
        self.deadline.get_or_insert(now + self.limits.wait);
        self.held_bytes += bytes;
        self.items.push(item);
        Ok(())
    }

    /// Whether the batch has reached its count or byte limit. Only items already held count, so an
    /// item larger than the byte limit is still accepted and cannot block its partition.
    pub fn is_full(&self) -> bool {
        let has_all_bytes = self.limits.bytes.is_some_and(|limit| self.held_bytes >= limit);
        !self.items.is_empty() && (has_all_bytes || self.items.len() >= self.limits.count)
    }

    /// When the batch is due, full or not. `None` while it is empty.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether the batch is full or has waited long enough.
    pub fn is_due(&self, now: Instant) -> bool {
        self.is_full() || self.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// How full the open batch is.
    pub fn utilisation(&self) -> Utilisation {
        let by_count = self.items.len() as f64 / self.limits.count as f64;
        match self.limits.bytes.map(|limit| self.held_bytes as f64 / limit as f64) {
            Some(ratio) if ratio > by_count => Utilisation { bound: Bound::Bytes, ratio },
            _ => Utilisation { bound: Bound::Count, ratio: by_count },
        }
    }

    /// Closes the batch, and starts an empty one.
    pub fn take(&mut self) -> Vec<T> {
        (self.held_bytes, self.deadline) = (0, None);
        std::mem::take(&mut self.items)
    }
}
