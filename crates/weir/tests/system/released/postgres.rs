//! PostgreSQL as the release left it, with schema version 1.

use serde_json::{Value, json};

use crate::harness::*;

const SCHEMA: &str = include_str!("../../../../weir-postgres/src/migrations/1.sql");

#[test]
fn its_keys_refusals_nodes_and_erasures_are_migrated_whole() {
    // The documents have the same JSON in a data directory as in those tables.
    let earlier = Weir::start();
    earlier.send(&[event("e", "")]);
    earlier.cli(&["project", "add-key", "kept", "--key", "kept_key"]);
    earlier.cli(&["person", "erase", "gone", "--yes"]);
    let projects: Value =
        serde_json::from_slice(&std::fs::read(earlier.data("projects.json")).unwrap()).unwrap();
    let (projects, done) = (&projects["content"], earlier.cli(&["person", "erasures"]));
    let (done, mut report) = (done.trim(), earlier.status()["nodes"][0].clone());
    let ordered = done.replace(r#""stage":"done""#, r#""stage":"ordered""#);
    assert_ne!(done, ordered);
    (report["name"], report["directory_id"]) = (json!("old:1"), json!("d"));

    let mut weir = Weir::in_cluster().with("ROLE", "capture");
    weir.settings.remove("WEIR_KEY");
    let rows = format!(
        "{SCHEMA}
         CREATE TABLE weir_migrations AS SELECT 1 AS version;
         ALTER TABLE weir_migrations ADD PRIMARY KEY (version);
         INSERT INTO weir_projects VALUES (true, 7, $json${projects}$json$);
         INSERT INTO weir_refusals VALUES ('unknown_key', 41, 1767225600123456, 'a \"detail\"');
         INSERT INTO weir_nodes VALUES ('old:1', now() - interval '1 hour', $json${report}$json$);
         INSERT INTO weir_erasures VALUES (1, $json${ordered}$json$), (2, $json${done}$json$);"
    );
    weir.services().postgres(&rows).unwrap();
    weir.launch();

    assert!(weir.cli(&["project", "list"]).contains("kept_key"));
    assert_eq!(weir.cli(&["person", "erasures"]).trim(), done);
    assert_eq!(
        weir.status()["refused"]["unknown_key"],
        json!({"requests": 41, "last_at": "2026-01-01T00:00:00.123456Z", "last_detail": "a \"detail\""})
    );
    weir.wait_for_problem("The node old:1 is missing");
}
