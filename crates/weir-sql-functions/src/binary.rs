//! The binary form of values in PostgreSQL's protocol.

use crate::time::DAY;
use crate::value::fit;
use crate::{Context, Error, Interval, Result, Type, Value, input};

/// Days from 1970 to 2000, the protocol's epoch.
const EPOCH_DAYS: i64 = 10_957;
const JSONB_VERSION: u8 = 1;
const NEGATIVE: u16 = 0x4000;
const SPECIAL_NUMERICS: [(&str, u16); 3] =
    [("NaN", 0xC000), ("Infinity", 0xD000), ("-Infinity", 0xF000)];

/// Appends a length prefix and the output of `write`, or only the length -1 for a null.
pub fn with_length(
    out: &mut Vec<u8>,
    is_null: bool,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let start = out.len();
    out.extend((-1_i32).to_be_bytes());
    if !is_null {
        write(out)?;
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

/// Appends text with each NUL replaced by U+FFFD, because clients would end the text at a NUL.
pub fn write_text(text: &str, out: &mut Vec<u8>) {
    match memchr::memchr(0, text.as_bytes()) {
        None => out.extend_from_slice(text.as_bytes()),
        Some(_) => out.extend(text.replace('\0', "\u{fffd}").into_bytes()),
    }
}

/// Appends the value in binary form, after its length.
pub fn send(value: &Value, kind: &Type, out: &mut Vec<u8>) -> Result<()> {
    with_length(out, value.is_null(), |out| {
        let mut int = |it: i64| out.extend(&it.to_be_bytes()[8 - kind.size_bytes() as usize..]);
        match (kind, value) {
            (Type::Bool, _) => int(value.is_true().into()),
            (Type::Date, _) => int(value.int() - EPOCH_DAYS),
            (Type::Timestamp | Type::Timestamptz, _) => int(value.int() - EPOCH_DAYS * DAY),
            (_, Value::Int(it)) => int(*it),
            (Type::Float4, _) => out.extend((value.float() as f32).to_be_bytes()),
            (Type::Float8, _) => out.extend(value.float().to_be_bytes()),
            (Type::Numeric, _) => send_numeric(&value.text(), out),
            (_, Value::Interval(it)) => {
                out.extend(it.micros.to_be_bytes());
                out.extend([it.days, it.months].iter().flat_map(|it| it.to_be_bytes()));
            }
            (Type::Uuid, _) => {
                out.extend(hex::decode(value.str().replace('-', "")).map_err(|_| malformed(kind))?)
            }
            (Type::Bytea, _) => out.extend(value.bytes()),
            (Type::Char, _) => out.push(value.str().bytes().next().unwrap_or(0)),
            (Type::Array(element), Value::List(items)) => {
                let (length, has_nulls) = (items.len() as u32, items.iter().any(Value::is_null));
                let header = [length.min(1), has_nulls.into(), element.oid(), length, 1];
                let header = &header[..if length == 0 { 3 } else { 5 }];
                out.extend(header.iter().flat_map(|it| it.to_be_bytes()));
                items.iter().try_for_each(|it| send(it, element, out))?;
            }
            (Type::Record(fields), Value::List(items)) => {
                out.extend((fields.len() as u32).to_be_bytes());
                for (item, (_, kind)) in items.iter().zip(fields.iter()) {
                    out.extend(kind.oid().to_be_bytes());
                    send(item, kind, out)?;
                }
            }
            _ => {
                out.extend((*kind == Type::Jsonb).then_some(JSONB_VERSION));
                write_text(value.str(), out);
            }
        }
        Ok(())
    })
}

/// Writes the digit count, the first digit's weight, the sign, the scale, then digits in base 10,000.
fn send_numeric(text: &str, out: &mut Vec<u8>) {
    let mut words = vec![0; 4];
    if let Some(special) = SPECIAL_NUMERICS.iter().find(|it| it.0 == text) {
        // PostgreSQL sends this scale with an infinity.
        (words[2], words[3]) = (special.1, if text == "NaN" { 0 } else { 32 });
    } else {
        let unsigned = text.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let [before, after] = [whole, fraction].map(|it| it.len().next_multiple_of(4));
        let figures = format!("{}{whole}{fraction:0<after$}", "0".repeat(before - whole.len()));
        let digit = |four: &[u8]| four.iter().fold(0, |sum, it| sum * 10 + u16::from(it - b'0'));
        let digits = Vec::from_iter(figures.as_bytes().chunks(4).map(digit));
        if let Some(first) = digits.iter().position(|it| *it != 0) {
            words.extend(&digits[first..=digits.iter().rposition(|it| *it != 0).unwrap_or(first)]);
            words[0] = (words.len() - 4) as u16;
            words[1] = (before / 4).wrapping_sub(first + 1) as u16;
        }
        words[2] = if text.starts_with('-') { NEGATIVE } else { 0 };
        words[3] = fraction.len() as u16;
    }
    out.extend(words.iter().flat_map(|it| it.to_be_bytes()));
}

fn malformed(kind: &Type) -> Error {
    sql_error!("22P03", "incorrect binary data format for type {kind}")
}

pub fn receive(bytes: &[u8], kind: &Type, context: &Context) -> Result<Value<'static>> {
    let signed = |bytes: &[u8]| {
        bytes.iter().fold(-i64::from(bytes[0] >> 7), |sum, it| sum << 8 | i64::from(*it))
    };
    let text = |bytes| input(str::from_utf8(bytes).map_err(|_| malformed(kind))?, kind, context);
    if kind.size_bytes() > 0 && *kind != Type::Name && bytes.len() != kind.size_bytes() as usize {
        return Err(malformed(kind));
    }
    let value = match kind {
        Type::Bool => (bytes[0] != 0).into(),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Time => signed(bytes).into(),
        _ if kind.is_object_id() => (signed(bytes) as u32).into(),
        Type::Date => (signed(bytes) + EPOCH_DAYS).into(),
        Type::Timestamp | Type::Timestamptz => {
            signed(bytes).saturating_add(EPOCH_DAYS * DAY).into()
        }
        Type::Float4 => f64::from(f32::from_bits(signed(bytes) as u32)).into(),
        Type::Float8 => f64::from_bits(signed(bytes) as u64).into(),
        Type::Interval => {
            let [micros, days, months] = [&bytes[..8], &bytes[8..12], &bytes[12..]].map(signed);
            Interval::new(months, days, micros)?.into()
        }
        Type::Numeric => receive_numeric(bytes, context)?,
        Type::Uuid => input(&hex::encode(bytes), kind, context)?,
        Type::Bytea => bytes.to_vec().into(),
        Type::Jsonb => text(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(|| malformed(kind))?)?,
        Type::Array(element) => {
            let mut rest = bytes;
            let mut take = |length: usize| rest.split_off(..length).ok_or_else(|| malformed(kind));
            let length = match signed(&take(12)?[..4]) {
                0 => 0,
                1 => signed(&take(8)?[..4]),
                _ => refuse!("an array of arrays"),
            };
            let items = (0..length).map(|_| match usize::try_from(signed(take(4)?)) {
                Ok(length) => receive(take(length)?, element, context),
                Err(_) => Ok(Value::Null),
            });
            Value::list(items.collect::<Result<Vec<_>>>()?)
        }
        _ => text(bytes)?,
    };
    fit(value, kind)
}

fn receive_numeric(bytes: &[u8], context: &Context) -> Result<Value<'static>> {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u16::from_be_bytes(*it)));
    let [_, weight, sign, scale, digits @ ..] = &words[..] else {
        return Err(malformed(&Type::Numeric));
    };
    if let Some(special) = SPECIAL_NUMERICS.iter().find(|it| it.1 == *sign) {
        return Ok(special.0.into());
    }
    let figures = String::from_iter(digits.iter().map(|it| format!("{it:04}")));
    let exponent = 4 * (i64::from(*weight as i16) + 1 - digits.len() as i64);
    let text = format!("{}0{figures}e{exponent}", if *sign == NEGATIVE { "-" } else { "" });
    Ok(input(&text, &Type::Numeric, context)?.numeric().truncate((*scale).into()).into())
}
