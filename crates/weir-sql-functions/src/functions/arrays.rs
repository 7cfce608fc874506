//! Arrays, which have one dimension and start at 1.

use crate::definition::{Definition, List, sql};
use crate::order::key;
use crate::{Call, Result, Value, output};

pub(super) const ALL: &[Definition] = &[
    f!("unnest(anyarray) anyelement, set", |a: &Value| a),
    f!("generate_subscripts(anyarray, int4) int4, set", |a: List, dimension: i64| {
        Value::list(1..=length(a, dimension).unwrap_or(0))
    }),
    f!("cardinality(anyarray) int4", |a: List| a.len()),
    f!("array_length array_upper(anyarray, int4) int4", |a: List, dimension: i64| {
        length(a, dimension)
    }),
    f!("array_lower(anyarray, int4) int4", |a: List, dimension: i64| length(a, dimension)
        .map(|_| 1_i64)),
    sql("array_dims(anyarray) text", "'[1:' || array_upper($1, 1) || ']'"),
    sql("array_ndims(anyarray) int4", "array_lower($1, 1)"),
    f!("|| array_cat(anyarray, anyarray) anyarray, lax", |a: Option<List>, b: Option<List>| {
        a.or(b).map(|_| Value::list(a.into_iter().chain(b).flatten()))
    }),
    f!("|| array_append(anyarray, anyelement) anyarray, lax", |a: Option<List>, last: &Value| {
        Value::list(a.unwrap_or_default().iter().chain([last]))
    }),
    f!("|| array_prepend(anyelement, anyarray) anyarray, lax", |first: &Value, a: Option<List>| {
        Value::list([first].into_iter().chain(a.unwrap_or_default()))
    }),
    f!("@>(anyarray, anyarray) bool", |call, a: List, b: List| b.iter().all(|it| has(call, a, it))),
    sql("<@(anyarray, anyarray) bool", "$2 @> $1"),
    f!("&&(anyarray, anyarray) bool", |call, a: List, b: List| b.iter().any(|it| has(call, a, it))),
    f!(
        "array_position(anyarray, anyelement, int4?) int4, lax",
        |call, a: Option<List>, wanted: &Value, from: Option<&Value>| {
            if call.types.len() == 3 && from.is_none() && a.is_some_and(|it| !it.is_empty()) {
                bail!("22004", "initial position must not be null");
            }
            let from = from.map_or(1, |it| it.int().max(1) as usize);
            a.and_then(|a| (from..=a.len()).find(|at| is_same(call, &a[at - 1], wanted)))
        }
    ),
    f!(
        "array_positions(anyarray, anyelement) int4[], lax",
        |call, a: Option<List>, wanted: &Value| {
            a.map(|a| Value::list((1..=a.len()).filter(|at| is_same(call, &a[at - 1], wanted))))
        }
    ),
    f!("array_remove(anyarray, anyelement) anyarray, lax", |call, a: Option<List>, old: &Value| {
        a.map(|a| Value::list(a.iter().filter(|it| !is_same(call, it, old))))
    }),
    f!(
        "array_replace(anyarray, anyelement, anyelement) anyarray, lax",
        |call, a: Option<List>, old: &Value, new: &Value| {
            a.map(|a| Value::list(a.iter().map(|it| if is_same(call, it, old) { new } else { it })))
        }
    ),
    f!(
        "array_to_string(anyarray, text, text?) text, lax",
        |call, a: Option<List>, separator: Option<&str>, null: Option<&str>| {
            let (Some(a), Some(separator), Some(kind)) = (a, separator, call.types[0].element())
            else {
                return Ok(Value::Null);
            };
            let text = |it| match it {
                &Value::Null => null.map(|it| Ok(it.into())),
                _ => Some(output(it, kind, &call.context)),
            };
            a.iter().filter_map(text).collect::<Result<Vec<_>>>()?.join(separator)
        }
    ),
    f!(
        "string_to_array(text, text, text?) text[], lax",
        |a: Option<&str>, by: Option<&str>, null: Option<&str>| split(a, by, null)
    ),
    f!(
        "string_to_table(text, text, text?) text, set, lax",
        |a: Option<&str>, by: Option<&str>, null: Option<&str>| split(a, by, null)
    ),
];

/// The array's length along `dimension`. `None` if the array is empty or `dimension` is not 1.
fn length(array: List, dimension: i64) -> Option<usize> {
    Some(array.len()).filter(|it| *it > 0 && dimension == 1)
}

/// Whether two array elements are equal. Unlike with `=`, two nulls are equal.
fn is_same(call: &Call, a: &Value, b: &Value) -> bool {
    call.types[0].element().is_some_and(|kind| key(a, kind) == key(b, kind))
}

fn has(call: &Call, array: List, wanted: &Value) -> bool {
    !wanted.is_null() && array.iter().any(|it| is_same(call, it, wanted))
}

fn split(
    text: Option<&str>,
    separator: Option<&str>,
    null: Option<&str>,
) -> Option<Value<'static>> {
    let parts: Vec<&str> = match (text?, separator) {
        ("", _) => Vec::new(),
        (text, Some("")) => vec![text],
        (text, Some(separator)) => text.split(separator).collect(),
        (text, None) => text.split_inclusive(|_| true).collect(),
    };
    Some(Value::list(parts.into_iter().map(|it| Some(it).filter(|it| Some(*it) != null))))
}
