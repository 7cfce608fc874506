//! Checks that each key's records reach the store in order.
//!
//! It raises no false alarms: a key that moves because partitions were added starts afresh, and so
//! do all keys after an assignment, when the log delivers again from the commit.

use weir_core::murmur2;

use crate::envelope::Origin;

/// The size of the table of keys. A collision can hide a violation, but never reports a false one.
const SLOTS: usize = 1 << 14;

pub(crate) struct KeyOrder {
    /// The hash of a key, its partition, and the offset after its latest record.
    latest: Vec<(u32, u32, u64)>,
}

impl KeyOrder {
    pub fn new() -> Self {
        Self { latest: vec![(0, 0, 0); SLOTS] }
    }

    pub fn reset(&mut self) {
        self.latest.fill((0, 0, 0));
    }

    pub fn is_in_order(&mut self, record: &Origin) -> bool {
        let Some(hash) = record.key.as_deref().map(murmur2) else { return true };
        // Use the high bits: the low bits chose the partition, so they vary little per consumer.
        let slot = &mut self.latest[(hash >> 16) as usize % SLOTS];
        let (earlier_hash, partition, next) =
            std::mem::replace(slot, (hash, record.partition, record.offset + 1));
        (earlier_hash, partition) != (hash, record.partition) || record.offset >= next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_that_goes_back_within_its_partition_is_out_of_order() {
        let mut order = KeyOrder::new();
        let seen = [("a", 0, 5), ("b", 0, 3), ("a", 0, 6), ("a", 0, 6), ("a", 0, 4), ("a", 1, 0)];
        let verdicts = seen.map(|(key, partition, offset)| {
            let (key, is_historical, failed_at) = (Some(key.into()), false, None);
            order.is_in_order(&Origin { partition, offset, key, is_historical, failed_at })
        });
        assert_eq!(verdicts, [true, true, true, false, false, true]);
    }
}
