//! Every function and operator that a statement can call, by its signature.
//!
//! `definition.rs` says how a signature is written. A name that is not here is refused.

mod aggregates;
mod arrays;
mod catalog;
mod funnel;
mod json;
mod numbers;
mod patterns;
mod statistics;
mod text;
mod time;

pub use self::funnel::{FUNNEL, Funnels, MAX_FUNNEL_STEPS, PACKED_FUNNEL};
use crate::definition::Definition;
use crate::order::compare;
use crate::{Body, Overload, Value};

pub const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

const COMPARE: Body = Body::Scalar(|call, it| {
    let order = compare(&it[0], &it[1], &call.types[0]);
    Ok(Value::Bool(match call.name {
        "=" => order.is_eq(),
        "<>" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
});

const GENERAL: &[Definition] = &[
    Definition(
        "= <> < <= > >=(T, T) bool; T: bool int2 int4 int8 float4 float8 numeric text bpchar oid \"char\" date time \
         timestamp timestamptz interval jsonb uuid bytea anyarray",
        COMPARE,
    ),
    // Without these mixed overloads, an integer or `numeric` compared with a `real` loses digits.
    Definition("= <> < <= > >=(float4, float8) bool", COMPARE),
    Definition("= <> < <= > >=(float8, float4) bool", COMPARE),
    Definition("row_number rank dense_rank() int8", Body::Window),
    Definition("percent_rank cume_dist() float8", Body::Window),
    Definition("ntile(int4) int4", Body::Window),
    Definition("lag lead(anyelement, int4?, anyelement?) anyelement", Body::Window),
    Definition("first_value last_value(anyelement) anyelement", Body::Window),
    Definition("nth_value(anyelement, int4) anyelement", Body::Window),
    f!("num_nulls num_nonnulls(any...) int4, lax", |call, all: crate::definition::Rest| {
        all.0.iter().filter(|it| it.is_null() == (call.name == "num_nulls")).count()
    }),
];

fn definitions() -> impl Iterator<Item = &'static Definition> {
    let tables = [
        GENERAL,
        aggregates::ALL,
        arrays::ALL,
        catalog::ALL,
        funnel::ALL,
        json::ALL,
        numbers::ALL,
        patterns::ALL,
        statistics::ALL,
        text::ALL,
        time::ALL,
    ];
    tables.into_iter().flatten()
}

pub fn named(name: &str) -> Vec<Overload> {
    let found = definitions()
        .filter(|it| it.0.contains(name))
        .filter_map(|it| Some((it, it.names().find(|it| *it == name)?)));
    found.flat_map(|(definition, name)| definition.overloads(name)).collect()
}

pub fn all() -> impl Iterator<Item = Overload> {
    definitions().flat_map(|it| it.names().flat_map(|name| it.overloads(name)))
}
