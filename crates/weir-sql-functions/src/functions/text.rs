//! Text and bytes. Positions count characters, from 1.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use sha2::Sha256;

use crate::definition::{Definition, Rest, sql};
use crate::lexical::is_space;
use crate::text::{self, lower, quote_literal, quote_name, upper};
use crate::{Call, Error, Result, Type, Value, cast, input, literal, output};

/// The size limit of a text value, the same as PostgreSQL's.
const MAX_TEXT_BYTES: usize = 1 << 30;

pub(super) const ALL: &[Definition] = &[
    f!("||(text, text) text", |a: &str, b: &str| [a, b].concat()),
    sql("||(text, any) text", "$1 || $2::text"),
    sql("||(any, text) text", "$1::text || $2"),
    f!("||(bytea, bytea) bytea", |a: &[u8], b: &[u8]| [a, b].concat()),
    f!("concat(any...) text, lax", |call, all: Rest| joined(call, all.0, 0, "")?),
    f!("concat_ws(text, any...) text, lax", |call, all: Rest| {
        (!all.0[0].is_null()).then(|| joined(call, all.0, 1, all.0[0].str())).transpose()?
    }),
    f!("format(text, any?...) text, lax", |call, all: Rest| {
        (!all.0[0].is_null()).then(|| text::format(call, all.0)).transpose()?
    }),
    f!("length char_length character_length(text) int4", |a: &str| a.chars().count()),
    f!("octet_length(T) int4; T: text bpchar", |a: &str| a.len()),
    f!("length octet_length(bytea) int4", |a: &[u8]| a.len()),
    sql("bit_length(T) int4; T: text bytea", "octet_length($1) * 8"),
    f!("lower(text) text, ctype", |a: &str| String::from_iter(a.chars().map(lower))),
    f!("upper(text) text, ctype", |a: &str| String::from_iter(a.chars().map(upper))),
    f!("initcap(text) text, ctype", |a: &str| {
        let is_letter = |it: char| it.is_alphabetic() || it.is_ascii_digit();
        let pairs = a.chars().zip([false].into_iter().chain(a.chars().map(is_letter)));
        String::from_iter(
            pairs.map(|(it, is_in_word)| if is_in_word { lower(it) } else { upper(it) }),
        )
    }),
    f!("btrim(text, text?) text", |a: &str, of: Option<&str>| a
        .trim_matches(|it| of.unwrap_or(" ").contains(it))),
    f!("ltrim(text, text?) text", |a: &str, of: Option<&str>| a
        .trim_start_matches(|it| of.unwrap_or(" ").contains(it))),
    f!("rtrim(text, text?) text", |a: &str, of: Option<&str>| a
        .trim_end_matches(|it| of.unwrap_or(" ").contains(it))),
    f!("lpad rpad(text, int4, text?) text", |call, a: &str, length: i64, fill: Option<&str>| {
        let (kept, fill) = (first(a, length), fill.unwrap_or(" "));
        let missing = within_limit(length, 4)? - kept.chars().count();
        let padding = String::from_iter(fill.chars().cycle().take(missing));
        if call.name == "lpad" { padding + kept } else { [kept, &padding].concat() }
    }),
    f!("left(text, int4) text", |a: &str, count: i64| {
        first(a, if count < 0 { a.chars().count() as i64 + count } else { count })
    }),
    f!("right(text, int4) text", |a: &str, count: i64| {
        let skipped = match count {
            ..0 => (count as i32).wrapping_neg().into(),
            _ => a.chars().count() as i64 - count,
        };
        &a[first(a, skipped).len()..]
    }),
    f!("substr substring(text, int4, int4?) text", |a: &str, from: i64, count: Option<i64>| {
        if count.is_some_and(|it| it < 0) {
            bail!("22011", "negative substring length not allowed");
        }
        let kept = count.map_or(a, |count| first(a, from - 1 + count));
        &kept[first(kept, from - 1).len()..]
    }),
    f!(
        "overlay(text, text, int4, int4?) text",
        |a: &str, new: &str, from: i64, count: Option<i64>| {
            let end = from + count.unwrap_or(new.chars().count() as i64);
            if from < 1 || end > i32::MAX.into() {
                bail!("22011", "the part to overlay is out of range");
            }
            [first(a, from - 1), new, &a[first(a, end - 1).len()..]].concat()
        }
    ),
    f!("strpos position(text, text) int4", |a: &str, part: &str| {
        a.find(part).map_or(0, |at| a[..at].chars().count() + 1)
    }),
    f!("starts_with ^@(text, text) bool", |a: &str, start: &str| a.starts_with(start)),
    f!("replace(text, text, text) text", |a: &str, old: &str, new: &str| {
        if old.is_empty() { a.into() } else { a.replace(old, new) }
    }),
    f!("translate(text, text, text) text", |a: &str, from: &str, to: &str| {
        String::from_iter(a.chars().filter_map(|char| {
            from.chars().position(|it| it == char).map_or(Some(char), |at| to.chars().nth(at))
        }))
    }),
    f!("split_part(text, text, int4) text", |a: &str, separator: &str, number: i64| {
        if number == 0 {
            return Err(Error::invalid("field position must not be zero"));
        }
        let parts = if separator.is_empty() { vec![a] } else { a.split(separator).collect() };
        crate::json::position(if number < 0 { number } else { number - 1 }, parts.len())
            .map_or("", |at| parts[at])
    }),
    f!("repeat(text, int4) text", |a: &str, times: i64| a.repeat(within_limit(times, a.len())?)),
    f!("reverse(text) text", |a: &str| String::from_iter(a.chars().rev())),
    f!("ascii(text) int4", |a: &str| a.chars().next().map_or(0, u32::from)),
    f!("chr(int4) text", |code: i64| {
        let char = u32::try_from(code).ok().and_then(char::from_u32);
        char.ok_or_else(|| Error::invalid(format!("there is no character {code}")))?.to_string()
    }),
    f!("quote_ident(text) text", |a: &str| quote_name(a)),
    f!("quote_literal(text) text", |a: &str| quote_literal(a)),
    sql("quote_literal(any) text", "quote_literal($1::text)"),
    sql("quote_nullable(any) text, lax", "coalesce(quote_literal($1), 'NULL')"),
    f!("md5(text) text", |a: &str| hex::encode(Md5::digest(a))),
    f!("md5(bytea) text", |a: &[u8]| hex::encode(Md5::digest(a))),
    f!("sha256(bytea) bytea", |a: &[u8]| Sha256::digest(a).to_vec()),
    f!("weir_hash(text) int8, own", |a: &str| i64::from(weir_core::murmur2(a.as_bytes()))),
    f!("gen_random_uuid() uuid, volatile, server", |_call| {
        uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string()
    }),
    f!("encode(bytea, text) text", |a: &[u8], format: &str| match &*format.to_lowercase() {
        "hex" => hex::encode(a),
        "base64" => String::from_iter(
            a.chunks(57)
                .map(|line| STANDARD.encode(line) + if line.len() == 57 { "\n" } else { "" })
        ),
        "escape" => String::from_iter(a.iter().map(|byte| match byte {
            b'\\' => r"\\".into(),
            0 | 128.. => format!("\\{byte:03o}"),
            _ => char::from(*byte).to_string(),
        })),
        _ =>
            return Err(Error::invalid(format!("unrecognized encoding: {}", Error::quoted(format)))),
    }),
    f!("decode(text, text) bytea", |a: &str, format: &str| {
        let bytes = match &*format.to_lowercase() {
            "hex" => hex::decode(a.replace(is_space, "")).ok(),
            "base64" => STANDARD.decode(a.replace(is_space, "")).ok(),
            "escape" if !a.starts_with("\\x") => literal::bytes(a),
            _ => None,
        };
        bytes.ok_or_else(|| {
            Error::invalid(format!("{} is not valid {}", Error::quoted(a), Error::quoted(format)))
        })?
    }),
    f!("convert_to(text, name) bytea", |a: &str, encoding: &str| check_utf8(encoding)
        .map(|()| Vec::from(a))?),
    f!("convert_from(bytea, name) text", |a: &[u8], encoding: &str| {
        check_utf8(encoding)?;
        str::from_utf8(a)
            .map_err(|_| Error::new("22021", "invalid byte sequence for encoding \"UTF8\""))?
    }),
    f!("pg_input_is_valid(text, text) bool", |call, a: &str, name: &str| {
        let (kind, modifiers) = Type::parse(name)?;
        let limited = input(a, &kind, &call.context).and_then(|value| match kind {
            _ if modifiers.is_empty() => Ok(true),
            Type::Varchar | Type::Bpchar => {
                Ok(a.trim_end_matches(' ').chars().count() as i64 <= modifiers[0])
            }
            _ => cast::limit(&value, &kind, &modifiers).map(|_| true),
        });
        match limited {
            Err(error) if error.is_unsupported() => {
                return Err(error.hint("try_cast gives null for it"));
            }
            other => other.unwrap_or(false),
        }
    }),
];

fn first(text: &str, count: i64) -> &str {
    &text[..text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |it| it.0)]
}

fn within_limit(count: i64, bytes_each: usize) -> Result<usize> {
    let count = Some(count.max(0) as usize).filter(|it| it * bytes_each < MAX_TEXT_BYTES);
    count.ok_or_else(|| Error::new("54000", "requested length too large"))
}

/// Joins the text of the arguments from index `from` on, skipping nulls.
fn joined(call: &Call, values: &[Value], from: usize, separator: &str) -> Result<String> {
    let present = values.iter().zip(&call.types).skip(from).filter(|it| !it.0.is_null());
    let texts = present.map(|(value, kind)| output(value, kind, &call.context));
    Ok(texts.collect::<Result<Vec<_>>>()?.join(separator))
}

fn check_utf8(encoding: &str) -> Result<()> {
    let is_utf8 = encoding.replace('-', "").eq_ignore_ascii_case("utf8");
    if is_utf8 { Ok(()) } else { Err(Error::unsupported("an encoding other than UTF8")) }
}
