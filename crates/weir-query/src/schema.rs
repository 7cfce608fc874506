//! The tables' declared columns in the types of SQL and of Arrow.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use weir_core::tables::{
    COUNTS, Column, EVENT, EVENTS, ORIGIN, PROJECT, Type as Declared, column, user_tables,
};
use weir_sql_functions::Type;
use weir_sql_functions::columns::arrow_type;

use crate::Served;

/// The tables that users query and two internal ones, sorted by name.
pub(crate) fn tables() -> Vec<(&'static str, Vec<(&'static str, Type)>)> {
    let times = ["start", "cutoff"].map(|name| column(name, Declared::UInt64));
    let mut tables = Vec::from(user_tables());
    tables.push(("closed_counts", [&[PROJECT, EVENT][..], &times, COUNTS].concat()));
    tables.push(("placed_events", [EVENTS, ORIGIN].concat()));
    tables.sort_by_key(|(name, _)| *name);
    let typed =
        |columns: Vec<Column>| columns.iter().map(|it| (it.name, sql_type(it.kind))).collect();
    tables.into_iter().map(|(name, columns)| (name, typed(columns))).collect()
}

pub(crate) fn of_pages(table: Served) -> SchemaRef {
    let declared = tables().into_iter().find(|(name, _)| Served::named(name) == Some(table));
    let columns = declared.expect("every served table is declared").1;
    let fields = columns.iter().map(|(name, kind)| Field::new(*name, arrow_type(kind), false));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

fn sql_type(kind: Declared) -> Type {
    match kind {
        Declared::Bool => Type::Bool,
        Declared::Bytes => Type::Bytea,
        Declared::Json => Type::Jsonb,
        Declared::Text | Declared::Uuid => Type::Text,
        Declared::TextList => Type::Array(Type::Text.into()),
        Declared::Time => Type::Timestamptz,
        Declared::TimeList => Type::Array(Type::Timestamptz.into()),
        Declared::UInt32 | Declared::UInt64 => Type::Int8,
    }
}
