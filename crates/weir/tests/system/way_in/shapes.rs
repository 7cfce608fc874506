//! What SDKs mean by what they send.

use serde_json::json;

use super::{person_properties, send_to};
use crate::harness::*;
use crate::persons::{call, send_in_turn};

crate::in_every_mode!(
    an_empty_array_is_an_empty_map,
    a_set_once_of_null_leaves_room_for_the_value,
    any_segment_call_with_both_ids_links_them_as_an_identify_does,
);

fn an_empty_array_is_an_empty_map(weir: Weir) {
    let weir = weir.with("CAPTURE_RECORD_IP", "false").started();
    weir.send(&[
        event("a", r#","properties":[],"options":[ ],"$set_once":[]"#),
        event("b", r#","properties":{"$set":{"plan":"pro"}},"$set":[]"#),
    ]);
    let call = json!({"type": "track", "event": "c", "userId": "u", "properties": [], "traits": [], "context": []});
    send_to(&weir, "/v1/batch", json!({"batch": [call]}));
    let stored = Vec::from_iter(weir.events().iter().map(properties));
    assert_eq!(stored, [json!({}), json!({"$set": {"plan": "pro"}}), json!({})]);
}

fn a_set_once_of_null_leaves_room_for_the_value(weir: Weir) {
    let weir = weir.started();
    let once = |source| call("e", "u", json!({"$set_once": {"source": source}}));
    send_in_turn(&weir, &[json!(null), json!("news"), json!("ads")].map(once));
    assert_eq!(person_properties(&weir, "u"), json!({"source": "news"}));
}

fn any_segment_call_with_both_ids_links_them_as_an_identify_does(weir: Weir) {
    let weir = weir.started();
    for call in [
        json!({"type": "page", "anonymousId": "laptop"}),
        json!({"type": "track", "event": "paid", "anonymousId": "laptop", "userId": "first"}),
        json!({"type": "group", "groupId": "g", "anonymousId": "phone", "userId": "first"}),
        json!({"type": "screen", "anonymousId": "phone"}),
        json!({"type": "track", "event": "shared", "anonymousId": "laptop", "userId": "second"}),
    ] {
        send_to(&weir, "/v1/batch", json!({"batch": [call]}));
        weir.accounts();
    }
    assert_eq!(weir.values("SELECT count(DISTINCT person_id) AS n FROM events"), json!([[2]]));
    weir.cli(&["person", "erase", "first", "--yes"]);
    let left = weir.values("SELECT distinct_id, warnings FROM events");
    assert_eq!(left, json!([["second", ["cannot_merge_already_identified"]]]));
}
