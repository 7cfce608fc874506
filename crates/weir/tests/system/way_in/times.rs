//! Correcting a clock changes neither the order of its events nor which write wins.

use serde_json::{Value, json};
use weir_core::Timestamp;

use super::{HOUR, from_now, person_properties, send_to};
use crate::harness::*;

crate::in_every_mode!(
    a_slow_request_keeps_its_place_whatever_its_sender_s_clock_says,
    old_batches_that_give_the_time_of_their_closing_keep_their_order,
    a_write_that_is_dated_ahead_gives_way_to_the_next,
    a_migration_keeps_its_times,
);

fn set_plan(user: &str, plan: &str, at: Timestamp) -> Value {
    json!({"event": plan, "distinct_id": user, "timestamp": at, "$set": {"plan": plan}})
}

fn times_of(weir: &Weir, user: &str) -> Vec<Timestamp> {
    let query = format!(
        "SELECT timestamp FROM events WHERE distinct_id = '{user}' ORDER BY client_timestamp"
    );
    weir.sql(&query).iter().map(|row| time(&row["timestamp"])).collect()
}

fn a_slow_request_keeps_its_place_whatever_its_sender_s_clock_says(weir: Weir) {
    let weir = weir.started();
    for (user, skew) in [("right", 0), ("slow", -3 * HOUR), ("fast", 3 * HOUR)] {
        // Sent 3 s and 2 s ago, so the first is overtaken.
        let (free, pro) = (from_now(skew - 3), from_now(skew - 2));
        for (plan, at) in [("pro", pro), ("free", free)] {
            send_to(&weir, "/batch/", json!({"sent_at": at, "batch": [set_plan(user, plan, at)]}));
        }
        assert_eq!(person_properties(&weir, user), json!({"plan": "pro"}), "{user}");
        let times = times_of(&weir, user);
        assert_eq!(times[1].since(times[0]), pro.since(free), "{user}");
        assert!(skew != 0 || times == [free, pro]);
        assert!((from_now(-300)..from_now(0)).contains(&times[1]), "{user}");
    }
}

fn old_batches_that_give_the_time_of_their_closing_keep_their_order(weir: Weir) {
    let weir = weir.started();
    for library in ["analytics-kotlin", "unknown"] {
        let batches = [("free", -24 * HOUR, 1), ("pro", -HOUR, 20)];
        let claimed = batches.map(|(plan, age, closed_after)| {
            let at = from_now(age);
            let call = json!({
                "type": "identify", "userId": library, "timestamp": at, "traits": {"plan": plan},
                "context": {"library": {"name": library}},
            });
            send_to(
                &weir,
                "/v1/b",
                json!({"sentAt": from_now(age + closed_after), "batch": [call]}),
            );
            at
        });
        assert_eq!(person_properties(&weir, library), json!({"plan": "pro"}), "{library}");
        let times = times_of(&weir, library);
        assert!(times[0] < times[1] && (library == "unknown" || times == claimed), "{times:?}");
    }
}

fn a_write_that_is_dated_ahead_gives_way_to_the_next(weir: Weir) {
    let weir = weir.started();
    let ahead = [("later", 22), ("earlier", 21)];
    weir.send(&ahead.map(|(plan, hours)| set_plan("u", plan, from_now(hours * HOUR)).to_string()));
    assert_eq!(person_properties(&weir, "u"), json!({"plan": "later"}));
    weir.send(&[set_plan("u", "real", from_now(0)).to_string()]);
    assert_eq!(person_properties(&weir, "u"), json!({"plan": "real"}));
}

fn a_migration_keeps_its_times(weir: Weir) {
    let (weir, at) = (weir.started(), Timestamp::parse("2019-05-06T07:08:09Z").unwrap());
    let batch = [set_plan("u", "free", at)];
    send_to(&weir, "/batch/", json!({"historical_migration": true, "sent_at": at, "batch": batch}));
    assert_eq!(time(&weir.events()[0]["timestamp"]), at);
}
