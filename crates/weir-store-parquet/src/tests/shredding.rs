use weir_fs::Faults;
use weir_store::StoreAuditor;

use super::*;
use crate::part::{Form, Part};
use crate::reader::Field;

fn forms(store: &ParquetStore) -> Vec<(Form, u64)> {
    store.parts.catalog.current().parts_of(Table::Events).map(|it| (it.form, it.rows)).collect()
}

#[test]
fn text_is_shredded_once_there_is_enough_and_events_pause_and_stays_deduplicated() {
    let rig = Rig::new(0);
    let store = rig.open();
    for (numbers, form) in [(0..4_000, Form::Text), (4_000..4_100, Form::Shredded)] {
        write(&store, numbers.clone());
        settle(&store);
        assert!(forms(&store).iter().all(|it| it.0 == Form::Text));
        rig.clock.advance(Duration::from_secs(1));
        settle(&store);
        assert_eq!(forms(&store), [(form, numbers.end)]);
    }
    write(&store, 4_090..4_110);
    assert_eq!(read_numbers(&store), Vec::from_iter(0..4_110));
}

/// Writes a batch that is just large enough to be shredded at once.
fn write_large(store: &ParquetStore, properties: impl Fn(u64) -> String) -> Vec<String> {
    let (topic, first) = (Topic::events(), covered(store, &Topic::events()));
    let texts = Vec::from_iter((first..first + 4_096).map(properties));
    let entries = Vec::from_iter((first..).zip(&texts).map(|(offset, properties)| {
        let Record::Event(event) = record(offset) else { unreachable!() };
        let distinct_id = ["u", "v", "w"][(offset / 3_000 % 3) as usize];
        Entry {
            partition: 0,
            offset,
            record: Record::Event(Event { properties, distinct_id, ..event }),
        }
    }));
    store.writer.ingest(&Batch::of(&topic, &entries)).unwrap();
    texts
}

fn event_parts(store: &ParquetStore) -> Vec<Arc<Part>> {
    store.parts.catalog.current().parts_of(Table::Events).cloned().collect()
}

fn read_properties(store: &ParquetStore) -> Vec<String> {
    let mut texts = Vec::new();
    for part in event_parts(store) {
        let read = store.parts.dir.scan(&part, None, |rows| {
            texts.extend(rows["properties"].as_string::<i32>().iter().flatten().map(String::from));
        });
        read.unwrap();
    }
    texts
}

#[test]
fn large_batches_share_a_layout_and_merge_into_one_row_group_that_can_be_skipped() {
    let rig = Rig::new(0);
    let store = rig.open();
    let order = |n| format!(r#"{{"order":{},"plan":"p{}"}}"#, 100_000 + n, n % 50);
    let mut texts = write_large(&store, order);
    texts.extend(write_large(&store, |n| format!(r#"{{"plan":"p{}","x{n}":1}}"#, n % 70)));
    texts.extend(write_large(&store, order));
    assert_eq!(forms(&store), [(Form::Shredded, 4_096); 3]);
    settle(&store);
    rig.clock.advance(Duration::from_secs(1));
    settle(&store);

    let [part] = &event_parts(&store)[..] else { panic!("{:?}", forms(&store)) };
    assert_eq!((part.row_groups, part.layout.is_some()), (1, true));
    assert_eq!(read_properties(&store), texts);
    let group = store.parts.dir.reader(part).unwrap().row_group(0);
    assert_eq!(group.range_of("timestamp"), Some(0..=3 * 4_096 - 1));
    let path = Field::Path { keys: vec!["order".into()], unquote: Some(|it| Some(it.into())) };
    let may_have = |field: &Field, text| group.may_have(field, &[text]).unwrap();
    assert_eq!(
        ["099999", "100000", "112287", "112288"].map(|it| may_have(&path, it)),
        [false, true, true, false]
    );
    let id = Field::Column("distinct_id".into());
    assert_eq!(["u", "uv", "v", "w"].map(|it| may_have(&id, it)), [true, false, true, true]);
}

#[test]
fn a_new_common_path_gets_a_column_and_a_part_names_only_keys_that_its_rows_have() {
    let rig = Rig::new(0);
    let store = rig.open();
    let keys = ["ann@example.com", "plan", "ann@example.com", "plan"];
    let texts = keys.map(|key| write_large(&store, |n| format!(r#"{{"{key}":{n}}}"#))).concat();
    let parts = event_parts(&store);
    for (part, key) in parts.iter().zip(keys) {
        let reader = store.parts.dir.reader(part).unwrap();
        assert_eq!(Vec::from_iter(reader.path_columns()), [&format!(r#"properties["{key}"]"#)]);
    }
    assert!(
        parts[0].layout < parts[1].layout
            && parts[1..].iter().all(|it| it.layout == parts[1].layout)
    );
    assert_eq!(read_properties(&store), texts);
}

#[test]
fn an_earlier_releases_parts_are_converted_through_faults_and_power_cuts() {
    for seed in 0..40 {
        let rig = Rig::new(seed);
        let store = rig.open();
        (0..5).for_each(|batch| write(&store, batch * 10..batch * 10 + 10));
        let as_legacy = |it: Arc<Part>| Arc::new(Part { form: Form::Legacy, ..Part::clone(&it) });
        let update = store.parts.update(|manifest| {
            let parts = manifest.parts.remove(|_| true);
            manifest.parts.add(parts.into_iter().map(as_legacy));
        });
        update.unwrap();
        assert_eq!(store.unconverted_events(), 50);
        rig.fs.set_faults(Faults { error_rate: 0.03, ..Faults::default() });
        store.maintain();
        drop(store);
        rig.fs.cut_power();
        rig.fs.set_faults(Faults::default());

        let store = rig.open();
        assert_eq!(read_numbers(&store), Vec::from_iter(0..50), "seed {seed}");
        settle(&store);
        assert_eq!((forms(&store), store.unconverted_events()), (vec![(Form::Shredded, 50)], 0));
        write(&store, 45..55);
        assert_eq!(read_numbers(&store), Vec::from_iter(0..55), "seed {seed}");
    }
}

#[test]
fn a_batch_of_a_few_very_large_rows_gets_columns() {
    let rig = Rig::new(0);
    let store = rig.open();
    let properties = &format!(r#"{{"plan":"pro","html":"{}"}}"#, "x".repeat(900 << 10));
    let entries = Vec::from_iter((0..16).map(|offset| {
        let Record::Event(event) = record(offset) else { unreachable!() };
        Entry { partition: 0, offset, record: Record::Event(Event { properties, ..event }) }
    }));
    store.writer.ingest(&Batch::of(&Topic::events(), &entries)).unwrap();
    let reader = store.parts.dir.reader(&event_parts(&store)[0]).unwrap();
    assert_eq!(reader.path_columns().count(), 2);
}
