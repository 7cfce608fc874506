//! Reading the rows of an answer.

use serde_json::Value;
use weir_core::Timestamp;

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("no string: {value}"))
}

#[track_caller]
pub fn time(value: &Value) -> Timestamp {
    Timestamp::parse(text(value)).unwrap()
}

pub fn properties(row: &Value) -> Value {
    serde_json::from_str(text(&row["properties"])).unwrap()
}

pub fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| text(&row[name])).collect()
}
