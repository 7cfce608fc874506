use weir_fs::Faults;

use super::*;

fn fill(writer: &mut Writer) -> (u64, AppendError) {
    (0..).find_map(|number| Some((number, append(writer, [number]).err()?))).unwrap()
}

#[test]
fn a_segment_goes_only_when_it_is_both_consumed_and_old() {
    for (is_consumed, age) in [(false, DAY), (true, DAY / 2), (true, DAY)] {
        let rig = Rig::new(0, u64::MAX);
        let mut writer = rig.open();
        append(&mut writer, [0]).unwrap();
        let segment = rig.files(".log").remove(0);
        if is_consumed {
            commit_all(&writer);
        }
        for time in [DAY / 24, age] {
            rig.clock.advance(time);
            assert_eq!(writer.idle(), None);
        }
        assert_eq!(rig.files(".log").contains(&segment), !is_consumed || age < DAY);
    }
}

#[test]
fn a_full_log_refuses_until_it_is_consumed() {
    let mut writer = Rig::new(0, 16_000).open();
    let (accepted, error) = fill(&mut writer);
    assert!(error.to_string().contains("log.max_size"), "{error}");
    assert_eq!(read_all(&writer).0, Vec::from_iter(0..accepted));
    commit_all(&writer);
    append(&mut writer, [accepted]).unwrap();
}

#[test]
fn appends_stop_while_the_store_still_has_room() {
    let mut rig = Rig::new(0, u64::MAX);
    rig.options.reserve_bytes = 2_000;
    rig.fs.set_faults(Faults { capacity_bytes: Some(30_000), ..Faults::default() });
    let mut writer = rig.open();
    assert!(matches!(fill(&mut writer).1, AppendError::Full(_)));
    assert!((28_000..28_300).contains(&rig.fs.used_bytes()));
    commit_all(&writer);
    assert_eq!(writer.idle(), None);
}

#[test]
fn a_full_disk_gains_no_files_and_recovers_without_an_append() {
    let rig = Rig::new(0, u64::MAX);
    rig.fs.set_faults(Faults { capacity_bytes: Some(3_000), ..Faults::default() });
    let mut writer = rig.open();
    let (accepted, _) = fill(&mut writer);
    let files = rig.files(".log").len();
    for _ in 0..50 {
        assert!(matches!(append(&mut writer, 100..110), Err(AppendError::Full(_))));
    }
    assert!(rig.files(".log").len() <= files + 1);
    rig.fs.set_faults(Faults::default());
    assert_eq!(writer.idle(), None);
    assert_eq!(read_all(&writer), ((0..accepted).collect(), vec![]));
}
