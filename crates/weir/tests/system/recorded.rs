//! Requests that real SDKs made, sent again byte for byte.

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::*;

fn key_of(recording: &Value) -> Option<&str> {
    let (body, header) = (&recording["decoded_body"], &recording["headers"]["Authorization"]);
    (body["api_key"].as_str().or(body["writeKey"].as_str()))
        .or_else(|| header.as_str()?.strip_prefix("Bearer "))
}

fn replay(weir: &Weir, recording: &Value) -> Answer {
    let headers = recording["headers"].as_object().unwrap().iter();
    let headers = Vec::from_iter(headers.map(|(name, value)| (&**name, text(value))));
    let body = STANDARD.decode(text(&recording["raw_body_base64"])).unwrap();
    weir.request(text(&recording["method"]), text(&recording["path"]), &headers, body)
}

fn assert_stored(item: &Value, row: &Value) {
    let stored = properties(row);
    for (name, value) in item["properties"].as_object().into_iter().flatten() {
        let is_merged = item.get(name).is_some_and(Value::is_object);
        assert!(stored[name] == *value || is_merged, "`{name}` of {item}");
    }
    for name in ["$set", "$set_once"] {
        let mut members = item[name].as_object().into_iter().flatten();
        assert!(members.all(|(key, value)| stored[name][key] == *value), "`{name}` of {item}");
    }
    let name = match item["type"].as_str() {
        None | Some("track") => text(&item["event"]),
        Some("identify") => "$identify",
        Some("page") => "$pageview",
        Some("screen") => "$screen",
        Some("group") => "$groupidentify",
        Some(_) => "$create_alias",
    };
    let ids = [
        &item["distinct_id"],
        &item["properties"]["distinct_id"],
        &item["userId"],
        &item["anonymousId"],
    ];
    let id = ids.into_iter().find(|id| !id.is_null()).unwrap();
    match id.as_str().map_or(id.to_string(), String::from).as_str() {
        "$posthog_cookieless" => assert!(text(&row["distinct_id"]).starts_with("cookieless_")),
        id => assert_eq!(row["distinct_id"], id),
    }
    assert_eq!((text(&row["event"]), &row["warnings"]), (name, &json!([])));
    assert_eq!(time(&row["client_timestamp"]), time(&item["timestamp"]));
}

fn every_recorded_request_is_answered_and_stored(weir: Weir) {
    let files =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recorded")).unwrap();
    let recordings =
        files.map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()));
    let recordings: Vec<Value> = recordings.map(Result::unwrap).collect();
    assert_eq!(recordings.len(), 29);
    let weir = weir.started();
    std::thread::scope(|scope| {
        for key in std::collections::BTreeSet::from_iter(recordings.iter().filter_map(key_of)) {
            scope.spawn(|| weir.cli(&["project", "add-key", key, "--key", key]));
        }
    });

    let (mut sent, mut historical) = (BTreeMap::new(), 0);
    for recording in &recordings {
        let (answer, body) = (replay(&weir, recording), &recording["decoded_body"]);
        assert_eq!(answer.status, 200, "{}: {}", recording["path"], answer.text);
        for (name, value) in recording["answered_body"].as_object().unwrap() {
            let was_made_to_fail = name == "results" || recording["answered_status"] != 200;
            assert!(was_made_to_fail || answer.json()[name] == *value, "{}", answer.text);
        }
        for item in body["batch"].as_array().into_iter().flatten() {
            let id = text(item.get("uuid").unwrap_or(&item["messageId"]));
            if body.get("created_at").is_some() {
                assert_eq!(answer.json()["results"][id], json!({"result": "ok"}));
            }
            historical += u64::from(body["historical_migration"] == true);
            sent.insert(id, (key_of(recording).unwrap(), item));
        }
    }

    let rows = weir.events();
    assert_eq!(rows.len(), sent.len());
    for row in &rows {
        let (key, item) = sent[text(properties(row).get("$event_id").unwrap_or(&row["uuid"]))];
        assert_eq!(row["key_name"], key);
        assert_stored(item, row);
    }
    let status = weir.status();
    assert_eq!(
        (&status["topics"][1]["accepted"], &status["refused"]),
        (&json!(historical), &json!({}))
    );
}

crate::in_every_mode!(every_recorded_request_is_answered_and_stored);

#[test]
fn the_disk_log_works_with_clickhouse() {
    every_recorded_request_is_answered_and_stored(Weir::in_cluster().with("KAFKA_BROKERS", ""));
}

#[test]
fn kafka_works_with_the_embedded_store() {
    every_recorded_request_is_answered_and_stored(Weir::in_cluster().with("CLICKHOUSE_URL", ""));
}
