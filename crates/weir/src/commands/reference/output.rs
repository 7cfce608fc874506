//! Writes a lookup table in the upload format: a JSON array `[line number, key, row]` per line.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

pub struct Output {
    pub file: BufWriter<File>,
    pub rows: u64,
}

impl Output {
    /// Writes one row. `row` is a JSON object of its columns, without the key column.
    pub fn add(&mut self, line: u64, key: &str, row: &str) -> Result<()> {
        self.rows += 1;
        Ok(writeln!(self.file, "[{line},{},{row}]", serde_json::json!(key))?)
    }
}
