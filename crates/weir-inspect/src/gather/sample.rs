//! Samples records in slices spread evenly over the `--since` period, newest slice first.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_core::Timestamp;
use weir_log::LogError;
use weir_log::kafka::ForeignTopic;

use super::keys::Keys;
use super::ranges;
use crate::facts::{Facts, Sample, Sizes};
use crate::words::{scaled, size};

const MAX_RECORDS: u64 = 200_000;
const MAX_BYTES: u64 = 256 << 20;
const SLICES: u64 = 8;

#[derive(Default)]
struct Tally {
    records: u64,
    bytes: u64,
    /// How many offsets the sampled slices span, including offsets that hold no record.
    offsets: u64,
    last_offset: Option<u64>,
    newest: Option<Timestamp>,
}

pub fn add(topic: &mut ForeignTopic, now: Timestamp, facts: &mut Facts) -> Result<(), LogError> {
    let partitions = facts.partitions.len().max(1) as u32;
    let length = (MAX_RECORDS / SLICES / u64::from(partitions)).max(1);
    let (mut tallies, mut keys) = (BTreeMap::<u32, Tally>::new(), Keys::new(partitions));
    let (mut sizes, mut total_bytes) = (Vec::new(), 0);
    for number in 0..SLICES {
        let slices = ranges(facts, |it| slice(&it.window, number, length));
        topic.read(slices.clone(), |(record, time)| {
            let bytes =
                (record.value.len() + record.key.as_ref().map_or(0, |key| key.len())) as u64;
            let tally = tallies.entry(record.partition).or_default();
            tally.records += 1;
            tally.bytes += bytes;
            tally.last_offset = Some(record.offset);
            tally.newest = tally.newest.max(time);
            keys.add(record.partition, record.key.as_deref(), bytes);
            sizes.push(record.value.len() as u64);
            total_bytes += bytes;
            total_bytes < MAX_BYTES
        })?;
        let is_cut = total_bytes >= MAX_BYTES;
        for (partition, slice) in slices {
            let tally = tallies.entry(partition).or_default();
            let reached = tally.last_offset.take().map_or(slice.start, |offset| offset + 1);
            tally.offsets += if is_cut { reached } else { slice.end }.saturating_sub(slice.start);
        }
        if is_cut {
            let note =
                format!("The sample stopped at {}, so it favours recent records.", size(MAX_BYTES));
            facts.notes.push(note);
            break;
        }
    }
    for partition in &mut facts.partitions {
        let tally = tallies.remove(&partition.partition).unwrap_or_default();
        let window = partition.window.end - partition.window.start;
        let is_known = tally.offsets > 0 || window == 0;
        partition.bytes = is_known.then(|| scaled(tally.bytes, window, tally.offsets));
        partition.sampled_records = tally.records;
        partition.newest_age_seconds = tally.newest.map(|time| now.since(time).as_secs());
        partition.hot_keys = keys.hottest(partition.partition, tally.bytes);
    }
    facts.sample = Sample {
        records: sizes.len() as u64,
        keyless: keys.keyless,
        empty_keys: keys.empty.values().sum(),
        partitions_with_empty_keys: keys.empty.keys().copied().collect(),
        placement: keys.placement(),
        sizes: spread(sizes),
    };
    Ok(())
}

/// Returns slice `number`, newest first. Slices never overlap, and cover a short window fully.
fn slice(window: &Range<u64>, number: u64, length: u64) -> Range<u64> {
    let stride = length.max((window.end - window.start) / SLICES);
    let end = window.end.saturating_sub(number * stride).max(window.start);
    end.saturating_sub(length).max(window.start)..end
}

fn spread(mut sizes: Vec<u64>) -> Sizes {
    sizes.retain(|size| *size > 0);
    sizes.sort_unstable();
    let percentile =
        |rank| sizes.get(sizes.len().saturating_sub(1) * rank / 100).map_or(0, |it| *it);
    let giants = sizes.iter().filter(|size| **size >= Sizes::GIANT * percentile(50));
    Sizes {
        median_bytes: percentile(50),
        p99_bytes: percentile(99),
        max_bytes: percentile(100),
        total_bytes: sizes.iter().sum(),
        giants: giants.clone().count() as u64,
        giant_bytes: giants.sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_cover_a_short_window_once_and_spread_over_a_long_one() {
        let slices = |window| Vec::from_iter((0..SLICES).rev().map(|it| slice(&window, it, 10)));
        for end in 5..=85 {
            assert!(slices(5..end).into_iter().flatten().eq(5..end), "{end}");
        }
        let starts = Vec::from_iter(slices(0..800).into_iter().map(|it| it.start));
        assert_eq!(starts, [90, 190, 290, 390, 490, 590, 690, 790]);
    }

    #[test]
    fn tombstones_do_not_make_giants_of_ordinary_values() {
        let sizes = spread(vec![0, 0, 0, 0, 0, 500, 500, 49_999, 500, 50_000]);
        assert_eq!((sizes.median_bytes, sizes.giants, sizes.giant_bytes), (500, 1, 50_000));
        assert_eq!(spread(vec![0]).max_bytes, 0);
    }
}
