//! Counts, sums, extremes, and aggregates that gather their rows.

use super::numbers::arithmetic;
use crate::definition::Definition;
use crate::json::{array, object};
use crate::numeric::Numeric;
use crate::order::compare;
use crate::to_json::{key_of, to_json};
use crate::value::fit;
use crate::{Body, Call, Error, Fold, Result, Type, Value};

/// Defines an aggregate from a function that combines two values of the argument's type into one.
macro_rules! reduce {
    ($signature:literal, $combine:expr) => {{
        const COMBINE: fn(&Call, &Value<'static>, &Value) -> Result<Option<Value<'static>>> =
            $combine;
        fn step(call: &Call, state: &mut Value<'static>, next: &Value) -> Result<()> {
            let combined =
                if state.is_null() { Some(next.owned()) } else { COMBINE(call, state, next)? };
            *state = combined.unwrap_or_else(|| std::mem::take(state));
            Ok(())
        }
        let fold = Fold {
            add: |call, state, row| step(call, state, &row[0]),
            merge: |call, state, other| step(call, state, other),
            finish: |_, state| Ok(state.clone()),
        };
        Definition($signature, Body::Aggregate(fold))
    }};
}

/// Defines an aggregate whose `finish` gets the values of all rows in one flat list.
pub(super) const fn gather(
    signature: &'static str,
    finish: fn(&Call, &Value<'static>) -> Result<Value<'static>>,
) -> Definition {
    let fold = Fold {
        add: |_, state, row| {
            state.items_mut().extend(row.iter().map(Value::owned));
            Ok(())
        },
        merge: |_, state, other| {
            state.items_mut().extend_from_slice(other.items());
            Ok(())
        },
        finish,
    };
    Definition(signature, Body::Aggregate(fold))
}

pub(super) const COUNT: Fold = Fold {
    add: |call, state, _| (COUNT.merge)(call, state, &Value::Int(1)),
    merge: |_, state, other| {
        *state = Value::Int(if state.is_null() { 0 } else { state.int() } + other.int());
        Ok(())
    },
    finish: |_, state| Ok(state.clone()),
};

/// Accumulates a count and a sum.
const TOTAL: Fold = Fold {
    add: |call, state, row| add_to_total(call, state, 1, &row[0]),
    merge: |call, state, other| {
        add_to_total(call, state, other.items()[0].int(), &other.items()[1])
    },
    finish: |call, state| {
        let (count, sum) = (state.items()[0].int(), &state.items()[1]);
        Ok(match (call.name, sum) {
            ("sum", _) if call.returns == Type::Numeric => Value::Numeric(sum.numeric()),
            ("sum", _) => sum.clone(),
            (_, Value::Float(sum)) => ((sum + 0.0) / count as f64).into(),
            (_, Value::Interval(sum)) => sum.scale(|it| it / count as f64)?.into(),
            _ => sum.numeric().divide(&count.into())?.into(),
        })
    },
};

fn add_to_total(call: &Call, state: &mut Value<'static>, count: i64, next: &Value) -> Result<()> {
    let [total_count, sum] = &mut state.items_mut()[..] else {
        *state = Value::list([count.into(), next.owned()]);
        return Ok(());
    };
    *total_count = Value::Int(total_count.int() + count);
    *sum = match (&*sum, next) {
        (Value::Int(a), Value::Int(b)) if let Some(sum) = a.checked_add(*b) => sum.into(),
        (Value::Float(a), Value::Float(b)) => fit(arithmetic("+", *a, *b)?.into(), &call.returns)?,
        (Value::Interval(a), Value::Interval(b)) => a.add(*b)?.into(),
        _ => Numeric::add(&sum.numeric(), &next.numeric()).into(),
    };
    Ok(())
}

pub(super) const ALL: &[Definition] = &[
    Definition("count(any?) int8", Body::Aggregate(COUNT)),
    Definition("sum(T) int8; T: int2 int4", Body::Aggregate(TOTAL)),
    Definition("sum(T) numeric; T: int8 numeric", Body::Aggregate(TOTAL)),
    Definition("sum(T) T; T: float4 float8 interval", Body::Aggregate(TOTAL)),
    Definition("avg(T) numeric; T: int2 int4 int8 numeric", Body::Aggregate(TOTAL)),
    Definition("avg(T) float8; T: float4 float8", Body::Aggregate(TOTAL)),
    Definition("avg(interval) interval", Body::Aggregate(TOTAL)),
    reduce!(
        "min max(T) T; T: int2 int4 int8 float4 float8 numeric text bpchar oid date time timestamp timestamptz interval anyarray",
        |call, old, new| {
            let order = compare(new, old, &call.returns);
            Ok((if call.name == "min" { order.is_le() } else { order.is_ge() })
                .then(|| new.owned()))
        }
    ),
    reduce!("bool_and every(bool) bool", |_, a, b| Ok(Some((a.is_true() && b.is_true()).into()))),
    reduce!("bool_or(bool) bool", |_, a, b| Ok(Some((a.is_true() || b.is_true()).into()))),
    reduce!("bit_and(T) T; T: int2 int4 int8", |_, a, b| Ok(Some((a.int() & b.int()).into()))),
    reduce!("bit_or(T) T; T: int2 int4 int8", |_, a, b| Ok(Some((a.int() | b.int()).into()))),
    reduce!("bit_xor(T) T; T: int2 int4 int8", |_, a, b| Ok(Some((a.int() ^ b.int()).into()))),
    reduce!("any_value(anyelement) anyelement", |_, _, _| Ok(None)),
    gather("array_agg(anyelement) anyarray, lax", |_, all| Ok(all.clone())),
    gather("string_agg(text, text) text, lax", |_, all| {
        let mut rows = all.items().chunks(2).filter(|row| !row[0].is_null());
        let first = rows.next().map(|row| row[0].str().to_owned());
        let next = |text: String, row: &[Value]| {
            text + if row[1].is_null() { "" } else { row[1].str() } + row[0].str()
        };
        Ok(first.map(|first| rows.fold(first, next)).into())
    }),
    gather("json_agg jsonb_agg(any) J, lax", json_array),
    gather("json_object_agg jsonb_object_agg(any, any) J, lax", json_object),
];

fn json_array(call: &Call, all: &Value<'static>) -> Result<Value<'static>> {
    let is_nested = matches!(call.types[0], Type::Array(_) | Type::Record(_));
    let elements = all.items().iter().enumerate().map(|(at, it)| {
        let newline = if is_nested && at > 0 && !it.is_null() { "\n " } else { "" };
        Ok::<_, Error>(newline.to_owned() + &to_json(it, &call.types[0], &call.context)?)
    });
    Ok(array(elements.collect::<Result<Vec<_>>>()?, ", ").into())
}

fn json_object(call: &Call, all: &Value<'static>) -> Result<Value<'static>> {
    let member = |row: &[Value]| {
        let key = key_of(&row[0], &call.types[0], &call.context)?;
        Ok((key, to_json(&row[1], &call.types[1], &call.context)?))
    };
    let text = object(all.items().chunks(2).map(member).collect::<Result<Vec<_>>>()?, " : ", ", ");
    Ok(format!("{{ {} }}", &text[1..text.len() - 1]).into())
}
