//! "Where is my event?"

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use serde_json::json;

use super::*;
use crate::transforms::scripted::{Reply, Scripted};
use crate::transforms::set_workers;

crate::in_every_mode!(
    a_trace_tells_each_outcome_by_uuid_message_id_or_distinct_id,
    a_tail_shows_new_events_and_refusals_and_holds_up_no_stop,
);

pub struct Tail(Lines<BufReader<ChildStdout>>, Helper);

impl Tail {
    pub fn of(weir: &Weir, arguments: &[&str]) -> Self {
        let mut command = weir.command(&[&["tail", "--json"], arguments].concat());
        let mut child =
            Helper(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut greeting = String::new();
        BufReader::new(child.0.stderr.as_mut().unwrap()).read_line(&mut greeting).unwrap();
        assert!(greeting.starts_with("Following"), "{greeting}");
        Self(BufReader::new(child.0.stdout.take().unwrap()).lines(), child)
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.0.next().unwrap().unwrap()).unwrap()
    }
}

fn named(name: &str) -> String {
    event(name, &format!(r#","uuid":"id-{name}","timestamp":"2026-01-01""#))
}

/// Of the one event with this id: its outcome, and the topic and outcome of each step.
#[track_caller]
fn way_of(weir: &Weir, id: &str) -> String {
    let (trace, code) = report(weir, &["trace", id]);
    assert_eq!((code, trace["events"].as_array().unwrap().len()), (0, 1), "{trace}");
    let steps = trace["events"][0]["steps"].as_array().unwrap().iter();
    let steps = steps.map(|it| format!("{} {}", text(&it["topic"]), text(&it["outcome"])));
    format!("{}: {}", text(&trace["events"][0]["outcome"]), Vec::from_iter(steps).join(", "))
}

fn a_trace_tells_each_outcome_by_uuid_message_id_or_distinct_id(weir: Weir) {
    let (is_held, failures) = (Arc::new(AtomicBool::new(true)), AtomicU32::new(0));
    let worker = Scripted::start({
        let is_held = is_held.clone();
        move |event| match text(&event["event"]) {
            "noise" => Reply::Action("filter"),
            "bad" => Reply::Status(422),
            "flaky" if failures.fetch_add(1, SeqCst) < 2 => Reply::Action("retry"),
            "slow" if is_held.load(SeqCst) => Reply::Hold,
            _ => Reply::Action("keep"),
        }
    });
    let weir = weir
        .with("TRANSFORM_RETRY_AFTER", "10ms,10ms,10ms,10ms,10ms")
        .with("TRANSFORM_TIMEOUT", "2m")
        .started();
    let odd = json!({"type": "track", "event": "\u{1b}[2J", "userId": "o'\\brien", "messageId": "segment-1", "timestamp": "never"});
    assert_eq!(
        weir.post("/v1/batch", json!({"writeKey": KEY, "batch": [odd]}).to_string()).status,
        200
    );
    weir.send(&[named("twice"), named("twice"), r#"{"uuid":"id-nameless"}"#.into()]);
    weir.accounts();
    set_workers(&weir, &[&worker.url], &[]);
    for name in ["noise", "bad", "flaky"] {
        weir.send(&[named(name)]);
        weir.accounts();
    }
    weir.send(&[named("slow")]);

    assert_eq!(way_of(&weir, "id-slow"), "pending: events.default pending");
    is_held.store(false, SeqCst);
    assert_eq!(way_of(&weir, "id-twice"), "stored: events stored, events duplicate");
    assert_eq!(way_of(&weir, "id-nameless"), "quarantined: events quarantined");
    assert_eq!(way_of(&weir, "id-noise"), "filtered: events.default filtered");
    assert_eq!(way_of(&weir, "id-bad"), "quarantined: events.default quarantined");
    assert_eq!(
        way_of(&weir, "id-flaky"),
        "stored: events.default retried, retry-1.default retried, retry-2.default stored"
    );

    let row = weir.events().remove(0);
    for id in [text(&row["uuid"]), "segment-1", "o'\\brien"] {
        let traced = &report(&weir, &["trace", id]).0["events"][0];
        assert_eq!(
            (&traced["uuid"], time(&traced["received_at"])),
            (&row["uuid"], time(&row["received_at"]))
        );
        assert!(
            traced["warnings"] == row["warnings"] && traced["warnings"] != json!([]),
            "{traced}"
        );
    }
    assert!(weir.cli(&["trace", "segment-1"]).starts_with("\\u{1b}[2J of"));
    let of_user = weir.cli(&["trace", "user-1"]);
    assert!(
        of_user.matches(" of user-1: ").count() == 5 && of_user.contains("retries   2"),
        "{of_user}"
    );
    assert!(
        weir.cli(&["trace", "user-1", "--limit", "1", "--deep"])
            .starts_with("slow of user-1: stored")
    );
    assert_eq!(report(&weir, &["trace", "nobody"]), (json!({"events": [], "notes": []}), 3));
    weir.assert_fails(&["trace", " "], "it takes an id");
}

#[test]
fn with_the_store_away_a_trace_still_finds_the_event_in_the_log() {
    let mut weir = Weir::in_cluster();
    let clickhouse = super::go_betweens::BeforeClickHouse::of(&mut weir);
    weir.launch();
    clickhouse.on_requests_with("", super::go_betweens::Misdeed::FailPercent(100));
    weir.send(&[named("e")]);
    assert_eq!(way_of(&weir, "id-e"), "unknown: events unknown");
    assert!(weir.cli(&["trace", "id-e"]).contains("The store cannot be read"));
}

fn a_tail_shows_new_events_and_refusals_and_holds_up_no_stop(weir: Weir) {
    let mut weir = watchful(weir).started();
    weir.send(&[named("before")]);
    let (mut all, mut some) = (Tail::of(&weir, &[]), Tail::of(&weir, &["--event", "b"]));
    weir.send(&[named("a"), event("b", r#","properties":{"n":1}"#)]);
    let lines = [all.next(), all.next(), some.next()];
    assert_eq!(
        (column(&lines, "event"), &properties(&lines[2])["n"]),
        (vec!["a", "b", "b"], &json!(1))
    );
    weir.post("/e/", "{}");
    let refusal = all.next();
    assert_eq!(
        json!([refusal["type"], refusal["reason"], refusal["requests"]]),
        json!(["refused", "missing_key", 1])
    );
    weir.stop_gently();
    assert!(!weir.output("stderr").contains("did not finish"));
    assert_eq!(all.1.0.wait().unwrap().code(), Some(1));
}
