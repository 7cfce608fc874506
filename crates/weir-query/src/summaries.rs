//! The tables of the catalog and of windows.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, count_distinct};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::{DataFrame, Expr, JoinType, SessionContext, cast, col, lit, when};
use datafusion::scalar::ScalarValue;
use weir_core::murmur2;
use weir_store::summaries::{Progress, Table};

use crate::Served;
use crate::pages::{Server, list, served, text, time};

pub(crate) async fn register(
    context: &SessionContext,
    progress: Progress,
    server: &Arc<Server>,
) -> Result<()> {
    context.register_udf(hash());
    let table = |table, fields| served(server, Served::Summaries(table), fields);
    let fields = vec![
        text("project"),
        text("name"),
        time("first_seen"),
        time("last_seen"),
        text("first_sdk"),
    ];
    context.register_table("event_definitions", table(Table::EventDefinitions, fields)?)?;
    let fields = vec![
        text("project"),
        text("name"),
        list(text("types")),
        list(text("types_first_sdk")),
        list(time("types_first_seen")),
        time("first_seen"),
        time("last_seen"),
    ];
    context.register_table("property_definitions", table(Table::PropertyDefinitions, fields)?)?;

    let numbers =
        ["start", "cutoff", "events", "users"].map(|it| Field::new(it, DataType::Int64, false));
    let fields = [text("project"), text("event")].into_iter().chain(numbers).collect();
    let closed = context.read_table(table(Table::Counts, fields)?)?;
    let (events, windows) = (context.table("events").await?, Windows::of(progress));
    context.register_table(
        "event_counts",
        windows.counts(closed.clone(), events.clone())?.into_view(),
    )?;
    context.register_table("late_events", windows.late(closed, events)?.into_view())?;
    Ok(())
}

/// By it, the server counts a large window in shares.
fn hash() -> ScalarUDF {
    let function = |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?;
        let hashes = texts[0]
            .as_string::<i32>()
            .iter()
            .map(|text| Some(i64::from(murmur2(text?.as_bytes()))));
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from_iter(hashes))))
    };
    create_udf(
        "weir_hash",
        vec![DataType::Utf8],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(function),
    )
}

/// In microseconds.
struct Windows {
    size: i64,
    lateness: i64,
    closed_until: i64,
}

impl Windows {
    fn of(Progress { windows, closed_until, .. }: Progress) -> Self {
        let [size, lateness] = [windows.size, windows.lateness].map(|it| it.as_micros() as i64);
        Self { size, lateness, closed_until: closed_until.0 }
    }

    fn counts(&self, closed: DataFrame, events: DataFrame) -> Result<DataFrame> {
        let first_open =
            lit(ScalarValue::TimestampMicrosecond(Some(self.closed_until), Some("UTC".into())));
        let open = events
            .filter(
                col("timestamp").gt_eq(first_open).and(micros("received_at").lt(self.cutoff())),
            )?
            .aggregate(
                vec![col("project"), col("event"), self.start().alias("start")],
                vec![
                    count(lit(1)).alias("events"),
                    count_distinct(col("person_id")).alias("users"),
                ],
            )?;
        let columns = |is_closed: bool| {
            let (start, end) = (as_time(col("start")), as_time(col("start") + lit(self.size)));
            let window = [start.alias("window_start"), end.alias("window_end")];
            let rest = [col("events"), col("users"), lit(is_closed).alias("is_closed")];
            ["project", "event"].map(col).into_iter().chain(window).chain(rest)
        };
        closed.select(columns(true))?.union(open.select(columns(false))?)
    }

    /// In a closed window with no count of their name, all events are late.
    fn late(&self, closed: DataFrame, events: DataFrame) -> Result<DataFrame> {
        let columns = events.schema().columns().into_iter().map(Expr::from);
        let columns = Vec::from_iter(columns.chain([as_time(self.start()).alias("window_start")]));
        let cutoffs = closed.select([
            col("project").alias("its_project"),
            col("event").alias("its_event"),
            col("start"),
            col("cutoff"),
        ])?;
        let same_window = [
            col("its_project").eq(col("project")),
            col("its_event").eq(col("event")),
            col("start").eq(self.start()),
        ];
        let is_open = micros("timestamp").gt_eq(lit(self.closed_until));
        let cutoff = when(is_open, self.cutoff())
            .when(col("cutoff").is_null(), lit(i64::MIN))
            .otherwise(col("cutoff"))?;
        // The left side is the one that is held in memory.
        cutoffs
            .join_on(events, JoinType::Right, same_window)?
            .filter(micros("received_at").gt_eq(cutoff))?
            .select(columns)
    }

    /// Of an event's window. A remainder has the sign of the time.
    fn start(&self) -> Expr {
        micros("timestamp")
            - (micros("timestamp") % lit(self.size) + lit(self.size)) % lit(self.size)
    }

    fn cutoff(&self) -> Expr {
        self.start() + lit(self.size + self.lateness)
    }
}

fn micros(column: &str) -> Expr {
    cast(col(column), DataType::Int64)
}

fn as_time(micros: Expr) -> Expr {
    cast(micros, time("").data_type().clone())
}
