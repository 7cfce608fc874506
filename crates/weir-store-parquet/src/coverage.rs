//! Which offsets of a partition the store has, when records finish out of order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// Every offset below this is covered.
    pub below: u64,
    /// Covered ranges past a record that a transform worker still holds. Sorted, never adjacent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ahead: Vec<(u64, u64)>,
    /// How many of the covered offsets held canaries.
    #[serde(default)]
    pub canaries: u64,
}

impl Coverage {
    pub fn has(&self, offset: u64) -> bool {
        let next = self.ahead.partition_point(|(_, end)| *end <= offset);
        offset < self.below || self.ahead.get(next).is_some_and(|(start, _)| *start <= offset)
    }

    /// Adds `offsets`, and any gaps below `unsettled`, the first offset that is still in flight.
    pub fn add(&mut self, offsets: &[Range<u64>], unsettled: Option<u64>) {
        let end = offsets.iter().map(|range| range.end).max().unwrap_or(0);
        self.below = self.below.max(end.min(unsettled.unwrap_or(end)));
        let new = offsets.iter().filter(|it| it.end > self.below).map(|it| (it.start, it.end));
        let mut ranges = Vec::from_iter(self.ahead.drain(..).chain(new));
        ranges.sort_unstable();
        for (start, end) in ranges {
            match self.ahead.last_mut() {
                None if start <= self.below => self.below = self.below.max(end),
                Some(last) if start <= last.1 => last.1 = last.1.max(end),
                _ => self.ahead.push((start, end)),
            }
        }
    }

    /// How many offsets in `ahead` are at or beyond `offset`.
    pub fn count_from(&self, offset: u64) -> u64 {
        self.ahead.iter().map(|(start, end)| end.saturating_sub(offset.max(*start))).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_has_exactly_what_was_added_in_any_order_and_through_restarts() {
        for seed in 0..300 {
            let (mut random, mut coverage) = (fastrand::Rng::with_seed(seed), Coverage::default());
            let (mut added, mut under_way, mut next) = (BTreeSet::new(), BTreeSet::new(), 0);
            while coverage.below < 40 {
                if random.u8(..10) == 0 {
                    (under_way, next) = (BTreeSet::new(), random.u64(..=coverage.below));
                }
                let read = next..(next + random.u64(..8)).min(40);
                next = read.end;
                under_way.extend(read);
                let done = Vec::from_iter(under_way.extract_if(.., |_| random.bool()));
                coverage.add(
                    &Vec::from_iter(done.iter().map(|it| *it..it + 1)),
                    under_way.first().copied(),
                );
                added.extend(done);
                assert!((0..41).all(|it| coverage.has(it) == added.contains(&it)), "seed {seed}");
                assert_eq!(coverage.below + coverage.count_from(0), added.len() as u64);
            }
        }
    }
}
