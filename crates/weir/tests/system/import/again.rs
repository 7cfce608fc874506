//! Rows without ids, in files that overlap or are imported again.

use weir_core::uuid_from_parts;

use super::*;

fn rows_that_files_share_are_one_event_and_those_that_a_file_repeats_are_two(weir: Weir) {
    let weir = weir.started();
    for (name, rows) in [("a.csv", 0..100), ("b.csv", 50..150)] {
        let rows = String::from_iter(rows.chain([60]).map(|n| format!("e,u,2026-03-01,{n}\n")));
        weir.write(name, format!("event,distinct_id,timestamp,n\n{rows}"));
    }
    assert_summary(weir.run(&["import", "a.csv", "b.csv"]), "151 stored, 51 there already");
    assert_summary(weir.run(&["import", "b.csv"]), "0 stored, 101 there already");
    assert_eq!(weir.values("SELECT sum(events) FROM event_counts"), json!([[151]]));
}

/// That release took about one row in 30,000 for a copy, by the ten millionth.
fn a_row_that_the_first_release_numbered_wrongly_is_not_stored_again(weir: Weir) {
    let (weir, row) = (weir.started(), r#"{"event":"e","distinct_id":"u"}"#);
    let as_copy = uuid_from_parts(&[b"row", row.as_bytes(), &1_u64.to_le_bytes()]);
    let columns = json!({"source": "Rows", "times": {"zone": null}});
    let piece = json!({"piece": {"run": "import-0123456789ab", "file": "", "is_dry_run": false, "columns": columns}});
    let url = format!("{}/api/import", weir.admin_url);
    let url = reqwest::Url::parse_with_params(&url, [("piece", piece.to_string())]).unwrap();
    let (token, body) = (format!("Bearer {TOKEN}"), format!("{as_copy}\t1\t0\t\t{row}\n"));
    request("POST", url.as_str(), &[("authorization", &token)], body.as_bytes()).unwrap();
    until("it is stored", || (weir.accounts()[0] == 1).then_some(()));
    assert_summary(import(&weir, row, &[]), "0 stored, 1 there already");
}

crate::in_every_mode!(
    rows_that_files_share_are_one_event_and_those_that_a_file_repeats_are_two,
    a_row_that_the_first_release_numbered_wrongly_is_not_stored_again,
);
