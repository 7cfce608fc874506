//! The worker's side: PostgreSQL's catalog, and rows in its encoding.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_pg::datatypes::{arrow_schema_to_pg_fields, encode_recordbatch};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use futures::StreamExt;
use pgwire::api::portal::Format;
use pgwire::error::PgWireError;
use sqlparser::ast::{Statement, visit_relations};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use weir_store::sql::{PostgresCall, READ_ONLY};

use super::{Description, catalog, parameters};
use crate::engine::{read_only, with_json_as_text};
use crate::line_of;

pub(crate) async fn answer(
    context: SessionContext,
    sql: &str,
    call: &PostgresCall,
    out: &mut impl Write,
) -> Result<u64> {
    let statement = parse(&context, sql).await?;
    let plan = context
        .state()
        .statement_to_plan(datafusion::sql::parser::Statement::Statement(statement.into()))
        .await?;
    let (types, values) = parameters::read(&plan, call)?;
    let frame =
        with_json_as_text(read_only(&context, plan.replace_params_with_values(&values.into())?)?)?;
    let names = Vec::from_iter(frame.schema().fields().iter().map(|it| it.name().clone()));
    let mut batches = frame.execute_stream().await?;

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

/// The library rewrites what tools ask of the catalog, and turns what it cannot run into nulls.
/// That must never happen to a query of the user's data.
async fn parse(context: &SessionContext, sql: &str) -> Result<Statement> {
    let tables = context.state().schema_for_ref("events")?.table_names();
    let is_on_data = |statements: &Vec<Statement>| {
        let found = visit_relations(statements, |relation| {
            let name = relation.0.last().and_then(|it| it.as_ident());
            match name.is_some_and(|name| tables.contains(&name.value.to_lowercase())) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        found.is_break()
    };
    let plain = Parser::parse_sql(&PostgreSqlDialect {}, sql).ok().filter(is_on_data);
    // It takes longer to set up than a small query takes to run.
    let lower = sql.to_lowercase();
    if plain.is_none()
        || ["pg_", "current_schema", "current_database", "session_user"]
            .iter()
            .any(|it| lower.contains(it))
    {
        catalog::register(context, &tables).await?;
    }
    let mut statements = plain.map_or_else(|| PostgresCompatibilityParser::new().parse(sql), Ok)?;
    match (statements.pop(), statements.is_empty()) {
        (Some(it), true) if is_reading(&it) => Ok(it),
        _ => plan_err!("{READ_ONLY}"),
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
