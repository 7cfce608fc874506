//! Shredding: storing `properties` as one column for each frequent path, byte for byte.
//!
//! A row becomes a template, a token in the column of each frequent path that it has, and a rest:
//!
//! ```text
//! text      {"plan": "pro", "x7": [1], "$set": {"seats": 3, "y2": true}}
//! template  {"plan": 0, "":1, "$set": {"seats": 0, "":1}}
//! tokens    "pro" and 3
//! rest      {"x7": [1],"$set":{"y2": true}}
//! ```
//!
//! In a template, `0` stands for the token of that path, and `"":1` for the next member of the rest.
//!
//! Invariants, which let a query read one path without the other columns:
//! - If a path's column has any token in a row group, it has the value of every shredded row there.
//! - An object is in a template only if the row has a token below it. Otherwise it is in the rest.
//! - A row that repeats the key of a column, or is no object, is not shredded. It stays as text.

mod assembler;
mod batch;
mod layout;

mod shredder;
#[cfg(test)]
mod tests;

pub(crate) use self::assembler::Assembler;
pub(crate) use self::batch::BatchShredder;
pub(crate) use self::layout::{Layout, SAMPLE_BYTES, Sample, sampled_runs};

/// The column of the rows that are not shredded.
pub(crate) const TEXT: &str = "properties";
pub(crate) const TEMPLATE: &str = "properties_template";
pub(crate) const REST: &str = "properties_rest";
/// Stands for a member of the rest in a template.
const REST_MEMBER: &str = r#""":1"#;

/// The name of a path's column, such as `properties["$set","seats"]`.
pub(crate) fn column_of(path: &[String]) -> String {
    format!("{TEXT}{}", serde_json::json!(path))
}

/// The path whose tokens a column holds. `None` for any other column.
pub(crate) fn path_of(column: &str) -> Option<Vec<String>> {
    serde_json::from_str(column.strip_prefix(TEXT)?).ok()
}
