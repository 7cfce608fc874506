//! `weir import`.

use std::fs;
use std::process::Output;

use serde_json::json;

use crate::harness::*;

const FLAGS: [&str; 6] =
    ["--event", "edit", "--distinct-id-from", "user", "--timestamp-from", "at"];
const ROW: &str = r#"{"user": 7, "at": "2016-06-27 00:00:11", "page": "Köln", "delta": 1.50}"#;

fn import(weir: &Weir, content: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    fs::write(weir.home.path().join("rows"), content).unwrap();
    weir.run(&[&["import", "rows"], flags].concat())
}

#[track_caller]
fn assert_summary(output: Output, summary: &str) -> String {
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && out.contains(summary), "{out}{error}");
    error
}

fn identical_rows_are_two_events_and_no_way_of_saving_the_file_adds_a_third(weir: Weir) {
    let (weir, clean) = (weir.started(), format!("{ROW}\n{ROW}\n"));
    assert_summary(import(&weir, &clean, &FLAGS), "Read 2 rows: 2 stored, 0 there already");
    let utf16 =
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [
        gzip(clean.as_bytes()),
        gzip(format!("\u{feff}{ROW}\n").as_bytes()).repeat(2),
        format!("\u{feff}{ROW} \r\n\r\n{ROW}").into(),
        utf16,
    ] {
        assert_summary(import(&weir, saved, &FLAGS), "0 stored, 2 there already, 0 quarantined");
    }
    let rows = weir.events();
    assert_eq!(column(&rows, "properties"), [r#"{"page":"Köln","delta":1.50}"#; 2]);
    assert_eq!(
        (text(&rows[0]["distinct_id"]), time(&rows[0]["timestamp"]).0),
        ("7", 1_466_985_611_000_000)
    );
}

fn a_file_of_many_pieces_arrives_whole_and_stops_loudly_where_it_is_cut(weir: Weir) {
    let row = |n| format!("{{\"event\":\"e\",\"distinct_id\":{}}}\n", n % 30_000);
    let (weir, file) = (weir.started(), gzip(String::from_iter((0..45_000).map(row)).as_bytes()));
    assert_failed(import(&weir, &file[..file.len() * 2 / 3], &[]), "stopped after 20,000 rows");
    assert_summary(import(&weir, &file, &[]), "25,000 stored, 20,000 there already");
}

crate::in_every_mode!(
    identical_rows_are_two_events_and_no_way_of_saving_the_file_adds_a_third,
    a_file_of_many_pieces_arrives_whole_and_stops_loudly_where_it_is_cut,
);

#[test]
fn a_bad_row_is_quarantined_and_named_by_its_line() {
    let weir = Weir::start();
    let lines: [&[u8]; 6] = [
        ROW.as_bytes(),
        b"",
        b"{\"user\": 1, ",
        br#"{"user":1,"at":"01/02/2024"}"#,
        b"{\"user\":\"\xf6\"}",
        br#"{"at":1}"#,
    ];
    let messages = assert_summary(
        import(&weir, lines.join(&b'\n'), &FLAGS),
        "1 stored, 0 there already, 4 quarantined",
    );
    for message in [
        "rows:3: quarantined: it is not JSON",
        ":4: quarantined: `at`",
        ":5: quarantined: it is not UTF-8",
        ":6: quarantined: `user`",
    ] {
        assert!(messages.contains(message), "{messages}");
    }
    assert_eq!(weir.accounts(), [1, 0, 4, 0]);
}

#[test]
fn a_wrong_flag_or_format_imports_nothing() {
    let weir = Weir::start();
    assert_failed(
        import(&weir, ROW, &FLAGS[..2]),
        "no column `distinct_id`. Use --distinct-id-from",
    );
    for content in [format!("[{ROW}]"), format!("[\n{ROW},\n{ROW}\n]"), "user,at\n1,2\n".into()] {
        assert_failed(import(&weir, content, &FLAGS), "not NDJSON");
    }
    assert_eq!(weir.accounts(), [0; 4]);
}

#[test]
fn rows_that_are_events_need_no_flags_and_may_bring_their_ids() {
    let weir = Weir::start();
    let row = |n| json!({"event": "e", "distinct_id": "u", "id": "same", "properties": {"n": n}, "more": 0});
    assert_summary(
        import(&weir, format!("{}\n{}", row(1), row(2)), &["--uuid-from", "id"]),
        "1 stored, 1 there",
    );
    assert_eq!(properties(&weir.events()[0]), json!({"n": 1, "more": 0, "$event_id": "same"}));
}

#[test]
fn several_files_are_as_one_and_a_doubtful_time_is_never_silent() {
    let (weir, click) = (Weir::start(), r#"{"event":"click","distinct_id":"u"}"#);
    let notice = assert_summary(import(&weir, click, &["rows"]), "2 stored");
    assert!(notice.contains("events are dated now"), "{notice}");
    let at = |time| click.replace('}', &format!(r#","timestamp":{time}}}"#));
    let rows = [at("\"9999-12-31\""), at("45293.5"), at("null")].join("\n");
    assert_summary(import(&weir, rows, &[]), "2 quarantined.\nThe new events have");
    assert_summary(import(&weir, at("\"0001-01-01\""), &[]), "1 event had to be changed");
}
