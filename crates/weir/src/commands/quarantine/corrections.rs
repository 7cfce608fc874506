//! A file of corrected items: on each line an object with `id` and `original`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The limit on the file's size, since it is held in memory.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
struct Line<'a> {
    id: String,
    #[serde(borrow)]
    original: &'a RawValue,
}

/// Reads the file, and returns each item's corrected text by its id.
pub fn read(path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut text, mut originals) =
        (BufReader::new(DecodeReaderBytes::new(file).take(MAX_BYTES)), BTreeMap::new());
    for (number, line) in (1..).zip(text.by_ref().lines()) {
        let line = line.with_context(|| format!("line {number}"))?;
        if line.trim().is_empty() {
            continue;
        }
        let form = || {
            format!(r#"line {number} is not of the form {{"id": "events/3/17", "original": ...}}"#)
        };
        let Line { id, original } = serde_json::from_str(&line).with_context(form)?;
        // The original is either a string, as SQL prints it, or the object itself.
        let original: String = match original.get() {
            quoted if quoted.starts_with('"') => serde_json::from_str(quoted).with_context(form)?,
            object => object.into(),
        };
        let earlier = originals.insert(id.trim().to_owned(), original.clone().into_bytes());
        ensure!(
            earlier.is_none_or(|it| it == original.as_bytes()),
            "line {number} corrects {id:?} a second time"
        );
    }
    ensure!(text.get_ref().limit() > 0, "it is over 1 GiB. Split it");
    ensure!(!originals.is_empty(), "it has no items");
    Ok(originals)
}
