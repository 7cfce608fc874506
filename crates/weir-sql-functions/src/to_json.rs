use std::borrow::Cow;

use crate::json::{array, object, quote};
use crate::time::{self, Style};
use crate::{Context, Error, Result, Type, Value, output, printed};

/// Gives `Ok` with finished JSON, or `Err` with the content of a string that still needs quoting.
fn unquoted<'a>(
    value: &'a Value,
    kind: &Type,
    context: &Context,
    style: Style,
) -> Result<Result<Cow<'a, str>, Cow<'a, str>>> {
    Ok(match kind {
        _ if value.is_null() => Ok("null".into()),
        Type::Bool => Ok(value.is_true().to_string().into()),
        _ if kind.is_number() || kind.is_object_id() && style == Style::Api => {
            let text = output(value, kind, context)?;
            let is_number = kind.is_number() || *kind == Type::Oid;
            if is_number && text.ends_with(|it: char| it.is_ascii_digit()) {
                Ok(text)
            } else {
                Err(text)
            }
        }
        Type::Date | Type::Timestamp | Type::Timestamptz => {
            Err(time::write(value.int(), kind, &context.zone, style)?.into())
        }
        Type::Json | Type::Jsonb if style == Style::Api => Err(printed(value, kind, context)?),
        Type::Json | Type::Jsonb => Ok(output(value, kind, context)?),
        Type::Bytea if style == Style::Api => Err(hex::encode(value.bytes()).into()),
        Type::Array(element) => {
            let elements = value.items().iter().map(|it| write(it, element, context, style));
            Ok(array(elements.collect::<Result<Vec<_>>>()?, ",").into())
        }
        Type::Record(fields) => {
            let members = value.items().iter().zip(fields.iter());
            let members =
                members.map(|(it, (name, kind))| Ok((name, write(it, kind, context, style)?)));
            Ok(object(members.collect::<Result<Vec<_>>>()?, ":", ",").into())
        }
        _ => Err(output(value, kind, context)?),
    })
}

fn write(value: &Value, kind: &Type, context: &Context, style: Style) -> Result<String> {
    Ok(unquoted(value, kind, context, style)?.map_or_else(|text| quote(&text), Cow::into_owned))
}

pub(crate) fn to_json(value: &Value, kind: &Type, context: &Context) -> Result<String> {
    write(value, kind, context, Style::Json)
}

pub(crate) fn key_of(value: &Value, kind: &Type, context: &Context) -> Result<String> {
    if value.is_null()
        || matches!(kind, Type::Json | Type::Jsonb | Type::Array(_) | Type::Record(_))
    {
        return Err(Error::invalid(
            "a key must be a scalar, and not null, an array, a record or JSON",
        ));
    }
    Ok(unquoted(value, kind, context, Style::Json)?.unwrap_or_else(|text| text).into_owned())
}

/// Writes a value for the HTTP API: JSON as a string, bytes in hex, and times in RFC 3339.
pub fn write_for_api(
    value: &Value,
    kind: &Type,
    context: &Context,
    out: &mut Vec<u8>,
) -> Result<()> {
    match unquoted(value, kind, context, Style::Api)? {
        Ok(json) => out.extend_from_slice(json.as_bytes()),
        Err(text) => weir_core::json::write_string(out, &text),
    }
    // Whole floats get `.0`, so that a client does not read part of the column as integers.
    if matches!(value, Value::Float(it) if it.fract() == 0.0 && it.abs() < 1e6 || *kind == Type::Float8 && it.fract() == 0.0 && it.abs() < 1e15)
    {
        out.extend(b".0");
    }
    Ok(())
}
