//! What the property test and the fuzzer assert of shredding, through a real part.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use arrow::array::AsArray;
use weir_core::json::{Cursor, Value, member};
use weir_core::{Event, Timestamp, Topic};
use weir_fs::SimFs;

use crate::part::{Form, Part, PartDir};
use crate::reader::Field;
use crate::rows::{self, Row};
use crate::texts::flattened;

/// Stores valid JSON texts in two shredded row groups with their own columns. Panics unless each
/// text reads back byte for byte, and each path reads as it does from the text.
pub fn check_shredding(texts: &[&str]) {
    let dir = PartDir { fs: Arc::new(SimFs::new(0)), path: "/parts".into(), next_id: 0.into() };
    dir.fs.create_dir_all(Path::new("/parts")).unwrap();
    let part =
        |id: usize, form| Part { id: id as u64, form, written_at: Timestamp(0), ..Part::default() };
    let shredded = |(texts, id): (&[&str], usize)| {
        let events =
            Vec::from_iter(texts.iter().map(|properties| Event { properties, ..Event::BLANK }));
        let events =
            Vec::from_iter(events.iter().map(|value| Row { partition: 0, offset: 0, value }));
        let (mut text, mut shredded) = (part(0, Form::Text), part(id, Form::Shredded));
        dir.write_rows(&mut text, &events, |it| rows::events(&Topic::events(), it)).unwrap();
        dir.rewrite(&mut shredded, &[text.into()], None).unwrap();
        Arc::new(shredded)
    };
    let (halves, mut whole) = (
        Vec::from_iter(texts.chunks(texts.len().div_ceil(2)).zip(1..).map(shredded)),
        part(3, Form::Shredded),
    );
    assert!(dir.concatenate(&mut whole, &halves).unwrap());

    let mut paths = BTreeSet::from([vec!["absent".to_owned()]]);
    texts
        .iter()
        .for_each(|it| add_paths(Cursor::new(it.as_bytes()).value().unwrap(), &[], &mut paths));
    let groups = Vec::from_iter(dir.reader(&whole).unwrap().row_groups());
    let read = |field: Field| {
        let batches =
            groups.iter().flat_map(|it| it.read(std::slice::from_ref(&field), None, 7).unwrap());
        let columns = Vec::from_iter(batches.map(|it| flattened(it.unwrap().columns.remove(0))));
        Vec::from_iter(
            columns.iter().flat_map(|it| it.as_string::<i32>()).map(|it| it.map(String::from)),
        )
    };
    let expected =
        |keys: &[String]| {
            Vec::from_iter(texts.iter().map(|text| {
                keys.iter().try_fold(*text, |it, key| member(it, key)).map(String::from)
            }))
        };
    assert_eq!(read(Field::Column(crate::shred::TEXT.into())), expected(&[]));
    for keys in paths {
        assert_eq!(
            read(Field::Path { keys: keys.clone(), unquote: None }),
            expected(&keys),
            "{keys:?} in {texts:#?}"
        );
    }
}

fn add_paths(value: Value, path: &[String], all: &mut BTreeSet<Vec<String>>) {
    value.for_each_member(|key, value| {
        let path = [path, &[String::from_utf8_lossy(&key.name()).into()]].concat();
        add_paths(value, &path, all);
        all.insert(path);
    });
}
