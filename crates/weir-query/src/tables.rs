//! The tables that users see, and where their rows come from.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, UInt32Type, UInt64Type};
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
use weir_identity::follower::Table as Entities;
use weir_sql::Table;
use weir_sql_functions::Type::{self, Bool, Bytea, Int8, Jsonb, Text, Timestamptz};
use weir_store::summaries::Progress;
use weir_store_parquet::computed::{person_ids, uuids};
use weir_store_parquet::summaries::Table as Summaries;
use weir_store_parquet::{PartFile, Table as Stored};

use crate::pages::{Server, served};
use crate::parts::Incomplete;
use crate::screen::Screen;
use crate::{Job, Served};

/// The only files that the engine can reach.
pub(crate) const PARTS: &str = "weir://parts";

/// In the order of their names.
pub(crate) fn all(job: &Job) -> Vec<Table> {
    let list = |element: Type| Type::Array(element.into());
    let table = |name, columns: &[(&'static str, Type)]| {
        let (columns, is_large) = (columns.to_vec(), matches!(name, "events" | "placed_events"));
        Table { name, columns, view: None, is_listed: true, is_large }
    };
    let events = [
        ("project", Text),
        ("uuid", Text),
        ("event", Text),
        ("distinct_id", Text),
        ("person_id", Text),
        ("timestamp", Timestamptz),
        ("client_timestamp", Timestamptz),
        ("received_at", Timestamptz),
        ("properties", Jsonb),
        ("warnings", list(Text)),
        ("key_name", Text),
        ("reference_data_version", Int8),
    ];
    let origin = [("origin_topic", Text), ("origin_partition", Int8), ("origin_offset", Int8)];
    let (project, seen) =
        (("project", Text), [("first_seen", Timestamptz), ("last_seen", Timestamptz)]);
    let [counts, late] = window_views(job.progress);
    let window = [("window_start", Timestamptz), ("window_end", Timestamptz)];
    let counted = [("events", Int8), ("users", Int8)];
    let named = |name| [project.clone(), (name, Text)];
    let types = [
        ("types", list(Text)),
        ("types_first_sdk", list(Text)),
        ("types_first_seen", list(Timestamptz)),
    ];
    let entity = [("properties", Jsonb), ("created_at", Timestamptz)];
    vec![
        Table {
            is_listed: false,
            ..table(
                "closed_counts",
                &[&named("event")[..], &[("start", Int8), ("cutoff", Int8)], &counted].concat(),
            )
        },
        Table {
            view: Some(counts),
            ..table(
                "event_counts",
                &[&named("event")[..], &window, &counted, &[("is_closed", Bool)]].concat(),
            )
        },
        table("event_definitions", &[&named("name")[..], &seen, &[("first_sdk", Text)]].concat()),
        table("events", &events),
        table("groups", &[&named("group_type")[..], &[("group_key", Text)], &entity].concat()),
        Table { view: Some(late), ..table("late_events", &[&events[..], &window[..1]].concat()) },
        table(
            "persons",
            &[
                &named("person_id")[..],
                &[("distinct_ids", list(Text))],
                &entity[..1],
                &[("is_identified", Bool)],
                &entity[1..],
            ]
            .concat(),
        ),
        Table {
            is_listed: job.query.needs_origins,
            ..table("placed_events", &[&events[..], &origin].concat())
        },
        table("property_definitions", &[&named("name")[..], &types, &seen].concat()),
        table(
            "quarantine",
            &[
                ("id", Text),
                project.clone(),
                ("received_at", Timestamptz),
                ("key_name", Text),
                ("source", Text),
                ("reason", Text),
                ("detail", Text),
                ("original", Text),
                ("original_bytes", Bytea),
            ],
        ),
    ]
}

/// `event_counts` and `late_events`. In a closed window with no count of their name, all events are late.
fn window_views(Progress { windows, closed_until, .. }: Progress) -> [String; 2] {
    let ([size, lateness], closed_until) =
        ([windows.size, windows.lateness].map(|it| it.as_micros()), closed_until.0);
    // A remainder has the sign of the time.
    let start = format!("(epoch_us(timestamp) - (epoch_us(timestamp) % {size} + {size}) % {size})");
    let (cutoff, is_open) = (
        format!("{start} + {size} + {lateness}"),
        format!("timestamp >= from_epoch_us({closed_until})"),
    );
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

pub(crate) fn scan(table: &Table, job: &Job, server: &Arc<Server>) -> Result<LogicalPlan> {
    let source = match table.name {
        "persons" => Served::Persons(Entities::Persons),
        "groups" => Served::Persons(Entities::Groups),
        "event_definitions" => Served::Summaries(Summaries::EventDefinitions),
        "property_definitions" => Served::Summaries(Summaries::PropertyDefinitions),
        "closed_counts" => Served::Summaries(Summaries::Counts),
        "quarantine" => return stored(table, Stored::Quarantine, &job.quarantine, job, server),
        _ => return stored(table, Stored::Events, &job.events, job, server),
    };
    read(table, served(server, source, &table.columns)?)?.build()
}

fn read(table: &Table, rows: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::scan(table.name, provider_as_source(rows), None)
}

fn stored(
    table: &Table,
    kind: Stored,
    files: &[PartFile],
    job: &Job,
    server: &Arc<Server>,
) -> Result<LogicalPlan> {
    let parts: Arc<dyn TableProvider> = if job.incomplete.contains(&kind) {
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
    if let Some(project) = &job.query.project {
        rows = rows.filter(col("project").eq(lit(project)))?;
    }
    let rows = rows.project(table.columns.iter().map(|it| column(it.0, server)))?.build()?;
    if job.is_confined { read(table, Arc::new(Screen(rows)))?.build() } else { Ok(rows) }
}

fn column(name: &str, server: &Arc<Server>) -> Expr {
    match name {
        "uuid" => computed(name, &[("uuid", DataType::Binary)], |columns| {
            Ok(uuids(columns[0].as_binary()))
        }),
        "person_id" => {
            let (inputs, server) =
                ([("project", DataType::Utf8), ("distinct_id", DataType::Utf8)], server.clone());
            computed(name, &inputs, move |columns| {
                Ok(person_ids(columns[0].as_string(), columns[1].as_string(), server.links()?))
            })
        }
        "id" => {
            let origin = [
                ("origin_topic", DataType::Utf8),
                ("origin_partition", DataType::UInt32),
                ("origin_offset", DataType::UInt64),
            ];
            computed(name, &origin, |columns| {
                let (partitions, offsets) = (
                    columns[1].as_primitive::<UInt32Type>(),
                    columns[2].as_primitive::<UInt64Type>(),
                );
                let origins = columns[0].as_string::<i32>().iter().zip(partitions).zip(offsets);
                Ok(origins
                    .map(|((topic, partition), offset)| {
                        Some(format!("{}/{}/{}", topic?, partition?, offset?))
                    })
                    .collect())
            })
        }
        "original" => computed(name, &[("original", DataType::Binary)], |columns| {
            Ok(columns[0]
                .as_binary::<i32>()
                .iter()
                .map(|bytes| bytes.map(String::from_utf8_lossy))
                .collect())
        }),
        "original_bytes" => col("original").alias(name),
        _ => col(name),
    }
}

/// A column of text that is worked out from stored ones, when a query asks for it.
fn computed(
    name: &str,
    inputs: &[(&str, DataType)],
    compute: impl Fn(&[ArrayRef]) -> Result<StringArray> + Send + Sync + 'static,
) -> Expr {
    let types = inputs.iter().map(|(_, kind)| kind.clone()).collect();
    let function = Arc::new(move |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(Arc::new(compute(&ColumnarValue::values_to_arrays(arguments)?)?)))
    });
    let udf =
        create_udf(&format!("weir_{name}"), types, DataType::Utf8, Volatility::Immutable, function);
    udf.call(inputs.iter().map(|(column, _)| col(*column)).collect()).alias(name)
}
