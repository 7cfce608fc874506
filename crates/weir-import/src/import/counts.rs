//! An exact count for each of any number of hashes, in bounded memory. What does not fit spills
//! into a temporary database.

use std::collections::HashMap;

use anyhow::{Context, Result};
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

/// The most hashes held in memory: about 32 MiB, including the copy that is sorted for a spill.
const MAX_IN_MEMORY: usize = 450_000;
const CACHE_BYTES: usize = 16 << 20;
/// The Bloom filter's size (16 MiB). With ten million hashes spilled, it saves 99% of disk lookups.
const FILTER_WORDS: usize = 1 << 21;
const COUNTS: TableDefinition<u128, u64> = TableDefinition::new("counts");
const SPILL_FAILED: &str = "rows cannot be counted in a temporary file; TMPDIR chooses its place";

pub struct Counts {
    max_in_memory: usize,
    /// Counts in memory, which override any spilled count of the same hash.
    recent: HashMap<u128, u64>,
    spilled: Option<Spilled>,
}

struct Spilled {
    /// A Bloom filter. A false positive costs a lookup, and changes no count.
    filter: Vec<u64>,
    transaction: WriteTransaction,
    _database: Database,
}

impl Default for Counts {
    fn default() -> Self {
        Self { max_in_memory: MAX_IN_MEMORY, recent: HashMap::new(), spilled: None }
    }
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.spilled.is_none()
    }

    pub fn get(&self, hash: u128) -> Result<u64> {
        match (self.recent.get(&hash), &self.spilled) {
            (Some(count), _) => Ok(*count),
            (None, Some(spilled)) => spilled.get(hash).context(SPILL_FAILED),
            (None, None) => Ok(0),
        }
    }

    /// Counts the hash, and returns its previous count.
    pub fn add(&mut self, hash: u128) -> Result<u64> {
        let before = self.get(hash)?;
        self.recent.insert(hash, before + 1);
        if self.recent.len() >= self.max_in_memory {
            self.spill().context(SPILL_FAILED)?;
        }
        Ok(before)
    }

    fn spill(&mut self) -> Result<()> {
        let Spilled { filter, transaction, .. } = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert(Spilled::new()?),
        };
        // Sorted, so that each page of the table is visited once.
        let mut sorted = Vec::from_iter(self.recent.drain());
        sorted.sort_unstable();
        let mut table = transaction.open_table(COUNTS)?;
        for (hash, count) in sorted {
            let (word, mask) = bits_of(hash);
            filter[word] |= mask;
            table.insert(hash, count)?;
        }
        Ok(())
    }
}

impl Spilled {
    fn new() -> Result<Self> {
        // The file is unlinked at once, so nothing is left if the import is killed.
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create(tempfile::NamedTempFile::new()?.path())?;
        let transaction = database.begin_write()?;
        Ok(Self { filter: vec![0; FILTER_WORDS], transaction, _database: database })
    }

    fn get(&self, hash: u128) -> Result<u64> {
        let (word, mask) = bits_of(hash);
        if self.filter[word] & mask != mask {
            return Ok(0);
        }
        let table = self.transaction.open_table(COUNTS)?;
        Ok(table.get(hash)?.map_or(0, |count| count.value()))
    }
}

/// The hash's place in the Bloom filter: the index of a word, and a mask of up to four bits.
fn bits_of(hash: u128) -> (usize, u64) {
    let mask = (0..4).fold(0, |mask, probe| mask | 1 << (hash >> (32 + 6 * probe) & 63));
    (hash as usize % FILTER_WORDS, mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_far_past_the_bound_even_when_the_filter_passes_everything() {
        let (mut random, mut model) = (fastrand::Rng::with_seed(1), HashMap::new());
        let hashes = Vec::from_iter((0..2_000).map(|_| random.u128(..)));
        let mut counts = Counts { max_in_memory: 50, ..Counts::default() };
        for step in 0..5_000 {
            if step == 2_500 {
                counts.spilled.as_mut().unwrap().filter.fill(u64::MAX);
            }
            let hash = hashes[random.usize(..hashes.len())];
            let expected = model.entry(hash).or_insert(0);
            assert_eq!(counts.add(hash).unwrap(), *expected, "step {step}");
            *expected += 1;
            assert!(counts.recent.len() < 50);
        }
    }
}
