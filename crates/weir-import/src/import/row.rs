//! One row of a file, and the sample of first rows from which its layout is inferred.

use std::collections::VecDeque;

use anyhow::Result;

/// Limits on the sample from which a file's layout is inferred.
const SAMPLE_ROWS: usize = 10_000;
const SAMPLE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Row {
    pub line: u64,
    /// The row as JSON on one line, which is invalid if the file's JSON was.
    pub text: Vec<u8>,
    /// The row's values in a canonical form, from which its id is derived.
    pub values: Vec<u8>,
    pub flaw: Option<String>,
    /// A warning for the user that one of the row's values is read in an unexpected way.
    pub warning: Option<String>,
}

/// Reads the first rows, up to the sample's limits.
pub fn sample<T>(
    mut read: impl FnMut() -> Result<Option<T>>,
    size: fn(&T) -> usize,
) -> Result<VecDeque<T>> {
    let (mut rows, mut bytes) = (VecDeque::new(), 0);
    while rows.len() < SAMPLE_ROWS
        && bytes < SAMPLE_BYTES
        && let Some(row) = read()?
    {
        bytes += size(&row);
        rows.push_back(row);
    }
    Ok(rows)
}
