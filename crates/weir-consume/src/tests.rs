use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug)]
struct At(u32, u64);

impl Positioned for At {
    fn partition(&self) -> u32 {
        self.0
    }

    fn offset(&self) -> u64 {
        self.1
    }
}

fn assigned() -> Ledgers {
    let mut ledgers = Ledgers::default();
    ledgers.assign(0);
    ledgers
}

fn poll<const N: usize>(ledgers: &mut Ledgers, offsets: [u64; N]) -> [Charge; N] {
    let charged = ledgers.charge(Poll::new(offsets.map(|offset| At(0, offset)).into())).unwrap();
    Vec::from_iter(charged.into_iter().map(|(_, charge)| charge)).try_into().unwrap()
}

#[test]
fn a_discarded_record_still_holds_the_frontier() {
    let mut ledgers = assigned();
    drop(poll(&mut ledgers, [0]));
    let [later] = poll(&mut ledgers, [1]);
    ledgers.settle(later);
    assert_eq!(ledgers.frontier(0), None);
}

#[test]
fn a_revoked_partition_commits_nothing_and_takes_no_record() {
    let mut ledgers = assigned();
    let [only] = poll(&mut ledgers, [4]);
    ledgers.settle(only);
    ledgers.revoke(0);
    assert_eq!(ledgers.take_commit(), Ok(BTreeMap::new()));
    let refused = ledgers.charge(Poll::new(vec![At(0, 5)])).err();
    assert_eq!(refused, Some(LedgerError::NotAssigned { partition: 0 }));
}

#[test]
fn observing_the_frontier_changes_nothing_and_taking_it_drains() {
    let mut ledgers = assigned();
    let [only] = poll(&mut ledgers, [4]);
    ledgers.settle(only);
    assert_eq!([ledgers.frontier(0), ledgers.frontier(0)], [Some(5); 2]);
    assert_eq!(ledgers.take_commit(), Ok(BTreeMap::from([(0, 5)])));
    ledgers.skip_to(0, 5);
    assert_eq!(ledgers.take_commit(), Ok(BTreeMap::new()));
}

#[test]
fn a_huge_gap_is_crossed_and_a_trailing_one_waits_for_the_records_before_it() {
    let mut ledgers = assigned();
    let [near, far] = poll(&mut ledgers, [1, 1 << 60]);
    ledgers.skip_to(0, 1 << 61);
    ledgers.settle(far);
    assert_eq!(ledgers.frontier(0), None);
    ledgers.settle(near);
    assert_eq!(ledgers.frontier(0), Some(1 << 61));
}

#[test]
fn work_from_an_older_assignment_never_moves_the_commit_back() {
    let mut ledgers = assigned();
    let [stale] = poll(&mut ledgers, [9]);
    ledgers.revoke(0);
    // Another consumer has meanwhile committed 50.
    ledgers.assign(0);
    let [fresh] = poll(&mut ledgers, [50]);
    ledgers.settle(stale);
    assert_eq!(ledgers.frontier(0), None);
    ledgers.settle(fresh);
    assert_eq!(ledgers.frontier(0), Some(51));
}

#[test]
fn redelivery_is_normal_after_a_new_assignment() {
    let mut ledgers = assigned();
    drop(poll(&mut ledgers, [0, 1]));
    ledgers.assign(0);
    let [again] = poll(&mut ledgers, [0]);
    ledgers.settle(again);
    assert_eq!(ledgers.frontier(0), Some(1));
}

#[test]
fn a_poll_accepted_in_part_commits_nothing_ever_after() {
    for (bad, error) in [
        (At(0, 1), LedgerError::OutOfOrder { partition: 0, offset: 1, expected: 2 }),
        (At(3, 2), LedgerError::NotAssigned { partition: 3 }),
    ] {
        let mut ledgers = assigned();
        let [done] = poll(&mut ledgers, [0]);
        ledgers.settle(done);
        assert_eq!(ledgers.charge(Poll::new(vec![At(0, 1), bad])).unwrap_err(), error);
        assert_eq!(ledgers.take_commit(), Err(error));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_commit_is_the_end_of_the_last_poll_with_nothing_open_in_or_before_it(
        steps in prop::collection::vec((prop::collection::vec(0..3_u64, 0..3), any::<[usize; 2]>()), 1..60),
    ) {
        let mut ledgers = assigned();
        let (mut next, mut committed) = (0, None);
        let mut poll_ends = Vec::new();
        let mut open = Vec::new();
        for (gaps, picks) in steps {
            let records = Vec::from_iter(gaps.iter().map(|gap| {
                next += gap + 1;
                At(0, next - 1)
            }));
            poll_ends.extend(records.last().map(|_| next));
            open.extend(ledgers.charge(Poll::new(records)).unwrap());
            for pick in picks {
                if pick % 3 > 0 && !open.is_empty() {
                    ledgers.settle(open.remove(pick / 3 % open.len()).1);
                }
            }
            committed = ledgers.take_commit().unwrap().get(&0).copied().or(committed);
            let oldest_open = open.first().map_or(u64::MAX, |(record, _)| record.1);
            prop_assert_eq!(committed, poll_ends.iter().copied().rfind(|end| *end <= oldest_open));
        }
    }
}

const LIMITS: BatchLimits =
    BatchLimits { count: 4, bytes: Some(100), wait: Duration::from_secs(1) };

#[test]
fn an_oversized_item_passes_and_fills_its_batch() {
    let (mut batcher, now) = (Batcher::new(LIMITS), Instant::now());
    assert_eq!(batcher.push("huge", 5_000, now), Ok(()));
    assert_eq!(batcher.push("next", 1, now), Err("next"));
    assert_eq!(batcher.take(), ["huge"]);
    assert_eq!(batcher.push("next", 1, now), Ok(()));
}

#[test]
fn without_a_byte_bound_only_the_count_fills_a_batch() {
    let (mut batcher, now) = (Batcher::new(BatchLimits { bytes: None, ..LIMITS }), Instant::now());
    assert_eq!((0..9).take_while(|item| batcher.push(*item, 5_000, now).is_ok()).count(), 4);
}

#[test]
fn the_wait_runs_from_the_first_item() {
    let (mut batcher, start) = (Batcher::new(LIMITS), Instant::now());
    assert!(!batcher.is_due(start + 9 * LIMITS.wait));
    batcher.push(1, 1, start).unwrap();
    batcher.push(2, 1, start + LIMITS.wait / 2).unwrap();
    assert!(!batcher.is_due(start + LIMITS.wait / 2));
    assert!(batcher.is_due(start + LIMITS.wait));
}

#[test]
fn utilisation_names_the_bound_that_binds() {
    let (mut batcher, now) = (Batcher::new(LIMITS), Instant::now());
    batcher.push((), 1, now).unwrap();
    assert_eq!(batcher.utilisation(), Utilisation { bound: Bound::Count, ratio: 0.25 });
    batcher.push((), 99, now).unwrap();
    assert_eq!(batcher.utilisation(), Utilisation { bound: Bound::Bytes, ratio: 1.0 });
}

#[test]
fn a_breaker_backs_off_once_for_failures_that_come_together() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let mut breaker = Breaker::new(second, 3 * second);
    let probes = [0, 0, 1, 3, 6].map(|at| (breaker.fail(start + at * second) - start).as_secs());
    assert_eq!((probes, breaker.is_open()), ([1, 1, 3, 6, 9], true));
    breaker.succeed();
    assert_eq!((breaker.is_open(), breaker.fail(start)), (false, start + second));
}

#[test]
fn a_scaler_follows_only_pressure_that_lasts() {
    let (start, minute) = (Instant::now(), Duration::from_secs(60));
    let mut scaler = Scaler::new(4..=12, 5 * minute);
    let pressures = [(0, 2.0), (4, 0.9), (5, 2.0), (9, 2.0), (10, 2.0), (11, 2.0), (16, 2.0)];
    let calm = [(17, 0.7), (30, 0.7), (31, 0.1), (36, 0.1), (37, 0.1), (42, 0.1)];
    let levels = pressures.into_iter().chain(calm).map(|(at, pressure)| {
        scaler.observe(pressure, start + at * minute);
        scaler.level()
    });
    assert_eq!(Vec::from_iter(levels), [4, 4, 4, 4, 8, 8, 12, 12, 12, 12, 6, 6, 4]);
}
