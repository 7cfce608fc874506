//! Reads a lookup table from CSV. Values stay strings, and column names are lowercased.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use weir_import::{Header, NOT_UTF8, Record, Records, Text};

use super::output::Output;

pub fn read(text: Text, head: &[u8], key: &str, output: &mut Output) -> Result<()> {
    let header = Header::find(head, &[key])?.context("it is empty")?;
    let names = Vec::from_iter(header.names.iter().map(|name| name.to_lowercase()));
    let (header_line, columns) = (header.line, names.join(", "));
    let key = header
        .key_at
        .with_context(|| format!("no column is named `{key}` (--key). It has: {columns:.300}"))?;
    let (key, mut records) = (&names[key], Records::new(text, header.delimiter));
    ensure!(header.width() > 1, "it has no column beside `{key}`, so events would get nothing");
    while let Some(Record { line, cells, flaw }) = records.read()? {
        if let Some(flaw) = flaw.filter(|_| line >= header_line) {
            bail!("line {line}: {flaw}");
        }
        if line > header_line
            && let Some((key, row)) =
                row(&cells, &names, key).with_context(|| format!("line {line}"))?
        {
            output.add(line, &key, &row)?;
        }
    }
    Ok(())
}

/// Returns a row's key, and a JSON object of its non-empty cells. `None` for an empty row.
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
    let found = found.with_context(|| format!("its `{key}` is empty"))?;
    Ok(Some((found, Value::Object(row).to_string())))
}
