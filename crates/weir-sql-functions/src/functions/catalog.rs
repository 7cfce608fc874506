//! The functions with which tools ask about a database.

use crate::definition::{Definition, List, Rest, sql};
use crate::settings::{DATABASE, SEARCH_PATH, SERVER_VERSION, USER, schemas_in};
use crate::text::KEYWORDS;
use crate::{Error, Type, Value};

/// Settings that `set_config` accepts and ignores, since they change no query result.
const HARMLESS_SETTINGS: [&str; 2] = ["jit", "application_name"];

pub(super) const ALL: &[Definition] = &[
    f!("version() text, server", |_call| {
        format!("PostgreSQL {SERVER_VERSION} (Weir {})", env!("CARGO_PKG_VERSION"))
    }),
    f!("current_database() name, server", |_call| DATABASE),
    f!("current_user session_user() name, server", |_call| USER),
    f!("pg_get_userbyid(oid) name, server", |_any: i64| USER),
    sql("current_schema() name", "(current_schemas(false))[1]"),
    f!("current_schemas(bool) name[]", |call, with_implicit: bool| {
        let schemas = schemas_in(call.context.settings.get(SEARCH_PATH)?);
        let implicit = Some("pg_catalog").filter(|it| with_implicit && !schemas.contains(it));
        Value::list(implicit.into_iter().chain(schemas))
    }),
    f!("pg_backend_pid() int4, server", |call| call.context.process_id),
    sql("pg_is_in_recovery() bool", "false"),
    sql("pg_my_temp_schema() oid", "0::oid"),
    f!("pg_is_other_temp_schema(oid) bool", |_any: i64| false),
    sql("pg_encoding_to_char(int4) name, server", "(CASE WHEN $1 = 6 THEN 'UTF8' END)::name"),
    f!(
        "current_setting(text, bool?) text, server",
        |call, name: &str, may_be_missing: Option<bool>| {
            let value = call.context.settings.get(name);
            if may_be_missing == Some(true) { value.ok() } else { Some(value?) }
        }
    ),
    f!("set_config(text, text, bool) text, server", |name: &str, value: &str| {
        if !HARMLESS_SETTINGS.contains(&name) {
            let what = format!("set_config of {}", Error::quoted(name));
            return Err(Error::unsupported(what).hint("Use SET"));
        }
        value
    }),
    f!("pg_get_keywords() word:text catcode:\"char\", set, server", |_call| {
        Value::list(KEYWORDS.split(' ').map(|it| Value::list([it, "R"])))
    }),
    f!("pg_typeof(any) regtype, lax", |call| call.types[0].oid()),
    f!("format_type(oid, int4) text, lax", |call, oid: Option<i64>, modifier: Option<i64>| {
        if modifier.is_some_and(|it| it >= 0) {
            refuse!("format_type with a modifier");
        }
        oid.map(|oid| match call.context.name_of(&Type::Regtype, oid) {
            name if name == oid.to_string() => "???".into(),
            name if modifier.is_some() && !name.contains("varying") => {
                name.replace("character", "bpchar")
            }
            name => name,
        })
    }),
    f!("to_regtype(text) regtype", |call, name: &str| {
        call.context.oid_of(&Type::Regtype, name).ok()
    }),
    f!("to_regclass(text) regclass", |call, name: &str| {
        call.context.oid_of(&Type::Regclass, name).ok()
    }),
    f!("parse_ident(text) text[]", |text: &str| {
        let parts = text.split('.').map(str::trim).map(|part| {
            match part.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
                Some(quoted) if !quoted.is_empty() && !quoted.contains('"') => {
                    Ok(quoted.to_owned())
                }
                None if part.starts_with(|it: char| !it.is_ascii_digit())
                    && part.chars().all(|it| it.is_alphanumeric() || it == '_') =>
                {
                    Ok(part.to_ascii_lowercase())
                }
                _ => Err(Error::unsupported(format!("the identifier {}", Error::quoted(text)))),
            }
        });
        Value::list(parts.collect::<Result<Vec<_>, _>>()?)
    }),
    f!("_pg_expandarray(anyarray) x:anyelement n:int4, set, server", |all: List| {
        Value::list(
            all.iter().zip(1_i64..).map(|(it, number)| Value::list([it.clone(), number.into()])),
        )
    }),
    f!("pg_table_is_visible(oid) bool, server", |call, oid: i64| {
        call.context.object(&Type::Regclass, oid).map(|it| it.is_visible())
    }),
    sql(
        "pg_type_is_visible pg_function_is_visible pg_collation_is_visible(oid) bool, server",
        "true",
    ),
    sql("pg_relation_is_publishable(regclass) bool, server", "false"),
    f!(
        "has_table_privilege has_any_column_privilege has_schema_privilege has_database_privilege(T, text) bool, server; T: text oid",
        |all: Rest| may(all)
    ),
    f!(
        "has_table_privilege has_any_column_privilege has_schema_privilege has_database_privilege(name, T, text) bool, server; T: text oid",
        |all: Rest| may(all)
    ),
    // Weir has no comments, defaults, indexes, constraints, sequences or partitions, and does not
    // know a table's size in PostgreSQL's terms. Null is the answer for an object without them.
    sql("obj_description shobj_description(oid, name) text, server", "NULL::text"),
    sql(
        "obj_description pg_get_partkeydef pg_get_statisticsobjdef_columns pg_get_indexdef pg_get_constraintdef pg_get_viewdef(oid) text, server",
        "NULL::text",
    ),
    sql(
        "pg_get_constraintdef pg_get_viewdef pg_get_triggerdef(oid, bool) text, server",
        "NULL::text",
    ),
    sql("col_description(oid, int4) text, server", "NULL::text"),
    sql("pg_get_indexdef(oid, int4, bool) text, server", "NULL::text"),
    sql("pg_get_expr(text, oid) text, server", "NULL::text"),
    sql("pg_get_expr(text, oid, bool) text, server", "NULL::text"),
    sql("pg_get_serial_sequence(text, text) text, server", "NULL::text"),
    sql(
        "pg_relation_size pg_table_size pg_total_relation_size(regclass) int8, server",
        "NULL::int8",
    ),
    sql("pg_stat_get_numscans(oid) int8, server", "NULL::int8"),
    // Connection pools call this before they reuse a connection. Weir has no locks to release.
    sql("pg_advisory_unlock_all() text, own", "''::text"),
];

/// Answers a privilege check: true for `SELECT`, `USAGE` or `CONNECT`, since SQL here is read-only.
fn may(Rest(arguments): Rest) -> bool {
    let is_reading = |it: &str| ["select", "usage", "connect"].contains(&it.trim());
    arguments[arguments.len() - 1].str().to_lowercase().split(',').any(is_reading)
}
