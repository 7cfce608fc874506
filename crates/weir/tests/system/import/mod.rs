//! `weir import`.

mod again;
mod exports;
mod flags;
mod forms;
mod mixpanel;
mod segment;

use std::fs;
use std::process::{Output, Stdio};

use bytesize::ByteSize;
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
    assert_summary(
        import(&weir, &clean, &FLAGS),
        "Read 2 rows: 2 accepted, 0 rejected.\nOf the accepted: 2 stored, 0 there",
    );
    let utf16 =
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [
        gzip(clean.as_bytes()),
        gzip(format!("\u{feff}{ROW}\n").as_bytes()).repeat(2),
        format!("\u{feff}{ROW} \r\n\r\n{ROW}").into(),
        utf16,
    ] {
        assert_summary(import(&weir, saved, &FLAGS), "0 stored, 2 there already");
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
    let file = lines.join(&b'\n');
    let dry = assert_summary(
        import(&weir, &file, &[&FLAGS[..], &["--dry-run"]].concat()),
        "1 would be accepted, 4 rejected",
    );
    assert_eq!(weir.accounts(), [0; 4]);
    let told = assert_summary(import(&weir, &file, &FLAGS), "5 rows: 1 accepted, 4 rejected");
    let kept = weir.values("SELECT detail FROM quarantine").to_string();
    for message in [
        "rows:3: it is not JSON",
        "rows:4: `at` may have the day",
        "rows:5: it is not UTF-8",
        "rows:6: `user`",
    ] {
        assert!([&dry, &told, &kept].iter().all(|it| it.contains(message)), "{dry}{told}{kept}");
    }
    assert_summary(import(&weir, &file, &FLAGS), "1 accepted, 4 rejected");
    assert_eq!(weir.accounts(), [1, 1, 4, 0]);
}

#[test]
fn an_import_pauses_at_its_backlog_and_goes_on_where_it_was_killed() {
    let mut weir = Weir::new()
        .with("IMPORT_MAX_BACKLOG", "1")
        .with("BATCH_HISTORICAL_MAX_WAIT", "1h")
        .started();
    let row = |n| format!("e,{}\n", n % 15_000);
    weir.write(
        "rows",
        format!("event,distinct_id\ne,\n{}", String::from_iter((0..45_000).map(row))),
    );
    let accepted = |weir: &Weir| weir.status()["accounting"]["accepted"].clone();
    let import = Helper(weir.command(&["import", "rows"]).stderr(Stdio::null()).spawn().unwrap());
    until("a piece is in the log", || (accepted(&weir) == 20_000).then_some(()));
    weir.send(&[event("live", "")]);
    weir.wait_for_rows("SELECT event FROM events", json!([["live"]]));
    let piece = json!({"piece": {"run": "r", "file": "", "is_dry_run": false, "columns": {"source": "Rows", "times": {"zone": null}}}});
    let url = reqwest::Url::parse_with_params(
        &format!("{}/api/import", weir.admin_url),
        [("piece", piece.to_string())],
    );
    let refusal = request(
        "POST",
        url.unwrap().as_str(),
        &[("authorization", &format!("Bearer {TOKEN}"))],
        b"",
    )
    .unwrap();
    assert!(
        refusal.status == 503 && refusal.text.contains("import.max_backlog"),
        "{}",
        refusal.text
    );
    assert_eq!(accepted(&weir), 20_001);

    drop(import);
    weir.set("BATCH_HISTORICAL_MAX_WAIT", "20ms");
    weir.restart();
    let notice = assert_summary(
        weir.run(&["import", "rows"]),
        "45,000 accepted, 1 rejected.\nOf the accepted: 45,000 stored",
    );
    assert!(notice.contains("Going on behind the 20,000 rows"), "{notice}");
    assert_eq!(weir.accounts(), [45_001, 0, 1, 0]);
}

#[test]
fn a_dry_run_estimates_the_space_within_a_factor_of_two() {
    let (weir, mut random) = (Weir::start(), fastrand::Rng::with_seed(1));
    let row = |n| {
        format!("paid,user-{},{},/page/{}\n", random.u16(..), 1_700_000_000 + n, random.u32(..))
    };
    let file =
        format!("event,distinct_id,timestamp,url\n{}", String::from_iter((0..20_000).map(row)));
    let said = String::from_utf8(import(&weir, &file, &["--dry-run"]).stdout).unwrap();
    let estimate: ByteSize = said
        .split("about ")
        .nth(1)
        .unwrap()
        .split(" in the store")
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert_summary(import(&weir, &file, &[]), "20,000 stored");
    let taken: u64 = weir
        .files("store/parts", "", "")
        .iter()
        .filter_map(|it| Some(fs::metadata(it).ok()?.len()))
        .sum();
    assert!((taken / 2..taken * 2).contains(&estimate.0), "{estimate} for {taken}");
}

#[test]
fn a_wrong_flag_or_format_imports_nothing() {
    let weir = Weir::start();
    assert_failed(
        import(&weir, ROW, &FLAGS[..2]),
        "no column `distinct_id`. Use --distinct-id-from",
    );
    for (content, message) in [
        (
            &b"user,at\n1,01/02/2024\n"[..],
            "line 2: `at` is \"01/02/2024\", which may have the day or the month first. Say which with --date-order",
        ),
        (b"user,at\n1,2024\n", "line 2: `at` is \"2024\", which is no time"),
        (
            b"user;at;sum\n1;2024-01-01;1,234\n",
            "line 2: `sum` has a number whose point or comma can be read in two ways. Say which with --decimal",
        ),
        (b"user,at\nZo\xeb,2024-01-01\n", "line 2: it is not UTF-8"),
        (b"user,at,note\n1,2024-01-01,\"x\n2,2024-01-01,y\n", "line 2: it opens a quote"),
        (b"user,at,User\n1,2024-01-01,2\n", "two columns are named `user`"),
        (
            b"name,at\n1,2024-01-01\n",
            "no column `user`. Use --distinct-id-from. The columns are: at, name",
        ),
        (b"[{\"user\":1,\"at\":\"2024-01-01\"},", "the file is cut short"),
        (b"\xd0\xcf\x11\xe0", "it is a workbook"),
    ] {
        assert_failed(import(&weir, content, &FLAGS), message);
    }
    assert_eq!(weir.accounts(), [0; 4]);
}

#[test]
fn rows_that_are_events_need_no_flags_and_may_bring_their_ids() {
    let weir = Weir::start();
    let row = |n| json!({"event": "e", "distinct_id": "u", "id": "same", "properties": {"n": n}, "more": 0});
    assert_summary(
        import(&weir, format!("{}\n{}\n{}", row(1), row(2), row(1)), &["--uuid-from", "id"]),
        "1 stored, 1 there already, 1 quarantined as reused_id",
    );
    assert_eq!(properties(&weir.events()[0]), json!({"n": 1, "more": 0, "$event_id": "same"}));
}

#[test]
fn a_doubtful_time_is_never_silent() {
    let (weir, click) = (Weir::start(), r#"{"event":"click","distinct_id":"u"}"#);
    let notice = assert_summary(import(&weir, click, &[]), "1 stored");
    assert!(notice.contains("events are dated now"), "{notice}");
    let at = |time| click.replace('}', &format!(r#","timestamp":{time}}}"#));
    let rows = [at("\"9999-12-31\""), at("45293.5"), at("null")].join("\n");
    assert_summary(import(&weir, rows, &[]), "1 accepted, 2 rejected");
    assert_summary(import(&weir, at("\"0001-01-01\""), &[]), "something to say of 1 event");
}
