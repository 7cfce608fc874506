//! The tables that users see, and where their rows come from.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use weir_core::sdk::APP_VERSION;
use weir_sql::{Extra, Plan, Table};
use weir_sql_functions::{Context, Type};
use weir_store::sql::Dialect;
use weir_store::summaries::Progress;

use crate::links::Links;
use crate::pages::served;
use crate::scan::StoredTable;
use crate::{Embedded, QuerySpec, Served, schema, sessions};

pub(crate) fn all(spec: &QuerySpec) -> Vec<Table> {
    // ClickHouse has these views itself.
    let windows = spec.embedded.as_ref().map(|it| window_views(it.progress));
    let table = |(name, mut columns): (_, Vec<_>)| {
        let is_large = matches!(name, "events" | "placed_events");
        let is_remote = spec.embedded.is_none();
        columns
            .extend((is_remote && name == "placed_events").then_some(("origin_log", Type::Text)));
        Table {
            name,
            columns,
            view: match (name, &windows) {
                ("event_counts", Some([counts, _])) => Some(counts.clone()),
                ("late_events", Some([_, late])) => Some(late.clone()),
                ("violations", _) => Some(violations()),
                _ => None,
            },
            is_listed: name != "closed_counts"
                && (name != "placed_events" || spec.query.needs_origins),
            is_created: false,
            is_large,
            has_extras: is_large || is_remote,
        }
    };
    let is_there = |it: &(_, _)| it.0 != "closed_counts" || spec.embedded.is_some();
    let stored = schema::tables().into_iter().filter(is_there).map(table);
    let mut tables = Vec::from_iter(stored.chain([sessions::table()]));
    tables.sort_by_key(|it| it.name);
    tables
}

/// Adds the project's views. One whose query does not bind has no columns, and fails when it is read.
pub(crate) fn add_views(tables: &mut Vec<Table>, spec: &QuerySpec, context: &Arc<Context>) {
    // The process ends with its one query, so these names cost nothing.
    let lasting = |name: &str| &*name.to_owned().leak();
    let first = tables.len();
    tables.extend(spec.views.iter().map(|(name, sql)| Table {
        name: lasting(name),
        columns: Vec::new(),
        view: Some(sql.to_string()),
        is_listed: true,
        is_created: true,
        is_large: false,
        has_extras: false,
    }));
    // Only the catalog needs a view's columns, and planning every view would slow every query.
    let may_read_catalog = |sql: &str| {
        let sql = sql.to_ascii_lowercase();
        let mut words = sql.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let is_query =
            sql.trim_start().starts_with("select") || sql.trim_start().starts_with("with");
        words.any(|it| {
            it.starts_with("pg_")
                || it.starts_with("weir_")
                || matches!(it, "information_schema" | "show" | "describe")
                || it == "desc" && !is_query
        })
    };
    if !spec.views.values().map(|it| &**it).chain([&*spec.query.sql]).any(may_read_catalog) {
        return;
    }
    for at in first..tables.len() {
        let select = format!("SELECT * FROM \"{}\"", tables[at].name);
        let columns = Plan::new(&select, tables, context.clone(), Vec::new())
            .map_or(Vec::new(), |it| it.columns);
        tables[at].columns =
            columns.into_iter().map(|(name, kind)| (lasting(&name), kind)).collect();
    }
}

fn violations() -> String {
    let versions = APP_VERSION
        .map(|path| format!("nullif({}, ''), ", (Dialect::POSTGRES.property)(path)))
        .concat();
    format!(
        "SELECT project, uuid, event, received_at, violation->>'path' AS path, violation->>'rule' AS rule,
           trim(concat(properties->>'$lib', ' ', properties->>'$lib_version')) AS sdk,
           coalesce({versions}'') AS app_version, (violation->>'plan')::bigint AS plan_version
         FROM (SELECT * FROM events WHERE 'plan_violation' = ANY(warnings)) AS marked,
           jsonb_array_elements(CASE jsonb_typeof(properties->'$violations') WHEN 'array' THEN properties->'$violations' END) AS violation"
    )
}

/// The SQL of the views `event_counts` and `late_events`. If a closed window has no count for an
/// event name, all its events of that name are late.
fn window_views(Progress { windows, closed_until, .. }: Progress) -> [String; 2] {
    let ([size, lateness], closed_until) =
        ([windows.size, windows.lateness].map(|it| it.as_micros()), closed_until.0);
    // SQL's remainder is negative before 1970, so it is taken twice to round down.
    let start = format!("(epoch_us(timestamp) - (epoch_us(timestamp) % {size} + {size}) % {size})");
    let cutoff = format!("{start} + {size} + {lateness}");
    let is_open = format!("timestamp >= from_epoch_us({closed_until})");
    let counts = format!(
        "SELECT project, event, from_epoch_us(start) AS window_start, from_epoch_us(start + {size}) AS window_end, events, users, is_closed
         FROM (SELECT project, event, start, events, users, true AS is_closed FROM closed_counts
           UNION ALL SELECT project, event, {start}, count(*), count(DISTINCT person_id), false FROM events
           WHERE {is_open} AND epoch_us(received_at) < {cutoff} GROUP BY 1, 2, 3) AS counts"
    );
    let late = format!(
        "SELECT e.*, from_epoch_us({start}) AS window_start FROM events AS e
         LEFT JOIN closed_counts AS c ON (c.project, c.event, c.start) = (e.project, e.event, {start})
         WHERE CASE WHEN {is_open} THEN epoch_us(received_at) >= {cutoff} ELSE coalesce(epoch_us(received_at) >= c.cutoff, true) END"
    );
    [counts, late]
}

pub(crate) fn scan(
    table: &Table,
    extras: &[Extra],
    spec: (&QuerySpec, &Embedded),
    links: &Arc<Links>,
) -> Result<LogicalPlan> {
    let rows: Arc<dyn TableProvider> = match Served::named(table.name) {
        Some(source) => served(&links.server, source)?,
        None => Arc::new(StoredTable::new(table, extras, spec, links)),
    };
    LogicalPlanBuilder::scan(table.name, provider_as_source(rows), None)?.build()
}
