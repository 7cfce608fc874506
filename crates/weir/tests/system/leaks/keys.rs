//! An unmarked key becomes public when a browser or a phone uses it.

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::{call, identify};

crate::in_every_mode!(a_key_that_a_page_has_used_forces_no_merge_from_anywhere,);

const BROWSER: (&str, &str) = ("origin", "https://shop.example");

fn keys(weir: &Weir) -> Vec<Value> {
    let listed = weir.cli(&["project", "list", "--format", "json"]);
    listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn a_key_that_a_page_has_used_forces_no_merge_from_anywhere(weir: Weir) {
    let mut weir = weir.started();
    weir.send(&Vec::from_iter((0..50).map(|n| identify(&format!("user-{n}"), &format!("pc-{n}")))));
    weir.accounts();
    weir.request("GET", &format!("/array/{KEY}/config"), &[BROWSER], "");
    let merge = |n| call("$merge_dangerously", "user-0", json!({"alias": format!("user-{n}")}));
    weir.send(&Vec::from_iter((1..25).map(merge)));
    weir.restart();
    weir.send(&Vec::from_iter((25..50).map(merge)));

    assert_eq!(weir.accounts(), [50, 0, 49, 0]);
    assert_eq!(weir.values("SELECT count(*) AS n FROM persons"), json!([[50]]));
    assert_eq!(keys(&weir)[0]["address_quota"], "128.0 KiB/s");
    let note = "The key `default` of `default` is public, since a browser or a phone used it";
    assert!(weir.cli(&["status"]).contains(note));
    weir.cli(&["project", "set-key", "default", "--public"]);
    assert!(!weir.cli(&["status"]).contains(note));
}

#[test]
fn browsers_and_phones_expose_a_key_and_servers_and_private_keys_do_not() {
    let weir = Weir::start();
    let (phone, server) = (json!({"device": {"type": "android"}}), json!({}));
    let senders = [
        ("a-server", ("user-agent", "posthog-python/7"), &phone, false),
        ("b-node", ("sec-fetch-mode", "cors"), &server, false),
        ("c-kotlin-server", ("user-agent", "analytics-kotlin/1"), &server, false),
        ("d-private", BROWSER, &server, false),
        ("e-kotlin-phone", ("user-agent", "analytics-kotlin/1"), &phone, true),
        ("f-ios", ("user-agent", "Shop/3 CFNetwork/1490 Darwin/23"), &server, true),
        ("g-android", ("user-agent", "posthog-android/3"), &server, true),
        ("h-page", BROWSER, &server, true),
    ];
    for (key, header, context, _) in senders {
        weir.cli(&["project", "add-key", key, "--key", key]);
        if key == "d-private" {
            weir.cli(&["project", "set-key", key, "--private"]);
        }
        let call = json!({"writeKey": key, "userId": "u", "event": "e", "context": context});
        assert_eq!(weir.request("POST", "/v1/track", &[header], call.to_string()).status, 200);
    }
    let keys = until("the last is public", || {
        Some(keys(&weir)).filter(|keys| keys.last().unwrap()["is_public"] == true)
    });
    let are_public = Vec::from_iter(keys[1..].iter().map(|key| key["is_public"] == true));
    assert_eq!(are_public, senders.map(|it| it.3));
}
