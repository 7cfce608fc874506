//! The Python example, the reference worker, and the same rules in process.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use super::*;

crate::in_every_mode!(
    the_python_example_keeps_changes_filters_and_rejects,
    the_rules_do_the_same_in_process_and_in_the_reference_worker,
    an_oversized_sub_batch_is_halved_and_lands,
);

fn with_rules(weir: Weir) -> Weir {
    (weir.with("RULES_DROP_EVENTS", "debug *").with("RULES_REDACT_PROPERTIES", "email"))
        .with("RULES_TRUNCATE_IPS", "true")
        .with("RULES_LABEL_BOTS", "true")
}

fn reference_worker() -> Weir {
    with_rules(Weir::new()).with("ROLE", "worker").with("WORKER_SECRET", SECRET)
}

fn the_python_example_keeps_changes_filters_and_rejects(weir: Weir) {
    let (weir, example) =
        (weir.started(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/worker.py"));
    let mut python = Command::new("python3");
    python.args([example, "0"]).env("WEIR_WORKER_SECRET", SECRET).stderr(Stdio::null());
    let (mut python, mut url) =
        (Helper(python.stdout(Stdio::piped()).spawn().unwrap()), String::new());
    BufReader::new(python.0.stdout.take().unwrap()).read_line(&mut url).unwrap();
    let url = url.trim();

    let made = weir.cli(&["transform", "set", url]);
    assert!(made.contains("does not work: it answers 401"), "{made}");
    assert!(made.contains(&weir.cli(&["transform", "secret"])));
    let order = r#"{"event":"order placed","distinct_id":"u","uuid":"1","properties":{"total":99999999999999999999999}}"#;
    weir.send(&[
        order.into(),
        order.into(),
        call("order placed", "u", json!({"total": "free"})),
        call("seen", "u", json!({"email": "a@example.com", "$set": {"staff": true}})),
        call("seen", "u", json!({"$set": {"plan": "pro"}})),
        "7".into(),
    ]);
    weir.wait_for_problem("401");
    assert!(set_workers(&weir, &[url], &[]).contains(&format!("{url} works")));
    let rows = weir.events();
    assert_eq!((weir.accounts(), term(&weir, "filtered")), ([2, 1, 2, 0], json!(1)));
    assert!(text(&rows[0]["properties"]).contains(r#"99999999999999999999999, "$event_id""#));
    assert_eq!(properties(&rows[0])["is_large"], true);
    assert_eq!(quarantined(&weir)[1], "rejected_by_worker: an order needs a total");
    assert_eq!(column(&weir.sql("SELECT * FROM persons"), "properties"), [r#"{"plan":"pro"}"#]);
    assert_eq!(weir.metric(r#"weir_pipeline_filtered_total{reason="staff"}"#), 1.0);
    assert!(!weir.output("stderr").contains(&SECRET[6..]));
}

fn the_rules_do_the_same_in_process_and_in_the_reference_worker(weir: Weir) {
    let (mut weir, worker) = (with_rules(weir).started(), reference_worker().started());
    let sent =
        json!({"$set": {"Email": "a@b.example"}, "$ip": "203.0.113.9", "$user_agent": "curl/8"});
    let events = [call("debug print", "u", json!({})), call("e", "u", sent)];
    weir.send(&events);
    weir.accounts();
    assert!(set_workers(&weir, &[&worker.url], &[]).contains("[rules] apply before the workers"));
    weir.settings.retain(|name, _| !name.starts_with("WEIR_RULES"));
    weir.restart();
    weir.send(&events);
    let expected = json!({"$set": {"Email": "[redacted]"}, "$ip": "203.0.113.0", "$user_agent": "curl/8", "$is_bot": true});
    assert_eq!(Vec::from_iter(weir.events().iter().map(properties)), [expected.clone(), expected]);

    let file = weir.home.path().join("rows.ndjson");
    std::fs::write(&file, events.join("\n")).unwrap();
    let summary = weir.cli(&["import", file.to_str().unwrap()]);
    assert!(summary.contains("1 stored, 1 there already or held back by a transform"), "{summary}");
    assert!(weir.cli(&["transform", "off"]).contains("no workers"));
    weir.send(&events);
    assert_eq!((weir.accounts(), term(&weir, "filtered")), ([5, 0, 0, 0], json!(3)));
}

fn an_oversized_sub_batch_is_halved_and_lands(weir: Weir) {
    let worker = reference_worker().with("WORKER_MAX_BODY", "20KB").started();
    let weir = weir.started();
    set_workers(&weir, &[&worker.url], &[]);
    let padded = |n| {
        call("e", "u", json!({"n": n, "pad": "x".repeat(if n == 40 { 900_000 } else { 1_000 })}))
    };
    weir.send(&Vec::from_iter((0..100).map(padded)));
    assert_eq!(weir.accounts(), [99, 0, 1, 0]);
    assert!(quarantined(&weir)[0].starts_with("too_large_for_worker: it answers 413"));
    assert!(
        weir.metric(r#"weir_transform_calls_total{topic="events.default",result="too_large"}"#)
            > 2.0
    );
    assert_eq!(weir.status()["problems"], json!([]));
}

#[test]
fn the_reference_worker_refuses_a_body_while_it_streams_and_a_call_that_is_not_signed() {
    let worker = reference_worker().with("WORKER_MAX_BODY", "1KB").started();
    let forged =
        [("webhook-id", "1"), ("webhook-timestamp", "1"), ("webhook-signature", "v1,AAAA")];
    assert_eq!([&forged[..], &[]].map(|it| worker.request("POST", "/", it, "{}").status), [401; 2]);

    let mut stream = TcpStream::connect(worker.url.trim_start_matches("http://")).unwrap();
    let headers = String::from_iter(forged.map(|(name, value)| format!("{name}: {value}\r\n")));
    let unfinished = format!("800\r\n{}\r\n", " ".repeat(0x800));
    write!(stream, "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n{headers}\r\n{unfinished}")
        .unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().contains("413"));
}

#[test]
fn settings_that_cannot_work_are_refused_and_change_nothing() {
    let weir = Weir::start();
    for url in ["localhost:8002", "http://user:password@localhost/", "file:///tmp"] {
        weir.assert_fails(&["transform", "set", url], "a worker's URL looks like");
    }
    weir.assert_fails(&["transform", "set", &weir.url, "--secret", "short"], "whsec_");
    assert!(weir.cli(&["transform", "show"]).contains("no workers"));
    assert_failed(Weir::new().with("ROLE", "worker").serve().output().unwrap(), "worker.secret");
}
