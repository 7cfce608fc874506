//! Choosing what a destination gets, and what `weir destination` refuses.

use super::*;
use crate::services::Services;

crate::in_every_mode!(a_destination_gets_only_its_events_from_its_start_and_no_omitted_property);

fn a_destination_gets_only_its_events_from_its_start_and_no_omitted_property(weir: Weir) {
    let (weir, sinks) = Sinks::start(weir);
    send_in_turn(
        &weir,
        &[
            call("order early", "u0", json!({"plan": "pro"})),
            call("order later", "u1", json!({"plan": "pro"})),
        ],
    );
    let later = time(
        &weir.sql("SELECT received_at FROM events WHERE event = 'order later'")[0]["received_at"],
    )
    .to_string();
    let filter = [
        "--event",
        "order *",
        "--except-event",
        "order test",
        "--where",
        "plan=pro",
        "--except-where",
        "env=dev",
        "--omit",
        "email",
    ];
    sinks.add(&weir, Postgres, &[&filter[..], &["--since", &later]].concat());
    sinks.add(&weir, Webhook, &filter);
    weir.send(&[
        call("order placed", "u2", json!({"plan": "pro", "email": "a@example.com", "$set": {"email": "a@example.com", "seats": 2}})),
        call("order placed", "u3", json!({"plan": "free"})),
        call("order placed", "u4", json!({"plan": "pro", "env": "dev"})),
        call("order test", "u5", json!({"plan": "pro"})),
        call("seen", "u6", json!({"plan": "pro"})),
    ]);
    weir.accounts();
    let ids = |kind| {
        assert_eq!(terms(&settled(&weir, kind), ["filtered", "unexplained"]), [4, 0]);
        let mut rows = sinks.events(kind);
        assert!(
            !rows.concat().concat().contains("email") && rows.concat().concat().contains("seats")
        );
        rows.sort_by(|a, b| a[2].cmp(&b[2]));
        Vec::from_iter(rows.iter().map(|it| &*it[2])).join(" ")
    };
    assert_eq!([ids(Postgres), ids(Webhook)], ["u1 u2", "u2"]);
    assert_eq!(["u1", "u3"].map(|id| traced(&weir, id, Webhook)), ["before_start", "filtered"]);
    let seats = "SELECT properties FROM @persons WHERE 'u2' = ANY(distinct_ids)";
    until("the person follows", || {
        (sinks.query(Postgres, seats) == [[r#"{"seats": 2}"#]]).then_some(())
    });
    weir.assert_clean_audit();

    weir.cli(&["destination", "rewind", "dwh", "--from-start"]);
    weir.cli(&["destination", "rewind", "hook", "--since", &later]);
    assert_eq!([ids(Postgres), ids(Webhook)], ["u0 u1 u2", "u1 u2"]);

    weir.cli(&["destination", "pause", "dwh"]);
    weir.cli(&["destination", "remove", "hook"]);
    weir.send(&[call("order placed", "u7", json!({"plan": "pro"}))]);
    weir.accounts();
    until("it has waited", || {
        (listed(&weir, "dwh")["behind_seconds"].as_u64() >= Some(3)).then_some(())
    });
    assert_eq!([Postgres, Webhook].map(|kind| sinks.events(kind).len()), [3, 2]);
    weir.cli(&["destination", "resume", "dwh"]);
    assert_eq!(ids(Postgres), "u0 u1 u2 u7");
    let all: Value = serde_json::from_str(&weir.cli(&["destination", "list", "--json"])).unwrap();
    assert_eq!(column(all.as_array().unwrap(), "name"), ["dwh"]);
}

#[test]
fn a_mistake_is_named_and_no_password_is_quoted() {
    let (weir, sinks) = Sinks::start(Weir::new());
    sinks.add(&weir, Postgres, &[]);
    for (arguments, message) in [
        (&["x", "mysql://me:hunter2@127.0.0.1/db"][..], "begins with delta+s3://"),
        (&["x", "postgres://me:hunter2/x@127.0.0.1/db"], "must be written %2F"),
        (&["x", "postgres://me:hunter2@127.0.0.1/db?nonsense=1"], "must look like"),
        (&["x", "delta+file://relative/path"], "delta+file:///absolute/path"),
        (&["x", "delta+s3://me:hunter2@weir/x"], "go in the environment"),
        (&["x", "kafka://127.0.0.1:1"], "must name a topic"),
        (&["x", "kafka://127.0.0.1:1/t?acks=0"], "cannot set `acks`"),
        (&["x", "kafka://me@127.0.0.1:1/t"], "both a user"),
        (&["x", "http://127.0.0.1:1", "--secret-env", "UNSET"], "no variable UNSET"),
        (&["x", "http://127.0.0.1:1", "--secret-env", "DWH_PASSWORD"], "a secret is `whsec_`"),
        (&["x", "http://127.0.0.1:1", "--where", "plan"], "plan=internal"),
        (&["x", "http://127.0.0.1:1", "--interval", "1ms"], "between 100 ms"),
        (&["../x", "http://127.0.0.1:1"], "letters, digits"),
        (&["dwh", "http://127.0.0.1:1"], "already"),
        (&["x", &sinks.url(Postgres)], "writes to those tables already"),
    ] {
        let output = weir.run(&[&["destination", "add"], arguments].concat());
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"), "{arguments:?}");
        assert_failed(output, message);
    }
    weir.assert_fails(&["destination", "pause", "x"], "has no destination `x`");

    let token = weir.cli(&["token", "create", "bi"]);
    for command in [&["add", "x", "http://127.0.0.1:1"][..], &["list"], &["remove", "dwh"]] {
        let mut command =
            weir.command(&[&["destination"], command, &["--url", &weir.admin_url]].concat());
        assert_failed(
            command.env("WEIR_ADMIN_TOKEN", token.trim()).output().unwrap(),
            "admin token",
        );
    }
    let wrong =
        sinks.url(Postgres).replace("weir@", "weir:hunter2@").replace("schema=", "schema=x");
    weir.cli(&["destination", "add", "wrong", &wrong]);
    weir.assert_fails(&["destination", "test", "wrong"], "password authentication failed");
    until("it fails", || listed(&weir, "wrong")["fault"].as_str().map(drop));
    assert!(
        !(weir.output("stderr") + &weir.cli(&["destination", "list", "--json"]))
            .contains("hunter2")
    );
}

#[test]
fn a_webhook_gets_the_pause_that_it_asks_for_and_one_that_refuses_everything_blames_no_event() {
    let (weir, sinks) = Sinks::start(Weir::new());
    sinks.add(&weir, Webhook, &[]);
    sinks.webhook.lock().throttles = 2;
    weir.send(&numbered("seen", "u1", 0..1));
    sinks.assert_has(&weir, Webhook, ALL);
    let times = std::mem::take(&mut sinks.webhook.lock().requests_at);
    assert!(
        times.len() == 3 && times.windows(2).all(|it| (it[1] - it[0]).as_secs() >= 2),
        "{times:?}"
    );

    sinks.webhook.lock().refuses = Some("type");
    weir.send(&numbered("seen", "u1", 1..40));
    until("it fails", || listed(&weir, "hook")["fault"].as_str().map(drop));
    sinks.webhook.lock().refuses = None;
    sinks.assert_has(&weir, Webhook, ALL);
}

#[test]
fn a_batch_with_nothing_for_a_webhook_that_is_down_does_not_end_its_failure() {
    let (weir, sinks) = Sinks::start(Weir::new());
    sinks.add(&weir, Webhook, &["--event", "seen"]);
    sinks.proxies[Webhook as usize].set_down(true);
    // Failures shrink the batches, until the first event is one by itself.
    weir.send(&[numbered("other", "u1", 0..1), numbered("seen", "u1", 0..1)].concat());
    until("it has passed the first", || {
        (listed(&weir, "hook")["accounting"]["filtered"] == 1).then_some(())
    });
    wait_for_alert(&weir, "destination_failing default/hook");
    assert!(!weir.output("stderr").contains("works again"));

    sinks.proxies[Webhook as usize].set_down(false);
    sinks.assert_has(&weir, Webhook, "SELECT * FROM events WHERE event = 'seen'");
    assert!(weir.output("stderr").contains("works again"));
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn kafka_and_postgres_may_ask_for_tls_and_a_password() {
    let (services, mut weir) = (Services::own("1"), Weir::new());
    let (secure, sinks) = (services.secure(), Sinks::on(&services));
    weir.write("kafka", &secure["KAFKA_PASSWORD"]);
    sinks.equip(&mut weir);
    weir.launch();
    let (user, brokers, ca) = (&secure["KAFKA_USER"], &secure["KAFKA_BROKERS"], &secure["CA_FILE"]);
    let kafka = format!(
        "kafka://{user}@{brokers}/weir.out?sasl.mechanism=SCRAM-SHA-256&ssl.ca.location={ca}"
    );
    weir.cli(&["destination", "add", "bus", &kafka, "--secret-file", "kafka"]);
    let postgres = format!("{}?sslmode=verify-full", services.postgres_url);
    weir.cli(&["destination", "add", "dwh", &format!("{postgres}&sslrootcert={ca}")]);
    weir.cli(&["destination", "add", "untrusted", &postgres]);
    weir.assert_fails(&["destination", "test", "untrusted"], "certificate verify failed");
    weir.send(&numbered("seen", "u1", 0..3));
    sinks.assert_has(&weir, Kafka, ALL);
    sinks.assert_has(&weir, Postgres, ALL);
}
