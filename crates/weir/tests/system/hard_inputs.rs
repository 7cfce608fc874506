//! Inputs of kinds that have broken other pipelines.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use weir_core::Timestamp;

use crate::harness::*;

/// Sends each item as the middle one of three, and returns the rows of all but the neighbours.
fn among_neighbours(weir: &Weir, items: &[impl AsRef<[u8]>]) -> Vec<Value> {
    let neighbour = event("neighbour", "");
    items
        .iter()
        .for_each(|it| weir.send(&[neighbour.as_bytes(), it.as_ref(), neighbour.as_bytes()]));
    let (neighbours, rows): (Vec<_>, Vec<_>) =
        weir.events().into_iter().partition(|row| row["event"] == "neighbour");
    assert_eq!(neighbours.len(), 2 * items.len());
    rows
}

/// Each text must come back as the properties that it was sent as, and with no warning.
fn assert_intact(weir: Weir, objects: &[&str]) {
    let weir = weir.with("CAPTURE_RECORD_IP", "false").started();
    let item =
        |(index, object)| event(&format!("{index:02}"), &format!(r#","properties":{object}"#));
    let rows = among_neighbours(&weir, &Vec::from_iter(objects.iter().enumerate().map(item)));
    assert_eq!(column(&rows, "properties"), objects);
    assert!(rows.iter().all(|row| row["warnings"] == json!([])));
}

fn an_unknown_key_gets_401_on_every_route_and_is_counted(weir: Weir) {
    let weir = weir.started();
    let answers = [
        weir.post("/e/", event("e", r#","api_key":"phc_of_nobody""#)),
        weir.request(
            "POST",
            "/i/v1/analytics/events",
            &[("authorization", "Bearer no")],
            batch(&["{}"]),
        ),
        weir.post("/v1/track", r#"{"writeKey":"no","event":"e","userId":"u"}"#),
        weir.post(
            "/e/",
            format!(
                "[{},{}]",
                event("e", r#","token":"test_key""#),
                event("e", r#","token":"no""#)
            ),
        ),
    ];
    assert_eq!(answers.map(|answer| answer.status), [401; 4]);
    assert_eq!(
        weir.post("/v1/b", r#"{"batch":[{"writeKey":"test_key"},{"writeKey":"no"}]}"#).status,
        401
    );
    assert_eq!(weir.post("/e/", event("e", "")).status, 401);
    assert_eq!((weir.refused("unknown_key"), weir.refused("missing_key")), (5, 1));
    assert!(weir.cli(&["status"]).contains("unknown_key: 5 requests"));
    assert_eq!(weir.accounts(), [0; 4]);
}

fn a_key_as_pasted_is_accepted(weir: Weir) {
    let weir = weir.started();
    let basic = format!("Basic {}", STANDARD.encode("test_key\n:"));
    let answers = [
        weir.post("/e/", event("e", r#","api_key":"test_key\n""#)),
        weir.post("/e/", event("e", r#","properties":{"token":" test_key "}"#)),
        weir.request(
            "POST",
            "/v1/track",
            &[("authorization", &basic)],
            r#"{"event":"e","userId":"u"}"#,
        ),
    ];
    assert_eq!(answers.map(|answer| answer.status), [200; 3]);
    assert_eq!(weir.events().len(), 3);
}

fn nul_is_stored_wherever_it_is(weir: Weir) {
    let item = r#"{"event":"a\u0000b","distinct_id":"u\u0000","properties":{"k\u0000":"\u0000"},"$set":{"p":"\u0000"}}"#;
    let rows = among_neighbours(&weir.started(), &[item]);
    assert_eq!((text(&rows[0]["event"]), text(&rows[0]["distinct_id"])), ("a\0b", "u\0"));
    assert_eq!(properties(&rows[0]), json!({"k\0": "\0", "$set": {"p": "\0"}, "$ip": "127.0.0.1"}));
}

fn what_no_store_can_hold_is_repaired_with_a_warning(weir: Weir) {
    let items: [&[u8]; 3] = [
        br#"{"event":"a \ud83e","distinct_id":"u","properties":{"\udd80":"tap \ud83e","ok":"\ud83e\udd80"}}"#,
        br#"{"event":"b","distinct_id":"u","properties":{"a":NaN,"b":[Infinity,-Infinity],"c":"NaN"}}"#,
        b"{\"event\":\"c\xff\",\"distinct_id\":\"u\",\"properties\":{\"city\":\"K\xf6ln\"}}",
    ];
    let rows = among_neighbours(&weir.with("CAPTURE_RECORD_IP", "false").started(), &items);
    let seen = rows.iter().map(|row| json!([row["event"], properties(row), row["warnings"]]));
    let expected = [
        json!(["a \u{fffd}", {"\u{fffd}": "tap \u{fffd}", "ok": "🦀"}, ["lone_surrogate"]]),
        json!(["b", {"a": null, "b": [null, null], "c": "NaN"}, ["non_finite_number"]]),
        json!(["c\u{fffd}", {"city": "K\u{fffd}ln"}, ["invalid_utf8"]]),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

fn numbers_keep_their_digits(weir: Weir) {
    let long = [r#"{"n":99999999999999999999999}"#, r#"{"n":-9223372036854775809}"#];
    assert_intact(weir, &[long[0], long[1], r#"{"n":1e400}"#, r#"{"a":1.0,"b":-0,"c":1E+2}"#]);
}

fn clashing_keys_and_odd_spacing_stay_as_they_came(weir: Weir) {
    let spaced = "{ \"z\" : null,\n\t\"\" : { } , \"a\":\"\\/\" }";
    assert_intact(weir, &[r#"{"k":1,"k":2}"#, r#"{"p.q":1,"p":{"q":2}}"#, spaced, "{}"]);
}

fn wrong_types_are_quarantined_with_a_reason_that_names_the_field(weir: Weir) {
    let cases = [
        ("invalid_event_name", "`event`", r#"{"event":["e"],"distinct_id":"u"}"#),
        (
            "invalid_properties",
            "`properties` is a string",
            r#"{"event":"e","distinct_id":"u","properties":"x"}"#,
        ),
        (
            "invalid_properties",
            "`properties` is an array",
            r#"{"event":"e","distinct_id":"u","properties":[1]}"#,
        ),
        ("missing_distinct_id", "`distinct_id`", r#"{"event":"e","distinct_id":" "}"#),
        ("missing_event_name", "`event`", r#"{"distinct_id":"u"}"#),
        ("not_an_object", "a number", "7"),
    ];
    let weir = weir.started();
    assert_eq!(among_neighbours(&weir, &cases.map(|case| case.2)), [] as [Value; 0]);
    let rows = weir.sql("SELECT * FROM quarantine ORDER BY reason, detail");
    assert_eq!(rows.len(), cases.len());
    for (row, (reason, field, original)) in rows.iter().zip(cases) {
        assert_eq!((text(&row["reason"]), text(&row["original"])), (reason, original));
        assert!(text(&row["detail"]).contains(field), "{row}");
    }
}

fn distinct_ids_are_never_rounded_or_cut(weir: Weir) {
    let long = |last| format!("{}{last}", "x".repeat(200));
    let ids = ["12345678901234567890123".to_owned(), long('a'), long('b')];
    let sent = [ids[0].clone(), format!("{:?}", ids[1]), format!("{:?}", ids[2])];
    let items = sent.map(|id| format!(r#"{{"event":"e","distinct_id":{id}}}"#));
    let rows = among_neighbours(&weir.started(), &items);
    assert_eq!(column(&rows, "distinct_id"), ids);
    assert_ne!(rows[1]["person_id"], rows[2]["person_id"]);
}

fn an_event_id_is_the_same_in_any_spelling(weir: Weir) {
    let (weir, uuid) = (weir.started(), "0190aaaa-bbbb-7ccc-8ddd-eeeeffff0001");
    let item = |name, id: &str| event(name, &format!(r#","uuid":"{id}""#));
    let items = [
        item("a", "order-77"),
        item("a", "order-77"),
        item("b", uuid),
        item("b", &uuid.to_uppercase()),
        item("b", &uuid.replace('-', "")),
        item("c", uuid),
        item("d", ""),
        item("d", ""),
    ];
    let rows = among_neighbours(&weir, &items);
    assert_eq!(column(&rows, "event"), ["a", "b", "c", "d", "d"]);
    assert_eq!(column(&rows[1..3], "uuid"), [uuid, uuid]);
    assert_eq!(properties(&rows[0])["$event_id"], "order-77");
    assert_eq!(weir.accounts()[1], 3);
}

fn the_first_copy_wins_although_the_clock_correction_differs(weir: Weir) {
    let weir = weir.started();
    for sent_at in ["2026-01-01T00:00:00Z", "2026-01-03T00:00:00Z"] {
        let more = r#","uuid":"1","timestamp":"2026-01-01T00:00:00Z""#;
        assert_eq!(
            weir.post(&format!("/e/?sent_at={sent_at}"), batch(&[event("e", more)])).status,
            200
        );
        weir.accounts();
    }
    assert_eq!(weir.accounts(), [1, 1, 0, 0]);
    let row = &weir.events()[0];
    assert_eq!(row["timestamp"], row["received_at"]);
}

fn every_time_is_stored_with_its_claim_and_breaks_no_query(weir: Weir) {
    let cases = [
        (r#""2024-03-01T10:20:30""#, "2024-03-01T10:20:30Z", None),
        (r#""2024-03-01""#, "2024-03-01T00:00:00Z", None),
        ("1709288430", "2024-03-01T10:20:30Z", None),
        (r#""1709288430123""#, "2024-03-01T10:20:30.123Z", None),
        (r#""0001-01-01T00:00:00Z""#, "0001-01-01T00:00:00Z", Some("timestamp_out_of_range")),
        (r#""9999-12-31T23:59:59Z""#, "9999-12-31T23:59:59Z", Some("future_timestamp")),
    ];
    let weir = weir.started();
    let items = (0..)
        .zip(cases)
        .map(|(index, case)| event(&format!("{index}"), &format!(r#","timestamp":{}"#, case.0)));
    let rows = among_neighbours(&weir, &Vec::from_iter(items));
    assert_eq!(rows.len(), cases.len());
    for (row, (_, claimed, warning)) in rows.iter().zip(cases) {
        assert_eq!(Some(time(&row["client_timestamp"])), Timestamp::parse(claimed));
        assert_eq!(row["warnings"], json!(warning.as_slice()));
        assert_eq!(time(&row["timestamp"]) == time(&row["client_timestamp"]), warning.is_none());
    }
    assert_eq!(weir.sql("SELECT DISTINCT date_trunc('month', timestamp) FROM events").len(), 3);

    weir.send(&[event("!", r#","timestamp":"last week""#)]);
    let row = &weir.events()[0];
    assert_eq!(
        json!([row["warnings"], properties(row)["$sent_timestamp"]]),
        json!([["unreadable_timestamp"], "last week"])
    );
}

fn events_of_150_months_make_few_files(weir: Weir) {
    let weir = weir.started();
    let month =
        |index: u32| format!(r#","timestamp":"{}-{:02}-01""#, 2010 + index / 12, 1 + index % 12);
    weir.send(&Vec::from_iter((0..150).map(|index| event("e", &month(index)))));
    assert_eq!(weir.events().len(), 150);
    assert!(weir.event_files() <= 2);
}

fn compression_goes_by_the_bytes(weir: Weir) {
    let (weir, plain) = (weir.started(), batch(&[event("e", "")]));
    let (zipped, lz64) =
        (gzip(&plain), lz_str::compress_to_base64(str::from_utf8(&plain).unwrap()));
    let answers = [
        weir.post("/e/", &zipped),
        weir.request("POST", "/e/?compression=gzip-js", &[("content-encoding", "gzip")], &plain),
        weir.post("/e/", format!("data={}", STANDARD.encode(&plain))),
        weir.post("/e/?compression=lz64", format!("data={lz64}")),
        weir.post("/e/", zstd::encode_all(&*plain, 1).unwrap()),
        weir.request("GET", &format!("/e/?data={}", STANDARD.encode(&plain)), &[], ""),
    ];
    assert_eq!(answers.map(|answer| answer.status), [200; 6]);
    assert_eq!(weir.post("/e/", &zipped[..zipped.len() - 4]).status, 400);
    assert_eq!(weir.post("/e/", &plain[..plain.len() - 1]).status, 400);
    assert_eq!([weir.refused("undecodable"), weir.refused("malformed")], [1, 1]);
    assert_eq!(weir.events().len(), 6);
}

fn an_event_too_large_or_too_deep_is_quarantined_whole(weir: Weir) {
    let with_value =
        |name, value: String| event(name, &format!(r#","properties":{{"v":{value}}}"#));
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let mut rng = fastrand::Rng::with_seed(0);
    let mut noise = |len| format!("{:?}", String::from_iter((0..len).map(|_| rng.alphanumeric())));
    let items = [
        with_value("too large", noise(15 << 20)),
        with_value("too deep", nested(99)),
        with_value("far too deep", nested(200_000)),
        with_value("deep", nested(98)),
        with_value("large", noise(1_048_000)),
    ];
    let weir = weir.started();
    assert_eq!(column(&among_neighbours(&weir, &items), "event"), ["deep", "large"]);
    let rows =
        weir.sql("SELECT reason, original FROM quarantine ORDER BY reason, length(original)");
    assert_eq!(
        column(&rows, "reason"),
        ["event_too_large", "nesting_too_deep", "nesting_too_deep"]
    );
    assert!(column(&rows, "original") == items[..3]);
}

fn no_mutation_of_a_request_is_lost_or_breaks_the_server(weir: Weir) {
    let posthog = r#"{"event":"e","distinct_id":"$posthog_cookieless","uuid":"x","offset":5,"$set":{"a":1},
        "options":{"cookieless_mode":true},"properties":{"$set":{"b":[2]},"$timezone":"UTC","$host":"a.b"}}"#;
    let segment = r#"{"writeKey":"test_key","sentAt":"2026-01-01","context":{"page":{"url":"u"}},"batch":[
        {"type":"group","groupId":1,"userId":"u","traits":{},"context":{"campaign":{"name":"n"},"groupId":2}}]}"#;
    let splinters = ["null", "[]", "{}", "\"", "\\ud83e", "NaN", "-1e999", "\u{0}", ",", "é", "7"];
    let (weir, mut rng) = (weir.started(), fastrand::Rng::with_seed(7));
    let mut acknowledged = 0;
    for round in 0..400 {
        let (path, mut body) = match round % 2 {
            0 => ("/e/", batch(&[posthog])),
            _ => ("/v1/batch", segment.into()),
        };
        let at = rng.usize(35..body.len() - 6);
        body.splice(at..at + rng.usize(..4), rng.choice(splinters).unwrap().bytes());
        let status = weir.post(path, &body).status;
        assert!([200, 400].contains(&status), "{status} for {}", String::from_utf8_lossy(&body));
        acknowledged += i64::from(status == 200);
    }
    for row in weir.events() {
        serde_json::from_str::<serde::de::IgnoredAny>(text(&row["properties"])).unwrap();
    }
    assert!(acknowledged > 40 && weir.accounts().iter().sum::<i64>() >= acknowledged);
}

crate::in_every_mode!(
    what_no_store_can_hold_is_repaired_with_a_warning,
    every_time_is_stored_with_its_claim_and_breaks_no_query,
    no_mutation_of_a_request_is_lost_or_breaks_the_server,
    an_unknown_key_gets_401_on_every_route_and_is_counted,
    a_key_as_pasted_is_accepted,
    nul_is_stored_wherever_it_is,
    numbers_keep_their_digits,
    clashing_keys_and_odd_spacing_stay_as_they_came,
    wrong_types_are_quarantined_with_a_reason_that_names_the_field,
    distinct_ids_are_never_rounded_or_cut,
    an_event_id_is_the_same_in_any_spelling,
    the_first_copy_wins_although_the_clock_correction_differs,
    events_of_150_months_make_few_files,
    compression_goes_by_the_bytes,
    an_event_too_large_or_too_deep_is_quarantined_whole,
);
