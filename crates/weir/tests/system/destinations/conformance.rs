use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};

use super::*;
use crate::services::wait_for;

crate::in_every_mode!(
    each_gets_history_and_new_events_as_sql_shows_them,
    erasures_deletions_merges_and_splits_follow,
    one_that_is_down_delays_no_other_and_blames_no_event,
    a_rejected_event_is_kept_with_its_reason_and_can_be_sent_again,
);

fn each_gets_history_and_new_events_as_sql_shows_them(weir: Weir) {
    let (mut weir, sinks) = Sinks::start(weir);
    let odd = r#"{"event":"it's \"odd\"\\","distinct_id":"é\n,;","uuid":"1","timestamp":"1969-12-31T23:59:59.999999Z",
                  "properties":{"big": 99999999999999999999999, "n":1.50,"k":1,"k":2}}"#;
    weir.send(&[numbered("seen", "u1", 0..30), vec![odd.into(), odd.into()]].concat());
    assert_eq!(weir.accounts(), [31, 1, 0, 0]);
    weir.cli(&["project", "create", "other"]);
    let key = weir.cli(&["project", "add-key", "second", "--project", "other"]);
    let foreign = json!({"api_key": key.trim(), "event": "foreign", "distinct_id": "u1"});
    until("the key is known", || {
        (weir.post("/capture", foreign.to_string()).status == 200).then_some(())
    });
    let ours = "SELECT * FROM events WHERE project = 'default'";

    sinks.add_all(&weir, &["--from-start", "--project", "default"]);
    sinks.assert_all_have(&weir, ours);
    weir.restart();
    weir.send(
        &[
            numbered("seen", "u1", 30..60),
            vec![odd.into(), event("late", r#","timestamp":"2020-02-29""#)],
        ]
        .concat(),
    );
    sinks.assert_all_have(&weir, ours);
    for kind in KINDS {
        weir.cli(&["destination", "test", kind.name(), "--project", "default"]);
        assert_eq!(
            terms(&settled(&weir, kind), ["stored", "delivered", "filtered", "failed"]),
            [62, 62, 0, 0]
        );
        assert_eq!(traced(&weir, "1", kind), "delivered");
        if !kind.is_warehouse() {
            let seen = sinks.events(kind).into_iter().filter(|it| it[1] == "seen");
            let numbers = seen
                .map(|it| serde_json::from_str::<Value>(&it[4]).unwrap()["n"].as_u64().unwrap());
            assert_eq!(
                (Vec::from_iter(numbers), sinks.messages(kind).len()),
                (Vec::from_iter(0..60), 62)
            );
        }
    }
    let delivered =
        r#"weir_destination_events{project="default",destination="lake",term="delivered"}"#;
    assert_eq!(weir.metric(delivered), 62.0);
    let times = "SELECT count(*) FROM @events WHERE timestamp = '1969-12-31 23:59:59.999999' AND client_timestamp = timestamp";
    assert_eq!([Delta, Postgres].map(|kind| sinks.query(kind, times)), [[["1"]]; 2]);
    assert_eq!(
        sinks.query(Delta, "SELECT count(*) FROM @events WHERE day = '2020-02-29'"),
        [["1"]]
    );

    // A warehouse gets nothing twice, and a stream everything.
    for kind in KINDS {
        weir.cli(&["destination", "rewind", kind.name(), "--from-start", "--project", "default"]);
    }
    sinks.assert_all_have(&weir, ours);
    assert_eq!(KINDS.map(|kind| settled(&weir, kind)["delivered"].take()), [62, 62, 124, 124]);
    assert_eq!([Kafka, Webhook].map(|kind| sinks.messages(kind).len()), [124, 124]);
}

fn erasures_deletions_merges_and_splits_follow(weir: Weir) {
    let (weir, sinks) = Sinks::start(weir);
    sinks.add_all(&weir, &[]);
    let group = json!({"$group_type": "firm", "$group_key": "1", "$group_set": {"size": 3}});
    let sets =
        |id: &str| call("signed_up", id, json!({"$set": {"email": format!("{id}@example.com")}}));
    let others = vec![
        sets("ann"),
        sets("bob"),
        call("$groupidentify", "ann", group),
        call("junk", "ann", json!({})),
    ];
    weir.send(
        &[
            numbered("seen", "a1", 0..3),
            numbered("seen", "a2", 0..3),
            numbered("seen", "b1", 0..3),
            others,
        ]
        .concat(),
    );
    sinks.assert_all_have(&weir, ALL);

    send_in_turn(&weir, &[identify("ann", "a1"), identify("ann", "a2"), identify("bob", "b1")]);
    sinks.assert_all_have(&weir, ALL);
    weir.cli(&["person", "split", "a2"]);
    sinks.assert_all_have(&weir, ALL);

    weir.cli(&["destination", "pause", "hook"]);
    let said = weir.cli(&["person", "erase", "bob", "--yes"]);
    for words in [
        "`lake` has confirmed, and its old files",
        "`dwh` has confirmed.",
        "`bus` has confirmed.",
        "`hook` has not confirmed yet, because it is paused",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(listed(&weir, "hook")["unconfirmed_erasures"], 1);
    let persons = "SELECT distinct_id, person_id FROM @person_links ORDER BY 1";
    let expected = weir.values("SELECT DISTINCT distinct_id, person_id FROM events ORDER BY 1");
    for kind in [Delta, Postgres] {
        assert!(sinks.events(kind).iter().all(|it| !it[2].starts_with('b')), "{kind:?}");
        assert_eq!(json!(sinks.query(kind, persons)), expected);
        let profiles = sinks.query(kind, "SELECT properties FROM @persons").concat().concat();
        assert!(profiles.contains("ann@example.com") && !profiles.contains("bob"), "{profiles}");
        assert_eq!(sinks.query(kind, "SELECT group_type, group_key FROM @groups"), [["firm", "1"]]);
    }
    weir.cli(&["destination", "resume", "hook"]);
    weir.cli(&["events", "delete", "--event", "junk", "--yes"]);
    weir.send(&[call("back", "bob", json!({}))]);
    sinks.assert_all_have(&weir, ALL);
    for kind in [Delta, Postgres] {
        assert_eq!(terms(&settled(&weir, kind), ["stored", "delivered", "erased"]), [17, 11, 6]);
    }
    weir.assert_clean_audit();
}

fn one_that_is_down_delays_no_other_and_blames_no_event(weir: Weir) {
    let (weir, sinks) =
        Sinks::start(weir.with("DESTINATION_TIMEOUT", "5s").with("HEALTH_LAG_AFTER", "1h"));
    sinks.add_all(&weir, &[]);
    weir.send(&numbered("before", "gone", 0..3));
    sinks.assert_all_have(&weir, ALL);
    weir.cli(&[
        "destination",
        "add",
        "spare",
        &format!("delta+file://{}", weir.path("spare")),
        "--interval",
        "500ms",
    ]);

    sinks.proxies.iter().for_each(|it| it.set_down(true));
    weir.send(&[numbered("during", "u1", 0..20), numbered("during", "gone", 0..2)].concat());
    let spare = until("the spare has them", || {
        Some(listed(&weir, "spare")).filter(|it| it["accounting"]["delivered"].as_u64() >= Some(22))
    });
    assert_eq!(spare["accounting"]["delivered"], 22, "{spare}");
    for kind in KINDS {
        wait_for_alert(&weir, &format!("destination_failing default/{}", kind.name()));
        let status = listed(&weir, kind.name());
        assert_eq!(
            terms(&status["accounting"], ["delivered", "failed", "pending", "unexplained"]),
            [3, 0, 22, 0],
            "{status}"
        );
        assert!(status["behind_seconds"].as_u64() >= Some(5), "{status}");
    }
    assert_eq!(traced(&weir, "u1", Webhook), "pending");
    let said = weir.cli(&["person", "erase", "gone", "--yes"]);
    assert_eq!(said.matches("has not confirmed yet, because it fails").count(), 4, "{said}");
    weir.assert_fails(&["destination", "test", "dwh"], "`dwh` does not work");

    sinks.proxies.iter().for_each(|it| it.set_down(false));
    sinks.assert_all_have(&weir, ALL);
    assert!(!sinks.messages(Webhook).iter().any(|it| it.contains("during") && it.contains("gone")));
    until("no alert is left", || (!alerts(&weir).concat().contains("destination")).then_some(()));
    let shown = [
        weir.output("stderr"),
        weir.cli(&["destination", "list", "--json"]),
        weir.cli(&["status"]),
        said,
    ]
    .concat();
    for secret in [&*sinks.password(), &SIGNING_SECRET[6..], "path-token"] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

fn a_rejected_event_is_kept_with_its_reason_and_can_be_sent_again(weir: Weir) {
    let (weir, sinks) = Sinks::start(weir);
    sinks.add_all(&weir, &[]);
    weir.send(&numbered("first", "u1", 0..1));
    sinks.assert_all_have(&weir, ALL);
    let limit_messages = |bytes| {
        let topic = sinks.services.topic("out");
        let config =
            AlterConfig::new(ResourceSpecifier::Topic(&topic)).set("max.message.bytes", bytes);
        wait_for(sinks.services.admin().alter_configs([&config], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    };
    limit_messages("20000");
    sinks
        .services
        .postgres("ALTER TABLE events ADD CONSTRAINT no_poison CHECK (event <> 'poison')")
        .unwrap();
    sinks.webhook.lock().refuses = Some("poison");

    let mut random = fastrand::Rng::with_seed(1);
    let mut poison = |id| {
        call(
            "poison",
            id,
            json!({"noise": String::from_iter((0..40_000).map(|_| random.alphanumeric()))}),
        )
    };
    weir.send(
        &[
            numbered("good", "u1", 0..9),
            vec![poison("u1"), poison("gone")],
            numbered("good", "u1", 9..12),
            vec![poison("last")],
        ]
        .concat(),
    );
    sinks.assert_has(&weir, Delta, ALL);
    for (kind, reason) in [(Postgres, "no_poison"), (Kafka, "too large"), (Webhook, "400")] {
        sinks.assert_has(&weir, kind, "SELECT * FROM events WHERE event <> 'poison'");
        assert_eq!(terms(&settled(&weir, kind), ["delivered", "failed"]), [13, 3]);
        let failures = weir.cli(&["destination", "failures", kind.name()]);
        assert_eq!(
            failures.lines().filter(|it| it.contains("poison of") && it.contains(reason)).count(),
            3,
            "{failures}"
        );
        assert_eq!(traced(&weir, "last", kind), "failed");
        wait_for_alert(&weir, &format!("destination_incomplete default/{}/failed", kind.name()));
    }
    weir.assert_clean_audit();
    weir.cli(&["person", "erase", "gone", "--yes"]);
    assert_eq!(terms(&settled(&weir, Postgres), ["failed", "erased", "unexplained"]), [2, 1, 0]);

    limit_messages("1000000");
    sinks.services.postgres("ALTER TABLE events DROP CONSTRAINT no_poison").unwrap();
    sinks.webhook.lock().refuses = None;
    for kind in [Postgres, Kafka, Webhook] {
        weir.cli(&["destination", "retry", kind.name()]);
        until("none has failed", || (settled(&weir, kind)["failed"] == 0).then_some(()));
        sinks.assert_has(&weir, kind, ALL);
    }
    assert_eq!(weir.cli(&["destination", "failures", "dwh", "--json"]), "[]\n");
}
