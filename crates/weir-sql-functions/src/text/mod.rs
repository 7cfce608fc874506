//! Text: case, quoting, `format`, and patterns.

mod regex;
mod submatches;
mod translate;
mod word_boundaries;

pub(crate) use self::regex::{Match, Pattern, Syntax};
pub(crate) use self::translate::similar_to_regex;
use crate::{Call, Error, Result, Value, output};

/// The words that need quotes as names.
pub(crate) const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently constraint create \
    cross current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval \
    into is isnull join lateral leading least left like limit localtime localtimestamp national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position \
    precision primary real references returning right row select session_user setof similar smallint some substring \
    symmetric table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// Converts to upper case, unless that takes several characters: `ß` stays as it is.
pub(crate) fn upper(char: char) -> char {
    let mut upper = char.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(char) } else { char }
}

pub(crate) fn lower(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

pub fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|it: char| !it.is_ascii_digit())
        && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !KEYWORDS.split(' ').any(|it| it == name);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(crate) fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

/// SQL's `format`. The first of `arguments` is the template.
pub(crate) fn format(call: &Call, arguments: &[Value]) -> Result<String> {
    let (mut rest, mut out, mut last) = (arguments[0].str(), String::new(), 0);
    while let Some((before, after)) = rest.split_once('%') {
        out += before;
        let is_layout = |it: char| it.is_ascii_digit() || "$-".contains(it);
        let end = after.find(|it| !is_layout(it)).unwrap_or(after.len());
        let (place, layout) = after[..end].split_once('$').unwrap_or(("", &after[..end]));
        let kind = after[end..].chars().next();
        rest = &after[end + kind.map_or(0, char::len_utf8)..];
        if kind == Some('%') && end == 0 {
            out.push('%');
            continue;
        }
        last = place.parse().unwrap_or(last + 1);
        let missing = || Error::invalid("too few arguments for format()");
        let value = arguments.get(last).filter(|_| last > 0).ok_or_else(missing)?;
        let text = (!value.is_null()).then(|| output(value, &call.types[last], &call.context));
        let text = match (kind, text.transpose()?) {
            (Some('s'), text) => text.unwrap_or_default().into_owned(),
            (Some('L'), text) => text.map_or("NULL".into(), |it| quote_literal(&it)),
            (Some('I'), Some(text)) => quote_name(&text),
            (Some('I'), None) => {
                bail!("22004", "null values cannot be formatted as an SQL identifier")
            }
            _ => refuse!("a specifier in format() other than %s, %I, %L and %%"),
        };
        let width: usize = layout.trim_start_matches('-').parse().unwrap_or(0);
        let padding = " ".repeat(width.saturating_sub(text.chars().count()));
        out.extend(if layout.starts_with('-') { [text, padding] } else { [padding, text] });
    }
    Ok(out + rest)
}
