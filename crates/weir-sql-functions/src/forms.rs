//! Internal functions that implement SQL syntax, such as casts. The planner sets the result types.

use crate::order::{compare, invert, key, write_key};
use crate::{Callee, Error, Scalar, Type, Value, cast};

const fn strict(name: &'static str, body: Scalar) -> Callee {
    Callee { name, body, takes_null: false, is_volatile: false, normalizes: false }
}

const fn lax(name: &'static str, body: Scalar) -> Callee {
    Callee { takes_null: true, ..strict(name, body) }
}

pub const NOT: Callee = strict("NOT", |_, it| Ok((!it[0].is_true()).into()));
pub const IS_NULL: Callee = lax("IS NULL", |_, it| Ok(it[0].is_null().into()));

/// Null-safe equality, which compares the [`key`] of each value.
pub const SAME: Callee = lax("IS NOT DISTINCT FROM", |call, it| {
    Ok((key(&it[0], &call.types[0]) == key(&it[1], &call.types[1])).into())
});

pub const CAST: Callee = strict("CAST", |call, it| {
    cast::cast(&it[0], &call.types[0], &call.returns, &call.context).map_err(|error| {
        let is_fraction = call.types[0].is_text()
            && call.returns.is_integer()
            && it[0].str().trim().parse::<f64>().is_ok();
        match is_fraction {
            _ if !call.types[0].is_text() || !error.code().starts_with("22") => error,
            true => error.hint("Cast to numeric"),
            false => {
                error.hint(format!("try_cast(x AS {}) gives null for such a value", call.returns))
            }
        }
    })
});

/// A cast that gives null for a bad value. Further arguments are type modifiers, as for [`LIMIT`].
pub const TRY_CAST: Callee = strict("TRY_CAST", |call, it| {
    let cast = cast::cast(&it[0], &call.types[0], &call.returns, &call.context);
    let limited = cast.and_then(|value| match modifiers(it)[..] {
        [] => Ok(value),
        ref modifiers => cast::limit(&value, &call.returns, modifiers),
    });
    Ok(limited.unwrap_or_default())
});

/// Applies type modifiers, such as the 5 of `varchar(5)`, which follow the value as arguments.
pub const LIMIT: Callee =
    strict("LIMIT", |call, it| cast::limit(&it[0], &call.returns, &modifiers(it)));

fn modifiers(arguments: &[Value]) -> Vec<i64> {
    arguments[1..].iter().map(Value::int).collect()
}

pub const LIST: Callee = lax("LIST", |_, it| Ok(Value::list(it)));

/// An array's element or a record's field, by its position from 1.
pub const ITEM: Callee = strict("ITEM", |_, it| {
    Ok(usize::try_from(it[1].int() - 1).ok().and_then(|at| it[0].items().get(at)).into())
});

pub const SLICE: Callee = strict("SLICE", |_, it| {
    let items = it[0].items().iter().take(it[2].int().max(0) as usize);
    Ok(Value::list(items.skip(it[1].int().max(1) as usize - 1)))
});

/// The numbers from 1 to the length of the longest array among the arguments.
pub const ORDINALS: Callee = lax("ORDINALS", |_, it| {
    let lengths = it.iter().filter(|it| !it.is_null()).map(|it| it.items().len());
    Ok(Value::list(1..=lengths.max().unwrap_or(0)))
});

pub const GREATEST: Callee = lax("GREATEST", |call, it| {
    let present = it.iter().rev().filter(|it| !it.is_null());
    Ok(present.max_by(|a, b| compare(a, b, &call.returns)).into())
});

pub const LEAST: Callee = lax("LEAST", |call, it| {
    Ok(it.iter().filter(|it| !it.is_null()).min_by(|a, b| compare(a, b, &call.returns)).into())
});

/// The 16 bytes of a person id, or null for a text that no person id is spelled as.
pub const PERSON_BYTES: Callee = strict("PERSON_BYTES", |_, it| {
    let id = uuid::Uuid::try_parse(it[0].str()).ok().filter(|id| id.to_string() == it[0].str());
    Ok(id.map(|it| it.as_bytes().to_vec()).into())
});

/// Refuses text that is not ASCII. Under the collation `"C"`, only ASCII letters have a case.
pub const ASCII: Callee = strict("ASCII", |_, it| match it[0].str().is_ascii() {
    true => Ok(it[0].owned()),
    false => refuse!("the case or class of a non-ASCII letter beside COLLATE \"C\" or a name"),
});

/// Refuses a pattern with a letter whose other case is ASCII only outside the collation `"C"`.
pub const ASCII_CASES: Callee = strict("ASCII_CASES", |call, it| {
    match it[0].str().contains(['\u{130}', '\u{131}', '\u{17F}', '\u{212A}']) {
        true => (ASCII.body)(call, it),
        false => Ok(it[0].owned()),
    }
});

/// Refuses a float's -0, and is true otherwise. DataFusion cannot keep -0 and 0 apart as keys.
pub const HAS_NO_NEGATIVE_ZERO: Callee = lax("HAS_NO_NEGATIVE_ZERO", |_, it| {
    fn has_one(value: &Value) -> bool {
        match value {
            Value::Float(it) => *it == 0.0 && it.is_sign_negative(),
            Value::List(items) => items.iter().any(has_one),
            _ => false,
        }
    }
    if it.iter().any(has_one) {
        let refusal = Error::unsupported("the float -0 as a value that a subquery reads");
        return Err(refusal.hint("Add 0 to it in the outer query"));
    }
    Ok(true.into())
});

/// Computes the comparison key of a value whose type fails [`crate::order::is_plain`].
pub const KEY: Callee = strict("KEY", |call, it| match call.types[0] {
    // Adding 0.0 turns -0.0 into 0.0, so that the two compare equal.
    Type::Float4 | Type::Float8 => Ok((it[0].float() + 0.0).into()),
    ref kind => Ok(key(&it[0], kind).into()),
});

/// Encodes a whole `ORDER BY` as one byte string. The arguments come in threes: a value, whether it
/// ascends, and whether nulls are first.
pub const SORT_KEY: Callee = lax("SORT_KEY", |call, it| {
    let mut key = Vec::new();
    for (it, types) in it.chunks(3).zip(call.types.chunks(3)) {
        key.push((it[0].is_null() != it[2].is_true()).into());
        let start = key.len();
        write_key(&it[0], &types[0], &mut key);
        if !it[1].is_true() {
            invert(&mut key[start..]);
        }
    }
    Ok(key.into())
});

/// `x IN (subquery)`. The arguments say whether a row matches, whether `x` is null, and whether a
/// null leaves the match unknown. The third is null if the subquery has no rows.
pub const ANY: Callee = lax("ANY", |_, it| {
    let is_unknown = it[2].is_true() || it[1].is_true() && !it[2].is_null();
    Ok((it[0].is_true() || !is_unknown).then(|| it[0].is_true()).into())
});

/// A scalar subquery's value. The first argument is its row count, and more than one is an error.
pub const ONLY_ROW: Callee = lax("ONLY_ROW", |_, it| match it[0] {
    Value::Int(2..) => {
        Err(Error::new("21000", "more than one row returned by a subquery used as an expression"))
    }
    _ => Ok(it[1].owned()),
});
