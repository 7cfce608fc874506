//! Names, constants and types in ClickHouse's SQL. Integers are `Int64`, times are microseconds and dates
//! are days.

use uuid::Uuid;
use weir_core::Timestamp;
pub(super) use weir_core::tables::clickhouse_literal as quoted;
use weir_sql_functions::{Type, Value};

use crate::rel::Column;

#[derive(Clone)]
pub(super) struct Sql {
    pub text: String,
    /// Stored columns keep their own types where they can, since ClickHouse's indexes need those.
    pub form: Form,
    /// How many more functions of `time` may be applied. Their tables cover only an event's times.
    pub calendar_calls: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Plain,
    Uuid,
    DateTime,
}

pub(super) fn name(column: &Column) -> String {
    format!("c{}", column.id)
}

/// The type that ClickHouse computes a value in. `None` if it would compare such values otherwise.
pub(super) fn type_name(kind: &Type) -> Option<&'static str> {
    match kind {
        Type::Bool => Some("Bool"),
        Type::Text | Type::Varchar => Some("String"),
        Type::Date | Type::Timestamp | Type::Timestamptz => Some("Int64"),
        _ => kind.is_integer().then_some("Int64"),
    }
}

pub(super) fn uuid_of(value: &Value) -> Option<Uuid> {
    let Value::Text(text) = value else { return None };
    Uuid::try_parse(text).ok().filter(|it| it.to_string() == *text)
}

/// A constant in this form, if it has one.
pub(super) fn literal(value: &Value, form: Form) -> Option<String> {
    match (value, form) {
        (_, Form::Uuid) => uuid_of(value).map(|it| format!("toUUID('{it}')")),
        (Value::Int(it), Form::DateTime) => Timestamp(*it)
            .is_queryable()
            .then(|| format!("fromUnixTimestamp64Micro(toInt64({it}), 'UTC')")),
        (Value::Bool(it), _) => Some(it.to_string()),
        (Value::Int(it), _) => Some(format!("toInt64({it})")),
        (Value::Text(it), _) => Some(quoted(it)),
        _ => None,
    }
}

impl Sql {
    pub fn new(text: String) -> Self {
        Self { text, form: Form::Plain, calendar_calls: 0 }
    }

    pub fn plain(self) -> String {
        match self.form {
            Form::Plain => self.text,
            Form::Uuid => format!("toString({})", self.text),
            Form::DateTime => format!("toUnixTimestamp64Micro({})", self.text),
        }
    }

    /// ClickHouse orders UUIDs by their second half.
    pub fn ordered(self) -> String {
        if self.form == Form::DateTime { self.text } else { self.plain() }
    }
}
