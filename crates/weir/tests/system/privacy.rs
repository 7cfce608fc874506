//! A privacy request that arrives as an e-mail address.

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::{call, identify, send_in_turn};

crate::in_every_mode!(an_address_finds_its_person_whose_export_is_what_the_erasure_removes);

#[test]
fn an_address_erases_its_ids_in_any_case_and_nobody_who_only_names_it() {
    let weir = Weir::start();
    let names = |id, name: &str| call("$set", id, json!({"$set": {name: "ann@shop.example"}}));
    weir.send(&[
        call("paid", "Ann@Shop.example", json!({})),
        names("own", "E-Mail"),
        names("referred", "紹介者email"),
        names("second", "email2"),
    ]);
    weir.accounts();
    weir.cli(&["person", "erase", "--email", "ann@shop.example", "--yes"]);
    let left = weir.values("SELECT distinct_id FROM events ORDER BY 1");
    assert_eq!(left, json!([["referred"], ["second"]]));
}

fn an_address_finds_its_person_whose_export_is_what_the_erasure_removes(weir: Weir) {
    let weir = weir.started();
    let set = |id, properties: Value| call("$set", id, json!({"$set": properties}));
    send_in_turn(&weir, &[identify("user-ann", "ann-device")]);
    weir.send(&[
        set("user-ann", json!({"Email": "Ann@Shop.example ", "plan": "pro"})),
        r#"{"event":"paid","distinct_id":"ann-device","properties":{"total":
            19.990}}"#
            .into(),
        set(
            "user-bo",
            json!({"email": "joann@shop.example", "invited": {"by": ["ann@shop.example"]}}),
        ),
        call(
            "$pageview",
            "visitor",
            json!({"$current_url": "https://shop.example/?to=ann%40shop.example&a=1"}),
        ),
        call("searched", "visitor", json!({"text": "joann@shop.example, ann@shop.example.org"})),
        r#"{"distinct_id":"user-ann"}"#.into(),
        r#"{"event":"form","properties":{"from":"ann@shop.example"}}"#.into(),
    ]);
    assert_eq!(weir.accounts(), [6, 0, 2, 0]);

    let find = |arguments: &[&str]| -> Value {
        serde_json::from_str(&weir.cli(&[&["person", "find", "--json"], arguments].concat()))
            .unwrap()
    };
    let list = |found: &Value, name: &str, members: &[&str]| -> Value {
        let each = |it: &Value| Value::from_iter(members.iter().map(|member| it[member].clone()));
        found[name].as_array().unwrap().iter().map(each).collect()
    };
    let persons = |found: &Value| list(found, "persons", &["matched_by", "is_subject", "events"]);
    let found = find(&[" ANN@shop.example"]);
    assert_eq!(persons(&found), json!([[["Email"], true, 3], [["invited.by"], false, 1]]));
    assert_eq!(
        list(&found, "mentions", &["distinct_id", "event"]),
        json!([["user-bo", "$set"], ["visitor", "$pageview"]])
    );
    assert_eq!([&found["items"], &found["items_with_mentions"]], [1, 1]);
    let visitor =
        weir.values("SELECT DISTINCT person_id FROM events WHERE distinct_id = 'visitor'");
    for (arguments, expected) in [
        (&["pro", "--property", "plan"][..], json!([[["plan"], true, 3]])),
        (&["pro", "--property", "email"], json!([])),
        (&["ann-device "], json!([[["distinct_id"], true, 3]])),
        (&[text(&found["persons"][0]["person_id"])], json!([[["person_id"], true, 3]])),
        (&[text(&visitor[0][0])], json!([[["person_id"], true, 2]])),
        (&["it's %\\"], json!([])),
    ] {
        assert_eq!(persons(&find(arguments)), expected, "{arguments:?}");
    }

    weir.cli(&["person", "export", "ann-device", "ann.ndjson"]);
    let exported = std::fs::read_to_string(weir.path("ann.ndjson")).unwrap();
    let mut kinds = Vec::from_iter(exported.lines().map(|it| it.split('"').nth(1).unwrap()));
    kinds.sort_unstable();
    assert_eq!(kinds, ["event", "event", "event", "person", "quarantine_item"]);
    assert!(exported.contains(" 19.990") && !exported.contains("user-bo"), "{exported}");
    weir.assert_fails(&["person", "export", "nobody", "none.ndjson"], "nothing is held");

    for whom in [&["--email", "ann@shop.example"][..], &["user-ann"]] {
        for said in ["with 3 events", "of \"visitor\"", "remove 1 person with 2 distinct ids"] {
            weir.assert_fails(&[&["person", "erase"], whom].concat(), said);
        }
    }
    let erased = weir.cli(&["person", "erase", "--email", "ann@shop.example", "--yes"]);
    assert!(erased.contains("3 events, and 1 item"), "{erased}");
    assert_eq!(
        weir.values("SELECT DISTINCT distinct_id FROM events"),
        json!([["user-bo"], ["visitor"]])
    );
    weir.assert_fails(
        &["person", "erase", "--email", "ann@shop.example", "--yes"],
        "nobody's own address",
    );
}
