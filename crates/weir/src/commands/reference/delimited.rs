//! CSV as spreadsheets save it. The line that names the key is the header, and shows the delimiter.
//! Every value stays text.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::records::{Record, Records};
use super::table::Output;

const DELIMITERS: [u8; 4] = *b"|\t;,";
const HEAD_BYTES: u64 = 256 << 10;
/// The header is among so many records. Those above it are a title.
const HEAD_RECORDS: usize = 20;
const NOT_UTF8: &str = "it is not UTF-8. Save the file as CSV UTF-8";

struct Header {
    delimiter: u8,
    line: u64,
    /// In lower case.
    names: Vec<String>,
    key_at: Option<usize>,
}

pub fn read(mut text: impl BufRead, key: &str, output: &mut Output) -> Result<()> {
    let (mut head, key) = (Vec::new(), key.trim().to_lowercase());
    (&mut text).take(HEAD_BYTES).read_to_end(&mut head)?;
    let Header { delimiter, line: header_line, names, .. } = find_header(&head, &key)?;
    let mut seen = BTreeSet::new();
    if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("two columns are named `{name}`");
    }
    let mut records = Records::new(head.chain(text), delimiter);
    while let Some(Record { line, cells, flaw }) = records.read()? {
        if let Some(flaw) = flaw.filter(|_| line >= header_line) {
            bail!("line {line}: {flaw}");
        }
        if line > header_line
            && let Some((key, row)) =
                row(&cells, &names, &key).with_context(|| format!("line {line}"))?
        {
            output.add(line, &key, &row)?;
        }
    }
    Ok(())
}

fn find_header(head: &[u8], key: &str) -> Result<Header> {
    let mut candidates = Vec::new();
    for delimiter in DELIMITERS {
        let mut records = Records::new(head, delimiter);
        for record in std::iter::from_fn(|| records.read().transpose()).take(HEAD_RECORDS) {
            let Record { line, cells, .. } = record?;
            let names = Vec::from_iter(
                cells.iter().map(|it| String::from_utf8_lossy(it).trim().to_lowercase()),
            );
            candidates.push(Header {
                delimiter,
                line,
                key_at: names.iter().position(|it| it == key),
                names,
            });
        }
    }
    let width = |it: &Header| it.names.iter().filter(|name| !name.is_empty()).count();
    candidates.sort_by_key(|it| (it.key_at.is_some(), width(it) > 1, Reverse(it.line), width(it)));
    let header = candidates.pop().context("it is empty")?;
    let (line, columns) = (header.line, header.names.join(", "));
    ensure!(
        header.key_at.is_some() || !columns.starts_with('{'),
        "line 1: it is not one JSON object"
    );
    ensure!(header.key_at.is_some(), "no column is named `{key}` (--key). It has: {columns:.300}");
    ensure!(!columns.contains('\u{fffd}'), "line {line}: {NOT_UTF8}");
    ensure!(width(&header) > 1, "it has no column beside `{key}`, so events would get nothing");
    let is_rival = |it: &&Header| {
        it.delimiter == header.delimiter
            && width(it) > 1
            && it.key_at.is_some()
            && it.key_at != header.key_at
    };
    if let Some(Header { line: other, .. }) = candidates.iter().rfind(is_rival) {
        bail!(
            "lines {line} and {other} both name `{key}`, so either may be the header. Remove any title, or rename the key"
        );
    }
    Ok(header)
}

/// The key, and an object of the cells that are not empty. `None` for an empty row.
fn row(cells: &[Vec<u8>], names: &[String], key: &str) -> Result<Option<(String, String)>> {
    let cells = cells.iter().map(|cell| str::from_utf8(cell).map(str::trim));
    let cells = cells.collect::<Result<Vec<_>, _>>().ok().context(NOT_UTF8)?;
    if cells.iter().all(|cell| cell.is_empty()) {
        return Ok(None);
    }
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    ensure!(cells.len() >= named, "it has {} cells, and the header has {named}", cells.len());
    let (mut found, mut row) = (None, serde_json::Map::new());
    for (index, cell) in cells.into_iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match names.get(index).filter(|name| !name.is_empty()) {
            None => bail!("column {} has a value, and no name in the header", index + 1),
            Some(name) if name == key => found = Some(cell.to_owned()),
            Some(name) => drop(row.insert(name.clone(), cell.into())),
        }
    }
    Ok(Some((
        found.with_context(|| format!("its `{key}` is empty"))?,
        Value::Object(row).to_string(),
    )))
}
