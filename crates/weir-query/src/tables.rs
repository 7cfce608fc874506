//! The tables that users see, and where their rows come from.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::{self, Binary, UInt32, UInt64, Utf8};
use datafusion::arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::catalog::TableProvider;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf,
};
use datafusion::prelude::{Expr, col, lit};
use weir_sql::Table;
use weir_store::summaries::Progress;
use weir_store_parquet::Table as Stored;
use weir_store_parquet::computed::{person_ids, uuids};

use crate::barrier::SecurityBarrier;
use crate::pages::{Server, served};
use crate::parts::Incomplete;
use crate::{QuerySpec, Served, schema};

/// The URL of the store's Parquet files, the only files that DataFusion can reach.
pub(crate) const PARTS: &str = "weir://parts";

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

pub(crate) fn scan(table: &Table, spec: &QuerySpec, server: &Arc<Server>) -> Result<LogicalPlan> {
    match Served::named(table.name) {
        Some(source) => read(table, served(server, source)?)?.build(),
        None if table.name == "quarantine" => stored(table, Stored::Quarantine, spec, server),
        None => stored(table, Stored::Events, spec, server),
    }
}

fn read(table: &Table, rows: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::scan(table.name, provider_as_source(rows), None)
}

fn stored(
    table: &Table,
    kind: Stored,
    spec: &QuerySpec,
    server: &Arc<Server>,
) -> Result<LogicalPlan> {
    let files = if kind == Stored::Events { &spec.events } else { &spec.quarantine };
    let parts: Arc<dyn TableProvider> = if spec.incomplete.contains(&kind) {
        Arc::new(Incomplete(kind))
    } else if files.is_empty() {
        Arc::new(EmptyTable::new(kind.schema()))
    } else {
        let urls =
            files.iter().map(|file| ListingTableUrl::parse(format!("{PARTS}/{}", file.name())));
        let config = ListingTableConfig::new_with_multi_paths(urls.collect::<Result<_>>()?)
            .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::default())))
            .with_schema(kind.schema());
        Arc::new(ListingTable::try_new(config)?)
    };
    let mut rows = read(table, parts)?;
    if let Some(project) = &spec.query.project {
        rows = rows.filter(col("project").eq(lit(project)))?;
    }
    let rows = rows.project(table.columns.iter().map(|it| column(it.0, server)))?.build()?;
    if spec.is_confined { read(table, Arc::new(SecurityBarrier(rows)))?.build() } else { Ok(rows) }
}

fn column(name: &str, server: &Arc<Server>) -> Expr {
    match name {
        "uuid" => computed(name, &[("uuid", Binary)], |columns| Ok(uuids(columns[0].as_binary()))),
        "person_id" => {
            let (inputs, server) = ([("project", Utf8), ("distinct_id", Utf8)], server.clone());
            computed(name, &inputs, move |columns| {
                Ok(person_ids(columns[0].as_string(), columns[1].as_string(), server.links()?))
            })
        }
        "id" => {
            let origin =
                [("origin_topic", Utf8), ("origin_partition", UInt32), ("origin_offset", UInt64)];
            computed(name, &origin, |columns| {
                let partitions = columns[1].as_primitive::<UInt32Type>();
                let offsets = columns[2].as_primitive::<UInt64Type>();
                let origins = columns[0].as_string::<i32>().iter().zip(partitions).zip(offsets);
                let ids = origins
                    .map(|((topic, at), offset)| Some(format!("{}/{}/{}", topic?, at?, offset?)));
                Ok(ids.collect())
            })
        }
        "original" => computed(name, &[("original", Binary)], |columns| {
            let originals = columns[0].as_binary::<i32>().iter();
            Ok(originals.map(|bytes| bytes.map(String::from_utf8_lossy)).collect())
        }),
        "original_bytes" => col("original").alias(name),
        _ => col(name),
    }
}

/// Builds a text column that is computed from stored columns, only if the query reads it.
fn computed(
    name: &str,
    inputs: &[(&str, DataType)],
    compute: impl Fn(&[ArrayRef]) -> Result<StringArray> + Send + Sync + 'static,
) -> Expr {
    let types = inputs.iter().map(|(_, kind)| kind.clone()).collect();
    let function = Arc::new(move |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(compute(&ColumnarValue::values_to_arrays(arguments)?)?)))
    });
    let udf = create_udf(&format!("weir_{name}"), types, Utf8, Volatility::Immutable, function);
    udf.call(inputs.iter().map(|(column, _)| col(*column)).collect()).alias(name)
}
