//! The columns of each table. The Parquet schemas, SQL tables and exports derive from these lists,
//! and the store conformance tests check that ClickHouse's views match them.

use self::Type::{Bool, Bytes, Json, Text, TextList, Time, TimeList, UInt32, UInt64, Uuid};

/// The error for a statement that would change a table.
pub const READ_ONLY: &str = "SQL is read-only here: use SELECT, SHOW, DESCRIBE or EXPLAIN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Bytes,
    Json,
    Text,
    TextList,
    /// A timestamp in UTC, to the microsecond.
    Time,
    TimeList,
    UInt32,
    UInt64,
    Uuid,
}

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    pub kind: Type,
    pub is_nullable: bool,
}

pub const fn column(name: &'static str, kind: Type) -> Column {
    Column { name, kind, is_nullable: false }
}

pub const PROJECT: Column = column("project", Text);
pub const EVENT: Column = column("event", Text);
pub const PERSON_ID: Column = column("person_id", Uuid);
const PROPERTIES: Column = column("properties", Json);
const CREATED_AT: Column = column("created_at", Time);
const WINDOW_START: Column = column("window_start", Time);
const NAME: &[Column] = &[PROJECT, column("name", Text)];
const SEEN: &[Column] = &[column("first_seen", Time), column("last_seen", Time)];
pub const COUNTS: &[Column] = &[column("events", UInt64), column("users", UInt64)];

pub const EVENTS: &[Column] = &[
    PROJECT,
    column("uuid", Uuid),
    EVENT,
    column("distinct_id", Text),
    PERSON_ID,
    column("timestamp", Time),
    Column { is_nullable: true, ..column("client_timestamp", Time) },
    column("received_at", Time),
    PROPERTIES,
    column("warnings", TextList),
    column("key_name", Text),
    column("reference_data_version", UInt32),
];

/// Where a stored row was in the log.
pub const ORIGIN: &[Column] = &[
    column("origin_topic", Text),
    column("origin_partition", UInt32),
    column("origin_offset", UInt64),
];

/// The columns of `quarantine` that SQL shows as they are stored.
pub const REJECTION: &[Column] = &[
    PROJECT,
    column("received_at", Time),
    column("key_name", Text),
    column("source", Text),
    column("reason", Text),
    column("detail", Text),
];

const ORIGINAL: &[Column] = &[column("original", Text), column("original_bytes", Bytes)];
const WINDOW: &[Column] = &[PROJECT, EVENT, WINDOW_START, column("window_end", Time)];
const GROUP: &[Column] = &[PROJECT, column("group_type", Text), column("group_key", Text)];
const PERSON: &[Column] = &[PROJECT, PERSON_ID, column("distinct_ids", TextList)];
const PROPERTY_TYPES: &[Column] = &[
    column("types", TextList),
    column("types_first_sdk", TextList),
    column("types_first_seen", TimeList),
];

const VIOLATIONS: &[Column] = &[
    PROJECT,
    column("uuid", Uuid),
    EVENT,
    column("received_at", Time),
    column("path", Text),
    column("rule", Text),
    column("sdk", Text),
    column("app_version", Text),
    column("plan_version", UInt32),
];

/// The name and columns of each table that users can query on every store.
pub fn user_tables() -> [(&'static str, Vec<Column>); 9] {
    [
        ("event_counts", [WINDOW, COUNTS, &[column("is_closed", Bool)]].concat()),
        ("event_definitions", [NAME, SEEN, &[column("first_sdk", Text)]].concat()),
        ("events", EVENTS.to_vec()),
        ("groups", [GROUP, &[PROPERTIES, CREATED_AT]].concat()),
        ("late_events", [EVENTS, &[WINDOW_START]].concat()),
        ("persons", [PERSON, &[PROPERTIES, column("is_identified", Bool), CREATED_AT]].concat()),
        ("property_definitions", [NAME, PROPERTY_TYPES, SEEN].concat()),
        ("quarantine", [&[column("id", Text)], REJECTION, ORIGINAL].concat()),
        ("violations", VIOLATIONS.to_vec()),
    ]
}

/// What a query reads of one table. Each value has the alias that the query knows it by.
pub struct TableRead<'a> {
    pub table: &'a str,
    /// Aliases, and the names of their columns.
    pub columns: Vec<(String, String)>,
    /// Aliases, and keys of `properties`. A value is its JSON as it was written, or empty if it is missing.
    pub properties: Vec<(String, String)>,
    /// If set, the query wants no rows of other persons.
    pub persons: Option<Vec<uuid::Uuid>>,
}

/// A string constant in ClickHouse's SQL.
pub fn clickhouse_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

/// Whether a view of this name could hide a table that users or Weir's own queries read.
pub fn is_reserved(name: &str) -> bool {
    user_tables().iter().any(|it| it.0 == name)
        || ["closed_counts", "placed_events", "recent_events", "sessions"].contains(&name)
        || ["weir_columns", "weir_settings", "weir_tables", "weir_types"].contains(&name)
        || name.starts_with("pg_")
}
