use super::*;

#[test]
fn the_first_copy_wins_within_a_batch_and_across_batches_and_topics() {
    let store = Rig::new(0).open();
    write_at(&store, &Topic::events(), 0, &[1, 2, 1]).unwrap();
    write_at(&store, &Topic::historical(), 0, &[2, JUNK, 3]).unwrap();
    assert_eq!(read_events(&store), [(1, 0), (2, 1), (3, 2)]);
    assert_eq!(counts(&store), [3, 2, 1]);
}

#[test]
fn small_batches_end_in_few_files() {
    let rig = Rig::new(0);
    let store = rig.open();
    for number in 0..100 {
        write(&store, number..number + 1);
        settle(&store);
    }
    assert!(rig.files("events", ".parquet").len() < 8 && rig.files("", "").len() < 24);
    assert_eq!(read_numbers(&store), Vec::from_iter(0..100));
}

#[test]
fn row_groups_of_text_are_copied_and_shredded_ones_joined_and_their_events_are_still_known() {
    for (rows, row_groups) in [(1 << 10, 8), (1 << 14, 1)] {
        let store = Rig::new(0).open();
        (0..8).for_each(|batch| write(&store, batch * rows..(batch + 1) * rows));
        settle(&store);
        let manifest = store.parts.catalog.current();
        assert_eq!(
            Vec::from_iter(manifest.parts_of(Table::Events).map(|part| part.row_groups)),
            [row_groups]
        );
        write(&store, 7 * rows..8 * rows + 5);
        assert_eq!(read_numbers(&store), Vec::from_iter(0..8 * rows + 5));
    }
}

#[test]
fn a_snapshot_keeps_its_files_through_a_merge() {
    let rig = Rig::new(0);
    let store = rig.open();
    (0..8).for_each(|number| write(&store, number..number + 1));
    let snapshot = store.snapshot();
    settle(&store);
    assert!(
        snapshot
            .files(Table::Events)
            .iter()
            .all(|name| rig.fs.open(&snapshot.dir().join(name)).is_ok())
    );
    drop(snapshot);
    settle(&store);
    assert_eq!(rig.files("events", ".parquet").len(), 1);
}

#[test]
fn receipts_expire_by_the_day_and_change_no_total() {
    let rig = Rig::new(0);
    let store = rig.open();
    let mut kept = Vec::new();
    for _ in 0..6 {
        write(&store, 0..2);
        settle(&store);
        kept.push(store.snapshot().files(Table::Receipts).len());
        rig.clock.advance(DAY);
    }
    assert_eq!(kept, [1, 2, 3, 4, 4, 4]);
    assert_eq!(counts(&rig.open()), [2, 10, 0]);
}
