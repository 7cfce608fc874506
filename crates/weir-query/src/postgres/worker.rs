//! Decodes parameters and encodes rows in PostgreSQL's formats, inside the worker process.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weir_sql::{Parameter, Plan};
use weir_sql_functions::{Context, Error, Result, Type, Value, binary, printed};
use weir_store::sql::PostgresCall;

use super::{Description, Failure};
use crate::line_of;

/// The type ids with which a client lets a parameter's type be inferred: 0, and `unknown` (705).
const OPEN_TYPES: [u32; 2] = [0, 705];

/// Whether value `at` is binary. No formats mean text for all values, and one applies to all.
pub(super) fn is_binary(formats: &[i16], at: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { at }) == Some(&1)
}

fn check_formats(formats: &[i16], count: usize) -> Result<()> {
    if formats.len() > 1 && formats.len() != count {
        let message = format!("the client has given {} formats for {count} values", formats.len());
        return Err(Error::new("08P01", message));
    }
    Ok(())
}

pub(crate) fn parameters(call: &PostgresCall) -> Result<Vec<Parameter>> {
    let values = call.parameters.as_deref().unwrap_or_default();
    check_formats(&call.parameter_formats, values.len())?;
    let parameter = |at| {
        let oid = call.parameter_types.get(at).filter(|it| !OPEN_TYPES.contains(it));
        let kind = oid.map(|oid| {
            Type::from_oid(*oid)
                .ok_or_else(|| Error::unsupported(format!("a parameter of the type with id {oid}")))
        });
        Ok(Parameter {
            kind: kind.transpose()?,
            bytes: values.get(at).cloned().flatten(),
            is_binary: is_binary(&call.parameter_formats, at),
        })
    };
    (0..values.len().max(call.parameter_types.len())).map(parameter).collect()
}

pub(crate) fn description_line(plan: &Plan, call: &PostgresCall) -> Result<Vec<u8>> {
    check_formats(&call.result_formats, plan.columns.len())?;
    let column = |(name, kind): &(String, Type)| {
        (name.replace('\0', "\u{fffd}"), kind.oid(), kind.size_bytes())
    };
    let parameters = plan.parameter_types.iter().map(Type::oid).collect();
    let description = Description(parameters, plan.columns.iter().map(column).collect());
    line_of(&description).map_err(|error| Error::new("XX000", error.to_string()))
}

pub(crate) fn error_line(error: &Error) -> serde_json::Result<Vec<u8>> {
    let (code, message) = (error.code().into(), error.message().into());
    let failure = Failure { code, message, position: error.position() };
    Ok([b"!".into(), line_of(&failure)?].concat())
}

pub(crate) fn write_row(
    values: &[Value],
    types: &[Type],
    call: &PostgresCall,
    context: &Context,
    line: &mut Vec<u8>,
) -> Result<()> {
    let mut row = Vec::new();
    for (at, (value, kind)) in values.iter().zip(types).enumerate() {
        let is_binary = is_binary(&call.result_formats, at);
        if call.is_cursor || !is_binary {
            binary::with_length(&mut row, value.is_null(), |row| {
                printed(value, kind, context).map(|it| binary::write_text(&it, row))
            })?;
        }
        if call.is_cursor || is_binary {
            binary::send(value, kind, &mut row)?;
        }
    }
    line.extend(format!("\"{}\"\n", STANDARD.encode(row)).into_bytes());
    Ok(())
}
