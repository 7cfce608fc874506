//! Random appends, reads, commits, faults and crashes, checked against the log's guarantees.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use weir_fs::Faults;

use super::*;

#[derive(Default)]
struct Model {
    sent: u64,
    acknowledged: BTreeSet<u64>,
    /// The record number that a reader found at each (partition, offset).
    seen: BTreeMap<(u32, u64), u64>,
    /// The current reader's next offsets.
    next: Offsets,
}

impl Model {
    fn start_reader(&mut self, writer: &Writer) -> Reader {
        self.next = (0..).zip(writer.chain.state.lock().committed.clone()).collect();
        Reader::from_commit(writer.chain.clone())
    }

    fn read(&mut self, reader: &mut Reader) -> bool {
        let records = match reader.step().unwrap() {
            Step::CaughtUp => return false,
            Step::Lost(losses) => panic!("nothing was damaged, yet {losses:?}"),
            Step::Records(records) => records,
        };
        for record in &records {
            let next = self.next.get_mut(&record.partition).unwrap();
            assert_eq!(record.offset, *next, "offsets are dense");
            *next += 1;
            let number = number_of(record);
            let before = self.seen.insert((record.partition, record.offset), number);
            assert_eq!(before.unwrap_or(number), number, "an offset was reused");
        }
        true
    }
}

fn random_faults(rig: &Rig, rng: &mut Rng) -> Faults {
    match rng.u8(..5) {
        0 => Faults { error_rate: 0.25, ..Faults::default() },
        1 => Faults {
            capacity_bytes: Some(rig.fs.used_bytes() + rng.u64(..400)),
            ..Faults::default()
        },
        2 => Faults { changes_until_crash: Some(rng.u32(..8)), ..Faults::default() },
        _ => Faults::default(),
    }
}

fn restart(rig: &Rig, rng: &mut Rng) -> Writer {
    loop {
        if rng.bool() {
            rig.fs.cut_power();
        }
        rig.fs.set_faults(random_faults(rig, rng));
        if let Ok(writer) = rig.open_from(None) {
            return writer;
        }
    }
}

/// Runs one random scenario. Returns how many faults were injected.
fn run(seed: u64) -> u64 {
    let (rig, mut rng, mut model) =
        (Rig::new(seed, 16_000), Rng::with_seed(seed), Model::default());
    let mut writer = rig.open();
    let mut reader = model.start_reader(&writer);
    for _ in 0..150 {
        match rng.u8(..20) {
            0..8 => {
                let numbers = model.sent..model.sent + rng.u64(1..5);
                model.sent = numbers.end;
                if append(&mut writer, numbers.clone()).is_ok() {
                    model.acknowledged.extend(numbers);
                }
            }
            8..12 => drop(model.read(&mut reader)),
            12 => drop(writer.chain.commit(&model.next)),
            13 => rig.clock.advance(DAY / 3),
            14 => drop(writer.idle()),
            15..18 => rig.fs.set_faults(random_faults(&rig, &mut rng)),
            _ => {
                writer = restart(&rig, &mut rng);
                reader = model.start_reader(&writer);
            }
        }
    }

    rig.fs.cut_power();
    let mut writer = rig.open();
    let mut reader = model.start_reader(&writer);
    while model.read(&mut reader) {}
    let found = BTreeSet::from_iter(model.seen.values().copied());
    assert_eq!(found.len(), model.seen.len(), "a record was doubled");
    assert!(found.is_superset(&model.acknowledged), "an acknowledged record is gone");
    assert_eq!(
        model.next.values().sum::<u64>(),
        found.len() as u64,
        "a record that was read is gone"
    );

    commit_all(&writer);
    append(&mut writer, [model.sent]).expect("the log works once the faults stop");
    assert_eq!(read_all(&writer), (vec![model.sent], vec![]));
    rig.fs.injected_faults()
}

#[test]
fn every_acknowledged_record_survives_lost_torn_and_failed_writes() {
    let run =
        |seed| std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    let injected: u64 = (0..500).map(run).sum();
    assert!(injected > 5_000, "only {injected} faults");
}
