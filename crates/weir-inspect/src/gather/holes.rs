//! Finds committed offsets that have no row in the table, and checks in the topic which of them
//! hold a record. Distinct offsets are counted, so duplicate rows cannot hide a gap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use weir_core::{Offsets, Ranges};

use weir_log::kafka::ForeignTopic;

use super::ranges;
use super::table::{BLOCK, Table};
use crate::Result;
use crate::facts::{Facts, Stored};
use crate::words::counted;

/// The most offsets to check. Their bitmaps take 512 MiB of ClickHouse's memory.
const MAX_COUNTED_OFFSETS: u64 = 1 << 32;
/// Limits on the blocks whose offsets are fetched from the table.
const MAX_LISTED_OFFSETS: u64 = 4_000_000;
const MAX_LISTED_BLOCKS: usize = 2_000;
/// Limits on reading the topic. One read serves all partitions at once.
const MAX_READS: usize = 200;
const MAX_READ_BYTES: usize = 1 << 30;
/// Gaps at most this many offsets apart are read in one pass, which is quicker than seeking.
const SEEK_OVER: u64 = 1_000;
const EXAMPLES: usize = 5;

/// A block of offsets, clipped to the checked range, in which `lacking` offsets have no row.
struct Suspect {
    partition: u32,
    offsets: Range<u64>,
    lacking: u64,
}

/// Each partition's ranges of offsets without a row, in order.
type Gaps = BTreeMap<u32, VecDeque<Range<u64>>>;

pub async fn add(
    topic: &mut ForeignTopic,
    table: &Table,
    commits: &Offsets,
    facts: &mut Facts,
) -> Result<()> {
    let due = due(commits, facts);
    let mut stored: BTreeMap<u32, &mut Stored> = (facts.partitions.iter_mut())
        .map(|it| (it.partition, it.stored.get_or_insert_default()))
        .collect();
    let mut distinct = BTreeMap::new();
    for (partition, number, rows, offsets) in table.blocks(&due).await? {
        distinct.insert((partition, number), offsets);
        if let Some(stored) = stored.get_mut(&partition) {
            stored.rows += rows;
            stored.distinct_offsets += offsets;
        }
    }
    let (listed, unlisted) = suspects(&due, &distinct);
    let mut gaps = gaps(table, &due, listed).await?;
    look_up(topic, &mut gaps, &mut stored)?;
    for (partition, stored) in &mut stored {
        let unlisted = unlisted.iter().filter(|it| it.partition == *partition).map(|it| it.lacking);
        let unread = gaps.get(partition).into_iter().flatten().map(length);
        stored.unchecked = unlisted.chain(unread).sum();
    }
    let unchecked = stored.values().map(|it| it.unchecked).sum();
    if unchecked > 0 {
        facts.notes.push(format!(
            "The limits left {} with no row unchecked against the topic. Try a shorter --since.",
            counted(unchecked, "offset")
        ));
    }
    Ok(())
}

/// The offsets that must have a row by now: up to the commit or, with none, the highest row.
fn due(commits: &Offsets, facts: &mut Facts) -> Ranges {
    let mut due = ranges(facts, |it| {
        let highest = it.stored.as_ref().and_then(|stored| stored.highest_before_watch);
        let end = commits.get(&it.partition).copied().or(highest).unwrap_or(0);
        it.window.start..end.min(it.window.end).max(it.window.start)
    });
    let most = MAX_COUNTED_OFFSETS / due.len().max(1) as u64;
    if due.values().any(|range| length(range) > most) {
        let most = counted(most, "offset");
        facts.notes.push(format!("Holes were looked for in the last {most} of each partition."));
    }
    due.values_mut()
        .for_each(|range| range.start = range.start.max(range.end.saturating_sub(most)));
    due
}

/// Returns the blocks of offsets that lack rows, split into those within the limits and the rest.
/// Those lacking most come first, since transaction markers leave all blocks equally short.
fn suspects(due: &Ranges, distinct: &BTreeMap<(u32, u64), u64>) -> (Vec<Suspect>, Vec<Suspect>) {
    let mut suspects = Vec::new();
    for (&partition, range) in due {
        for number in range.start / BLOCK..range.end.div_ceil(BLOCK) {
            let offsets = range.start.max(number * BLOCK)..range.end.min((number + 1) * BLOCK);
            let lacking =
                length(&offsets).saturating_sub(*distinct.get(&(partition, number)).unwrap_or(&0));
            if lacking > 0 {
                suspects.push(Suspect { partition, offsets, lacking });
            }
        }
    }
    suspects.sort_by_key(|it| Reverse((it.lacking, it.offsets.start)));
    let mut offsets = 0;
    let fitting = suspects.iter().take(MAX_LISTED_BLOCKS).take_while(|it| {
        offsets += length(&it.offsets);
        offsets <= MAX_LISTED_OFFSETS
    });
    let unlisted = suspects.split_off(fitting.count());
    (suspects, unlisted)
}

async fn gaps(table: &Table, due: &Ranges, mut suspects: Vec<Suspect>) -> Result<Gaps> {
    suspects.sort_by_key(|it| it.offsets.start);
    let block_of = |suspect: &Suspect| (suspect.partition, suspect.offsets.start / BLOCK);
    let listed = table.offsets_in(due, suspects.iter().map(block_of)).await?.into_iter();
    let listed = BTreeMap::from_iter(listed.map(|(id, number, places)| ((id, number), places)));
    let mut gaps = Gaps::new();
    for suspect in &suspects {
        let (block, mut next) = (block_of(suspect), suspect.offsets.start);
        let present =
            listed.get(&block).into_iter().flatten().map(|it| block.1 * BLOCK + u64::from(*it));
        for offset in present.chain([suspect.offsets.end]) {
            if offset > next {
                gaps.entry(suspect.partition).or_default().push_back(next..offset);
            }
            next = offset + 1;
        }
    }
    Ok(gaps)
}

/// Reads the gaps from the topic, and counts their records as missing. Unread gaps stay in `gaps`.
fn look_up(
    topic: &mut ForeignTopic,
    gaps: &mut Gaps,
    stored: &mut BTreeMap<u32, &mut Stored>,
) -> Result<()> {
    let mut read_bytes = 0;
    for _ in 0..MAX_READS {
        let runs =
            Ranges::from_iter(gaps.iter().filter_map(|(id, gaps)| Some((*id, first_run(gaps)?))));
        if runs.is_empty() {
            break;
        }
        topic.read(runs.clone(), |(record, _)| {
            let gaps = gaps.entry(record.partition).or_default();
            discard_before(gaps, record.offset);
            let has_no_row = gaps.front().is_some_and(|gap| gap.contains(&record.offset));
            discard_before(gaps, record.offset + 1);
            // A tombstone (an empty value) is not expected to have a row.
            if has_no_row
                && !record.value.is_empty()
                && let Some(stored) = stored.get_mut(&record.partition)
            {
                stored.missing += 1;
                if stored.first_missing.len() < EXAMPLES {
                    stored.first_missing.push(record.offset);
                }
            }
            read_bytes += record.value.len() + record.key.map_or(0, |key| key.len());
            read_bytes < MAX_READ_BYTES
        })?;
        if read_bytes >= MAX_READ_BYTES {
            break;
        }
        runs.into_iter().for_each(|(id, run)| discard_before(gaps.entry(id).or_default(), run.end));
    }
    Ok(())
}

/// Returns a range over the first gap and the next ones, while each is within `SEEK_OVER`.
fn first_run(gaps: &VecDeque<Range<u64>>) -> Option<Range<u64>> {
    let mut run = gaps.front()?.clone();
    for gap in gaps {
        if gap.start > run.end + SEEK_OVER {
            break;
        }
        run.end = gap.end;
    }
    Some(run)
}

fn discard_before(gaps: &mut VecDeque<Range<u64>>, offset: u64) {
    while gaps.pop_front_if(|gap| gap.end <= offset).is_some() {}
    if let Some(gap) = gaps.front_mut() {
        gap.start = gap.start.max(offset);
    }
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_block_that_lacks_most_is_listed_first_and_none_is_forgotten() {
        let due = Ranges::from([(0, 10..100 * BLOCK), (1, 7..7)]);
        let mut distinct = BTreeMap::from_iter((0..100).map(|number| ((0, number), BLOCK - 10)));
        distinct.insert((0, 3), BLOCK - 11);
        let (listed, unlisted) = suspects(&due, &distinct);
        assert_eq!((listed[0].offsets.start, listed[0].lacking), (3 * BLOCK, 11));
        // The first block is whole, since the window begins at 10.
        assert_eq!((listed.len(), unlisted.len()), (61, 38));
    }
}
