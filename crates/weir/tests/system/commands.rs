//! The first start, and the commands beside `serve`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_first_start_prints_a_key_and_lines_that_work() {
    let mut weir = Weir::new().with("KEY", "").started();
    let welcome =
        until("the welcome", || Some(weir.output("stdout")).filter(|it| it.contains("again")));
    let run = |start: &str| {
        let line = welcome.lines().find(|line| line.trim().starts_with(start)).unwrap();
        let line = format!("weir() {{ '{}' \"$@\"; }}; {line}", env!("CARGO_BIN_EXE_weir"));
        let output = Command::new("sh").args(["-c", &line]).current_dir(weir.home.path()).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(run("curl"), r#"{"status":"Ok"}"#);
    weir.accounts();
    assert!(run("weir sql").contains("| hello | me"));

    let listed: Value =
        serde_json::from_str(&weir.cli(&["project", "list", "--format", "json"])).unwrap();
    assert!(welcome.contains(text(&listed["key"])));
    assert!(
        ![TOKEN, text(&listed["key"])].iter().any(|secret| weir.output("stderr").contains(secret))
    );
    weir.restart();
    assert_eq!(weir.output("stdout"), "");
}

fn keys_come_and_go_without_a_restart_and_events_record_theirs(weir: Weir) {
    let mut weir = weir.started();
    let send = |weir: &Weir, name, key: &str| {
        weir.post("/e/", event(name, &format!(r#","uuid":"1","api_key":{}"#, json!(key)))).status
    };
    weir.cli(&["project", "add-key", "mobile", "--key", "mobile_key"]);
    let blog_key = weir.cli(&["project", "create", "blog"]);
    assert_eq!([send(&weir, "a", "mobile_key"), send(&weir, "a", &blog_key)], [200; 2]);
    weir.assert_fails(&["project", "revoke-key", "mobile"], "--project");
    weir.assert_fails(&["project", "create", "other", "--key", "mobile_key"], "in use already");
    weir.cli(&["project", "revoke-key", "mobile", "--project", "default"]);
    for name in ["b", "c"] {
        assert_eq!([send(&weir, name, "mobile_key"), send(&weir, name, KEY)], [401, 200]);
        weir.restart();
    }

    weir.accounts();
    let query = "SELECT project, event, key_name FROM events ORDER BY 1, 2";
    let all = "project,event,key_name\nblog,a,default\ndefault,a,mobile\ndefault,b,default\ndefault,c,default\n";
    assert_eq!(weir.cli(&["sql", query, "--format", "csv"]), all);
    assert_eq!(
        weir.cli(&["sql", query, "--format", "json", "--project", "blog"]).lines().count(),
        1
    );
    weir.assert_fails(&["sql", query, "--project", "other"], "no project \"other\"");
    assert_eq!(weir.refused("revoked_key"), 2);
}

#[test]
fn the_admin_listener_needs_its_token_and_commands_find_it() {
    let mut weir = Weir::new().with("ADMIN_TOKEN", "").started();
    let status_of =
        |url: &str, path| request("GET", &format!("{url}{path}"), &[], b"").unwrap().status;
    for path in ["/metrics", "/api/status", "/api/projects"] {
        assert_eq!([status_of(&weir.admin_url, path), weir.admin(path).status], [401; 2]);
    }
    for path in ["/api/sql", "/api/import"] {
        for headers in [&[][..], &[("authorization", &*format!("Bearer {TOKEN}"))]] {
            let answer = request("POST", &format!("{}{path}", weir.admin_url), headers, b"{}");
            assert_eq!(answer.unwrap().status, 401);
        }
    }
    for url in [&weir.url, &weir.admin_url] {
        assert_eq!([status_of(url, "/livez"), status_of(url, "/readyz")], [200; 2]);
    }
    let token = fs::read_to_string(weir.data("admin-token")).unwrap();
    weir.restart();
    let mut remote = weir.command(&["status", "--json", "--url", &weir.admin_url]);
    let status: Value =
        serde_json::from_slice(&remote.env("WEIR_ADMIN_TOKEN", token).output().unwrap().stdout)
            .unwrap();
    assert_eq!(status["health"], "ok");
    weir.stop(Signal::KILL);
    weir.assert_fails(&["status"], "no Weir is running");
}

#[test]
fn sql_changes_nothing_and_reaches_no_file() {
    let weir = Weir::start();
    let (secret, target) = (weir.home.path().join("secret.csv"), weir.home.path().join("out.csv"));
    fs::write(&secret, "a\n1\n").unwrap();
    let (secret, out) = (secret.display(), target.display());
    for query in [
        "DROP TABLE events".to_owned(),
        "INSERT INTO events SELECT * FROM events".into(),
        "SET datafusion.execution.batch_size = 1".into(),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
        format!("COPY (SELECT 1) TO '{out}'"),
        format!("EXPLAIN ANALYZE COPY (SELECT 1) TO '{out}'"),
    ] {
        weir.assert_fails(&["sql", &query], "read-only");
    }
    weir.assert_fails(&["sql", "DROP VIEW events"], "is Weir's own");
    weir.assert_fails(&["sql", &format!("SELECT * FROM \"{secret}\"")], "does not exist");
    assert!(!target.exists());
}

#[test]
fn sql_reads_properties_as_json() {
    let weir = Weir::start();
    weir.send(&[event(
        "e",
        r#","properties":{"plan":"pro","n":3,"big":99999999999999999999999,"o":{"a":[true]}}"#,
    )]);
    weir.accounts();
    let rows = weir.sql(
        "SELECT (properties->>'n')::int + 1 AS n, properties->>'big' AS big, properties->'o' AS o, \
         json_get_bool(properties, 'o', 'a', 0) AS a FROM events WHERE properties->>'plan' = 'pro'",
    );
    assert_eq!(
        rows,
        [json!({"n": 4, "big": "99999999999999999999999", "o": r#"{"a": [true]}"#, "a": true})]
    );
}

#[test]
fn a_day_or_an_hour_in_utc_begins_as_it_does_in_any_zone_of_that_offset() {
    let weir = Weir::start();
    let times = ["1969-12-31T23:59:59.999999Z", "1970-01-01T00:00:00Z", "2024-02-29T13:45:10.5Z"];
    weir.send(&times.map(|time| event(time, &format!(r#","timestamp":"{time}""#))));
    weir.send(&[event("no time", "")]);
    weir.accounts();
    for unit in ["hour", "DAY", "week"] {
        let starts = |time: &str| {
            let start = format!("date_trunc('{unit}', {time})");
            weir.values(&format!("SELECT {start} FROM events ORDER BY event"))
        };
        let elsewhere = "client_timestamp, 'Africa/Abidjan'";
        assert_eq!(starts("client_timestamp"), starts(elsewhere), "{unit}");
    }
    let days = weir.values("SELECT date_trunc('day', client_timestamp) FROM events ORDER BY event");
    let [eve, epoch, leap] =
        ["1969-12-31", "1970-01-01", "2024-02-29"].map(|it| format!("{it}T00:00:00Z"));
    assert_eq!(days, json!([[eve], [epoch], [leap], [null]]));
}

#[test]
fn bash_completes_commands_and_flags_but_nothing_hidden() {
    let weir = Weir::new();
    weir.write("weir.bash", weir.cli(&["completions", "bash"]));
    let complete = |words: &str| {
        let script = format!(
            "source weir.bash; COMP_WORDS=(weir {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _weir weir \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        let output =
            Command::new("bash").args(["-c", &script]).current_dir(weir.home.path()).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("qu"), "quarantine\n");
    assert_eq!(complete("quarantine replay --dr"), "--dry-run\n");
}

#[test]
fn sql_streams_rows_before_the_query_is_done() {
    let weir = Weir::start();
    let endless = "SELECT value FROM generate_series(1, 9000000000000) AS value";
    let mut sql =
        weir.command(&["sql", endless, "--format", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(sql.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(first, r#"{"value":1}"#);
    assert!(sql.wait().unwrap().success());
}

fn a_senders_text_stays_text_in_a_terminal_and_a_spreadsheet(weir: Weir) {
    let weir = weir.started();
    weir.send(&[
        r#"{"event":"=1+1","distinct_id":"\u001b[2J"}"#,
        r#"{"event":"-5","distinct_id":"a,\"b\""}"#,
    ]);
    weir.accounts();
    let query = "SELECT event, distinct_id FROM events ORDER BY event";
    assert_eq!(
        weir.cli(&["sql", query, "--format", "csv"]),
        "event,distinct_id\n-5,\"a,\"\"b\"\"\"\n'=1+1,\u{1b}[2J\n"
    );
    assert!(weir.cli(&["sql", query, "--format", "csv-raw"]).contains("\n=1+1,"));
    assert!(weir.cli(&["sql", query]).contains(r"| \u{1b}[2J"));
}

fn quarantine_lists_items_and_gives_back_their_bytes(weir: Weir) {
    let (weir, original) = (weir.started(), b"{\"event\": \"caf\xe9\"}");
    weir.send(&[&original[..], b"7"]);
    weir.accounts();
    assert!(weir.cli(&["quarantine", "list", "--items"]).ends_with("2 rows\n"));
    assert!(weir.cli(&["quarantine", "list", "--reason", "' OR ''='"]).ends_with("0 rows\n"));
    assert!(weir.cli(&["quarantine", "list", "--reason", "\\"]).ends_with("0 rows\n"));
    let listed =
        weir.cli(&["quarantine", "list", "--reason", "missing_distinct_id", "--format", "json"]);
    let listed: Value = serde_json::from_str(&listed).unwrap();
    assert!(
        weir.cli(&["quarantine", "show", text(&listed["id"])]).contains("`distinct_id` is missing")
    );
    assert_eq!(weir.run(&["quarantine", "show", text(&listed["id"]), "--raw"]).stdout, original);
    weir.assert_fails(&["quarantine", "show", "events/0/99"], "no item has the id");
}

crate::in_every_mode!(
    keys_come_and_go_without_a_restart_and_events_record_theirs,
    a_senders_text_stays_text_in_a_terminal_and_a_spreadsheet,
    quarantine_lists_items_and_gives_back_their_bytes,
);
