//! Ranges of records that the store lacks.

use std::collections::BTreeMap;

use weir_core::{Loss, PartitionId, Ranges, Topic};

/// The cause given for a duplicate whose original is lost. It is not a further loss, but a repair
/// can store it in place of the original.
pub(super) const COPY_WITHOUT_ROW: &str = "a duplicate of an event that has no row";
pub(super) const NO_RECEIPT: &str = "a row, but no receipt";

/// The most ranges that are listed. Missing records beyond them are only counted.
const MAX_RANGES: usize = 10_000;

#[derive(Clone, Default)]
pub(super) struct Gaps {
    pub records: u64,
    /// For each partition, from its first missing record to its last, whether listed or not.
    pub span: Ranges,
    listed: Vec<Loss>,
    /// The index in `listed` of each partition's last range.
    latest: BTreeMap<u32, usize>,
}

impl Gaps {
    /// Records a missing offset. Each partition's offsets must be added in ascending order.
    pub fn add(&mut self, topic: &Topic, partition: u32, offset: u64, cause: &str) {
        self.records += 1;
        self.span.entry(partition).or_insert(offset..offset).end = offset + 1;
        let (count, latest) = (self.listed.len(), self.latest.get(&partition));
        match latest.map(|index| &mut self.listed[*index]) {
            Some(last) if last.offsets.end == offset && last.cause == cause => {
                last.offsets.end += 1
            }
            _ if count == MAX_RANGES => {}
            _ => {
                let place = PartitionId { topic: topic.clone(), partition };
                self.listed.push(Loss { place, offsets: offset..offset + 1, cause: cause.into() });
                self.latest.insert(partition, count);
            }
        }
    }

    pub fn ranges(&self) -> Vec<Loss> {
        sorted(self.listed.clone())
    }

    /// Merges these gaps into the `known` ones, replacing those inside the `checked` ranges.
    pub fn update(&self, known: &[Loss], checked: &Ranges) -> Vec<Loss> {
        let outside = known.iter().flat_map(|loss| {
            let (old, cut) = (&loss.offsets, checked.get(&loss.place.partition).unwrap_or(&(0..0)));
            let rests = [old.start..old.end.min(cut.start), old.start.max(cut.end)..old.end];
            let rests = rests.into_iter().filter(|it| !it.is_empty());
            rests.map(|offsets| Loss { offsets, ..loss.clone() })
        });
        let mut all = sorted(outside.chain(self.listed.iter().cloned()).collect());
        all.dedup_by(|next, last| {
            let goes_on = (&next.place, &next.cause, next.offsets.start)
                == (&last.place, &last.cause, last.offsets.end);
            last.offsets.end = if goes_on { next.offsets.end } else { last.offsets.end };
            goes_on
        });
        all
    }
}

fn sorted(mut ranges: Vec<Loss>) -> Vec<Loss> {
    ranges.sort_by_key(|it| (it.place.partition, it.offsets.start));
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::NO_ROW;

    fn gaps(offsets: impl IntoIterator<Item = u64>) -> Gaps {
        let mut gaps = Gaps::default();
        offsets.into_iter().for_each(|offset| gaps.add(&Topic::events(), 0, offset, NO_ROW));
        gaps
    }

    #[test]
    fn a_second_look_replaces_only_what_it_has_covered() {
        let known = gaps((0..10).chain(20..30)).ranges();
        let after = gaps([5, 6, 15]).update(&known, &[(0, 5..25)].into());
        assert_eq!(Vec::from_iter(after.into_iter().map(|it| it.offsets)), [0..7, 15..16, 25..30]);
    }

    #[test]
    fn past_the_limit_of_the_list_records_are_still_counted() {
        let gaps = gaps((0..15_000).map(|it| 2 * it));
        assert_eq!(
            (gaps.records, gaps.ranges().len(), &gaps.span[&0]),
            (15_000, 10_000, &(0..29_999))
        );
    }
}
