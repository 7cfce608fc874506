//! Finds a CSV file's header and delimiter, by looking for a line that names an expected column.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::{Record, Records};

const DELIMITERS: [u8; 4] = *b"|\t;,";
/// The header must be within this many records. Any records above it are a title.
const HEAD_RECORDS: usize = 20;
pub const NOT_UTF8: &str = "it is not UTF-8. Save the file as CSV UTF-8, or name its encoding, as in --encoding windows-1252";

pub struct Header {
    pub delimiter: u8,
    pub line: u64,
    pub names: Vec<String>,
    /// The index of the column that matched one of the `keys` given to [`Header::find`].
    pub key_at: Option<usize>,
}

/// Normalises a name, so that `Distinct ID`, `distinctId` and `distinct_id` are equal.
pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '_', '-'], "")
}

/// A sentence for errors that lists a file's columns.
pub(crate) fn listed(names: &BTreeSet<String>) -> String {
    let names = Vec::from_iter(names.iter().map(String::as_str));
    format!("The columns are: {:.1000}", names.join(", "))
}

impl Header {
    /// Finds the line that names one of `keys`, or else the likeliest. `None` for an empty file.
    pub fn find(head: &[u8], keys: &[&str]) -> Result<Option<Self>> {
        let mut candidates = Vec::new();
        for delimiter in DELIMITERS {
            let mut records = Records::new(head, delimiter);
            for record in std::iter::from_fn(|| records.read().transpose()).take(HEAD_RECORDS) {
                let Record { line, cells, .. } = record?;
                let name_of = |cell: &Vec<u8>| String::from_utf8_lossy(cell).trim().to_owned();
                let names = Vec::from_iter(cells.iter().map(name_of));
                let key_at = keys.iter().find_map(|key| {
                    let exact = names.iter().position(|it| it.eq_ignore_ascii_case(key.trim()));
                    exact.or(names.iter().position(|it| plain_name(it) == plain_name(key)))
                });
                candidates.push(Self { delimiter, line, key_at, names });
            }
        }
        candidates.retain(|it| it.width() > 0);
        candidates
            .sort_by_key(|it| (it.key_at.is_some(), it.width() > 1, Reverse(it.line), it.width()));
        let Some(header) = candidates.pop() else { return Ok(None) };
        if header.key_at.is_some() {
            header.check(&candidates, keys[0])?;
        }
        Ok(Some(header))
    }

    pub fn width(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    fn key(&self) -> Option<String> {
        Some(plain_name(&self.names[self.key_at?]))
    }

    fn check(&self, others: &[Self], key: &str) -> Result<()> {
        let (line, mut seen) = (self.line, BTreeSet::new());
        ensure!(!self.names.concat().contains('\u{fffd}'), "line {line}: {NOT_UTF8}");
        let is_rival = |it: &&Self| {
            it.delimiter == self.delimiter
                && it.width() > 1
                && it.key_at != self.key_at
                && it.key() == self.key()
        };
        if let Some(Self { line: other, .. }) = others.iter().rfind(is_rival) {
            bail!(
                "lines {line} and {other} both name `{key}`, so either may be the header. Remove any title, or rename the column"
            );
        }
        let mut names =
            self.names.iter().filter(|name| !name.is_empty()).map(|name| name.to_lowercase());
        let repeated = names.find(|name| !seen.insert(name.clone()));
        repeated.map_or(Ok(()), |name| bail!("two columns are named `{name}`"))
    }
}
