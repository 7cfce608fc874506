//! Converts a user's lookup table file to the format that is uploaded to the server.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use weir_core::json::{Cursor, Kind};
use weir_import::{Content, NOT_UTF8, Opening};

use super::delimited;
use super::output::Output;

pub fn read(path: &Path, encoding: Option<&'static Encoding>, key: &str) -> Result<File> {
    let mut output = Output { file: BufWriter::new(tempfile::tempfile()?), rows: 0 };
    Opening { encoding, progress: ProgressBar::hidden() }.open(path, &mut |_, content| {
        match content {
            Content::Delimited(text, head) => delimited::read(text, head, key, &mut output),
            Content::Json(mut rows) => {
                while let Some((line, row)) = rows.read()? {
                    let split =
                        str::from_utf8(&row).ok().context(NOT_UTF8).and_then(|row| split(row, key));
                    let (key, row) = split.with_context(|| format!("line {line}"))?;
                    output.add(line, &key, &row)?;
                }
                Ok(())
            }
        }
    })?;
    ensure!(
        output.rows > 0,
        "{}: it has no rows. To end a lookup, use `weir reference remove`",
        path.display()
    );
    let mut file = output.file.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// Splits a JSON row into the value of its `key` field and an object of its other fields.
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
