//! Tables as people save them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::*;

fn parquet() -> Vec<u8> {
    let column = |values: [Option<&str>; 2]| Arc::new(StringArray::from_iter(values)) as ArrayRef;
    let columns = [
        ("id", [Some("007"), Some("7")]),
        ("name", [Some("Zoë, \"Z\"; ltd"), Some("other")]),
        ("zip", [Some("01067"), None]),
    ];
    let batch =
        RecordBatch::try_from_iter(columns.map(|(name, values)| (name, column(values)))).unwrap();
    let options = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(options)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_form_of_a_table_enriches_alike() {
    let clean = "id,name,zip\n007,\"Zoë, \"\"Z\"\"; ltd\",01067\n7,other,\n";
    let excel = "\u{feff}sep=;\r\nAccounts, by id;;\r\n;;\r\nID; Name ;ZIP;\r\n007; \"Zoë, \"\"Z\"\"; ltd\";01067;\r\n\r\n7;other;;\r\n7;other;;\r\n;;;";
    let tabs = "\u{feff}name\tzip\tid\nZoë, \"Z\"; ltd\t01067\t007\nother\t\t7.0";
    let ndjson = "\u{feff}{\"id\":\"007\",\"name\":\"Zo\\u00eb, \\\"Z\\\"; ltd\",\"zip\":\"01067\"}\r\n\n{\"ID\":7.0,\"name\":\"other\",\"zip\":null}";
    let utf16 = tabs.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms =
        [clean.into(), excel.into(), utf16, ndjson.into(), gzip(clean.as_bytes()), parquet()];
    let weir = Weir::start();
    for (index, form) in forms.iter().enumerate() {
        weir.write("table", form);
        let by: &[_] =
            if index == 0 { &["--by", "$groups.company", "--prefix", "c_"] } else { &[] };
        let said =
            weir.cli(&[&["reference", "load", "companies", "table", "--key", "id"], by].concat());
        assert!(said.contains("with 2 rows"), "{index}: {said}");
        weir.send(
            &[("a", json!("007")), ("b", json!(7))]
                .map(|(name, id)| call(name, "u", json!({"$groups": {"company": id}}))),
        );
    }
    let found = weir
        .events()
        .iter()
        .map(properties)
        .map(|it| json!([it["c_name"], it.get("c_zip").unwrap_or(&json!("absent"))]))
        .collect::<Vec<_>>();
    assert_eq!(
        found,
        [vec![json!(["Zoë, \"Z\"; ltd", "01067"]); 6], vec![json!(["other", "absent"]); 6]]
            .concat()
    );
}

#[test]
fn a_table_that_is_unclear_is_refused_with_its_line_and_changes_nothing() {
    let weir = Weir::new().with("REFERENCE_MAX_SIZE", "100KiB").started();
    let [wide, long] =
        [format!("id,a\n1,{}", "x".repeat(70_000)), format!("id,a\n{}", "1,x\n".repeat(100_000))];
    let deep = format!("{{\"id\":1,\"a\":{}{}}}", "[".repeat(110), "]".repeat(110));
    for (content, message) in [
        (&b"id,a\n1,x\n2,y\n1,z"[..], "line 4: an earlier row has the key \"1\" too"),
        (b"user;a\n1;x", "no column is named `id` (--key). It has: user, a"),
        (b"id,a,A\n1,x,y", "two columns are named `a`"),
        (b"id,a\n1,x,y", "line 2: column 3 has a value, and no name"),
        (b"id,a,b\n1,x", "line 2: it has 2 cells, and the header has 3"),
        (b"id,a\n,x", "line 2: its `id` is empty"),
        (b"id,a\n1,\"x\n2,y\n", "line 2: it opens a quote"),
        (b"id,a\r\n\r\n1,\"x\r\n2,y\r\n3,\"z\"\r\n", "line 3: it opens a quote"),
        (b"Sorted by,id\nid,a\n1,x", "lines 1 and 2 both name `id`"),
        (b"# accounts\n{\"id\":1,\"a\":2}", "line 1: it is not one JSON object"),
        (b"id,a\n1,Zo\xeb", "line 2: it is not UTF-8"),
        (b"id,a\n", "it has no rows"),
        (b"", "it is empty"),
        (b"[{\"id\":1},\n{\"id\":2}", "line 2: the file is cut short"),
        (b"{\"id\":1}\n{\"id\":null}", "line 2: its `id` is null"),
        (b"{\"id\":1}\n{\"id\":2", "line 2: it is not one JSON object"),
        (b"PAR1 and no more", "Parquet"),
        (wide.as_bytes(), "line 2: the row has 70008 bytes"),
        (deep.as_bytes(), "line 1: the row is nested too deeply"),
        (long.as_bytes(), "reference.max_size"),
    ] {
        weir.write("table", content);
        weir.assert_fails(&["reference", "load", "t", "table", "--key", "id"], message);
    }
    weir.assert_fails(&["reference", "remove", "t"], "there is no lookup");
    assert_eq!(weir.cli(&["reference", "list", "--format", "json"]), "");
    assert_eq!(weir.files("reference", "", "").len(), 0);
    weir.cli(&["reference", "persons", "country"]);
    weir.write("table", "id,a\n1,x");
    weir.assert_fails(&["reference", "load", "person", "table", "--key", "id"], "of another kind");
}
