//! Reads rows as JSON from NDJSON, a JSON array, pretty-printed JSON or Parquet.

use std::fs::File;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::arrow_json::lines_of;
use super::{MAX_ROW_BYTES, Text, without_bom};

/// The Parquet rows decoded at a time. Few, since each row may be large.
const BATCH_ROWS: usize = 64;

pub struct JsonRows<'a> {
    form: Form<'a>,
    /// The number of the last line read. In Parquet, rows count as lines.
    line: u64,
}

enum Form<'a> {
    Lines(Text<'a>),
    /// Values that may span lines. The flag says whether a top-level array is open.
    Values(Text<'a>, bool),
    Parquet {
        batches: ParquetRecordBatchReader,
        lines: std::io::Cursor<Vec<u8>>,
        progress: ProgressBar,
        row_bytes: f64,
    },
}

impl<'a> JsonRows<'a> {
    /// Detects the JSON layout from `head`, the first bytes. Returns `Err(text)` if it is not JSON.
    pub(super) fn of_text(text: Text<'a>, head: &[u8]) -> Result<Self, Text<'a>> {
        let lines = || {
            head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
        };
        let objects = lines().filter(|line| line.starts_with(b"{")).count();
        let form = match (head.trim_ascii_start(), lines().next()) {
            ([b'[', rest @ ..], _) if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => {
                Form::Values(text, false)
            }
            (_, Some(b"{")) => Form::Values(text, false),
            // Lines that end in a carriage return alone.
            ([b'{', ..], Some(line)) if line.windows(3).any(|it| it == b"}\r{") => {
                Form::Values(text, false)
            }
            ([b'{', ..], _) => Form::Lines(text),
            _ if 2 * objects >= lines().count().max(1) => Form::Lines(text),
            _ => return Err(text),
        };
        Ok(Self { form, line: 0 })
    }

    pub(super) fn of_parquet(file: File, progress: ProgressBar) -> Result<Self> {
        let (size, reader) =
            (file.metadata()?.len(), ParquetRecordBatchReaderBuilder::try_new(file)?);
        let row_bytes = size as f64 / reader.metadata().file_metadata().num_rows().max(1) as f64;
        let form = Form::Parquet {
            batches: reader.with_batch_size(BATCH_ROWS).build()?,
            lines: Default::default(),
            progress,
            row_bytes,
        };
        Ok(Self { form, line: 0 })
    }

    /// The line at which the next row begins, and its text on one line.
    pub fn read(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
        let Self { form, line } = self;
        let row = match form {
            Form::Lines(text) => next_line(text, line),
            Form::Values(text, is_in_array) => next_value(text, line, is_in_array),
            Form::Parquet { batches, lines, progress, row_bytes } => (|| {
                while lines.fill_buf()?.is_empty()
                    && let Some(batch) = batches.next().transpose()?
                {
                    progress.inc((*row_bytes * batch.num_rows() as f64) as u64);
                    *lines = std::io::Cursor::new(lines_of(&batch)?);
                }
                next_line(lines, line)
            })(),
        };
        row.with_context(|| format!("line {}", self.line + 1))
    }

    /// Appends a row without the white space outside its strings.
    pub fn minify(row: &[u8], out: &mut Vec<u8>) {
        let mut strings = Strings::default();
        out.extend(row.iter().filter(|byte| strings.has(**byte) || !byte.is_ascii_whitespace()));
    }
}

fn next_line(text: &mut impl BufRead, number: &mut u64) -> Result<Option<(u64, Vec<u8>)>> {
    loop {
        let mut line = Vec::new();
        match text.take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line)? {
            0 => return Ok(None),
            MAX_ROW_BYTES => bail!("it is over {} MiB long", MAX_ROW_BYTES >> 20),
            _ => *number += 1,
        }
        // A byte order mark may begin any line, since files get joined with `cat`.
        let row = without_bom(&line).trim_ascii();
        if !row.is_empty() {
            return Ok(Some((*number, row.to_vec())));
        }
    }
}

/// Finds the end of a value without validating it, so that a bad row does not stop the rest.
fn next_value(
    text: &mut Text,
    breaks: &mut u64,
    is_in_array: &mut bool,
) -> Result<Option<(u64, Vec<u8>)>> {
    let (mut value, mut start, mut depth, mut strings) =
        (Vec::new(), 0, 0_usize, Strings::default());
    for byte in text.bytes() {
        let byte = byte?;
        let is_quoted = strings.has(byte);
        match byte {
            b'\n' if is_quoted => bail!("a string does not end on its line"),
            _ if value.len() >= MAX_ROW_BYTES => {
                bail!("a row from line {start} on is over {} MiB long", MAX_ROW_BYTES >> 20)
            }
            _ if !is_quoted && byte.is_ascii_whitespace() => {
                *breaks += u64::from(byte == b'\n');
                // A space is kept after a word, or `1 2` would become `12`.
                value.extend(value.last().is_some_and(u8::is_ascii_alphanumeric).then_some(b' '));
            }
            b'[' if !is_quoted && depth == 0 && !*is_in_array => *is_in_array = true,
            b',' | b']' if !is_quoted && depth == 0 => {
                *is_in_array &= byte == b',';
                if !value.is_empty() {
                    return Ok(Some((start, value)));
                }
            }
            _ => {
                start = if value.is_empty() { *breaks + 1 } else { start };
                value.push(byte);
                match byte {
                    _ if is_quoted => {}
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' if depth <= 1 => return Ok(Some((start, value))),
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
            }
        }
    }
    if *is_in_array || !value.is_empty() { bail!("the file is cut short") } else { Ok(None) }
}

/// Tracks, byte by byte, whether JSON text is inside a string.
#[derive(Default)]
struct Strings {
    is_inside: bool,
    is_escaped: bool,
}

impl Strings {
    /// Consumes one byte, and returns whether it is part of a string.
    fn has(&mut self, byte: u8) -> bool {
        let was_inside = self.is_inside;
        self.is_inside ^= byte == b'"' && !self.is_escaped;
        self.is_escaped = was_inside && !self.is_escaped && byte == b'\\';
        was_inside || self.is_inside
    }
}
