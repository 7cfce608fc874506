//! One secret and one address, sent by every way in and then looked for everywhere.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::erasure::copies::places_with;
use crate::harness::*;
use crate::upstream::stand_in::StandIn;

crate::in_every_mode!(a_redacted_value_is_in_no_file_answer_or_forwarded_request,);

const SECRET: &str = "hunter2-xq";
const ADDRESS: &str = "203.0.113.77";
/// It goes wherever the secret would, and so shows that the search can find it.
const WITNESS: &str = "witness-zk";

fn a_redacted_value_is_in_no_file_answer_or_forwarded_request(weir: Weir) {
    let weir = weir.with("RULES_REDACT_PROPERTIES", "password").with("RULES_TRUNCATE_IPS", "true");
    let weir = weir.with("CAPTURE_TRUSTED_PROXIES", "127.0.0.1").with("CAPTURE_MAX_EVENT", "4KiB");
    let (weir, upstream) = (weir.started(), StandIn::start());
    for protocol in ["posthog", "segment"] {
        weir.cli(&["upstream", "set", protocol, &upstream.url]);
    }
    let tail = weir.command(&["tail", "--json"]).stdout(Stdio::piped()).spawn();
    let mut tail = Helper(tail.unwrap());
    let mut lines = BufReader::new(tail.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (sender, tailed) = std::sync::mpsc::channel();
    std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    until("the tail follows", || {
        weir.send(&[event("first", "")]);
        tailed.try_recv().ok()
    });

    send_live(&weir);
    import(&weir);
    weir.accounts();
    // A correction is read in the protocol of the item that it replaces.
    let items =
        "SELECT id FROM quarantine WHERE reason = 'not_an_object' AND source = 'posthog_v0'";
    let id = &weir.sql(items)[0]["id"];
    let corrected = json!({"event": "corrected", "distinct_id": "user-1", "properties": values()});
    weir.write("items.ndjson", json!({"id": id, "original": corrected}).to_string());
    let replayed = weir.cli(&["quarantine", "replay", "--file", "items.ndjson"]);
    assert!(replayed.starts_with("Replayed 1"), "{replayed}");
    let [stored, _, quarantined, _] = weir.accounts();
    assert!(stored > 20 && quarantined > 20, "{stored} stored, {quarantined} quarantined");

    let mut outputs = Vec::from_iter(tailed.iter().take_while(|it| !it.contains("corrected")));
    until("all is forwarded", || {
        let upstreams: Value = serde_json::from_str(&weir.admin("/api/upstreams").text).unwrap();
        let is_done = |it: &Value| it["events"]["pending"] == 0 && it["events"]["delivered"] != 0;
        upstreams.as_array().unwrap().iter().all(is_done).then_some(())
    });
    let forwarded = String::from_iter(upstream.taken.lock().iter().map(|it| format!("{it:?}")));
    assert!(forwarded.contains(WITNESS));
    outputs.extend([forwarded, weir.output("stderr"), weir.admin("/api/status").text]);
    outputs.extend(
        ["events", "persons", "groups", "quarantine"]
            .map(|table| weir.cli(&["sql", &format!("SELECT * FROM {table}")])),
    );
    outputs.push(weir.cli(&["trace", "user-1", "--json", "--deep"]));
    outputs.push(weir.cli(&["person", "show", "user-1"]));
    weir.cli(&["export", "all.ndjson"]);
    outputs.push(fs::read_to_string(weir.path("all.ndjson")).unwrap());
    for output in outputs {
        assert!(!output.contains(SECRET) && !output.contains(ADDRESS), "{output}");
    }

    let mut copies = vec![weir];
    if copies[0].is_embedded() {
        copies[0].cli(&["backup", "backups"]);
        copies.push(Weir::new());
        copies[1].cli(&["backup", "restore", &copies[0].path("backups")]);
    }
    for weir in &copies {
        assert!(places_with(weir, WITNESS).len() >= 2);
        assert_eq!(
            [SECRET, ADDRESS].map(|it| places_with(weir, it)),
            [BTreeSet::new(), BTreeSet::new()]
        );
    }
}

fn values() -> Value {
    json!({"seen": WITNESS, "Password": SECRET, "form": [{"password": {"new": SECRET}}]})
}

fn send_live(weir: &Weir) {
    let deep = (0..110).fold(values(), |inner, _| json!([inner]));
    let changes = [
        json!({}),
        json!({"distinct_id": "$posthog_cookieless"}),
        json!({"event": "$groupidentify", "type": "group", "groupId": "g"}),
        json!({"type": "identify", "properties": {"$ip": ADDRESS, "text": values().to_string()}}),
        json!({"distinct_id": null, "userId": null}),
        json!({"event": 7}),
        json!({"properties": values().to_string()}),
        json!({"properties": format!("password={SECRET}")}),
        json!({"properties": [values()]}),
        json!({"padding": "x".repeat(5_000)}),
        json!({"deep": deep}),
    ];
    let items = changes.map(|change| {
        let mut item = json!({
            "type": "track", "event": "signed up", "distinct_id": "user-1", "userId": "user-1",
            "properties": values(), "$set": values(), "traits": values(), "password": SECRET,
            "context": {"password": SECRET, "ip": ADDRESS, "direct": true},
        });
        item.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        item
    });
    let batch = [&items[..], &[json!([values()]), json!(values().to_string())]].concat();
    let body = json!({"api_key": KEY, "writeKey": KEY, "context": values(), "batch": batch});
    let (body, headers) = (body.to_string(), [("x-forwarded-for", ADDRESS)]);
    for path in ["/batch/", "/i/v1/analytics/events", "/v1/batch"] {
        let repairable = body.replace(r#""seen""#, r#""n":NaN,"seen""#);
        let broken = &body[..body.len() - 3];
        let answers =
            [&body, &repairable, broken].map(|it| weir.request("POST", path, &headers, it));
        assert_eq!(answers.map(|it| it.status), [200, 200, 400]);
    }
}

fn import(weir: &Weir) {
    let cell = values().to_string().replace('"', "\"\"");
    let csv = format!(
        "event,distinct_id,timestamp,password,ip,properties\n{}",
        String::from_iter(
            ["user-1,2026-03-01", ",2026-03-01", "user-1,soon", "user-1,2026-03-01,extra"]
                .map(|middle| format!("signed up,{middle},{SECRET},{ADDRESS},\"{cell}\"\n"))
        )
    );
    let row = json!({"event": "e", "distinct_id": "user-1", "timestamp": "2026-03-01", "properties": values()});
    let row = row.to_string();
    let ndjson =
        [&row, &row[..row.len() - 1], &row.replace(SECRET, &format!("a\"{SECRET}"))].join("\n");
    let amplitude = json!({
        "event_type": "e", "user_id": "user-1", "event_time": "2026-03-01 10:00:00.000000",
        "amplitude_id": 1, "ip_address": ADDRESS, "event_properties": values(), "user_properties": values(),
    });
    let files =
        [("rows.csv", csv), ("rows.ndjson", ndjson), ("amplitude.json", amplitude.to_string())];
    let person =
        json!({"person_id": uuid::Uuid::max(), "distinct_id": "user-2", "properties": values()});
    weir.write("persons.ndjson", person.to_string());
    weir.cli(&["import", "persons.ndjson"]);
    assert!(weir.cli(&["person", "show", "user-2"]).contains(WITNESS));
    for (name, content) in files {
        weir.write(name, content);
        let output = weir.run(&["import", name]);
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            said.contains("stored") && !said.contains(SECRET) && !said.contains(ADDRESS),
            "{said}"
        );
    }
}
