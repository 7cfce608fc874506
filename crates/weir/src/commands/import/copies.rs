//! Ids for rows that bring none, in memory that does not grow with the files.
//!
//! A row's id comes from its values and from how often they have come before. Identical rows
//! always get different numbers, and the same files always get the same ones.

use std::collections::HashMap;

use uuid::Uuid;
use weir_core::uuid_from_parts;
use xxhash_rust::xxh3::xxh3_128;

/// 32 MiB. At the ten millionth row, one in 50,000 is taken for a copy, which only changes its id.
const FILTER_BITS: u64 = 1 << 28;
const PROBES: u64 = 7;
/// Of rows that have come twice. A further one is told apart by its place.
const MAX_COUNTED: usize = 900_000;

pub struct Copies {
    rows: u64,
    /// A Bloom filter of all rows so far.
    seen: Vec<u64>,
    counts: HashMap<u64, u64>,
}

impl Copies {
    pub fn new() -> Self {
        Self { rows: 0, seen: vec![0; FILTER_BITS as usize / 64], counts: HashMap::new() }
    }

    pub fn id_of(&mut self, values: &[u8]) -> Uuid {
        uuid_from_parts(&[b"row", values, &self.number(values).to_le_bytes()])
    }

    fn number(&mut self, values: &[u8]) -> u64 {
        self.rows += 1;
        let hash = xxh3_128(values);
        let (first, step, mut is_known) = (hash as u64, (hash >> 64) as u64 | 1, true);
        for probe in 0..PROBES {
            let bit = first.wrapping_add(probe.wrapping_mul(step)) % FILTER_BITS;
            let (word, mask) = (&mut self.seen[bit as usize / 64], 1 << (bit % 64));
            is_known &= *word & mask != 0;
            *word |= mask;
        }
        match is_known {
            false => 0,
            true if self.counts.len() >= MAX_COUNTED && !self.counts.contains_key(&first) => {
                self.rows
            }
            true => *self.counts.entry(first).and_modify(|count| *count += 1).or_insert(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_of_rows_never_change_and_do_not_depend_on_other_rows() {
        let ids = |rows: &[&[u8]]| {
            let mut copies = Copies::new();
            Vec::from_iter(rows.iter().map(|row| copies.id_of(row).to_string()))
        };
        let (alone, mixed) = (ids(&[b"a", b"a"]), ids(&[b"b", b"a", b"c", b"a"]));
        assert_eq!(alone, [&*mixed[1], &*mixed[3]]);
        assert_eq!(
            alone,
            ["0c009b47-61ef-8c95-ab2f-75ac6c7e587e", "1523e06d-0294-899c-ad3f-de50eb7b2895"]
        );
    }
}
