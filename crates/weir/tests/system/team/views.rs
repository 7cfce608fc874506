//! Statements over PostgreSQL's protocol, by role.

use tokio_postgres::{Client, NoTls};

use super::*;
use crate::readers::{port_of, with_listener};
use crate::services::wait_for;

/// Each kind of statement, and whether it takes an analyst.
const STATEMENTS: [(&str, bool); 14] = [
    ("SELECT * FROM events", false),
    ("SHOW timezone", false),
    ("EXPLAIN ANALYZE SELECT max(event) FROM events", false),
    ("SET timezone = 'Asia/Tokyo'; RESET timezone; RESET ALL", false),
    ("BEGIN; SAVEPOINT a; ROLLBACK TO a; RELEASE a; COMMIT", false),
    ("BEGIN; DECLARE c CURSOR FOR TABLE persons; MOVE 1 c; FETCH ALL c; CLOSE c; ROLLBACK", false),
    ("DEALLOCATE ALL; UNLISTEN *; DISCARD ALL", false),
    ("SET ROLE admin; SELECT * FROM quarantine", false),
    ("SELECT definition FROM pg_views", false),
    ("CREATE VIEW a AS SELECT * FROM events", true),
    ("CREATE OR REPLACE VIEW a AS SELECT event FROM events", true),
    ("ALTER VIEW a RENAME TO b", true),
    ("ALTER TABLE b RENAME TO c", true),
    ("DROP VIEW c", true),
];

async fn connect(weir: &Weir, user: &str, token: &str) -> Result<Client, tokio_postgres::Error> {
    let settings = format!("host=127.0.0.1 port={} user={user} password={token}", port_of(weir));
    let (client, connection) = tokio_postgres::connect(&settings, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// The code of the error, or else all that the statements have given.
async fn run(client: &Client, sql: &str) -> Result<String, String> {
    let messages =
        client.simple_query(sql).await.map_err(|it| it.code().unwrap().code().to_owned())?;
    let values = messages.iter().flat_map(|it| match it {
        tokio_postgres::SimpleQueryMessage::Row(row) => {
            Vec::from_iter((0..row.len()).flat_map(|at| row.get(at)))
        }
        _ => Vec::new(),
    });
    Ok(Vec::from_iter(values).join(" "))
}

fn every_statement_takes_its_role_and_shows_no_other_project(weir: Weir) {
    let weir = with_two_projects(with_listener(weir));
    weir.cli(&["view", "create", "own", "SELECT 'secret' AS word", "--project", "default"]);
    let named = ROLES.map(|role| {
        (token(&weir, &format!("a-{role}"), role, &["--project", "blog"]), role != "viewer")
    });
    let reader = weir.cli(&["token", "create", "bi", "--project", "blog"]).trim().to_owned();
    let both = token(&weir, "both", "analyst", &["--projects", "blog,default"]);
    wait_for(async {
        for (token, may_change) in named.iter().chain([&(reader, false)]) {
            let client = connect(&weir, "default", token).await.unwrap();
            for (sql, changes) in STATEMENTS {
                let answer = run(&client, sql).await;
                assert_eq!(
                    answer.as_ref().err().map(|it| &**it),
                    (changes && !may_change).then_some("42501"),
                    "{sql}"
                );
                assert!(!answer.unwrap_or_default().contains("secret"), "{sql}");
            }
            assert_eq!(run(&client, "TABLE own").await, Err("42P01".into()));
            let copied = client.copy_out("COPY events (event) TO STDOUT").await.unwrap();
            let copied: Vec<_> = futures::TryStreamExt::try_collect(copied).await.unwrap();
            assert_eq!(copied.concat(), b"post\n");
        }
        assert_eq!(
            connect(&weir, "any", &both).await.err().unwrap().code().unwrap().code(),
            "28000"
        );
        let client = connect(&weir, "default", &both).await.unwrap();
        assert_eq!(run(&client, "TABLE own").await, Ok("secret".into()));
        run(&client, "BEGIN; CREATE VIEW passing AS TABLE persons").await.unwrap();
        let copied = client.copy_out("COPY passing TO STDOUT").await.unwrap();
        let _: Vec<_> = futures::TryStreamExt::try_collect(copied).await.unwrap();
        run(&client, "ROLLBACK").await.unwrap();
        assert!(entries(&weir).contains(&json!(["both", "export", "default", "persons"])));
        weir.cli(&["token", "revoke", "both"]);
        assert_eq!(run(&client, "DROP VIEW own").await, Err("28000".into()));
        let admin = connect(&weir, "default", TOKEN).await.unwrap();
        assert_eq!(run(&admin, "SELECT count(*) FROM events").await, Ok("2".into()));
    });
    assert_eq!(
        entries(&weir)
            .iter()
            .filter(|it| **it == json!(["blog/bi", "export", "blog", "events"]))
            .count(),
        1
    );
}

crate::in_every_mode!(
    every_statement_takes_its_role_and_shows_no_other_project,
    views_change_with_their_transaction_and_never_lose_what_they_read
);

fn views_change_with_their_transaction_and_never_lose_what_they_read(weir: Weir) {
    let mut weir = with_listener(weir).started();
    weir.send(&[event("paid", "")]);
    weir.accounts();
    wait_for(async {
        let (own, other) =
            (connect(&weir, "a", TOKEN).await.unwrap(), connect(&weir, "a", TOKEN).await.unwrap());
        let views =
            "SELECT table_name FROM information_schema.tables WHERE table_type = 'VIEW' ORDER BY 1";
        for (client, sql, expected) in [
            (
                &own,
                r#"BEGIN; CREATE VIEW "weir"."public"."a" (name) AS (SELECT event FROM events); SELECT name FROM a"#,
                Ok("paid"),
            ),
            (&other, views, Ok("")),
            (
                &own,
                "SAVEPOINT s; CREATE VIEW undone AS SELECT 1; ROLLBACK TO s; CREATE VIEW b AS TABLE a; COMMIT",
                Ok(""),
            ),
            (&other, views, Ok("a b")),
            (&own, "BEGIN; DROP VIEW b; ROLLBACK; CREATE VIEW c AS SELECT name FROM b", Ok("")),
            (&own, "CREATE VIEW aborted AS SELECT 1; SELECT 1 / 0", Err("22012")),
            (&own, "CREATE VIEW a AS SELECT 1", Err("42P07")),
            (&own, "CREATE VIEW events AS SELECT 1", Err("42P16")),
            (&own, "CREATE VIEW weir_tables AS SELECT 1", Err("42P16")),
            (&own, "BEGIN; CREATE VIEW both_want AS SELECT 1", Ok("")),
            (&other, "CREATE VIEW both_want AS SELECT 2", Ok("")),
            (&own, "COMMIT", Err("40001")),
            (&own, "TABLE both_want; DROP VIEW both_want", Ok("2")),
            (&own, "CREATE VIEW d AS SELECT nothing", Err("42P17")),
            (&own, "CREATE VIEW d AS SELECT 1 AS n, 2 AS n", Err("42701")),
            (&own, "CREATE VIEW reports.d AS SELECT 1", Err("3F000")),
            (&own, "CREATE OR REPLACE VIEW a AS TABLE c", Err("42P17")),
            (&own, "CREATE OR REPLACE VIEW a AS SELECT 1 AS other", Err("2BP01")),
            (&own, "DROP VIEW events", Err("42809")),
            (&own, "DROP VIEW a", Err("2BP01")),
            (&own, "BEGIN; ALTER VIEW a RENAME TO moved; COMMIT", Err("2BP01")),
            (&own, views, Ok("a b c")),
            // As dbt replaces a view.
            (
                &own,
                "BEGIN; CREATE VIEW a_new AS SELECT 'new' AS name; ALTER TABLE a RENAME TO a_old",
                Ok(""),
            ),
            (
                &own,
                "ALTER TABLE a_new RENAME TO a; COMMIT; DROP VIEW IF EXISTS a_old, never CASCADE",
                Ok(""),
            ),
            (&other, "TABLE c", Ok("new")),
            (&own, "CREATE VIEW d AS SELECT 1 AS b; DROP VIEW b CASCADE", Ok("")),
            (&other, views, Ok("a d")),
        ] {
            let expected = expected.map(String::from).map_err(String::from);
            assert_eq!(run(client, sql).await, expected, "{sql}");
        }
        own.execute("CREATE VIEW prepared AS TABLE a", &[]).await.unwrap();
    });
    weir.restart();
    assert_eq!(weir.values("TABLE prepared"), json!([["new"]]));
    assert_eq!(weir.values("DESCRIBE prepared"), json!([["name", "text", "YES"]]));
    weir.cli(&["sql", "DROP VIEW prepared, d;"]);
    assert_eq!(weir.cli(&["view", "list"]), "a: SELECT 'new' AS name\n");
    weir.cli(&["alerts", "add", "watch", "SELECT * FROM a WHERE false"]);
    weir.assert_fails(&["sql", "DROP VIEW a CASCADE"], "the alert watch depends on it");
}
