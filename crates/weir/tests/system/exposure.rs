//! Facing the internet: quotas, the block list, public keys, shares of the log, and TLS.

use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use serde_json::json;

use crate::harness::*;
use crate::persons::call;

crate::in_every_mode!(the_block_list_changes_at_run_time_and_outlasts_a_restart);

fn post_from(weir: &Weir, address: &str, key: &str, items: &[String]) -> Answer {
    let body = format!(r#"{{"api_key":"{key}","batch":[{}]}}"#, items.join(","));
    weir.request("POST", "/batch/", &[("x-forwarded-for", address)], body)
}

#[test]
fn a_sender_that_rotates_ids_and_addresses_is_held_to_its_quota_and_another_key_is_not() {
    const RATE: f64 = 100_000.0;
    let weir = Weir::new()
        .with("CAPTURE_TRUSTED_PROXIES", "127.0.0.1")
        .with("QUOTA_BURST", "1s")
        .started();
    weir.cli(&["project", "add-key", "web", "--key", "web_key", "--public"]);
    weir.cli(&["project", "set-key", "web", "--quota", "100KB", "--address-quota", "20KB/s"]);
    assert!(
        weir.cli(&["project", "list", "--format", "csv"]).contains(",true,97.7 KiB/s,19.5 KiB/s")
    );
    let junk = |n: u32| {
        Vec::from_iter(
            (0..10).map(|at| call("junk", &format!("{n}-{at}"), json!({"a": "a".repeat(1_000)}))),
        )
    };
    let (started, mut calm) = (Instant::now(), 0);
    for n in
        (0..).take_while(|_| weir.refused("key_quota") < 30 || weir.refused("address_quota") < 30)
    {
        for address in ["192.0.2.1".into(), format!("2001:db8:{n:x}::1")] {
            let answer = post_from(&weir, &address, "web_key", &junk(n));
            assert!(
                answer.status == 200
                    || answer.status == 429 && answer.headers.contains_key("retry-after")
            );
        }
        assert_eq!(post_from(&weir, "192.0.2.1", KEY, &junk(n)).status, 200);
        calm += 10;
    }
    let seconds = started.elapsed().as_secs_f64();
    weir.accounts();
    let bytes = |condition: &str| {
        weir.values(&format!(
            "SELECT sum(length(properties)) FROM events WHERE key_name = 'web' {condition}"
        ))[0][0]
            .as_f64()
            .unwrap()
    };
    let allowed = |rate: f64| rate * (seconds + 1.0) + 12_000.0;
    assert!((RATE / 2.0..=allowed(RATE)).contains(&bytes("")));
    assert!(bytes("AND properties LIKE '%192.0.2.1%'") <= allowed(RATE / 5.0));
    assert_eq!(
        weir.values("SELECT count(*) FROM events WHERE key_name = 'default'"),
        json!([[calm]])
    );
    assert!(weir.cli(&["status"]).contains("192.0.2.1/32 is over its quota"));
    weir.wait_for_problem("the key `web` of `default` is over its quota");

    weir.cli(&["project", "set-key", "web", "--quota", "1B"]);
    let from_a_page = || {
        weir.request(
            "POST",
            "/e/",
            &[("origin", "https://example.com")],
            event("seen", r#","token":"web_key""#),
        )
        .status
    };
    assert_eq!([from_a_page(), from_a_page()], [200, 503]);
    weir.cli(&["project", "set-key", "web", "--default-quotas"]);
    assert_eq!(from_a_page(), 200);
}

fn the_block_list_changes_at_run_time_and_outlasts_a_restart(weir: Weir) {
    let mut weir = weir.with("CAPTURE_TRUSTED_PROXIES", "127.0.0.1").started();
    let statuses = |weir: &Weir| {
        ["192.0.2.9", "2001:db8::1", "198.51.100.1"]
            .map(|it| post_from(weir, it, KEY, &[event("seen", "")]).status)
    };
    weir.cli(&["block", "add", "192.0.2.7/24", "2001:db8::1"]);
    assert_eq!(statuses(&weir), [403, 403, 200]);
    weir.restart();
    weir.assert_fails(&["block", "remove", "192.0.2.9"], "is not on the block list");
    weir.cli(&["block", "remove", "2001:db8::1"]);
    assert_eq!(
        (statuses(&weir), &*weir.cli(&["block", "list"])),
        ([403, 200, 200], "192.0.2.0/24\n")
    );
    assert_eq!((weir.accounts(), weir.refused("blocked")), ([3, 0, 0, 0], 3));
}

#[test]
fn a_public_key_neither_migrates_history_nor_forces_a_merge() {
    let weir = Weir::start();
    weir.cli(&["project", "set-key", KEY, "--public"]);
    let history = format!(
        r#"{{"api_key":"{KEY}","historical_migration":true,"batch":[{}]}}"#,
        event("old", "")
    );
    assert_eq!(
        ["/batch/", "/i/v1/analytics/events"].map(|it| weir.post(it, &history).status),
        [403; 2]
    );
    weir.send(&[call("$merge_dangerously", "a", json!({"alias": "b"})), event("seen", "")]);
    weir.post("/v1/track", json!({"writeKey": KEY, "userId": "a", "event": "$merge_dangerously", "properties": {"alias": "b"}}).to_string());
    assert_eq!((weir.accounts(), weir.refused("public_key")), ([1, 0, 2, 0], 2));
    assert!(weir.cli(&["quarantine", "list"]).contains("forced_merge_denied"));
    assert!(weir.cli(&["quarantine", "replay", "--all"]).contains("Replayed 0 items; 2 stay"));
    weir.cli(&["project", "set-key", "default", "--private"]);
    assert_eq!(weir.post("/batch/", &history).status, 200);
}

#[test]
fn a_lane_that_is_stuck_fills_only_its_share_of_the_log() {
    let weir = Weir::new()
        .with("LOG_MAX_SIZE", "2MiB")
        .with("BATCH_OVERFLOW_MAX_WAIT", "1h")
        .with("ALERTS_QUEUE_AFTER", "1s")
        .started();
    weir.cli(&["overflow", "force", "bot"]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut junk = || {
        batch(&[call(
            "junk",
            "bot",
            json!({"noise": String::from_iter((0..50_000).map(|_| random.alphanumeric()))}),
        )])
    };
    assert_eq!((0..30).filter(|_| weir.post("/batch/", junk()).status == 200).count(), 11);
    assert_eq!(
        (weir.refused("lane_full"), weir.request("GET", "/readyz", &[], "").status),
        (19, 200)
    );
    weir.send(&[event("seen", "")]);
    weir.wait_for_rows("SELECT event FROM events", json!([["seen"]]));
    weir.wait_for_problem("The queue `log/overflow` is at 100%");
}

/// Writes `cert.pem` and `key.pem`, and returns the former.
pub fn certify(weir: &Weir) -> Vec<u8> {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem -out cert.pem \
                     -subj /CN=localhost -addext subjectAltName=DNS:localhost";
    assert!(
        Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(&weir.home)
            .output()
            .unwrap()
            .status
            .success()
    );
    std::fs::read(weir.path("cert.pem")).unwrap()
}

pub fn trusting(certificate: &[u8]) -> native_tls::TlsConnector {
    let certificate = native_tls::Certificate::from_pem(certificate).unwrap();
    native_tls::TlsConnector::builder().add_root_certificate(certificate).build().unwrap()
}

#[test]
fn tls_takes_a_renewed_certificate_without_a_restart_and_keeps_the_old_over_a_broken_one() {
    let weir = Weir::new().with("TLS_CERTIFICATE", "cert.pem").with("TLS_KEY", "key.pem");
    assert_failed(weir.serve().output().unwrap(), "tls.certificate: cert.pem");
    let (first, weir) = (certify(&weir), weir.started());
    let address = weir.url.strip_prefix("https://").unwrap();
    let send = |certificate: &[u8]| {
        let mut stream = trusting(certificate)
            .connect("localhost", TcpStream::connect(address).unwrap())
            .ok()?;
        let body = event("seen", &format!(r#","token":"{KEY}""#));
        let request = format!(
            "POST /e HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 200").then_some(())
    };
    assert!(
        send(&first).is_some() && request("GET", &format!("http://{address}/"), &[], b"").is_err()
    );
    until("plain HTTP is counted", || (weir.refused("tls_failed") == 1).then_some(()));
    let second = certify(&weir);
    until("it has the new one", || send(&second));
    weir.write("key.pem", "cut");
    weir.wait_for_problem("tls.key: key.pem");
    assert!(send(&second).is_some());
    assert_eq!(weir.accounts(), [3, 0, 0, 0]);
}

/// Opening a named pipe waits for a writer, as a read of a dead network disk would.
#[test]
fn a_job_that_hangs_shows_in_health_and_is_restarted() {
    let weir = Weir::new().with("TLS_CERTIFICATE", "cert.pem").with("TLS_KEY", "key.pem");
    let (certificate, weir) = (certify(&weir), weir.started());
    assert!(
        std::process::Command::new("mkfifo").arg(weir.path("pipe")).status().unwrap().success()
    );
    std::fs::hard_link(weir.path("pipe"), weir.path("writer")).unwrap();
    std::fs::rename(weir.path("pipe"), weir.path("cert.pem")).unwrap();
    weir.wait_for_problem("The job `renewing the TLS certificate` is restarted, because it hangs");
    assert_eq!(weir.status()["health"], "degraded");

    weir.write("whole", &certificate);
    std::fs::rename(weir.path("whole"), weir.path("cert.pem")).unwrap();
    weir.write("writer", &certificate);
    let restarts = r#"weir_job_restarts_total{name="renewing the TLS certificate"}"#;
    until("it is restarted", || weir.try_metric(restarts).filter(|it| *it == 1.0));
}

#[test]
fn commands_trust_the_authorities_that_the_system_trusts() {
    let weir = Weir::new().with("TLS_CERTIFICATE", "cert.pem").with("TLS_KEY", "key.pem");
    certify(&weir);
    // Only capture has TLS of its own, so its "not found" shows that the call got through.
    let weir = weir.started();
    let mut status =
        weir.command(&["status", "--url", &weir.url.replace("127.0.0.1", "localhost")]);
    status.env("WEIR_ADMIN_TOKEN", "token");
    assert_failed(status.output().unwrap(), "certificate verify failed");
    assert_failed(status.env("SSL_CERT_FILE", "cert.pem").output().unwrap(), "has no GET");
}

#[test]
fn while_it_stops_it_asks_senders_to_wait() {
    let weir = Weir::start();
    // A request under way, which holds the stop up.
    let mut slow = TcpStream::connect(&weir.url["http://".len()..]).unwrap();
    std::io::Write::write_all(
        &mut slow,
        b"POST /e HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{",
    )
    .unwrap();
    until("it is being read", || (weir.metric("weir_capture_body_bytes") > 0.0).then_some(()));
    rustix::process::kill_process(weir.pid(), rustix::process::Signal::TERM).unwrap();
    let url = format!("{}/batch/", weir.url);
    let answer = until("it refuses", || {
        request("POST", &url, &[], &batch(&[event("seen", "")])).ok().filter(|it| it.status != 200)
    });
    assert!(
        answer.status == 503
            && answer.headers["retry-after"] == "3"
            && answer.json()["error"] == "stopping"
    );
}
