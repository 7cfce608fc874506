//! Parses values from text, and formats them as text.

use std::borrow::Cow;
use std::iter::Peekable;
use std::num::IntErrorKind;
use std::str::Chars;

use crate::json::{self, Json};
use crate::lexical::{integer, is_space};
use crate::numeric::Numeric;
use crate::value::fit;
use crate::{Context, Error, Interval, Result, Type, Value, float, time};

/// The longest identifier, and the longest value of the type `name`.
pub const MAX_NAME_BYTES: usize = 63;

pub fn input(text: &str, kind: &Type, context: &Context) -> Result<Value<'static>> {
    let (trimmed, invalid) = (text.trim_matches(is_space), || Error::syntax(kind, text));
    let too_large =
        || sql_error!("22003", "value {} is out of range for type {kind}", Error::quoted(text));
    Ok(match kind {
        Type::Bool => boolean(trimmed).ok_or_else(invalid)?.into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid => match integer(trimmed) {
            Ok(number) => fit(number.into(), kind).map_err(|_| too_large())?,
            Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => return Err(too_large()),
            Err(_) => return Err(invalid()),
        },
        Type::Float4 | Type::Float8 => {
            let parsed = match kind {
                _ if trimmed.contains(['x', 'X']) => integer(trimmed).ok().map(|it| it as f64),
                Type::Float4 => trimmed.parse::<f32>().ok().map(f64::from),
                _ => trimmed.parse().ok(),
            };
            let number = parsed.ok_or_else(invalid)?;
            let digits = || trimmed.bytes().take_while(|it| !matches!(it, b'e' | b'E'));
            let is_not_zero = || digits().any(|it| matches!(it, b'1'..=b'9'));
            if (number == 0.0 || number.is_infinite()) && is_not_zero() {
                return Err(too_large());
            }
            fit(number.into(), kind)?
        }
        Type::Numeric => text.parse::<Numeric>()?.into(),
        Type::Name => text[..text.floor_char_boundary(MAX_NAME_BYTES)].into(),
        Type::Char if text.starts_with(|it: char| it == '\\' || !it.is_ascii()) => {
            refuse!("a \"char\" that is not plain ASCII")
        }
        Type::Char => text[..text.floor_char_boundary(1)].into(),
        _ if kind.is_object_id() => match text.parse::<u32>() {
            Ok(oid) => oid.into(),
            Err(_) if text == "-" => 0_u32.into(),
            Err(_) => context.oid_of(kind, text)?.into(),
        },
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            fit(time::parse(text, kind, &context.zone, context.transaction_start)?.into(), kind)?
        }
        Type::Interval => Interval::parse(text, None)?.into(),
        Type::Json => json::check(text, false).map(|_| text)?.into(),
        Type::Jsonb => json::normalize(json::check(text, true)?).into(),
        Type::Uuid => uuid(text).ok_or_else(invalid)?.into(),
        Type::Bytea => bytes(text).ok_or_else(invalid)?.into(),
        Type::Array(element) => {
            let is_nested =
                trimmed.strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('{'));
            if is_nested || trimmed.starts_with('[') && trimmed.contains("]=") {
                refuse!("an array of arrays, or with bounds,");
            }
            let malformed =
                || sql_error!("22P02", "malformed array literal: {}", Error::quoted(text));
            let read =
                |it: Option<String>| it.map_or(Ok(Value::Null), |it| input(&it, element, context));
            let items = array(trimmed).ok_or_else(malformed)?.into_iter().map(read);
            Value::list(items.collect::<Result<Vec<_>>>()?)
        }
        Type::Record(_) => refuse!("reading a record from text"),
        _ => text.into(),
    })
}

fn boolean(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let starts = |words: [&str; 4]| words.iter().any(|it| it.starts_with(&text));
    let is_true = starts(["true", "yes", "on", "1"]);
    (is_true != starts(["false", "no", "off", "0"])).then_some(is_true)
}

/// Parses a UUID, in which a hyphen may follow any group of four digits.
fn uuid(text: &str) -> Option<String> {
    let inner = text.strip_prefix('{').map_or(Some(text), |it| it.strip_suffix('}'))?;
    let is_grouped = inner.split('-').all(|it| !it.is_empty() && it.len() % 4 == 0);
    let bytes = hex::decode(inner.replace('-', "")).ok().filter(|_| is_grouped)?;
    Some(uuid::Uuid::from_slice(&bytes).ok()?.to_string())
}

pub(crate) fn bytes(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex::decode(digits.replace(is_space, "")).ok();
    }
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', ..] => return None,
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

fn array(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text.strip_prefix('{')?.strip_suffix('}')?.trim_start_matches(is_space);
    let (mut chars, mut items) = (inner.chars().peekable(), Vec::new());
    while !inner.is_empty() {
        items.push(array_item(&mut chars)?);
        match chars.find(|it| !is_space(*it)) {
            Some(',') => {}
            Some(_) => return None,
            None => break,
        }
    }
    Some(items)
}

fn array_item(chars: &mut Peekable<Chars>) -> Option<Option<String>> {
    while chars.next_if(|it| is_space(*it)).is_some() {}
    let is_quoted = chars.next_if_eq(&'"').is_some();
    let (mut item, mut escaped_len) = (String::new(), 0);
    while let Some(char) = chars.next_if(|it| is_quoted || *it != ',') {
        match char {
            '"' if is_quoted => return Some(Some(item)),
            '"' | '{' | '}' if !is_quoted => return None,
            '\\' => {
                item.push(chars.next()?);
                escaped_len = item.len();
            }
            _ => item.push(char),
        }
    }
    item.truncate(item.trim_end_matches(is_space).len().max(escaped_len));
    let is_null = escaped_len == 0 && item.eq_ignore_ascii_case("null");
    (!is_quoted && !item.is_empty()).then_some((!is_null).then_some(item))
}

/// Formats a value for a query's result. Unlike [`output`], it leaves `jsonb` text as stored.
pub fn printed<'a>(value: &'a Value, kind: &Type, context: &Context) -> Result<Cow<'a, str>> {
    if *kind == Type::Jsonb { Ok(value.text()) } else { output(value, kind, context) }
}

/// A value's text form. The value must not be null.
pub fn output<'a>(value: &'a Value, kind: &Type, context: &Context) -> Result<Cow<'a, str>> {
    Ok(Cow::Owned(match kind {
        Type::Bool => if value.is_true() { "t" } else { "f" }.into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid => value.int().to_string(),
        _ if kind.is_object_id() => context.name_of(kind, value.int()),
        Type::Float4 => float::real(value.float() as f32),
        Type::Float8 => float::double(value.float()),
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            time::write(value.int(), kind, &context.zone, time::Style::Sql)?
        }
        Type::Interval => value.interval().to_string(),
        Type::Jsonb => return Ok(json::normalize(Json::new(value.str()))),
        Type::Bytea => format!("\\x{}", hex::encode(value.bytes())),
        Type::Array(element) => {
            let items = value.items().iter().map(|it| member(it, element, context, true));
            format!("{{{}}}", items.collect::<Result<Vec<_>>>()?.join(","))
        }
        Type::Record(fields) => {
            let fields = value.items().iter().zip(fields.iter());
            let fields = fields.map(|(it, field)| member(it, &field.1, context, false));
            format!("({})", fields.collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => return Ok(value.text()),
    }))
}

/// Formats an array element or a record field, with quotes if it would otherwise be ambiguous.
fn member(value: &Value, kind: &Type, context: &Context, is_element: bool) -> Result<String> {
    let (null, brackets, quote) =
        if is_element { ("NULL", "{}", "\\\"") } else { ("", "()", "\"\"") };
    if value.is_null() {
        return Ok(null.into());
    }
    let text = output(value, kind, context)?;
    let is_special = |it| matches!(it, '"' | '\\' | ',') || is_space(it) || brackets.contains(it);
    if text.is_empty() || text.contains(is_special) || text.eq_ignore_ascii_case(null) {
        return Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', quote)));
    }
    Ok(text.into_owned())
}
