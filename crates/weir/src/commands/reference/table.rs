//! A user's table as the lines that the server takes.

use std::fs::File;
use std::io::{BufRead, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow::json::LineDelimitedWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use weir_core::json::{Cursor, Kind};
use weir_reference::MAX_ROW_BYTES;

use super::delimited;
use crate::commands::text_file::text_in;

/// So that a file with no line breaks is refused before it fills the memory.
pub const MAX_LINE_BYTES: u64 = 16 * MAX_ROW_BYTES as u64;

pub struct Output {
    file: BufWriter<File>,
    rows: u64,
}

impl Output {
    /// `row` is a JSON object without the key.
    pub fn add(&mut self, line: u64, key: &str, row: &str) -> Result<()> {
        self.rows += 1;
        Ok(writeln!(self.file, "[{line},{},{row}]", serde_json::json!(key))?)
    }
}

pub fn read(path: &Path, key: &str) -> Result<File> {
    let mut output = Output { file: BufWriter::new(tempfile::tempfile()?), rows: 0 };
    let (mut text, mut head) = (text_in(File::open(path)?)?, Vec::new());
    (&mut text).take(1 << 10).read_to_end(&mut head)?;
    let text = head.chain(text);
    match head.trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] => read_parquet(File::open(path)?, key, &mut output)?,
        [b'{', ..] => read_ndjson(text, key, &mut 0, &mut output)?,
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            bail!("it is a JSON array. Put each object on a line of its own, as `jq -c '.[]'` does")
        }
        [b'P', b'K', 3, 4, ..] => bail!("it is a workbook or a zip file. Save the sheet as CSV"),
        _ => delimited::read(text, key, &mut output)?,
    }
    ensure!(output.rows > 0, "it has no rows. To end a lookup, use `weir reference remove`");
    let mut file = output.file.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// Its rows count as lines.
fn read_parquet(file: File, key: &str, output: &mut Output) -> Result<()> {
    let mut number = 0;
    for batch in ParquetRecordBatchReaderBuilder::try_new(file)?.build()? {
        let mut lines = LineDelimitedWriter::new(Vec::new());
        lines.write(&batch?)?;
        read_ndjson(&lines.into_inner()[..], key, &mut number, output)?;
    }
    Ok(())
}

fn read_ndjson(
    mut text: impl BufRead,
    key: &str,
    number: &mut u64,
    output: &mut Output,
) -> Result<()> {
    loop {
        let (mut line, place) = (String::new(), format!("line {}", *number + 1));
        match (&mut text).take(MAX_LINE_BYTES).read_line(&mut line).context(place.clone())? as u64 {
            0 => return Ok(()),
            MAX_LINE_BYTES => bail!("{place} is too long: a row has at most {MAX_ROW_BYTES} bytes"),
            _ => *number += 1,
        }
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            let (key, row) = split(line, key).context(place)?;
            output.add(*number, &key, &row)?;
        }
    }
}

/// The value of the key, and an object of the other members.
fn split(line: &str, key: &str) -> Result<(String, String)> {
    serde_json::from_str::<serde::de::IgnoredAny>(line).context("it is not one JSON object")?;
    let mut members = Vec::new();
    Cursor::new(line.as_bytes())
        .object(|name, cursor| cursor.value().map(|value| members.push((name, value))))?;
    let exact = members.iter().position(|(name, _)| *name.name() == *key.as_bytes());
    let found = exact
        .or(members.iter().position(|(name, _)| name.name().eq_ignore_ascii_case(key.as_bytes())));
    let (_, value) = members.remove(found.with_context(|| format!("it has no `{key}` (--key)"))?);
    let kind = value.kind();
    ensure!(
        matches!(kind, Kind::String | Kind::Number | Kind::Boolean),
        "its `{key}` is {kind}, and a key must be text or a number"
    );
    let members = Vec::from_iter(
        members
            .iter()
            .map(|(name, value)| [b"\"", name.as_written(), b"\":", value.raw()].concat()),
    );
    Ok((value.as_key().into(), format!("{{{}}}", String::from_utf8(members.join(&b','))?)))
}
