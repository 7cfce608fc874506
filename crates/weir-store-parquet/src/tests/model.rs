//! Random batches, redeliveries, merges, faults and crashes, checked against the log they
//! came from.

use std::collections::BTreeSet;

use fastrand::Rng;
use weir_fs::Faults;

use super::*;

struct Lane {
    topic: Topic,
    log: Vec<u64>,
    /// The store said that everything below this is durable.
    confirmed: u64,
}

fn random_faults(rig: &Rig, rng: &mut Rng) -> Faults {
    let capacity_bytes = Some(rig.fs.used_bytes() + rng.u64(..12_000));
    match rng.u8(..6) {
        0 => Faults { error_rate: 0.08, ..Faults::default() },
        1 => Faults { capacity_bytes, ..Faults::default() },
        2 => Faults { changes_until_crash: Some(rng.u32(..30)), ..Faults::default() },
        _ => Faults::default(),
    }
}

/// Asserts that the tables and counts match exactly the offsets that the store reports written.
fn check(store: &ParquetStore, lanes: &[Lane]) {
    let mut taken = Vec::<u64>::new();
    for lane in lanes {
        let covered = covered(store, &lane.topic);
        assert!(covered >= lane.confirmed, "a confirmed batch is gone");
        taken.extend(&lane.log[..covered as usize]);
    }
    let junk = taken.iter().filter(|number| **number == JUNK).count();
    let distinct = BTreeSet::from_iter(taken.iter().copied().filter(|number| *number != JUNK));
    let expected = [distinct.len(), taken.len() - junk - distinct.len(), junk];
    assert_eq!(counts(store), expected.map(|count| count as u64));
    assert_eq!(read_numbers(store), Vec::from_iter(distinct));
    assert!(store.parts.catalog.current().damaged.is_empty());
}

/// Returns how many faults were injected and how many merges were made.
fn run(seed: u64) -> (u64, u64) {
    let (rig, mut rng) = (Rig::new(seed), Rng::with_seed(seed));
    let mut lanes = [Topic::events(), Topic::historical()].map(|topic| {
        let number = |_| if rng.u8(..10) == 0 { JUNK } else { rng.u64(..150) };
        Lane { topic, log: (0..120).map(number).collect(), confirmed: 0 }
    });
    let (mut store, mut merges) = (rig.open(), 0);
    for _ in 0..70 {
        match rng.u8(..20) {
            0..11 => {
                let lane = &mut lanes[rng.usize(..2)];
                let first = lane.confirmed.saturating_sub(rng.u64(..3));
                let end = (lane.confirmed + rng.u64(1..5)).min(120);
                let numbers = &lane.log[first as usize..end as usize];
                if write_at(&store, &lane.topic, first, numbers).is_ok() {
                    lane.confirmed = end;
                }
            }
            11..14 => drop(store.maintain()),
            14 => rig.clock.advance(DAY),
            15..18 => rig.fs.set_faults(random_faults(&rig, &mut rng)),
            _ => {
                merges += store.parts.metrics.compactions.get();
                rig.fs.set_faults(Faults::default());
                if rng.bool() {
                    rig.fs.cut_power();
                }
                store = rig.open();
                check(&store, &lanes);
            }
        }
    }
    rig.fs.cut_power();
    let store = rig.open();
    for lane in &mut lanes {
        write_at(&store, &lane.topic, 0, &lane.log).expect("the store works once faults stop");
        lane.confirmed = 120;
    }
    check(&store, &lanes);
    (rig.fs.injected_faults(), merges)
}

#[test]
fn every_confirmed_event_is_read_once_after_lost_torn_and_failed_writes() {
    let run =
        |seed| std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    let (faults, merges): (Vec<u64>, Vec<u64>) = (0..80).map(run).unzip();
    assert!(faults.iter().sum::<u64>() > 500 && merges.iter().sum::<u64>() > 80);
}

/// Tries a crash at every step of a write or a merge, not only those that random seeds hit.
#[test]
fn a_crash_after_any_change_leaves_a_whole_store() {
    for changes in 0..45 {
        for seed in 0..3 {
            let (rig, topic) = (Rig::new(changes as u64 * 3 + seed), Topic::events());
            let store = rig.open();
            (0..7).for_each(|number| write(&store, number..number + 1));
            rig.fs.set_faults(Faults { changes_until_crash: Some(changes), ..Faults::default() });
            let confirmed = 7 + u64::from(write_at(&store, &topic, 7, &[7]).is_ok());
            settle(&store);
            rig.fs.cut_power();
            check(&rig.open(), &[Lane { topic, log: (0..8).collect(), confirmed }]);
        }
    }
}
