//! The guards on what one client can take.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::harness::*;

fn connect(weir: &Weir, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(weir.url.trim_start_matches("http://")).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn all_of(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_body_past_its_limit_gets_413_however_it_is_sent() {
    let weir = Weir::start();
    let promised = connect(&weir, "POST /e/ HTTP/1.1\r\ncontent-length: 9999999999\r\n\r\n");
    assert!(all_of(promised).contains("capture.max_body"));
    let chunk = format!("100000\r\n{}\r\n", "x".repeat(1 << 20));
    let chunked =
        format!("POST /e/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{}", chunk.repeat(21));
    assert!(all_of(connect(&weir, &chunked)).starts_with("HTTP/1.1 413"));
    assert_eq!(weir.post("/e/", vec![b' '; 25 << 20]).status, 413);

    // A gigabyte, as so many gzip members.
    let bomb = weir.post("/e/", gzip(&[b' '; 1 << 20]).repeat(1_024));
    assert!(bomb.status == 413 && bomb.text.contains("capture.max_inflated"), "{}", bomb.text);
    assert_eq!(weir.post("/e/", batch(&["7"; 100_001])).status, 413);
    let (context, calls) = ("x".repeat(10_000), ["{}"; 10_000].join(","));
    let copied =
        format!(r#"{{"writeKey":"{KEY}","context":{{"a":"{context}"}},"batch":[{calls}]}}"#);
    assert_eq!(weir.post("/v1/batch", copied).status, 413);
    let long_url = format!("GET /e?data={} HTTP/1.1\r\n\r\n", "x".repeat(70_000));
    assert!(all_of(connect(&weir, &long_url)).starts_with("HTTP/1.1 414"));
    // The last is counted only when its connection has ended.
    until("it is counted", || (weir.refused("too_large") >= 7).then_some(()));
    assert_eq!((weir.refused("too_large"), weir.accounts()), (7, [0; 4]));
}

#[test]
fn a_client_that_stalls_loses_its_connection() {
    let weir = Weir::new()
        .with("CAPTURE_BODY_TIMEOUT", "200ms")
        .with("CAPTURE_IDLE_TIMEOUT", "2s")
        .started();
    let (silent, in_headers) = (connect(&weir, ""), connect(&weir, "POST /e/ HTTP/1.1\r\nhost"));
    let in_body = connect(&weir, "POST /e/ HTTP/1.1\r\ncontent-length: 100\r\n\r\n{");
    assert!(all_of(in_body).starts_with("HTTP/1.1 408"));
    assert_eq!([all_of(silent), all_of(in_headers)], ["", ""]);
    assert_eq!(weir.refused("slow_body"), 1);
}

#[test]
fn a_connection_past_the_limit_gets_503_and_status_says_so() {
    let weir = Weir::new().with("CAPTURE_MAX_CONNECTIONS", "2").started();
    let held = [connect(&weir, ""), connect(&weir, "")];
    let answer =
        until("a refusal", || request("POST", &format!("{}/e/", weir.url), &[], b"{}").ok());
    assert!(answer.status == 503 && answer.headers.contains_key("retry-after"));
    assert_eq!(weir.status()["health"], "degraded");
    drop(held);
    until("there is space", || {
        (weir.post("/e/", batch(&[event("e", "")])).status == 200).then_some(())
    });
}

#[test]
fn a_client_that_does_not_wait_for_its_answer_is_heard() {
    let (weir, body) = (Weir::start(), String::from_utf8(batch(&[event("e", "")])).unwrap());
    for _ in 0..20 {
        drop(connect(
            &weir,
            &format!("POST /e/ HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len()),
        ));
    }
    until("all are stored", || (weir.accounts()[0] == 20).then_some(()));
}

#[test]
fn a_query_that_outgrows_its_memory_spills_up_to_a_limit_and_leaves_no_file() {
    let mut weir = Weir::new().with("QUERY_MAX_MEMORY", "64MiB").started();
    // Some 100 MB, in an order that the numbers do not have.
    let texts = "SELECT lpad((value::int8 * 7919 % 500000)::text, 200, '0') AS text FROM generate_series(1, 500000) AS value";
    let sort = format!(
        "SELECT count(*) FROM (SELECT text, row_number() OVER (ORDER BY text) AS n FROM ({texts}) AS t) AS t \
         WHERE text::int8 = n - 1"
    );
    let group = format!("SELECT count(*) FROM (SELECT text FROM ({texts}) AS t GROUP BY 1) AS t");
    let files = |weir: &Weir| fs::read_dir(weir.data("")).unwrap().count();
    let before = files(&weir);
    for query in [&sort, &group] {
        assert_eq!(weir.sql(query), [json!({"count": 500_000})]);
    }
    assert_eq!(files(&weir), before);
    let averages = "SELECT sum(mean)::int8 FROM (SELECT avg(value) AS mean FROM generate_series(1, 400000) AS value
        GROUP BY value % 200000) AS t";
    assert_eq!(weir.sql(averages), [json!({"sum": 40_000_100_000_i64})]);
    // Groups that come back from a spill have lost the order of their input.
    let ordered = "SELECT count(*) FROM (SELECT k, lag(k) OVER (ORDER BY k) AS before FROM (
            SELECT x, k, max(n) AS n FROM (SELECT x, k, row_number() OVER (ORDER BY k) AS n FROM (
                SELECT lpad(value::text, 100, '0') AS x, value % 3 AS k FROM generate_series(1, 300000) AS value
            ) AS t) AS a GROUP BY x, k) AS b WHERE n > 0) AS c WHERE before IS DISTINCT FROM k";
    assert_eq!(weir.sql(ordered), [json!({"count": 3})]);
    let sorts =
        ["SELECT row_number() OVER (ORDER BY -value) FROM generate_series(1, 9) AS value"; 12];
    assert_eq!(weir.sql(&sorts.join(" UNION ALL ")).len(), 108);
    // A join that compares all pairs must fit, although its inputs may spill.
    let join = |left: &str, right: &str| {
        format!(
            "SELECT count(*) FROM ({left}) AS l(a) LEFT JOIN ({right}) AS r(b) ON a::text < b::text"
        )
    };
    assert_eq!(weir.sql(&join(&sort, "SELECT 6")), [json!({"count": 1})]);
    weir.assert_fails(&["sql", &join(texts, texts)], "query.max_memory");

    weir.set("QUERY_MAX_SPILL", "64MiB");
    weir.restart();
    for query in [&sort, &group] {
        weir.assert_fails(&["sql", query], "over 64.0 MiB (query.max_spill)");
    }
}

#[test]
fn a_query_is_ended_at_its_limits_and_hurts_nothing() {
    let weir = Weir::new().with("QUERY_MAX_MEMORY", "64MiB");
    let mut weir = weir.with("QUERY_MAX_SPILL", "off").started();
    weir.assert_fails(&["sql", "SELECT repeat('x', 500000000)"], "query.max_memory");
    let sort = "SELECT repeat('x', 1000) || value AS v FROM generate_series(1, 1000000) AS value ORDER BY v";
    weir.assert_fails(&["sql", sort], "query.max_memory");
    weir.send(&[event("e", "")]);
    assert_eq!(weir.events().len(), 1);

    weir.set("QUERY_TIMEOUT", "300ms");
    weir.restart();
    weir.assert_fails(
        &["sql", "SELECT sum(value) FROM generate_series(1, 9000000000000) AS value"],
        "query.timeout",
    );
}
