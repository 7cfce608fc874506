//! Persons and groups, from what SDKs send to what SQL and `weir person` show.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

crate::in_every_mode!(
    a_merge_covers_past_events_and_a_split_undoes_it_for_good,
    a_merge_that_would_fuse_people_is_refused_and_recorded,
    event_time_decides_between_values_across_the_ids_of_a_person,
    what_cannot_change_a_profile_is_stored_with_a_warning,
    segment_calls_make_the_same_persons_and_groups,
);

pub fn call(name: &str, id: &str, properties: Value) -> String {
    json!({"event": name, "distinct_id": id, "properties": properties}).to_string()
}

pub fn identify(user: &str, anonymous: &str) -> String {
    call("$identify", user, json!({"$anon_distinct_id": anonymous}))
}

/// `properties` is JSON text, and the time is that many minutes past ten.
fn at(minute: u32, name: &str, id: &str, properties: &str) -> String {
    let time = format!("2026-03-01T10:{minute:02}:00Z");
    format!(
        r#"{{"event":"{name}","distinct_id":"{id}","timestamp":"{time}","properties":{properties}}}"#
    )
}

/// Merges of different ids have no order otherwise, since their partitions differ.
pub fn send_in_turn(weir: &Weir, items: &[String]) {
    for item in items {
        weir.send(&[item]);
        weir.accounts();
    }
}

/// The ids with events, grouped by `person_id`. The table `persons` must agree.
fn people(weir: &Weir) -> Vec<String> {
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    weir.accounts();
    let rows = weir.sql("SELECT DISTINCT person_id, distinct_id FROM events ORDER BY distinct_id");
    rows.iter().for_each(|it| {
        ids.entry(text(&it["person_id"])).or_default().push(text(&it["distinct_id"]))
    });
    for person in weir.sql("SELECT person_id, distinct_ids FROM persons") {
        let listed = person["distinct_ids"].as_array().unwrap();
        let mut with_events = ids.get(text(&person["person_id"])).into_iter().flatten();
        assert!(with_events.all(|id| listed.contains(&json!(id))), "{person}");
    }
    let mut people = Vec::from_iter(ids.into_values().map(|ids| ids.join(" ")));
    people.sort();
    people
}

fn warnings(weir: &Weir) -> Vec<String> {
    let rows = weir.events();
    let warned = rows.iter().flat_map(|row| {
        let names = row["warnings"].as_array().unwrap().iter();
        names.map(|name| format!("{:.8}: {}", text(&row["distinct_id"]), text(name)))
    });
    let mut warned = Vec::from_iter(warned);
    warned.sort();
    warned
}

fn show(weir: &Weir, id: &str) -> Value {
    serde_json::from_str(&weir.cli(&["person", "show", id, "--json"])).unwrap()
}

fn a_merge_covers_past_events_and_a_split_undoes_it_for_good(weir: Weir) {
    let mut weir = weir.started();
    let off = json!({"$process_person_profile": false});
    weir.send(&["laptop", "phone", "stranger"].map(|id| call("$pageview", id, off.clone())));
    assert_eq!(people(&weir), ["laptop", "phone", "stranger"]);
    assert_eq!(weir.sql("SELECT * FROM persons"), [Value::Null; 0]);
    weir.assert_fails(&["person", "show", "laptop"], "no event has identified");

    let uuid = "01a2ae0f-1025-7db1-ac03-e5e5113dfef9";
    let wrong = identify("u1", "phone").replacen('{', &format!(r#"{{"uuid":"{uuid}","#), 1);
    let plan = call("$set", "phone", json!({"$set": {"plan": "pro"}}));
    weir.send(&[identify("u1", "laptop"), wrong.clone(), plan]);
    assert_eq!(people(&weir), ["laptop phone u1", "stranger"]);
    weir.stop(Signal::KILL);
    weir.launch();
    let shown = until("it is warm", || {
        Some(weir.run(&["person", "show", "laptop"])).filter(|it| it.status.success())
    });
    let shown = String::from_utf8(shown.stdout).unwrap();
    for part in [r#"linked to "u1" by $identify"#, uuid, r#""plan": "pro""#, ", identified"] {
        assert!(shown.contains(part), "{shown}");
    }
    let person = weir.sql("SELECT * FROM persons").remove(0);
    assert_eq!(person["person_id"], show(&weir, "u1")["person_id"]);
    assert_eq!(time(&person["created_at"]), time(&show(&weir, "u1")["created_at"]));
    assert_eq!(
        (&person["is_identified"], properties(&person)),
        (&json!(true), json!({"plan": "pro"}))
    );

    assert!(weir.cli(&["person", "split", "phone"]).contains(r#""phone""#));
    weir.assert_fails(&["person", "split", "phone"], "linked to no other id");
    weir.send(&[wrong]);
    assert_eq!(people(&weir), ["laptop u1", "phone", "stranger"]);
    assert_eq!(
        ["u1", "phone"].map(|id| show(&weir, id)["properties"].clone()),
        [json!({}), json!({"plan": "pro"})]
    );
    weir.send(&[identify("u2", "phone")]);
    assert_eq!(people(&weir), ["laptop u1", "phone u2", "stranger"]);

    weir.cli(&["project", "create", "other"]);
    assert_eq!(
        weir.cli(&["sql", "SELECT * FROM persons", "--project", "other", "--format", "json"]),
        ""
    );
}

fn a_merge_that_would_fuse_people_is_refused_and_recorded(weir: Weir) {
    let weir = weir.started();
    let merge = |name, id, alias| call(name, id, json!({"alias": alias}));
    weir.send(&[identify("u1", "a1"), identify("u2", "a2"), call("e", "a1", json!({}))]);
    weir.send(&[
        identify("j1", "undefined"),
        identify("j2", "undefined"),
        identify("j3", "'NULL '"),
    ]);
    weir.send(&[identify("j4", "\"null\""), identify("Guest", "a9")]);
    weir.accounts();
    send_in_turn(
        &weir,
        &[
            merge("$create_alias", "u1", "u2"),
            identify("u3", "a1"),
            identify("u4", "u2"),
            merge("$create_alias", "new-name", "u2"),
        ],
    );
    assert_eq!(
        people(&weir),
        ["Guest", "a1 u1", "j1", "j2", "j3", "j4", "new-name u2", "u3", "u4"]
    );
    let (illegal, identified) =
        ("cannot_merge_with_illegal_distinct_id", "cannot_merge_already_identified");
    let expected = ["Guest", "j1", "j2", "j4"].map(|id| format!("{id}: {illegal}")).into_iter();
    let expected = expected.chain(["u1", "u3", "u4"].map(|id| format!("{id}: {identified}")));
    assert_eq!(warnings(&weir), Vec::from_iter(expected));

    weir.send(&[merge("$merge_dangerously", "u1", "u2")]);
    assert!(people(&weir).contains(&"a1 new-name u1 u2".into()));
    assert_eq!(show(&weir, "a2")["ids"][0]["distinct_id"], "u1");
    let split: Value =
        serde_json::from_str(&weir.cli(&["person", "split", "u2", "--json"])).unwrap();
    assert_eq!(split["new_persons"], json!([["u2", "a2", "new-name"]]));
    assert!(people(&weir).contains(&"new-name u2".into()));
}

fn event_time_decides_between_values_across_the_ids_of_a_person(weir: Weir) {
    let weir = weir.started();
    let odd = r#""n":99999999999999999999999,"nul\u0000":"a\u0000b","q\"'":{"x": [1]}"#;
    let items = [
        at(5, "e", "u", r#"{"$set":{"plan":"pro","gone":1},"$set_once":{"first":"late"}}"#),
        at(0, "e", "u", r#"{"$set":{"plan":"free"},"$set_once":{"again":1}}"#),
        at(1, "e", "a", r#"{"$set":{"plan":"trial"},"$set_once":{"first":"early"}}"#),
        at(9, "e", "a", r#"{"$set_once":{"again":3}}"#),
        at(8, "e", "u", r#"{"$set_once":{"again":2,"both":1},"$set":{"both":2}}"#),
        at(7, "e", "a", r#"{"\u0024unset":["gone","again"]}"#),
        at(6, "$exception", "u", r#"{"$set":{"plan":"ignored"}}"#),
        at(2, "$identify", "u", &format!(r#"{{"$anon_distinct_id":"a","$set":{{{odd}}}}}"#)),
    ];
    send_in_turn(&weir, &items);
    weir.send(&Vec::from_iter((0..20).map(|n| call("e", "u", json!({"$set": {"last": n}})))));
    weir.send(&[identify("nul\0", "anonymous\0")]);
    weir.accounts();
    let expected = r#""again":2,"both":2,"first":"early","last":19,"n":99999999999999999999999,"#;
    let expected =
        format!(r#"{{{expected}"nul\u0000":"a\u0000b","plan":"pro","q\"'":{{"x": [1]}}}}"#);
    let persons = weir.sql("SELECT * FROM persons ORDER BY created_at");
    assert_eq!(column(&persons, "properties"), [&*expected, "{}"]);
    assert_eq!(persons[1]["distinct_ids"], json!(["anonymous\0", "nul\0"]));
    assert_eq!(time(&persons[0]["created_at"]), time(&json!("2026-03-01T10:00:00Z")));
    assert!(weir.cli(&["person", "show", "a", "--json"]).contains(&expected));
    assert_eq!(weir.status()["problems"], json!([]));
}

fn what_cannot_change_a_profile_is_stored_with_a_warning(weir: Weir) {
    let weir = weir.started();
    let (set, half) = (json!({"k": 1}), "x".repeat(300_000));
    weir.send(&[
        call(
            "$identify",
            "off",
            json!({"$anon_distinct_id": "a", "$set": set, "$process_person_profile": false}),
        ),
        call("e", "vague", json!({"$set": set, "$process_person_profile": "false"})),
        call("e", "wrong", json!({"$set": "k", "$set_once": set})),
        call("e", &"l".repeat(1_001), json!({"$set": set})),
        call("e", "large", json!({"$set": {"a": half}})),
        call("e", "large", json!({"$set": {"b": half}})),
        call("$groupidentify", "no-key", json!({"$group_type": "company"})),
    ]);
    let authorization = [("authorization", &*format!("Bearer {KEY}"))];
    let item = call("$set", "System", json!({"$set": set}));
    weir.request(
        "POST",
        "/i/v1/analytics/events",
        &authorization,
        format!(r#"{{"batch":[{item}]}}"#),
    );
    let expected = [
        "System: person_processing_disabled",
        "large: profile_too_large",
        "llllllll: id_too_long",
        "no-key: invalid_profile_update",
        "off: person_processing_disabled",
        "vague: invalid_process_person_profile",
        "wrong: invalid_profile_update",
    ];
    assert_eq!(warnings(&weir), expected);
    let persons = weir.sql("SELECT distinct_ids[1] AS id, properties FROM persons ORDER BY id");
    assert_eq!(column(&persons, "id"), ["large", "vague", "wrong"]);
    assert_eq!(
        Vec::from_iter(persons.iter().map(properties)),
        [json!({"a": half}), set.clone(), set]
    );
}

fn segment_calls_make_the_same_persons_and_groups(weir: Weir) {
    let weir = weir.started();
    let calls = json!([
        {"type": "track", "event": "e", "anonymousId": "a1"},
        {"type": "track", "event": "e", "userId": "old"},
        {"type": "identify", "anonymousId": "a1", "traits": {"seen": true}},
        {"type": "identify", "userId": "u1", "anonymousId": "a1", "traits": {"plan": "pro"}},
        {"type": "alias", "userId": "u1", "previousId": "old"},
        {"type": "group", "userId": "u1", "groupId": 7, "traits": {"seats": 3}},
    ]);
    assert_eq!(
        weir.post("/v1/batch", json!({"writeKey": KEY, "batch": calls}).to_string()).status,
        200
    );
    let group = |set| {
        format!(r#"{{"$group_type":"team","$group_key":"7","$group_set":{set},"$set":{{"no":1}}}}"#)
    };
    weir.send(&[at(5, "$groupidentify", "$team_7", &group(r#"{"size":2}"#))]);
    weir.send(&[at(1, "$groupidentify", "$team_7", &group(r#"{"size":1,"name":"core"}"#))]);
    assert_eq!(people(&weir), ["$team_7", "a1 old u1"]);
    assert_eq!(
        column(&weir.sql("SELECT * FROM persons"), "properties"),
        [r#"{"plan":"pro","seen":true}"#]
    );
    let groups = weir.sql("SELECT * FROM groups ORDER BY created_at");
    assert_eq!(column(&groups, "group_key"), ["7", "7"]);
    assert_eq!(column(&groups, "properties"), [r#"{"name":"core","size":2}"#, r#"{"seats":3}"#]);
    assert_eq!((text(&groups[0]["group_type"]), text(&groups[0]["project"])), ("team", "default"));
}
