use rustix::process::Signal;

use super::*;
use crate::erasure::places_with;
use crate::persons::identify;

crate::in_every_mode!(changes_exports_and_erasures_are_kept_with_their_authors_and_without_secrets);

fn changes_exports_and_erasures_are_kept_with_their_authors_and_without_secrets(weir: Weir) {
    let mut weir = weir.started();
    weir.send(&[identify("ann@shop.example", "device")]);
    weir.accounts();
    let dana = token(&weir, "dana", "admin", &["--project", "default", "--expires", "2200-01-01"]);
    weir.write("rows.csv", "event,distinct_id,timestamp\nold,bo,2020-01-01");
    weir.cli(&["import", "rows.csv", "--dry-run"]);
    weir.cli(&["import", "rows.csv"]);
    for command in [
        &["project", "add-key", "web", "--key", "a-private-value"][..],
        &["project", "revoke-key", "a-private-value"],
        &["view", "create", "ones", "SELECT 1 AS one"],
        &[
            "export",
            "-",
            "--format",
            "csv",
            "--query",
            "SELECT * FROM events WHERE distinct_id = 'ann@shop.example'",
        ],
        &["sql", "SELECT * FROM events"],
        &["events", "delete", "--event", "old", "--dry-run"],
        &["person", "erase", "ann@shop.example", "--yes"],
    ] {
        let output = run_as(&weir, &dana, command);
        assert!(output.status.success(), "{output:?}");
    }
    assert_failed(run_as(&weir, &dana, &["project", "add-key", "web"]), "already");
    assert!(!weir.command(&["token", "revoke", &dana]).output().unwrap().status.success());
    let erasure = br#"{"what":{"events_where":[{},"nothing = 1"]},"is_dry_run":false}"#;
    let headers =
        [("authorization", &*format!("Bearer {dana}")), ("content-type", "application/json")];
    let answer = request("POST", &format!("{}/api/erasures", weir.admin_url), &headers, erasure);
    assert_eq!(answer.unwrap().status, 200);
    weir.stop(Signal::KILL);
    weir.launch();

    let change = "change a project";
    let created = r#"change: create_token; name: dana; role: admin; projects: ["default"]; expires_at: 2200-01-01T00:00:00Z"#;
    let expected = [
        json!(["admin", "change a token", null, created]),
        // An import reads the ids of earlier ones.
        json!(["admin", "export", "default", "events"]),
        json!(["admin", "import", "default", ""]),
        json!(["dana", change, "default", "change: add_key; name: web"]),
        json!(["dana", change, "default", "change: revoke_key; key: web"]),
        json!(["dana", "change views", "default", "set ones"]),
        json!(["dana", "export", "default", "events"]),
        json!(["dana", "erase", "default", "what: persons (1)"]),
        json!(["dana", change, "default", "change: add_key; name: web"]),
        json!(["dana", change, "default", "that has failed with 400 Bad Request"]),
        json!(["admin", change, "default", "change: revoke_token"]),
        json!(["admin", change, "default", "that has failed with 400 Bad Request"]),
        json!(["dana", "erase", "default", "what: events_where"]),
        json!(["dana", "erase", "default", "that has failed"]),
    ];
    assert_eq!(entries(&weir), expected);
    assert_eq!(places_with(&weir, &dana), [].into());
}

#[test]
fn a_backup_has_the_audit_log_the_tokens_and_the_charts() {
    let weir = Weir::start();
    let dana = token(&weir, "dana", "analyst", &[]);
    let call = |weir: &Weir, method, body: &[u8]| {
        let headers =
            [("authorization", &*format!("Bearer {dana}")), ("content-type", "application/json")];
        request(method, &format!("{}/api/charts", weir.admin_url), &headers, body).unwrap()
    };
    let chart = br#"{"name":"Orders","change":"save","definition":"kind=trend"}"#;
    assert_eq!([(); 2].map(|()| call(&weir, "POST", chart).status), [200, 409]);
    weir.cli(&["backup", "shelf"]);

    let restored = Weir::new();
    restored.cli(&["backup", "restore", &weir.path("shelf")]);
    let restored = restored.started();
    assert_eq!(entries(&restored), entries(&weir));
    assert_eq!(entries(&restored).len(), 4);
    assert_eq!(call(&restored, "GET", b"").json()[0]["saved_by"], "dana");
}

#[test]
fn the_audit_log_moves_to_postgres_with_the_projects() {
    let mut weir = Weir::start();
    token(&weir, "dana", "analyst", &[]);
    let (before, cluster) = (entries(&weir), Weir::in_cluster());
    weir.set("POSTGRES_URL", &cluster.services().postgres_url);
    weir.restart();
    until("the files have moved", || weir.files("audit-log", "", "").is_empty().then_some(()));
    assert_eq!((entries(&weir), before.len()), (before, 1));
    assert!(weir.cli(&["token", "list"]).contains("analyst in all projects"));
}

#[test]
fn an_entry_that_cannot_be_saved_waits_and_health_says_so() {
    let weir = Weir::start();
    std::fs::write(weir.data("audit-log"), "in the way").unwrap();
    weir.cli(&["export", "all.csv"]);
    weir.wait_for_problem("saving the audit log");
    std::fs::remove_file(weir.data("audit-log")).unwrap();
    assert_eq!(entries(&weir), [json!(["admin", "export", "default", "events"])]);
}
