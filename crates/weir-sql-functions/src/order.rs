//! Equality and order.
//!
//! Some values are equal although they are stored differently: `1.0` and `1.00`, a day and 24
//! hours, JSON with other spacing. DataFusion sorts, groups and joins such values by a key, whose
//! bytes compare as the values do.

use std::cmp::Ordering;

use crate::json::{Json, Kind};
use crate::{Type, Value};

/// Whether DataFusion may compare stored values of this type directly, without computing a key.
pub fn is_plain(kind: &Type) -> bool {
    use Type::*;
    !matches!(
        kind,
        Float4 | Float8 | Numeric | Bpchar | Interval | Json | Jsonb | Array(_) | Record(_)
    )
}

pub fn is_comparable(kind: &Type) -> bool {
    match kind {
        Type::Array(element) => is_comparable(element),
        Type::Record(fields) => fields.iter().all(|it| is_comparable(&it.1)),
        other => *other != Type::Json,
    }
}

/// Compares two values of type `kind` in SQL's order. Neither value may be null.
#[inline]
pub fn compare(left: &Value, right: &Value, kind: &Type) -> Ordering {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Float(left), Value::Float(right)) => (left + 0.0).total_cmp(&(right + 0.0)),
        (Value::Text(left), Value::Text(right)) if is_plain(kind) => left.cmp(right),
        // A shortcut, so that `properties <> '{}'` does not parse each event's properties.
        (Value::Text(left), Value::Text(right)) if right == "{}" && left.starts_with("{\"") => {
            Ordering::Greater
        }
        _ => key(left, kind).cmp(&key(right, kind)),
    }
}

pub fn key(value: &Value, kind: &Type) -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    write_key(value, kind, &mut key);
    key
}

/// Appends bytes that sort as the value does, with nulls last. No such key is a prefix of another,
/// so keys can be concatenated.
pub(crate) fn write_key(value: &Value, kind: &Type, out: &mut Vec<u8>) {
    out.push(1 + u8::from(value.is_null()));
    match (value, kind) {
        (Value::Null, _) => {}
        (_, Type::Numeric) => write_number(&value.text(), out),
        (_, Type::Bpchar) => write_bytes(value.str().trim_end_matches(' ').as_bytes(), out),
        (_, Type::Jsonb) => match Json::new(value.str()) {
            // In PostgreSQL an empty top-level array sorts before every other `jsonb` value.
            json if json.kind() == Kind::Array && json.elements().is_empty() => out.push(0),
            json => write_json(json, out),
        },
        (Value::Bool(it), _) => out.push((*it).into()),
        (Value::Int(it), _) => out.extend((it ^ i64::MIN).to_be_bytes()),
        (Value::Float(it), _) => {
            let bits = (it + 0.0).to_bits() as i64;
            out.extend((if bits < 0 { !bits } else { bits ^ i64::MIN }).to_be_bytes());
        }
        (Value::Interval(it), _) => out.extend((it.span() ^ i128::MIN).to_be_bytes()),
        (Value::Bytes(it), _) => write_bytes(it, out),
        (Value::List(items), Type::Record(fields)) => {
            items.iter().zip(&**fields).for_each(|(it, field)| write_key(it, &field.1, out));
        }
        (Value::List(items), Type::Array(element)) => {
            items.iter().for_each(|item| write_key(item, element, out));
            out.push(0);
        }
        _ => write_bytes(value.str().as_bytes(), out),
    }
}

pub(crate) fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|it| *it = !*it);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for piece in bytes.split_inclusive(|it| *it == 0) {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(&[0]).then_some(1));
    }
    out.extend([0, 0]);
}

/// Writes the key of a `numeric` or a JSON number, given as text.
fn write_number(text: &str, out: &mut Vec<u8>) {
    if let Some(rank) =
        ["-Infinity", "", "", "", "Infinity", "NaN"].iter().position(|it| *it == text)
    {
        return out.push(rank as u8);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_start_matches('-');
    let digits = || unsigned.bytes().filter(|it| *it != b'.');
    let Some(zeros) = digits().position(|it| it != b'0') else { return out.push(2) };
    let shift = unsigned.find('.').unwrap_or(unsigned.len()) as i64 - zeros as i64;
    let beyond = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
    let magnitude = exponent.parse().unwrap_or(beyond).saturating_add(shift);
    out.push(if text.starts_with('-') { 1 } else { 3 });
    let start = out.len();
    out.extend((magnitude ^ i64::MIN).to_be_bytes());
    out.extend(digits().skip(zeros));
    while out.pop_if(|it| *it == b'0').is_some() {}
    out.push(0);
    if text.starts_with('-') {
        invert(&mut out[start..]);
    }
}

fn write_json(json: Json, out: &mut Vec<u8>) {
    use Kind::*;
    let rank =
        [Null, String, Number, Boolean, Array, Object].iter().position(|it| *it == json.kind());
    out.extend(rank.map(|it| it as u8 + 1));
    match json.kind() {
        Null | Boolean | String => write_bytes(json.text().as_bytes(), out),
        Number => write_number(json.raw(), out),
        Array => {
            let elements = json.elements();
            out.extend((elements.len() as u32).to_be_bytes());
            elements.into_iter().for_each(|it| write_json(it, out));
        }
        Object => {
            let members = json.sorted_members();
            out.extend((members.len() as u32).to_be_bytes());
            for (name, value) in members {
                write_bytes(name.as_bytes(), out);
                write_json(value, out);
            }
        }
    }
}

/// The `@>` of `jsonb`. Only at the top level does an array also contain a bare scalar.
pub(crate) fn contains(json: Json, part: Json) -> bool {
    let is_scalar = !matches!(part.kind(), Kind::Array | Kind::Object);
    covers(json, part) || is_scalar && json.elements().iter().any(|it| covers(*it, part))
}

fn covers(json: Json, part: Json) -> bool {
    let key = |number: Json| key(&Value::Text(number.raw().into()), &Type::Jsonb);
    match part.kind() {
        kind if kind != json.kind() => false,
        Kind::Object => part
            .sorted_members()
            .iter()
            .all(|(name, value)| json.member(name).is_some_and(|it| covers(it, *value))),
        Kind::Array => {
            let elements = json.elements();
            part.elements().iter().all(|wanted| elements.iter().any(|it| covers(*it, *wanted)))
        }
        Kind::Number => key(json) == key(part),
        _ => json.text() == part.text(),
    }
}
