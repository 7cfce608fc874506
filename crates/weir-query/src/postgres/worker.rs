//! The worker's side: PostgreSQL's catalog, and rows in its encoding.

use std::io::Write;
use std::sync::Arc;

use arrow_pg::datatypes::{arrow_schema_to_pg_fields, encode_recordbatch};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, Expr, SessionContext, cast, lit, replace};
use futures::StreamExt;
use pgwire::api::portal::Format;
use pgwire::error::PgWireError;
use sqlparser::ast::Statement;
use weir_store::sql::{PostgresCall, READ_ONLY};

use super::{Description, catalog, parameters, rewrite};
use crate::engine::{read_only, with_json_as_text};
use crate::line_of;

pub(crate) async fn answer(
    context: SessionContext,
    sql: &str,
    call: &PostgresCall,
    out: &mut impl Write,
) -> Result<u64> {
    let (mut started, is_on_data) = (None, is_on_data(&context, sql)?);
    for statements in prepare(&context, sql, is_on_data).await? {
        match start(&context, statements, call, is_on_data).await {
            Ok(it) => {
                started = Some(Ok(it));
                break;
            }
            Err(error) => _ = started.get_or_insert(Err(error)),
        }
    }
    let (types, names, mut batches) =
        started.unwrap_or_else(|| plan_err!("there is no statement"))?;

    let format = format_of(&call.result_formats, names.len())?;
    let fields =
        Arc::new(arrow_schema_to_pg_fields(&batches.schema(), &format, None).map_err(failure)?);
    let columns = names.iter().zip(&*fields).map(|(name, it)| {
        (name.replace('\0', "\u{fffd}"), it.datatype().oid(), it.format().value())
    });
    out.write_all(&line_of(&Description(types, columns.collect())).map_err(std::io::Error::from)?)?;
    let mut rows = 0;
    while call.parameters.is_some()
        && let Some(batch) = batches.next().await.transpose()?
    {
        rows += batch.num_rows() as u64;
        for row in encode_recordbatch(fields.clone(), batch) {
            writeln!(out, "\"{}\"", STANDARD.encode(row.map_err(failure)?.data))?;
        }
        out.flush()?;
    }
    Ok(rows)
}

fn tables(context: &SessionContext) -> Result<Vec<String>> {
    Ok(context.state().schema_for_ref("events")?.table_names())
}

fn is_on_data(context: &SessionContext, sql: &str) -> Result<bool> {
    let tables = tables(context)?;
    Ok(rewrite::parse(sql).is_ok_and(|it| rewrite::reads_any(&it, &tables)))
}

/// The forms in which to try it.
async fn prepare(
    context: &SessionContext,
    sql: &str,
    is_on_data: bool,
) -> Result<Vec<Vec<Statement>>> {
    // The catalog takes longer to set up than a small query takes to run.
    let (lower, signs) =
        (sql.to_lowercase(), ["pg_", "current_schema", "current_database", "session_user"]);
    if !is_on_data || signs.iter().any(|it| lower.contains(it)) {
        catalog::register(context, &tables(context)?).await?;
    }
    match rewrite::parse(sql) {
        Ok(plain) if is_on_data => Ok(vec![plain]),
        _ if lower.contains("pg_") => rewrite::of_catalog(sql),
        // Such as `SELECT current_user`.
        plain => {
            Ok(plain.into_iter().chain(rewrite::of_catalog(sql)?.into_iter().take(1)).collect())
        }
    }
}

/// Gives the types of the parameters, the names of the columns, and the rows.
async fn start(
    context: &SessionContext,
    statements: Vec<Statement>,
    call: &PostgresCall,
    is_on_data: bool,
) -> Result<(Vec<u32>, Vec<String>, SendableRecordBatchStream)> {
    let Ok([mut statement]) = <[_; 1]>::try_from(statements) else {
        return plan_err!("{READ_ONLY}");
    };
    if !is_reading(&statement) {
        return plan_err!("{READ_ONLY}");
    }
    rewrite::type_json_keys(&mut statement, |name| parameters::is_number(call, name));
    let plan = context
        .state()
        .statement_to_plan(datafusion::sql::parser::Statement::Statement(statement.into()))
        .await?;
    let (types, values) = parameters::read(&plan, call)?;
    let frame = read_only(context, plan.replace_params_with_values(&values.into())?)?;
    let names = Vec::from_iter(frame.schema().fields().iter().map(|it| it.name().clone()));
    Ok((types, names, fit(with_json_as_text(frame)?, is_on_data)?.execute_stream().await?))
}

/// With the types that clients expect, and without NUL, at which they would cut a text.
fn fit(frame: DataFrame, is_on_data: bool) -> Result<DataFrame> {
    let columns = frame.schema().iter().enumerate().map(|(at, (table, field))| {
        let column = Expr::from((table, field));
        let fitted = match field.data_type() {
            DataType::Null => cast(column, DataType::Utf8),
            DataType::Int8 | DataType::UInt8 if is_on_data => cast(column, DataType::Int16),
            DataType::UInt64 => cast(column, DataType::Int64),
            kind if kind.is_string() && is_on_data => replace(column, lit("\0"), lit("\u{fffd}")),
            _ => return column,
        };
        fitted.alias(format!("fitted {at}"))
    });
    let columns = Vec::from_iter(columns);
    // Not every plan, such as that of an `EXPLAIN`, can have another above it.
    match frame.logical_plan() {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_) => {
            Ok(frame)
        }
        _ => frame.select(columns),
    }
}

/// Only for the message: it is the plan that is checked.
fn is_reading(statement: &Statement) -> bool {
    let text = statement.to_string();
    matches!(statement, Statement::Query(_))
        || ["SHOW", "DESC", "EXPLAIN"].iter().any(|it| text.starts_with(it))
}

pub(super) fn format_of(codes: &[i16], count: usize) -> Result<Format> {
    match codes {
        [] => Ok(Format::UnifiedText),
        [code] => Ok(Format::from(*code)),
        _ if codes.len() == count => Ok(Format::Individual(codes.into())),
        _ => plan_err!("the client has given {} formats for {count} values", codes.len()),
    }
}

pub(super) fn failure(error: PgWireError) -> DataFusionError {
    exec_datafusion_err!("{}", pgwire::error::ErrorInfo::from(error).message)
}
