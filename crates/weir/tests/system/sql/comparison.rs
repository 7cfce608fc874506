//! Weir and a real PostgreSQL with the same rows, and what each answers.

use std::error::Error;

use futures::future::join_all;
use tokio_postgres::types::{FromSql, Type};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::harness::{TOKEN, Weir};
use crate::readers::connect;

/// The last changes its clocks by half an hour.
pub const ZONES: [&str; 3] = ["UTC", "America/New_York", "Australia/Lord_Howe"];
/// Of the engine, which mean nothing to a statement's author.
const FOREIGN_WORDS: [&str; 9] = [
    "internal",
    "arrow",
    "parquet",
    "datafusion",
    "utf8view",
    "int64",
    "float64",
    "server's log",
    "\n",
];

const TABLES: &str = "
    CREATE TABLE events (project text, uuid text, event text, distinct_id text, person_id text, timestamp timestamptz,
        client_timestamp timestamptz, received_at timestamptz, properties jsonb, warnings text[], key_name text,
        reference_data_version bigint);
    CREATE TABLE persons (project text, person_id text, distinct_ids text[], properties jsonb, is_identified boolean,
        created_at timestamptz)";

/// PostgreSQL 16 has them. On 15 they are written out, from their documented meaning.
const OF_VERSION_16: &str = "
    CREATE FUNCTION pg_input_is_valid(value text, kind text) RETURNS boolean STRICT LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format('SELECT %L::%s', value, kind);
        RETURN true;
    EXCEPTION WHEN data_exception THEN RETURN false;
    END $$;
    CREATE FUNCTION first_of(anyelement, anyelement) RETURNS anyelement STRICT LANGUAGE sql AS 'SELECT $1';
    CREATE AGGREGATE any_value(anyelement) (sfunc = first_of, stype = anyelement)";

pub struct Both {
    /// A session of each for every zone.
    sessions: Vec<(Client, Client)>,
    admin: Client,
    database: String,
}

#[derive(Debug, PartialEq)]
pub struct Rows {
    columns: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
}

#[derive(Debug, PartialEq, PartialOrd)]
pub enum Verdict {
    /// With whether the last column had a value.
    Same(bool),
    BothFail,
    /// PostgreSQL does not take the statement, so any answer will do.
    OnlyWeirAnswers,
    Refused(String),
    Differs(String),
}

type Answer = Result<Rows, (String, String)>;

/// Any value, as the bytes that came.
struct Binary(String);

impl FromSql<'_> for Binary {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        // NaN has many forms.
        Ok(Self(match (kind.name(), bytes) {
            ("float4" | "float8", [0x7f | 0xff, 0xc0 | 0xf8, rest @ ..])
                if rest.iter().all(|it| *it == 0) =>
            {
                "NaN".into()
            }
            _ => bytes.escape_ascii().to_string(),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

async fn open(config: &Config) -> Client {
    let (client, connection) = config.connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

impl Both {
    pub async fn of(weir: &Weir) -> Self {
        let url = std::env::var("WEIR_POSTGRES_URL")
            .expect("run scripts/test, or first: eval \"$(scripts/services start)\"");
        let (mut config, database) =
            (url.parse::<Config>().unwrap(), format!("test_{:016x}", fastrand::u64(..)));
        let admin = open(&config).await;
        let create = format!(
            "CREATE DATABASE {database} TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C.UTF-8'"
        );
        admin.batch_execute(&create).await.unwrap();
        let mut sessions = Vec::new();
        for zone in ZONES {
            let pair = (connect(weir, TOKEN).await.unwrap(), open(config.dbname(&database)).await);
            for client in [&pair.0, &pair.1] {
                client
                    .batch_execute(&format!("SET TIME ZONE '{zone}'; SET jit = off"))
                    .await
                    .unwrap();
            }
            sessions.push(pair);
        }
        let postgres = &sessions[0].1;
        postgres.batch_execute(TABLES).await.unwrap();
        if postgres.batch_execute("SELECT any_value(1)").await.is_err() {
            postgres.batch_execute(OF_VERSION_16).await.unwrap();
        }
        for table in ["events", "persons"] {
            for mut row in weir.sql(&format!("SELECT * FROM {table}")) {
                // As the text that arrived, with its repeated keys.
                let properties = row["properties"].take();
                let insert = format!(
                    "INSERT INTO {table} SELECT * FROM jsonb_populate_record(
                        NULL::{table}, jsonb_set($1::text::jsonb, '{{properties}}', $2::text::jsonb))"
                );
                postgres.execute(&insert, &[&row.to_string(), &properties.as_str()]).await.unwrap();
            }
        }
        Self { sessions, admin, database }
    }

    pub async fn close(self) {
        self.admin
            .batch_execute(&format!("DROP DATABASE {} (FORCE)", self.database))
            .await
            .unwrap();
    }

    pub fn weir(&self) -> &Client {
        &self.sessions[0].0
    }

    pub fn postgres(&self) -> &Client {
        &self.sessions[0].1
    }

    /// In all zones.
    pub async fn postgres_answers(&self, sql: &str) -> bool {
        join_all(self.sessions.iter().map(|it| it.1.batch_execute(sql)))
            .await
            .iter()
            .all(Result::is_ok)
    }

    /// The worst in any zone. In the first, types and binary values are compared, and in the others text.
    pub async fn compare(&self, sql: &str) -> Verdict {
        let in_zone = async |(at, (weir, postgres)): (usize, &(Client, Client))| {
            let (ours, theirs) =
                futures::join!(ask(weir, sql, at == 0), ask(postgres, sql, at == 0));
            judge(ours, theirs, &format!("{sql}\n  in {}", ZONES[at]))
        };
        let verdicts = join_all(self.sessions.iter().enumerate().map(in_zone)).await;
        verdicts.into_iter().reduce(|worst, it| if it > worst { it } else { worst }).unwrap()
    }
}

fn is_ordered(sql: &str) -> bool {
    let (mut depth, mut is_quoted, mut outermost) = (0, false, String::new());
    for char in sql.chars() {
        is_quoted ^= char == '\'';
        depth += if is_quoted { 0 } else { i32::from(char == '(') - i32::from(char == ')') };
        outermost.extend((depth == 0 && !is_quoted).then_some(char));
    }
    outermost.to_uppercase().contains("ORDER BY")
}

async fn ask(client: &Client, sql: &str, is_binary: bool) -> Answer {
    let failure = |error: tokio_postgres::Error| {
        let error = error.as_db_error().unwrap_or_else(|| panic!("{sql}: {error:?}"));
        (error.code().code().to_owned(), error.message().to_owned())
    };
    let (mut columns, mut rows) = (Vec::new(), Vec::<Vec<_>>::new());
    if is_binary {
        for row in client.query_typed(sql, &[]).await.map_err(failure)? {
            columns =
                row.columns().iter().map(|it| format!("{} {}", it.name(), it.type_())).collect();
            rows.push(
                (0..row.len()).map(|at| row.get::<_, Option<Binary>>(at).map(|it| it.0)).collect(),
            );
        }
    } else {
        for message in client.simple_query(sql).await.map_err(failure)? {
            match message {
                SimpleQueryMessage::RowDescription(all) => {
                    columns = all.iter().map(|it| it.name().into()).collect()
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|at| row.get(at).map(Into::into)).collect())
                }
                _ => {}
            }
        }
    }
    if !is_ordered(sql) {
        rows.sort();
    }
    Ok(Rows { columns, rows })
}

fn judge(ours: Answer, theirs: Answer, place: &str) -> Verdict {
    let differs = |ours: &dyn std::fmt::Debug, theirs: &dyn std::fmt::Debug| {
        Verdict::Differs(format!(
            "{place}\n  Weir:       {:.600}\n  PostgreSQL: {:.600}",
            format!("{ours:?}"),
            format!("{theirs:?}")
        ))
    };
    match (ours, theirs) {
        (Err((_, message)), theirs)
            if FOREIGN_WORDS.iter().any(|it| message.to_lowercase().contains(it)) =>
        {
            differs(&message, &theirs)
        }
        (Ok(ours), Ok(theirs)) if ours == theirs => {
            Verdict::Same(ours.rows.iter().any(|it| it.last().is_none_or(Option::is_some)))
        }
        (Ok(ours), Ok(theirs)) if ours.columns != theirs.columns => {
            differs(&ours.columns, &theirs.columns)
        }
        (Ok(ours), Ok(theirs)) => {
            let at = ours.rows.iter().zip(&theirs.rows).take_while(|it| it.0 == it.1).count();
            differs(
                &(ours.rows.len(), ours.rows.get(at)),
                &(theirs.rows.len(), theirs.rows.get(at)),
            )
        }
        (Err(_), Err(_)) => Verdict::BothFail,
        (Err((_, message)), Ok(_)) if message.contains("not supported") => {
            Verdict::Refused(format!("{place}\n  {message}"))
        }
        // The other errors are of a value, such as an overflow.
        (Ok(_), Err((code, _))) if code.starts_with("42") || code == "0A000" => {
            Verdict::OnlyWeirAnswers
        }
        (ours, theirs) => differs(&ours, &theirs),
    }
}
