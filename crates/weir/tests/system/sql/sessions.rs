//! Settings, transactions, cursors and `COPY`, beside PostgreSQL's.

use futures::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::comparison::Both;
use super::with_awkward_events;
use crate::services::wait_for;

/// Each line is a message. `?` asks for the zone, and for a time in it.
const SCRIPT: &str = "
    SET TIME ZONE 'europe/berlin' | ? | BEGIN | SET TIME ZONE 'Asia/Tokyo' | ? | ROLLBACK | ?
    BEGIN | SET LOCAL timezone TO -7 | ? | COMMIT | ?
    BEGIN | SET timezone = 'UTC+3' | SAVEPOINT a | SET TIME ZONE 5.5 | ? | SELECT 1 / 0 | ? | ROLLBACK TO a | ? | COMMIT | ?
    SET TIME ZONE 'Asia/Tokyo'; SELECT 1 / 0 | ? | SET TIME ZONE INTERVAL '-08:00' HOUR TO MINUTE | ? | SET TIME ZONE 'Nowhere' | ?
    BEGIN | SET TIME ZONE 'America/Lima' | SELECT 1 / 0 | COMMIT | ? | SET my.word = 'a' | SELECT current_setting('my.word')
    DECLARE c CURSOR FOR SELECT 1 | BEGIN | DECLARE c CURSOR FOR SELECT uuid, timestamp FROM events ORDER BY timestamp
    FETCH c | FETCH 2 FROM c | MOVE FORWARD 60 IN c | FETCH FORWARD ALL FROM c | FETCH NEXT FROM c | CLOSE c | FETCH c | ROLLBACK
    DECLARE held CURSOR WITH HOLD FOR SELECT generate_series(1, 3) | BEGIN | FETCH 2 FROM held | COMMIT | FETCH 2 FROM held
    SET time_zone = 'CET' | SET timezone = $$Asia/Tokyo$$ | ? | SET statement_timeout = '50ms'; SELECT count(*) FROM generate_series(1, 30000) AS a, generate_series(1, 30000) AS b WHERE a % b = 1
";
const COPIED: &str = r#"(SELECT uuid, timestamp, properties->'tags', properties->>'note', '' AS empty, E'a\tb\n"\\,' AS odd FROM events ORDER BY 1)"#;

/// The rows and counts, or the error's code.
async fn said(client: &Client, sql: &str) -> Result<Vec<String>, String> {
    let line = |message: SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => format!(
            "{:?}",
            Vec::from_iter((0..row.len()).map(|at| (row.columns()[at].name(), row.get(at))))
        ),
        SimpleQueryMessage::CommandComplete(count) => count.to_string(),
        _ => String::new(),
    };
    let answer =
        client.simple_query(sql).await.map_err(|error| error.code().unwrap().code().to_owned())?;
    Ok(answer.into_iter().map(line).collect())
}

#[test]
fn a_session_goes_as_one_of_postgresql_does() {
    let weir = with_awkward_events();
    wait_for(async {
        let both = Both::of(&weir).await;
        let (ours, theirs) = (both.weir(), both.postgres());
        for options in [
            "",
            "(FORMAT binary)",
            "WITH CSV HEADER",
            "(FORMAT csv, DELIMITER ';', NULL 'none', FORCE_QUOTE *)",
            "(HEADER, DELIMITER ',')",
        ] {
            let copied = async |client: &Client| {
                let stream =
                    client.copy_out(&format!("COPY {COPIED} TO STDOUT {options}")).await.unwrap();
                stream.try_collect::<Vec<_>>().await.unwrap()
            };
            assert_eq!(copied(ours).await, copied(theirs).await, "{options}");
        }
        for sql in [
            "SELECT $1 + 1, $2::date, timestamp < $3 FROM events WHERE event = ANY($4) LIMIT $5",
            "SELECT properties->>$1 FROM events WHERE properties @> $2",
        ] {
            let types = async |client: &Client| -> Vec<Type> {
                client.prepare(sql).await.unwrap().params().into()
            };
            assert_eq!(types(ours).await, types(theirs).await, "{sql}");
        }
        for message in SCRIPT.split(['\n', '|']).map(str::trim) {
            let sql = if message == "?" {
                "SHOW TIME ZONE; SELECT timestamptz '2026-07-01 12:00Z'"
            } else {
                message
            };
            assert_eq!(said(ours, sql).await, said(theirs, sql).await, "{sql}");
        }
        ours.batch_execute("RESET ALL; BEGIN").await.unwrap();
        assert_eq!(said(ours, "SELECT now()").await, said(ours, "SELECT now()").await);
        ours.batch_execute("COMMIT").await.unwrap();
        for sql in [
            "SET DateStyle = 'ISO, DMY'",
            "SET IntervalStyle = iso_8601",
            "SELECT set_config('timezone', 'CET', false)",
            "FETCH PRIOR FROM held",
        ] {
            assert_eq!(said(ours, sql).await, Err("0A000".into()), "{sql}");
        }
        // A text cannot have NUL here, and an id can be given as a UUID.
        let typed = "SELECT 'a' || chr(0), count(*) FROM events WHERE uuid = $1::uuid";
        let row = ours
            .query_typed(typed, &[(&include_str!("events.ndjson").split('"').nth(3), Type::TEXT)])
            .await
            .unwrap();
        assert_eq!((row[0].get(0), row[0].get(1)), ("a\u{fffd}", 1_i64));
        both.close().await;
    });
}
