use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::http::StatusCode;

use super::*;
use crate::health::go_betweens::serve;
use crate::upstream::{beside, settled};

#[test]
fn an_absent_bucket_delays_no_capture_until_the_log_is_full_and_nothing_is_lost() {
    let site = Site::new();
    let mut weir = (site.server().with("BUCKET_LAG_AFTER", "1s"))
        .with("LOG_MAX_SIZE", "256KiB")
        .with("LOG_RETENTION", "1ms")
        .started();
    weir.send(&numbered(0..10));
    wait_until_replicated(&weir);
    site.proxy.set_down(true);
    weir.send(&numbered(10..30));
    weir.wait_for_problem("Only this machine has 20 events");
    assert!(weir.cli(&["status"]).contains("Only on this machine: 20 acknowledged events"));
    assert_eq!(weir.metric("weir_bucket_unreplicated_events"), 20.0);

    weir.stop(Signal::KILL);
    weir.launch();
    let mut sent = 30;
    let refusal = until("the log is full", || {
        let answer = weir.post("/batch/", batch(&numbered(sent..sent + 200)));
        sent += if answer.status == 200 { 200 } else { 0 };
        (answer.status != 200).then_some(answer)
    });
    assert_eq!((refusal.status, weir.accounts()[0]), (503, sent.into()));
    weir.wait_for_problem("not yet stored, audited and in the bucket");

    site.proxy.set_down(false);
    wait_until_replicated(&weir);
    until("it accepts again", || {
        (weir.post("/batch/", batch(&numbered(0..1))).status == 200).then_some(())
    });
    weir.stop(Signal::KILL);
    let mut successor = site.server();
    successor.launch_with(&["--take-over"]);
    assert_eq!(successor.accounts()[0], i64::from(sent));
}

#[test]
fn with_ack_there_is_no_200_without_the_bucket_and_a_lost_reply_is_no_takeover() {
    let site = Site::new();
    let weir = site.server().with("BUCKET_ACK", "true").started();
    wait_for_checkpoint(&weir);
    std::thread::scope(|scope| {
        let mut sender = None;
        site.proxy.withhold_reply_to("/manifests/", || {
            sender = Some(scope.spawn(|| weir.send(&numbered(0..1))))
        });
        site.proxy.cut();
    });
    site.proxy.set_down(true);
    let answer = weir.post("/batch/", batch(&numbered(1..2)));
    assert_eq!(answer.status, 503);
    weir.wait_for_problem("bucket.ack waits for the bucket");
    for change in [&["project", "add-key", "later"][..], &["view", "create", "one", "SELECT 1"]] {
        weir.assert_fails(change, "only this machine has it so far");
    }
    until("it is not ready", || (weir.admin("/readyz").status == 503).then_some(()));
    site.proxy.set_down(false);
    until("it accepts again", || {
        (weir.post("/batch/", batch(&numbered(1..2))).status == 200).then_some(())
    });
    assert_eq!(weir.events().len(), 2);
}

#[test]
fn with_ack_an_event_whose_segment_is_deleted_before_its_upload_gets_no_200() {
    let site = Site::new();
    let weir = site.server().with("BUCKET_ACK", "true").started();
    wait_for_checkpoint(&weir);
    let post = |n| weir.post("/batch/", batch(&numbered(n..n + 1))).status;
    std::thread::scope(|scope| {
        site.proxy.withhold_reply_to(r#""log/events":{"state""#, || drop(scope.spawn(|| post(0))));
        let second = scope.spawn(|| post(1));
        until("it is in the log", || {
            (weir.status()["bucket"]["unreplicated_events"] == 2).then_some(())
        });
        weir.files("log/events", "", ".log").iter().for_each(|it| fs::remove_file(it).unwrap());
        site.proxy.release();
        assert_eq!(second.join().unwrap(), 503);
    });
    weir.wait_for_problem("is missing or cut short");
    until("it accepts again", || (post(2) == 200).then_some(()));
}

#[test]
fn an_absent_bucket_stops_no_forwarding_and_a_successor_forwards_the_backlog() {
    let site = Site::new();
    let mut weir = site.server().with("FORWARD_MAX_BACKLOG", "64KiB").started();
    let (upstream, mut random) = (beside(&weir, "posthog"), fastrand::Rng::with_seed(1));
    wait_until_replicated(&weir);
    site.proxy.set_down(true);
    for sent in 1..=12 {
        let noise = String::from_iter((0..10_000).map(|_| random.alphanumeric()));
        weir.send(&[call("seen", "u", json!({"noise": noise}))]);
        assert_eq!(settled(&weir), json!({"queued": sent, "delivered": sent}));
    }
    upstream.status.store(503, SeqCst);
    weir.send(&numbered(0..5));
    site.proxy.set_down(false);
    wait_until_replicated(&weir);
    weir.stop(Signal::KILL);

    upstream.status.store(0, SeqCst);
    let mut successor = site.server();
    successor.launch_with(&["--take-over"]);
    assert_eq!(settled(&successor), json!({"queued": 17, "delivered": 17}));
    assert_eq!(upstream.events("/batch/").len(), 17);
}

#[track_caller]
fn assert_refused(weir: &Weir, cause: &str) {
    let output = weir.serve().output().unwrap();
    assert!(!String::from_utf8_lossy(&output.stderr).contains("zq-secret"));
    assert_failed(output, cause);
}

#[test]
fn a_bucket_that_cannot_be_used_is_refused_at_the_start_with_its_cause() {
    let site = Site::new();
    let mut weir = site.server();
    weir.settings.insert("AWS_SECRET_ACCESS_KEY".into(), "zq-secret".into());
    assert_refused(&weir, "the credentials are wrong");

    // What S3 answers in another region, and a store that takes every put.
    let region = "<Error><Code>AuthorizationHeaderMalformed</Code><Message>the region 'us-east-1' is wrong; \
                  expecting 'eu-west-1'</Message><CanonicalRequest>zq-secret</CanonicalRequest></Error>";
    let careless = [("etag", "1"), ("last-modified", "Fri, 01 Jan 2027 00:00:00 GMT")];
    for (routes, cause) in [
        (
            Router::new().fallback((StatusCode::BAD_REQUEST, region)),
            "in another region than AWS_REGION says",
        ),
        (
            Router::new().fallback((
                careless,
                "<DeleteResult><Deleted><Key>a</Key></Deleted></DeleteResult>",
            )),
            "ignores conditional puts",
        ),
    ] {
        let ((port, _runtime), mut weir) = (serve(routes), site.server());
        weir.settings.insert("AWS_ENDPOINT_URL".into(), format!("http://127.0.0.1:{port}"));
        assert_refused(&weir, cause);
    }

    let owner = site.server().started();
    wait_for_checkpoint(&owner);
    let mut other = site.server().with("BUCKET_URL", "").started();
    other.stop_gently();
    other.set("BUCKET_URL", &site.url());
    assert_refused(&other, "belongs to another installation of Weir");
    other.set("BUCKET_URL", &format!("{}-own", site.url()));
    other.launch();
    other.stop_gently();
    other.set("BUCKET_URL", &site.url());
    assert_refused(&other, "belongs to another installation of Weir");
    other.set("BUCKET_URL", &format!("{}-typo", site.url()));
    assert_refused(&other, "is empty, but");
    assert_refused(&Weir::new().with("BUCKET_ACK", "true"), "need --bucket");
    owner.send(&numbered(0..1));
    wait_until_replicated(&owner);
}

#[test]
fn a_document_that_is_damaged_at_a_start_stays_in_the_bucket() {
    let shelf = Shelf::new();
    let mut first = shelf.server().started();
    let table = format!("delta+file://{}", first.path("table"));
    first.cli(&["destination", "add", "lake", &table]);
    wait_until_replicated(&first);
    first.stop(Signal::TERM);
    let record = fs::read_dir(first.data("destinations")).unwrap().next().unwrap().unwrap().path();
    fs::write(record, "{").unwrap();
    first.launch();
    first.send(&numbered(0..3));
    wait_until_replicated(&first);
    first.stop(Signal::TERM);

    let second = shelf.server().with("KEY", "").started();
    assert!(second.cli(&["destination", "list"]).contains("lake"));
}
