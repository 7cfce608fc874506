//! The same rows in every form that people have them.

use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, Float64Array, RecordBatch,
    TimestampSecondArray,
};
use parquet::arrow::ArrowWriter;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;

const CLEAN: &str = "event,distinct_id,timestamp,code,total,isNew\n\
                     paid,007,2026-02-01T15:04:00Z,\"0, \"\"Zoë\"\"\",1234.5,true\n\
                     paid,12,2026-02-13T00:00:00Z,01,2.5,false\n";
const OBJECTS: [&str; 2] = [
    r#"{"event":"paid","distinct_id":"007","timestamp":"2026-02-01T15:04:00Z","code":"0, \"Zoë\"","total":1234.5,"isNew":true}"#,
    r#"{"event":"paid","distinct_id":12,"timestamp":"2026-02-13T00:00:00Z","code":"01","total":2.5,"isNew":false}"#,
];

pub fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_rows(weir: &Weir, copies: usize) {
    let found = weir
        .events()
        .into_iter()
        .map(|it| json!([it["distinct_id"], time(&it["timestamp"]), properties(&it)]));
    let expected = [
        json!(["007", "2026-02-01T15:04:00Z", {"code": "0, \"Zoë\"", "total": 1234.5, "isNew": true}]),
        json!(["12", "2026-02-13T00:00:00Z", {"code": "01", "total": 2.5, "isNew": false}]),
    ];
    assert_eq!(Vec::from_iter(found), expected.map(|it| vec![it; copies]).concat());
}

#[test]
fn a_table_however_it_is_saved_gives_the_same_events_with_the_same_ids() {
    let weir = Weir::start();
    let excel = "\u{feff}sep=;\r\nOrders, February;;;;;\r\n;;;;;\r\nEvent;Distinct ID;TIMESTAMP;Code;Total;isNew;\r\n\
                 paid; 007 ;01.02.2026 15:04;\"0, \"\"Zoë\"\"\";1.234,5;TRUE;\r\n\r\npaid;12;13.02.2026;01;2,5;FALSE;\r\n;;;;;";
    let american = "code\ttotal\tisNew\tevent\tdistinct_id\ttimestamp\r0, \"Zoë\"\t1,234.5\ttrue\tpaid\t007\t2/1/2026 3:04 PM\r\
                    code\ttotal\tisNew\tevent\tdistinct_id\ttimestamp\r01\t2.5\tfalse\tpaid\t12\t2/13/2026\r";
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(CLEAN.as_bytes()).unwrap();
    let local = CLEAN.replace("T15:04:00Z", " 16:04").replace("T00:00:00Z", " 01:00");
    let forms: [(Vec<u8>, &[_]); _] = [
        (CLEAN.into(), &[]),
        (excel.replace("Distinct ID", "Distinct_ID").into(), &[]),
        (american.into(), &[]),
        (encoding_rs::WINDOWS_1252.encode(CLEAN).0.into(), &["--encoding", "latin1"]),
        (local.into(), &["--timezone", "Europe/Berlin"]),
        (zstd::encode_all(CLEAN.as_bytes(), 0).unwrap(), &[]),
        (bzip2.finish().unwrap(), &[]),
        (zip(&[("__MACOSX/._a", b"\0\x05"), ("a.csv.gz", &gzip(CLEAN.as_bytes()))]), &[]),
    ];
    for (form, flags) in forms {
        assert_summary(import(&weir, form, flags), "2 accepted, 0 rejected");
    }
    assert_rows(&weir, 1);
    assert_summary(import(&weir, excel, &[]), "2 accepted, 0 rejected");
}

#[test]
fn json_and_parquet_give_those_events_too_also_from_standard_input() {
    let weir = Weir::start();
    let values = OBJECTS.map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap());
    let indented = values.each_ref().map(|it| format!("{it:#}")).join("\r\n");
    for form in [
        OBJECTS.join("\n"),
        OBJECTS.join("\r"),
        format!("[{}]", OBJECTS.join(",")),
        format!("{:#}", json!(values)),
        indented,
    ] {
        assert_summary(import(&weir, form, &[]), "2 accepted");
    }
    assert_rows(&weir, 1);

    let bytes = |values: [&str; 2]| Arc::new(BinaryArray::from_iter_values(values)) as ArrayRef;
    let times = values.each_ref().map(|it| time(&it["timestamp"]).0 / 1_000_000);
    let file = parquet(vec![
        ("event", bytes(["paid"; 2])),
        ("distinct_id", bytes(["007", "12"])),
        ("timestamp", Arc::new(TimestampSecondArray::from(times.to_vec()))),
        ("code", bytes(["0, \"Zoë\"", "01"])),
        ("total", Arc::new(Float64Array::from(vec![1234.5, 2.5]))),
        ("isNew", Arc::new(BooleanArray::from(vec![true, false]))),
    ]);
    assert_summary(import(&weir, &file, &[]), "2 accepted");
    weir.write("compressed", gzip(&file));
    let piped = weir
        .command(&["import", "-"])
        .stdin(fs::File::open(weir.path("compressed")).unwrap())
        .output();
    assert_summary(piped.unwrap(), "0 stored, 2 there already");
    assert_rows(&weir, 2);
}

#[test]
fn a_row_of_the_wrong_width_is_rejected_alone() {
    let weir = Weir::start();
    let told = assert_summary(
        import(&weir, format!("{CLEAN}paid,1,2026-01-01,a,1,true,more\nTotal,3\n"), &[]),
        "2 accepted, 2 rejected",
    );
    assert!(
        told.contains("rows:4: it has 7 cells, and the header has 6")
            && told.contains("rows:5: it has 2 cells"),
        "{told}"
    );
    assert_rows(&weir, 1);
}

#[test]
fn a_column_that_one_cell_keeps_from_being_numbers_is_named() {
    let weir = Weir::start();
    let rows = "paid,u,2026-01-01,1,2\n".repeat(9);
    let file =
        format!("event,distinct_id,timestamp,Net Total,tax\n{rows}paid,u,2026-01-02,about 3,n/a");
    let told = assert_summary(import(&weir, file, &[]), "10 accepted");
    assert!(told.contains("`net_total` stays text, since its cell on line 11"), "{told}");
    assert_eq!(
        weir.values("SELECT DISTINCT properties FROM events ORDER BY 1"),
        json!([[r#"{"net_total":"about 3","tax":"n/a"}"#], [r#"{"net_total":"1","tax":2}"#]])
    );
}

#[test]
fn a_rows_id_depends_neither_on_other_rows_nor_on_the_spelling_of_its_numbers() {
    let weir = Weir::start();
    assert_summary(
        import(&weir, "event;distinctId;timestamp;total;new\nde;1;2026-03-01;1,50;TRUE", &[]),
        "1 stored",
    );
    let longer = "event,Distinct ID,timestamp,total,new\nde,1,2026-03-01,1.5,true\nde,2,2026-03-01,open,user_id";
    assert_summary(import(&weir, longer, &[]), "1 stored, 1 there already");
}

#[test]
fn doubts_behind_the_first_rows_are_never_silent() {
    let weir = Weir::start();
    let rows = "de;1;2026-03-01;7\n".repeat(10_000);
    let file = format!(
        "event;distinct_id;timestamp;total\n{rows}de;2;2026-03-01;1.234\nde;3;2026-03-01;\"a\nde;4;2026-03-01;b\"\nde;5;2026-03-01;open"
    );
    let told = assert_summary(import(&weir, file, &["--dry-run"]), "1 rejected");
    assert!(told.contains("--decimal") && told.contains("line 10003: a cell in quotes"), "{told}");
    assert!(told.contains("line 10005: `total` has text"), "{told}");
    assert_summary(
        import(&weir, r#"[{"event":"a","distinct_id":1 2}, {"event":"a","distinct_id":1}]"#, &[]),
        "1 rejected",
    );
    let file = "event,distinct_id,timestamp,order\npaid,u,2026-03-01 01:00,N/A\npaid,u,2026-03-01 02:00,N/A";
    assert_summary(import(&weir, file, &["--uuid-from", "order"]), "2 stored");
}

#[test]
fn parquets_floats_uuids_bytes_and_impossible_times_keep_their_values() {
    let weir = Weir::start();
    let uuids = FixedSizeBinaryArray::try_from_iter([[0xab; 16]; 2].into_iter()).unwrap();
    let file = parquet(vec![
        ("distinct_id", Arc::new(Float64Array::from(vec![123.0, 1_234_567_890_123_456.0]))),
        ("cart", Arc::new(uuids)),
        ("note", Arc::new(BinaryArray::from_iter_values([&b"hi"[..], b"\xff"]))),
        ("due", Arc::new(TimestampSecondArray::from(vec![0, i64::MAX]))),
    ]);
    assert_summary(import(&weir, file, &["--event", "paid"]), "2 stored");
    let (rows, cart) = (weir.events(), "abababab-abab-abab-abab-abababababab");
    assert_eq!(column(&rows, "distinct_id"), ["123", "1234567890123456"]);
    assert_eq!(
        properties(&rows[0]),
        json!({"cart": cart, "note": "hi", "due": "1970-01-01T00:00:00"})
    );
    assert_eq!(properties(&rows[1]), json!({"cart": cart, "note": "ff", "due": i64::MAX}));
}

#[test]
fn a_spreadsheets_serial_dates_are_times() {
    let weir = Weir::start();
    let file = "event,distinct_id,timestamp\na,u,45293.5\nb,u,45474\n";
    let told = assert_summary(import(&weir, file, &["--timezone", "Europe/Berlin"]), "2 stored");
    assert!(told.contains("serial dates: 45293.5 on line 2 is 2024-01-02T11:00:00Z"), "{told}");
    assert_eq!(
        Vec::from_iter(weir.events().iter().map(|it| time(&it["timestamp"]).to_string())),
        ["2024-01-02T11:00:00Z", "2024-06-30T22:00:00Z"]
    );
}

#[test]
fn an_amount_in_brackets_is_negative_and_one_that_stays_text_is_named() {
    let weir = Weir::start();
    let file = "event,distinct_id,total,price,tax\na,u,19.99,$5,1\nb,7.0,(19.99),$6,some\n";
    let told = assert_summary(import(&weir, file, &[]), "2 stored");
    assert_eq!(
        Vec::from_iter(weir.events().iter().map(|it| properties(it)["total"].clone())),
        [19.99, -19.99]
    );
    for notice in [
        "`price` stays text, since its cell on line 2",
        "`tax` stays text, since its cell on line 3",
        r#"Line 3 has the id "7.0", which is another person than "7""#,
    ] {
        assert!(told.contains(notice), "{told}");
    }
}
