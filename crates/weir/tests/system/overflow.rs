//! Hot tenants, users and addresses.

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::{call, identify};

crate::in_every_mode!(
    a_large_tenant_spreads_and_only_its_hot_senders_overflow,
    forced_overflow_spreads_a_sender_and_switches_its_person_off_until_lifted,
);

fn topic(weir: &Weir, name: &str) -> Value {
    weir.accounts();
    weir.status()["topics"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["topic"] == name)
        .unwrap()
        .clone()
}

/// Skew counts from the first health check, so a test must send nothing before that.
fn wait_for_first_check(weir: &Weir) {
    until("health is checked", || weir.status()["topics"].get(0).map(drop));
}

fn skew(weir: &Weir, name: &str) -> f64 {
    let topic = topic(weir, name);
    topic["skew"]["ratio"].as_f64().unwrap_or_else(|| panic!("no skew in {topic}"))
}

fn a_large_tenant_spreads_and_only_its_hot_senders_overflow(weir: Weir) {
    // At one event a second, the time that the test takes hardly counts.
    let weir = weir.with("OVERFLOW_RATE", "1").with("OVERFLOW_BURST", "50").started();
    wait_for_first_check(&weir);
    weir.cli(&["project", "create", "small", "--key", "small_key"]);
    let users = |count| Vec::from_iter((0..count).map(|n| call("e", &format!("u{n}"), json!({}))));
    weir.send(&users(2_400));
    weir.post(
        "/batch/",
        format!(r#"{{"api_key":"small_key","batch":[{}]}}"#, users(600).join(",")),
    );
    assert!(skew(&weir, "events") < 1.2 && topic(&weir, "overflow")["accepted"] == 0);

    // Each of these gets a distinct id of its own.
    let visitor = |n| call("e", "$posthog_cookieless", json!({"$cookieless_extra": n}));
    weir.send(&Vec::from_iter((0..2_500).map(visitor)));
    weir.send(&[vec![call("e", "hot", json!({})); 2_501], users(10)].concat());
    assert_eq!(topic(&weir, "events")["accepted"], 3_000 + 50 + 50 + 10);
    let hottest = json!([
        {"key": "default:hot", "events": 2_501, "overflowed": 2_451},
        {"key": "default:127.0.0.1", "events": 2_500, "overflowed": 2_450},
    ]);
    assert_eq!((weir.status()["hot_keys"].clone(), weir.accounts()), (hottest, [8_011, 0, 0, 0]));
    assert!(skew(&weir, "overflow") > 1.4, "they have kept their keys");
    let status = weir.cli(&["status"]);
    assert!(
        status.contains("default:hot: 2,501 events, 2,451 to overflow")
            && status.contains("an even share")
    );
}

fn forced_overflow_spreads_a_sender_and_switches_its_person_off_until_lifted(weir: Weir) {
    let mut weir = weir.with("KAFKA_CLIENT_STICKY_PARTITIONING_LINGER_MS", "0").started();
    let set = |id, n| call("e", id, json!({"$set": {"n": n}}));
    let persons = |weir: &Weir| weir.sql("SELECT * FROM persons").len();
    assert!(weir.cli(&["overflow", "force", "default:bot"]).contains(" default:bot"));
    weir.restart();
    wait_for_first_check(&weir);
    weir.send(&[Vec::from_iter((0..900).map(|n| set("bot", n))), vec![set("u", 0)]].concat());
    assert!(skew(&weir, "overflow") < 1.4 && topic(&weir, "overflow")["accepted"] == 900);
    assert_eq!(
        (persons(&weir), weir.status()["forced_overflow"].clone()),
        (1, json!(["default:bot"]))
    );

    weir.cli(&["overflow", "force", "--all"]);
    weir.send(&[identify("v", "a")]);
    assert_eq!((topic(&weir, "overflow")["accepted"].clone(), persons(&weir)), (json!(901), 1));
    weir.assert_fails(&["overflow", "lift", "v"], "is not forced");
    assert!(weir.cli(&["overflow", "lift", "--all"]).starts_with("Nothing"));
    weir.send(&[set("bot", 0)]);
    assert_eq!((topic(&weir, "events")["accepted"].clone(), persons(&weir)), (json!(2), 2));
}

#[test]
fn a_project_may_spread_each_user_by_the_name_of_the_event_and_the_limiter_follows() {
    let weir = Weir::new().with("OVERFLOW_RATE", "1").with("OVERFLOW_BURST", "2").started();
    wait_for_first_check(&weir);
    weir.cli(&["project", "partition-by", "user-and-event"]);
    weir.send(&Vec::from_iter((0..800).chain([7, 7]).map(|n| event(&format!("e{n}"), ""))));
    assert!(skew(&weir, "events") < 1.4);
    assert_eq!(
        weir.status()["hot_keys"],
        json!([{"key": "default:user-1:e7", "events": 3, "overflowed": 1}])
    );
}

#[test]
fn the_limiter_forgets_keys_that_have_gone_quiet() {
    let weir =
        Weir::new().with("OVERFLOW_RATE", "1").with("OVERFLOW_SWEEP_AFTER", "100ms").started();
    let keys = || weir.metric("weir_capture_limiter_keys");
    until("it has the key", || {
        weir.send(&[event("e", "")]);
        (keys() == 1.0).then_some(())
    });
    until("it has none", || (keys() == 0.0).then_some(()));
}

#[test]
fn a_forced_sender_is_still_counted() {
    let weir = Weir::start();
    weir.cli(&["overflow", "force", "default:user-1"]);
    weir.send(&vec![event("e", ""); 300]);
    let hot = json!([{"key": "default:user-1", "events": 300, "overflowed": 300}]);
    assert_eq!(weir.status()["hot_keys"], hot);
}
