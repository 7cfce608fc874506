//! The columns `members_0` to `members_15`, which hold the members of `properties` once more, divided
//! by the hash of their keys. A query reads the column of its key and searches it, so it reads a
//! sixteenth of the text and parses nothing. ClickHouse's JSON functions would also respell numbers,
//! take the first of repeated keys, and fail on a long integer.
//!
//! A member is the byte 0xFF, its key without escapes, 0xFE, and its value as it was written. UTF-8 has
//! neither byte. Members are in reverse order, so that a search finds the last of repeated keys.

use weir_core::json::{Cursor, Kind};
use weir_core::tables::clickhouse_literal;

use super::rows::put_length;

const COLUMNS: usize = 16;
const BEFORE_KEY: u8 = 0xFF;
const BEFORE_VALUE: u8 = 0xFE;

fn column_of(key: &[u8]) -> usize {
    crc32fast::hash(key) as usize % COLUMNS
}

pub(super) fn names() -> impl Iterator<Item = String> {
    (0..COLUMNS).map(|it| format!("members_{it}"))
}

/// Each column's strings, for rows with these properties.
pub(super) fn columns<'a>(rows: impl Iterator<Item = &'a str>) -> [Vec<u8>; COLUMNS] {
    let (mut columns, mut members) = (<[Vec<u8>; COLUMNS]>::default(), Vec::new());
    for properties in rows {
        let (mut cursor, mut lengths) = (Cursor::new(properties.as_bytes()), [0; COLUMNS]);
        if cursor.peek() == Kind::Object {
            let scanned = cursor.object(|key, cursor| {
                let (key, value) = (key.name(), cursor.value()?.raw());
                let column = column_of(&key);
                lengths[column] += key.len() + value.len() + 2;
                members.push((column, key, value));
                Ok(())
            });
            scanned.expect("JSON is checked before it is stored");
        }
        columns.iter_mut().zip(lengths).for_each(|(out, length)| put_length(out, length));
        for (column, key, value) in members.drain(..).rev() {
            let out = &mut columns[column];
            out.push(BEFORE_KEY);
            out.extend_from_slice(&key);
            out.push(BEFORE_VALUE);
            out.extend_from_slice(value);
        }
    }
    columns
}

/// SQL for an array of all members of `properties`, for the rows that Weir does not encode itself.
fn parsed() -> String {
    let (string, blanks) = (r#""(?:[^"\\\\]|\\\\.)*""#, r" \t\r\n");
    let inner = format!("substring(trimBoth(properties, '{blanks}'), 2, -1)");
    let tokens = format!(r#"extractAll({inner}, '(?:{string}|[^"{{}}\\[\\],])+|.')"#);
    let depths =
        format!("arrayCumSum(token -> (token IN ('{{', '[')) - (token IN ('}}', ']')), {tokens})");
    let texts = format!(
        "arrayMap(its -> arrayStringConcat(its), arraySplit((token, depth) -> token = ',' AND depth = 0, {tokens}, {depths}))"
    );
    let key = format!("extract(text, '{string}')");
    let value =
        format!(r#"trimBoth(substring(text, position(text, '"') + length({key})), '{blanks}:')"#);
    format!(
        r"arrayReverse(arrayMap(text -> concat('\xFF', JSONExtractString({key}), '\xFE', {value}), {texts}))"
    )
}

/// The definition of each column, with `before` in front.
pub(super) fn definitions(before: &str) -> String {
    let (parsed, key) = (parsed(), r"substring(substringIndex(member, '\xFE', 1), 2)");
    let definition = |column| {
        format!(
            "{before}members_{column} String DEFAULT arrayStringConcat(arrayFilter(member -> \
             CRC32({key}) % {COLUMNS} = {column}, {parsed})) CODEC(ZSTD(1))"
        )
    };
    Vec::from_iter((0..COLUMNS).map(definition)).join(",\n    ")
}

/// SQL for the JSON of one property, which is empty if there is none. Without the columns, the
/// text is parsed.
pub(super) fn value_of(key: &str, has_columns: bool) -> String {
    let members = match has_columns {
        true => format!("members_{}", column_of(key.as_bytes())),
        false => format!("arrayStringConcat({})", parsed()),
    };
    let start =
        format!(r"position({members}, concat('\xFF', {}, '\xFE'))", clickhouse_literal(key));
    format!(
        r"substringIndex(substring({members}, if({start} = 0, 2000000000, {start} + {})), '\xFF', 1)",
        key.len() + 2
    )
}
