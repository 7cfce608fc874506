use weir_fs::Faults;
use weir_store::StoreAuditor;

use super::*;
use crate::part::{Form, Part};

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
