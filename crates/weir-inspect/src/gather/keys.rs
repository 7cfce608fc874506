//! Finds the hot keys among the sampled records, and which partitioner's hash placed each key.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use weir_core::partition_of;

use crate::facts::{HotKey, Misplaced, Placement};
use crate::words::percent;

/// Only a key's first bytes are kept, since keys can be as large as values.
const KEPT_BYTES: usize = 100;
const HOT_KEYS: usize = 3;
const HOT_PERCENT: u64 = 5;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    crc32: u32,
    by_murmur2: u32,
    head: Box<[u8]>,
    is_cut: bool,
}

impl Key {
    fn text(&self) -> String {
        let mut text = String::new();
        for chunk in self.head.utf8_chunks() {
            text += &format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        }
        text + if self.is_cut { "..." } else { "" }
    }
}

pub struct Keys {
    partitions: u32,
    /// The bytes of each key's records, by partition.
    bytes: BTreeMap<u32, BTreeMap<Key, u64>>,
    pub keyless: u64,
    /// The number of records with an empty key, by partition.
    pub empty: BTreeMap<u32, u64>,
}

impl Keys {
    pub fn new(partitions: u32) -> Self {
        Self { partitions, bytes: BTreeMap::new(), keyless: 0, empty: BTreeMap::new() }
    }

    pub fn add(&mut self, partition: u32, key: Option<&[u8]>, record_bytes: u64) {
        let Some(key) = key else {
            self.keyless += 1;
            return;
        };
        if key.is_empty() {
            *self.empty.entry(partition).or_default() += 1;
        }
        let key = Key {
            crc32: crc32fast::hash(key),
            by_murmur2: partition_of(key, self.partitions),
            head: key[..key.len().min(KEPT_BYTES)].into(),
            is_cut: key.len() > KEPT_BYTES,
        };
        *self.bytes.entry(partition).or_default().entry(key).or_default() += record_bytes;
    }

    pub fn hottest(&self, partition: u32, partition_bytes: u64) -> Vec<HotKey> {
        let keys = self.bytes.get(&partition).into_iter().flatten();
        let shares = keys.map(|(key, bytes)| (key, percent(*bytes, partition_bytes)));
        let mut hot = Vec::from_iter(shares.filter(|(_, percent)| *percent >= HOT_PERCENT));
        hot.sort_by_key(|(_, percent)| Reverse(*percent));
        hot.truncate(HOT_KEYS);
        hot.into_iter().map(|(key, percent)| HotKey { key: key.text(), percent }).collect()
    }

    pub fn placement(&self) -> Placement {
        let mut placement = Placement::default();
        for (&partition, keys) in &self.bytes {
            // Skip the empty key: some partitioners spread it, and `empty_keys` reports it.
            for key in keys.keys().filter(|key| !key.head.is_empty()) {
                if partition == key.by_murmur2 {
                    placement.murmur2 += 1;
                } else if partition == key.crc32 % self.partitions {
                    let home = self.bytes.get(&key.by_murmur2);
                    placement.crc32 += 1;
                    placement.split += u64::from(home.is_some_and(|keys| keys.contains_key(key)));
                    placement.example.get_or_insert_with(|| Misplaced {
                        key: key.text(),
                        crc32: partition,
                        murmur2: key.by_murmur2,
                    });
                } else {
                    placement.elsewhere += 1;
                }
            }
        }
        placement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_that_begin_alike_stay_apart_and_binary_ones_are_legible() {
        let mut keys = Keys::new(1);
        keys.add(0, Some(b"\xffa\xc3\xa9"), 50);
        keys.add(0, Some(&[b'x'; 200]), 30);
        keys.add(0, Some(&[b'x'; 201]), 16);
        keys.add(0, Some(b"cold"), 4);
        let hot = Vec::from_iter(keys.hottest(0, 100).into_iter().map(|it| (it.key, it.percent)));
        let cut = "x".repeat(KEPT_BYTES) + "...";
        assert_eq!(hot, [(r"\xffaé".into(), 50), (cut.clone(), 30), (cut, 16)]);
    }
}
