use std::time::Duration;

use super::*;
use crate::facts::{Fall, Misplaced, Placement, Stored, Waiting};

const HOUR: u64 = 3_600;
const NOTHING: [&str; 0] = [];

/// Applies `change` to four equal, fully consumed partitions, and returns the findings' kinds.
fn kinds(change: impl FnOnce(&mut Facts)) -> Vec<&'static str> {
    let partition = |partition| Partition {
        partition,
        end: 10_000,
        window: 0..10_000,
        commit: Some(10_000),
        bytes: Some(1_000_000),
        sampled_records: 10_000,
        ..Partition::default()
    };
    let mut facts = Facts { partitions: (0..4).map(partition).collect(), ..Facts::default() };
    change(&mut facts);
    let [since, watch, max_delay, max_silence] = [HOUR, 30, 300, HOUR].map(Duration::from_secs);
    let findings = judge(&facts, Times { since, watch, max_delay, max_silence });
    findings.iter().map(|it| it.kind.name()).collect()
}

/// Gives the partition a lag, with a consumer that is still committing.
fn fall_behind(partition: &mut Partition, lag: u64, age_seconds: u64) {
    let offset = partition.end - lag;
    (partition.commit, partition.commit_moved, partition.lag) = (Some(offset), true, lag);
    partition.unread = Some(Waiting { offset, age_seconds: Some(age_seconds) });
}

fn with_highest_row(offset: u64) -> Option<Stored> {
    Some(Stored { highest_before_watch: Some(offset), ..Stored::default() })
}

#[test]
fn lag_is_skewed_only_when_it_is_large_and_unlike_the_others() {
    let lags = |lags: [u64; 4]| {
        kinds(|facts| {
            facts.partitions.iter_mut().zip(lags).for_each(|(it, lag)| fall_behind(it, lag, 1))
        })
    };
    assert_eq!(lags([999, 1, 1, 1]), NOTHING);
    assert_eq!(lags([1_000, 1, 1, 1]), ["lag_skew"]);
    assert_eq!(lags([5_999, 2_000, 2_000, 2_000]), NOTHING);
    assert_eq!(lags([6_000, 2_000, 2_000, 2_000]), ["lag_skew"]);
}

#[test]
fn bytes_are_not_skewed_by_a_few_records_or_without_other_partitions() {
    let with = |bytes, sampled_records, partitions| {
        kinds(|facts| {
            facts.partitions[0] =
                Partition { bytes: Some(bytes), sampled_records, ..Partition::default() };
            facts.partitions.truncate(partitions);
        })
    };
    assert_eq!(with(2_000_000, 200, 4), ["byte_skew"]);
    assert_eq!(with(1_999_999, 200, 4), NOTHING);
    assert_eq!(with(2_000_000, 199, 4), NOTHING);
    assert_eq!(with(2_000_000, 200, 1), NOTHING);
}

#[test]
fn a_third_partitioner_is_not_taken_for_crc32() {
    let with = |crc32, elsewhere| {
        let example = Some(Misplaced { key: "key".into(), crc32: 0, murmur2: 1 });
        kinds(|facts| {
            facts.sample.placement = Placement { murmur2: 400, crc32, elsewhere, split: 0, example }
        })
    };
    assert_eq!(with(300, 900), NOTHING);
    assert_eq!(with(4, 0), NOTHING);
    assert_eq!(with(5, 0), ["crc32_keys"]);
}

#[test]
fn unread_records_age_out_from_three_quarters_of_the_retention() {
    let at_age = |age| {
        kinds(|facts| {
            facts.retention_seconds = Some(4 * HOUR);
            fall_behind(&mut facts.partitions[0], 10, age);
        })
    };
    assert_eq!(at_age(300), NOTHING);
    assert_eq!(at_age(3 * HOUR - 1), ["stale"]);
    assert_eq!(at_age(3 * HOUR), ["aging_out", "stale"]);
}

#[test]
fn a_size_limit_threatens_only_once_little_that_was_read_is_left() {
    let with = |limit, lag| {
        kinds(|facts| {
            facts.retention_bytes = Some(limit);
            facts.partitions.iter_mut().for_each(|it| fall_behind(it, lag, 1));
        })
    };
    assert_eq!(with(1_000_000, 7_500), ["aging_out"]);
    assert_eq!(with(10_000_000, 7_500), NOTHING);
    // Compressed tenfold, the partition is at its limit and half of it is read.
    assert_eq!(with(100_000, 5_000), NOTHING);
}

#[test]
fn a_deleted_marker_is_no_loss() {
    let with_start = |start| {
        kinds(|facts| (facts.partitions[0].start, facts.partitions[0].end) = (start, start))
    };
    assert_eq!(with_start(10_001), NOTHING);
    assert_eq!(with_start(10_002), ["aged_out"]);
}

#[test]
fn rows_beyond_the_commit_are_a_rewind_if_it_moves_and_a_stall_if_not() {
    let with = |highest, commit_moved| {
        kinds(|facts| {
            let partition = &mut facts.partitions[0];
            fall_behind(partition, 100, 1);
            (partition.stored, partition.commit_moved) = (with_highest_row(highest), commit_moved);
        })
    };
    assert_eq!(with(9_899, true), NOTHING);
    assert_eq!(with(9_900, true), ["rewound"]);
    assert_eq!(with(9_900, false), ["stalled"]);
}

#[test]
fn a_commit_that_fell_and_anything_beyond_the_end_are_rewinds() {
    let fall = Some(Fall { from: 9, to: 5 });
    assert_eq!(kinds(|facts| facts.partitions[0].commit_fell = fall), ["rewound"]);
    assert_eq!(kinds(|facts| facts.partitions[0].commit = Some(10_001)), ["rewound"]);
    assert_eq!(kinds(|facts| facts.partitions[0].stored = with_highest_row(u64::MAX)), ["rewound"]);
    assert_eq!(kinds(|facts| facts.partitions[0].stored = with_highest_row(9_999)), NOTHING);
}

#[test]
fn a_table_is_stale_even_while_the_commits_keep_up() {
    let awaited = Some(Waiting { offset: 5, age_seconds: Some(301) });
    let stored = Some(Stored { awaited, ..Stored::default() });
    assert_eq!(kinds(|facts| facts.partitions[0].stored = stored), ["stale"]);
}
