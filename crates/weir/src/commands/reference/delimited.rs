//! CSV as spreadsheets save it. The line that names the key is the header, and shows the delimiter.
//! Every value stays text.

use std::collections::BTreeSet;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord, Trim};
use serde_json::Value;

use super::table::Output;

const DELIMITERS: [u8; 4] = *b"|\t;,";
const HEAD_BYTES: u64 = 256 << 10;
/// How many records may stand above the header, as a title does.
const MAX_TITLE_RECORDS: usize = 20;
/// Appended as a line. A quote that is never closed swallows it, like all else.
const END: &str = "\u{1}end";

pub fn read(mut text: impl BufRead, key: &str, output: &mut Output) -> Result<()> {
    let (mut head, key) = (Vec::new(), key.trim().to_lowercase());
    (&mut text).take(HEAD_BYTES).read_to_end(&mut head)?;
    let (delimiter, skipped, names) = find_header(&head, &key)?;
    let mut seen = BTreeSet::new();
    if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("two columns are named `{name}`");
    }
    let (end, mut last_line) = (format!("\n{END}"), 0);
    let mut reader = reader(delimiter).from_reader(head.chain(text).chain(end.as_bytes()));
    for record in reader.byte_records().skip(skipped + 1) {
        let record = record?;
        last_line = record.position().map_or(0, |it| it.line());
        if record.len() == 1 && &record[0] == END.as_bytes() {
            return Ok(());
        }
        if record.as_slice().ends_with(END.as_bytes()) {
            break;
        }
        if let Some((key, row)) =
            row(record, &names, &key).with_context(|| format!("line {last_line}"))?
        {
            output.add(last_line, &key, &row)?;
        }
    }
    bail!("line {last_line} opens a quote that is never closed")
}

fn reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder
}

/// The delimiter, the number of records above the header, and its names in lower case.
fn find_header(head: &[u8], key: &str) -> Result<(u8, usize, Vec<String>)> {
    let mut candidates = Vec::new();
    for delimiter in DELIMITERS {
        for (index, record) in
            reader(delimiter).from_reader(head).byte_records().take(MAX_TITLE_RECORDS).enumerate()
        {
            let names =
                Vec::from_iter(record?.iter().map(|it| String::from_utf8_lossy(it).to_lowercase()));
            candidates.push((delimiter, index, names));
        }
    }
    let rank = |(_, index, names): &(u8, usize, Vec<String>)| {
        let (has_key, width) =
            (names.iter().any(|it| it == key), names.iter().filter(|it| !it.is_empty()).count());
        (has_key, width > 1, std::cmp::Reverse(*index), width)
    };
    let header = candidates.into_iter().max_by_key(rank).context("it is empty")?;
    let columns = header.2.join(", ");
    ensure!(rank(&header).0, "no column is named `{key}` (--key). It has: {columns:.300}");
    ensure!(!columns.contains('\u{fffd}'), "its header is not UTF-8. Save the file as CSV UTF-8");
    ensure!(rank(&header).1, "it has no column beside `{key}`, so events would get nothing");
    Ok(header)
}

/// The key, and an object of the cells that are not empty. `None` for an empty row.
fn row(record: ByteRecord, names: &[String], key: &str) -> Result<Option<(String, String)>> {
    let record = StringRecord::from_byte_record(record)
        .ok()
        .context("it is not UTF-8. Save the file as CSV UTF-8")?;
    if record.iter().all(str::is_empty) {
        return Ok(None);
    }
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let (mut found, mut cells) = (None, serde_json::Map::new());
    ensure!(record.len() >= named, "it has {} cells, and the header has {named}", record.len());
    for (index, cell) in record.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match names.get(index).filter(|name| !name.is_empty()) {
            None => bail!("column {} has a value, and no name in the header", index + 1),
            Some(name) if name == key => found = Some(cell.to_owned()),
            Some(name) => drop(cells.insert(name.clone(), cell.into())),
        }
    }
    Ok(Some((
        found.with_context(|| format!("its `{key}` is empty"))?,
        Value::Object(cells).to_string(),
    )))
}
