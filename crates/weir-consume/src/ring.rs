//! Consistent hashing: a change of workers moves only the keys that it must.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// Points on the ring per worker. With 160, a worker's share of keys is within about 10% of even.
const VIRTUAL_NODES: u32 = 160;

/// Hashes a value. The result is the same in every process that runs the same build.
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Debug, Default)]
pub(crate) struct Ring {
    pub workers: Vec<Arc<str>>,
    /// The ring's points in order, each with the index of its worker.
    points: Vec<(u64, usize)>,
}

impl Ring {
    pub fn new(workers: Vec<Arc<str>>) -> Self {
        let points = workers.iter().enumerate().flat_map(|(index, worker)| {
            (0..VIRTUAL_NODES).map(move |node| (hash((worker, node)), index))
        });
        let mut points = Vec::from_iter(points);
        points.sort_unstable();
        Self { workers, points }
    }

    /// The index of the key's worker, or 0 if there is none.
    pub fn pin(&self, key: u64) -> usize {
        let next = self.points.partition_point(|(point, _)| *point < key);
        self.points.get(next).or(self.points.first()).map_or(0, |(_, index)| *index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_spread_evenly_and_a_new_worker_takes_only_its_share() {
        let ring = |count| Ring::new((0..count).map(|it| format!("w{it}").into()).collect());
        let (before, after, mut shares) = (ring(4), ring(5), [0; 5]);
        for key in (0..50_000).map(hash) {
            shares[after.pin(key)] += 1;
            assert!([before.pin(key), 4].contains(&after.pin(key)));
        }
        assert!(shares.iter().all(|share| (8_000..12_000).contains(share)), "{shares:?}");
    }
}
