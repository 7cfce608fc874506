//! A table's rows as the lines that the server takes.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

pub struct Output {
    pub file: BufWriter<File>,
    pub rows: u64,
}

impl Output {
    /// `row` is a JSON object without the key.
    pub fn add(&mut self, line: u64, key: &str, row: &str) -> Result<()> {
        self.rows += 1;
        Ok(writeln!(self.file, "[{line},{},{row}]", serde_json::json!(key))?)
    }
}
