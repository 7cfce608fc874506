//! Which casts between types exist, and how each converts a value.

use crate::json::{self, Json, Kind};
use crate::numeric::{Numeric, whole};
use crate::time::{DAY, SECOND};
use crate::value::fit;
use crate::{Context, Error, Interval, Result, Type, Value, input, output};

/// Whether PostgreSQL applies this cast without an explicit `CAST`.
pub fn is_implicit(from: &Type, to: &Type) -> bool {
    use Type::*;
    let width = |kind| [Int2, Int4, Int8, Numeric, Float4, Float8].iter().position(|it| it == kind);
    match (from, to) {
        _ if from == to => true,
        (Unknown, _) | (Char, Text) | (Time, Interval) => true,
        (Date, Timestamp | Timestamptz) | (Timestamp, Timestamptz) => true,
        (Name, Varchar | Bpchar) => false,
        (Array(from), Array(to)) => is_implicit(from, to),
        (Record(from), Record(to)) => {
            from.len() == to.len()
                && from.iter().zip(to.iter()).all(|it| is_implicit(&it.0.1, &it.1.1))
        }
        _ if from.is_number() && to.is_number() => width(from) < width(to),
        _ if to.is_object_id() => {
            let is_name = *to == Regclass && matches!(from, Text | Varchar);
            from.is_integer() || *from == Oid || *to == Oid && from.is_object_id() || is_name
        }
        _ => from.is_text() && to.is_text(),
    }
}

pub fn exists(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        _ if is_implicit(from, to) => true,
        (Array(from), Array(to)) => exists(from, to),
        (_, Record(_)) | (Char, Bpchar) => false,
        _ if from.is_text() || to.is_text() => true,
        (Bool, Int4) | (Int4, Bool) | (Json, Jsonb) | (Jsonb, Json | Bool) | (Interval, Time) => {
            true
        }
        (Timestamp | Timestamptz, Date | Time | Timestamp) => true,
        (Jsonb, _) => to.is_number(),
        _ => from.is_number() && to.is_number() || from.is_object_id() && matches!(to, Int4 | Int8),
    }
}

/// Whether the cast leaves the value unchanged, and so cannot fail.
pub fn is_relabeling(from: &Type, to: &Type) -> bool {
    from == to
        || from.is_text() && *from != Type::Bpchar && matches!(to, Type::Text | Type::Varchar)
        || from.is_object_id() && (to.is_object_id() || *to == Type::Int8)
}

pub fn cast(value: &Value, from: &Type, to: &Type, context: &Context) -> Result<Value<'static>> {
    use Type::*;
    let zone = &context.zone;
    let cast = match (from, to) {
        _ if value.is_null() || from == to => return Ok(value.owned()),
        (Array(from), Array(to)) => {
            let items = value.items().iter().map(|it| cast(it, from, to, context));
            Value::list(items.collect::<Result<Vec<_>>>()?)
        }
        (Record(from), Record(to)) => {
            let fields = value.items().iter().zip(from.iter().zip(to.iter()));
            let fields = fields.map(|(it, (from, to))| cast(it, &from.1, &to.1, context));
            Value::list(fields.collect::<Result<Vec<_>>>()?)
        }
        (Bpchar, Text | Varchar | Name) => {
            return input(value.str().trim_end_matches(' '), to, context);
        }
        (Bool, Text | Varchar | Bpchar) => value.is_true().to_string().into(),
        (Bool, Int4) => i64::from(value.is_true()).into(),
        (Int4, Bool) => (value.int() != 0).into(),
        (Jsonb, _) if *to == Bool || to.is_number() => return from_jsonb(value, to, context),
        (Unknown | Text | Varchar | Bpchar | Name, _) => return input(value.str(), to, context),
        (_, Text | Varchar | Bpchar | Name) | (Json, Jsonb) | (Jsonb, Json) => {
            return input(&output(value, from, context)?, to, context);
        }
        (Float4 | Float8, Numeric) => {
            let digits = if *from == Float4 { f32::DIGITS } else { f64::DIGITS };
            self::Numeric::from_float(value.float(), digits as usize)?.into()
        }
        (Float4 | Float8, Float4 | Float8) => value.owned(),
        (Float4 | Float8, _) => whole(value.float().round_ties_even(), to)?.into(),
        (Numeric, Float4 | Float8) => return input(&value.text(), to, context),
        (Numeric, _) => value.numeric().to_integer().ok_or_else(|| Error::out_of_range(to))?.into(),
        (_, Numeric) => Value::Numeric(value.numeric()),
        (_, Float4) => f64::from(value.int() as f32).into(),
        (_, Float8) => (value.int() as f64).into(),
        (Date, Timestamp) => (value.int() * DAY).into(),
        (Date, Timestamptz) => zone.to_utc(value.int() * DAY).into(),
        (Timestamp, Timestamptz) => zone.to_utc(value.int()).into(),
        (Timestamptz, _) => {
            return cast(&zone.to_local(value.int()).into(), &Timestamp, to, context);
        }
        (Timestamp, Date) => value.int().div_euclid(DAY).into(),
        (Timestamp, Time) => value.int().rem_euclid(DAY).into(),
        (Time, Interval) => self::Interval::of_micros(value.int()).into(),
        (Interval, Time) => value.interval().micros.rem_euclid(DAY).into(),
        (Int2 | Int4, _) if to.is_object_id() => (value.int() as u32).into(),
        (_, Int4) if from.is_object_id() => i64::from(value.int() as i32).into(),
        _ => value.owned(),
    };
    fit(cast, to)
}

/// Casts a `jsonb` value to `to`. JSON's null gives SQL's null, as from PostgreSQL 18 on.
fn from_jsonb(value: &Value, to: &Type, context: &Context) -> Result<Value<'static>> {
    let json = Json::new(value.str());
    match json.kind() {
        Kind::Null => Ok(Value::Null),
        Kind::Boolean if *to == Type::Bool => Ok((json.raw() == "true").into()),
        Kind::Number if to.is_number() => {
            cast(&json.raw().parse::<Numeric>()?.into(), &Type::Numeric, to, context)
        }
        kind => Err(Error::invalid(format!("cannot cast jsonb {} to type {to}", kind.name()))
            .hint(format!(
                "try_cast(x->>'key' AS {to}) reads text too, and gives null for the rest"
            ))),
    }
}

pub(crate) fn normalized(value: Value<'static>) -> Value<'static> {
    match &value {
        Value::Text(text) => json::normalize(Json::new(text)).into(),
        Value::List(items) => Value::list(items.iter().cloned().map(normalized)),
        _ => value,
    }
}

/// Applies the type modifiers of `numeric(10, 2)`, `varchar(5)` or `timestamp(0)`.
pub(crate) fn limit(value: &Value, kind: &Type, modifiers: &[i64]) -> Result<Value<'static>> {
    // Halves round away from the year 2000, which PostgreSQL counts from.
    let round = |micros: i64, origin: i64| {
        let (unit, since) = (10_i64.pow(6 - modifiers[0].clamp(0, 6) as u32), micros - origin);
        origin + since.signum() * (since.abs().saturating_add(unit / 2) / unit * unit)
    };
    Ok(match kind {
        _ if value.is_null() => Value::Null,
        Type::Array(element) => {
            let items = value.items().iter().map(|it| limit(it, element, modifiers));
            Value::list(items.collect::<Result<Vec<_>>>()?)
        }
        Type::Numeric => {
            value.numeric().limited(modifiers[0], *modifiers.get(1).unwrap_or(&0))?.into()
        }
        Type::Varchar => String::from_iter(value.str().chars().take(modifiers[0] as usize)).into(),
        Type::Bpchar => {
            let padded = value.str().chars().chain(std::iter::repeat(' '));
            String::from_iter(padded.take(modifiers[0] as usize)).into()
        }
        Type::Timestamp | Type::Timestamptz => round(value.int(), 946_684_800 * SECOND).into(),
        Type::Time => round(value.int(), 0).into(),
        Type::Interval => {
            Interval { micros: round(value.interval().micros, 0), ..value.interval() }.into()
        }
        _ => bail!("42601", "type modifier is not allowed for type {kind}"),
    })
}
