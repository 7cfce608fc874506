use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::services::Services;

#[test]
fn keys_refusals_and_problems_of_one_node_show_on_another() {
    let services = Services::shared();
    let capture = Weir::on(&services).with("ROLE", "capture").started();
    let pipeline = Weir::on(&services).with("ROLE", "pipeline").with("KEY", "").started();
    assert_eq!(pipeline.url, "");
    let key = pipeline.cli(&["project", "add-key", "mobile"]);
    let send = |key: &str| {
        capture.post("/e/", event("e", &format!(r#","api_key":{}"#, json!(key)))).status
    };
    assert_eq!(send("unknown"), 401);
    until("the key works", || (send(&key) == 200).then_some(()));
    until("the refusal shows", || (pipeline.refused("unknown_key") > 0).then_some(()));
    assert_eq!(column(&capture.events(), "key_name"), ["mobile"]);

    services.clickhouse("ALTER TABLE db.event_rows ADD CONSTRAINT closed CHECK 0");
    send(&key);
    let name = pipeline.status()["nodes"][0]["name"].clone();
    capture.wait_for_problem(&format!("On {}: The store cannot write", text(&name)));
    assert!(capture.cli(&["status"]).contains("(pipeline)"));
}

#[test]
fn a_single_server_keeps_its_keys_when_its_settings_move_it_to_the_cluster() {
    let (mut weir, cluster) = (Weir::start(), Weir::in_cluster().with_etcd().with("KEY", ""));
    weir.send(&[event("before", "")]);
    weir.stop(Signal::TERM);
    weir.settings = cluster.settings.clone();
    weir.set("CLICKHOUSE_URL", "");
    assert_failed(weir.serve().output().unwrap(), "cannot follow another log");
    assert_failed(weir.serve().args(["--role", "capture"]).output().unwrap(), "To split roles");

    weir.settings = cluster.settings.clone();
    weir.launch();
    let other = cluster.started();
    other.send(&[event("after", "")]);
    assert_eq!(column(&weir.events(), "event"), ["after"]);
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_service_can_ask_for_tls_and_a_password() {
    let services = Services::own("1");
    let secure = services.secure();
    let mut weir = Weir::on(&services)
        .with("KAFKA_BROKERS", &secure["KAFKA_BROKERS"])
        .with("KAFKA_CLIENT_SECURITY_PROTOCOL", "sasl_ssl")
        .with("KAFKA_CLIENT_SASL_MECHANISM", "SCRAM-SHA-256")
        .with("KAFKA_CLIENT_SASL_USERNAME", &secure["KAFKA_USER"])
        .with("KAFKA_CLIENT_SASL_PASSWORD", &secure["KAFKA_PASSWORD"])
        .with("KAFKA_CLIENT_SSL_CA_LOCATION", &secure["CA_FILE"])
        .with("CLICKHOUSE_URL", &secure["CLICKHOUSE_URL"])
        .with("POSTGRES_URL", &format!("{}?sslmode=verify-full", services.postgres_url));
    assert_failed(weir.serve().output().unwrap(), "certificate verify failed");
    weir.set("POSTGRES_CA_FILE", &secure["CA_FILE"]);
    let wrong = [("WEIR_KAFKA_CLIENT_SASL_PASSWORD", "wrong"), ("WEIR_KAFKA_START_TIMEOUT", "1s")];
    assert_failed(weir.serve().envs(wrong).output().unwrap(), "authentication error");

    weir.set("LOGGING_LEVEL", "trace");
    weir.launch();
    weir.send(&[event("e", "")]);
    weir.wait_for_problem("certificate verify failed");
    let said = weir.output("stderr") + &weir.status().to_string();
    let password_in = |url: &str| url.split([':', '@']).nth(2).unwrap().to_owned();
    for secret in [
        secure["KAFKA_PASSWORD"].clone(),
        password_in(&services.clickhouse_url),
        password_in(&services.postgres_url),
    ] {
        assert!(!said.contains(&secret));
    }
    weir.stop(Signal::KILL);
    let mut weir = weir.with("CLICKHOUSE_CA_FILE", &secure["CA_FILE"]).started();
    assert_eq!(weir.events().len(), 1);

    weir.set("ETCD_ENDPOINTS", &secure["ETCD_ENDPOINTS"]);
    weir.restart();
    weir.wait_for_problem("certificate verify failed");
    weir.stop(Signal::KILL);
    let weir = weir.with("ETCD_CA_FILE", &secure["CA_FILE"]).started();
    until("it owns persons", || weir.status()["nodes"][0]["identity_partitions"][0].as_u64());
}
