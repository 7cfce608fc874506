//! The values of `$1`, `$2` and so on.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_pg::datatypes::df::deserialize_parameters;
use arrow_pg::datatypes::into_pg_type;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ParamValues, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::scalar::ScalarValue;
use pgwire::api::Type;
use pgwire::api::portal::Portal;
use pgwire::api::results::FieldFormat;
use pgwire::api::stmt::StoredStatement;
use pgwire::messages::extendedquery::Bind;
use postgres_types::Kind;
use uuid::Uuid;
use weir_store::sql::PostgresCall;

use super::worker::{failure, format_of};

/// Their types, and their values: all null if the query is only described.
pub(super) fn read(
    plan: &LogicalPlan,
    call: &PostgresCall,
) -> Result<(Vec<u32>, Vec<ScalarValue>)> {
    let inferred = infer(plan)?;
    let numbers = inferred.keys().filter_map(|name| name.strip_prefix('$')?.parse::<u16>().ok());
    let count = call.parameter_types.len().max(numbers.max().unwrap_or(0).into());
    if let Some(given) = call.parameters.as_ref().filter(|it| it.len() != count) {
        return plan_err!(
            "the statement has {count} parameters, and the client has given {}",
            given.len()
        );
    }
    let format = format_of(&call.parameter_formats, count)?;
    let read_one = |at: usize| {
        let declared = call
            .parameter_types
            .get(at)
            .and_then(|it| Type::from_oid(*it))
            .filter(|it| *it != Type::UNKNOWN);
        let inferred =
            inferred.get(&format!("${}", at + 1)).cloned().flatten().filter(|it| !it.is_null());
        let kind = declared.or_else(|| into_pg_type(inferred.as_ref()?).ok()).unwrap_or(Type::TEXT);
        let value = match call.parameters.as_ref().and_then(|it| it[at].as_deref()) {
            None => {
                ScalarValue::try_from(arrow_type(&kind).or(inferred).unwrap_or(DataType::Utf8))?
            }
            Some(bytes) => value_of(bytes, &kind, format.format_for(at))
                .map_err(|it| it.context(format!("${}", at + 1)))?,
        };
        Ok((kind.oid(), value))
    };
    (0..count).map(read_one).collect()
}

/// Whether the client has said so of the parameter of that name.
pub(super) fn is_number(call: &PostgresCall, name: &str) -> bool {
    let at = name.strip_prefix('$').and_then(|it| it.parse::<usize>().ok()?.checked_sub(1));
    let kind = at.and_then(|at| arrow_type(&Type::from_oid(*call.parameter_types.get(at)?)?));
    kind.is_some_and(|it| it.is_integer())
}

fn value_of(bytes: &[u8], kind: &Type, format: FieldFormat) -> Result<ScalarValue> {
    let is_text = format == FieldFormat::Text;
    match (kind.kind(), arrow_type(kind)) {
        // Ids are text with hyphens here.
        _ if *kind == Type::UUID => {
            let uuid = if is_text { Uuid::try_parse_ascii(bytes) } else { Uuid::from_slice(bytes) };
            Ok(uuid.map_err(|it| exec_datafusion_err!("{it}"))?.to_string().into())
        }
        (Kind::Array(element), _) if is_text && let Some(element) = arrow_type(element) => {
            decode(bytes, &Type::TEXT_ARRAY, format.value())?
                .cast_to(&DataType::new_list(element, true))
        }
        (_, Some(target)) if is_text => {
            let text = str::from_utf8(bytes).map_err(|it| exec_datafusion_err!("{it}"))?;
            // JDBC writes a date as `2026-03-01 +01`.
            let date = text
                .split_once(' ')
                .filter(|it| target.is_temporal() && it.1.starts_with(['+', '-']));
            ScalarValue::from(date.map_or(text, |it| it.0)).cast_to(&target)
        }
        _ => decode(bytes, kind, format.value()),
    }
}

/// The engine infers none from a `LIMIT`, a cast or an `ANY`.
fn infer(plan: &LogicalPlan) -> Result<HashMap<String, Option<DataType>>> {
    let mut types = plan.get_parameter_types()?;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|whole| {
            whole.apply(|part| {
                let (inner, kind) = match part {
                    Expr::Cast(cast) => (&*cast.expr, Some(cast.field.data_type().clone())),
                    Expr::ScalarFunction(it) if it.name() == "array_has" && it.args.len() == 2 => {
                        let element = node
                            .inputs()
                            .first()
                            .and_then(|input| it.args[1].get_type(input.schema()).ok());
                        (
                            &it.args[0],
                            Some(DataType::new_list(element.unwrap_or(DataType::Utf8), true)),
                        )
                    }
                    _ => (part, matches!(node, LogicalPlan::Limit(_)).then_some(DataType::Int64)),
                };
                if let Expr::Placeholder(it) = inner {
                    let known = types.entry(it.id.clone()).or_default();
                    *known = known.take().or(kind);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(types)
}

/// Of the types whose text Arrow reads in more spellings than the library does.
fn arrow_type(kind: &Type) -> Option<DataType> {
    Some(match *kind {
        Type::TEXT | Type::VARCHAR | Type::NAME | Type::UUID | Type::JSON | Type::JSONB => {
            DataType::Utf8
        }
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::DATE => DataType::Date32,
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => return None,
    })
}

fn decode(bytes: &[u8], kind: &Type, format: i16) -> Result<ScalarValue> {
    let bind = Bind::new(None, None, vec![format], vec![Some(bytes.to_vec().into())], Vec::new());
    let statement = StoredStatement::new(String::new(), (), vec![Some(kind.clone())]);
    let values =
        Portal::try_new(&bind, Arc::new(statement)).and_then(|it| deserialize_parameters(&it, &[]));
    match values.map_err(failure)? {
        ParamValues::List(mut values) if values.len() == 1 => Ok(values.remove(0).value),
        _ => plan_err!("a parameter of type {kind} cannot be read"),
    }
}
