//! The parts of `pg_catalog` and `information_schema` that tools read. `catalog.sql` defines them
//! over four tables built here: `weir_tables`, `weir_columns`, `weir_types` and `weir_settings`.

use weir_sql_functions::{Context, Object, Result, SCALAR_TYPES, Type, Value};

use crate::Table;
use crate::rel::Step;

const DEFINITIONS: &str = include_str!("catalog.sql");
const SCHEMAS: [(&str, u32); 3] =
    [("pg_catalog", 11), ("public", 2_200), ("information_schema", 13_000)];
/// The first object id that PostgreSQL gives to objects that users create.
const FIRST_TABLE_OID: u32 = 16_384;
const FIRST_CATALOG_OID: u32 = 12_000;
const FIRST_FUNCTION_OID: u32 = 14_000;

pub(crate) enum Definition<'a> {
    View(&'a str),
    Rows(Box<Step>, Vec<(&'static str, Type)>),
}

/// Each catalog relation's schema, its name, and the SQL that follows the name.
fn definitions() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    DEFINITIONS.split("\nCREATE ").skip(1).filter_map(|statement| {
        let (name, rest) = statement.split_once(' ')?.1.split_once(' ')?;
        let (schema, name) = name.split_once('.').unwrap_or(("pg_catalog", name));
        Some((schema, name, rest.split_once(';')?.0))
    })
}

/// The names of a type's input and output functions, by which drivers tell types apart.
fn type_functions(kind: &Type) -> [String; 4] {
    let name = if kind.element().is_some() { "array".into() } else { kind.catalog_name() };
    let has_underscore = matches!(kind.category(), 'A' | 'D' | 'T')
        || matches!(kind, Type::Numeric | Type::Json | Type::Jsonb | Type::Uuid);
    ["in", "out", "recv", "send"]
        .map(|it| format!("{name}{}{it}", if has_underscore { "_" } else { "" }))
}

fn types() -> impl Iterator<Item = Type> {
    SCALAR_TYPES.into_iter().flat_map(|it| [it.0.clone(), Type::Array(it.0.into())])
}

/// The objects that `::regclass` and similar casts find by name.
pub fn objects(tables: &[Table]) -> Vec<Object> {
    let object =
        |kind: Type, schema, name: &str, oid| Object { kind, oid, schema, name: name.into() };
    let schemas = SCHEMAS.iter().map(|(name, oid)| object(Type::Regnamespace, "", name, *oid));
    let listed = tables.iter().filter(|it| it.is_listed).zip(FIRST_TABLE_OID..);
    let listed = listed.map(|(it, oid)| object(Type::Regclass, "public", it.name, oid));
    let catalogs = definitions()
        .zip(FIRST_CATALOG_OID..)
        .map(|((schema, name, _), oid)| object(Type::Regclass, schema, name, oid));
    let kinds = SCALAR_TYPES.into_iter().map(|it| it.0).chain([Type::Array(Type::Text.into())]);
    let functions = kinds.flat_map(|it| type_functions(&it)).zip(FIRST_FUNCTION_OID..);
    let functions = functions.map(|(name, oid)| object(Type::Regproc, "pg_catalog", &name, oid));
    schemas.chain(listed).chain(catalogs).chain(functions).collect()
}

pub(crate) fn find(
    schema: Option<&str>,
    name: &str,
    is_internal: bool,
    tables: &[Table],
    context: &Context,
) -> Result<Option<Definition<'static>>> {
    let found = definitions().find(|it| it.0 == schema.unwrap_or("pg_catalog") && it.1 == name);
    let Some((.., text)) = found.filter(|_| is_internal || !name.starts_with("weir_")) else {
        return Ok(None);
    };
    if let Some(query) = text.strip_prefix("AS") {
        return Ok(Some(Definition::View(query)));
    }
    let columns =
        text.trim_matches(['(', ')']).split(',').filter_map(|it| it.trim().split_once(' '));
    let columns =
        columns.map(|(name, kind)| Ok((name, Type::parse(kind)?.0))).collect::<Result<_>>()?;
    let listed = tables.iter().filter(|it| it.is_listed).zip(FIRST_TABLE_OID..);
    let size = |kind: &Type| Value::Int(kind.size_bytes().into());
    let rows: Vec<Vec<Value>> = match name {
        "weir_tables" => listed
            .map(|(it, oid)| {
                let query =
                    it.view.as_deref().filter(|_| it.is_created).map_or(Value::Null, Value::from);
                vec![oid.into(), it.name.into(), it.columns.len().into(), query]
            })
            .collect(),
        "weir_columns" => {
            let mut rows = Vec::new();
            for (table, oid) in listed {
                for (&(name, ref kind), number) in table.columns.iter().zip(1_i64..) {
                    let column = [oid.into(), table.name.into(), name.into(), number.into()];
                    let of_type = [kind.oid().into(), kind.catalog_name().into(), size(kind)];
                    rows.push(column.into_iter().chain(of_type).collect());
                }
            }
            rows
        }
        "weir_types" => {
            let row = |kind: Type| {
                let mut row = vec![kind.oid().into(), kind.catalog_name().into(), size(&kind)];
                row.extend([Value::from(kind.category().to_string()), kind.is_preferred().into()]);
                let related = [kind.element().cloned(), kind.clone().array().ok()];
                row.extend(related.map(|it| Value::from(it.map_or(0, |it| it.oid()))));
                row.extend(type_functions(&kind).map(Value::from));
                row
            };
            types().map(row).collect()
        }
        "weir_settings" => {
            context.settings.all().map(|(name, value)| vec![name.into(), value.into()]).collect()
        }
        _ => Vec::new(),
    };
    Ok(Some(Definition::Rows(Box::new(Step::Values(rows)), columns)))
}
