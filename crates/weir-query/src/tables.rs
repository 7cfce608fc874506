//! The tables that users see, and where their rows come from.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use weir_sql::{Extra, Table};
use weir_store::summaries::Progress;

use crate::links::Links;
use crate::pages::served;
use crate::scan::StoredTable;
use crate::{QuerySpec, Served, schema};

pub(crate) fn all(spec: &QuerySpec) -> Vec<Table> {
    let [counts, late] = window_views(spec.progress);
    let table = |(name, columns)| Table {
        name,
        columns,
        view: match name {
            "event_counts" => Some(counts.clone()),
            "late_events" => Some(late.clone()),
            _ => None,
        },
        is_listed: name != "closed_counts" && (name != "placed_events" || spec.query.needs_origins),
        is_large: matches!(name, "events" | "placed_events"),
        has_extras: matches!(name, "events" | "placed_events"),
    };
    schema::tables().into_iter().map(table).collect()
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
    spec: &QuerySpec,
    links: &Arc<Links>,
) -> Result<LogicalPlan> {
    let rows: Arc<dyn TableProvider> = match Served::named(table.name) {
        Some(source) => served(&links.server, source)?,
        None => Arc::new(StoredTable::new(table, extras, spec, links)),
    };
    LogicalPlanBuilder::scan(table.name, provider_as_source(rows), None)?.build()
}
