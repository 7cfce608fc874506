//! Cutting a file into the pieces that the server takes.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io::{BufRead, Read, Write};

use anyhow::{Context, Result, bail};
use foldhash::quality::FixedState;
use weir_capture::MAX_PIECE_BYTES;

use crate::commands::text_file::text_in;

const PIECE_BYTES: usize = 2 << 20;
const PIECE_ROWS: usize = 20_000;
const MAX_LINE_BYTES: usize = MAX_PIECE_BYTES / 2;
/// About half a GiB. A row that is first seen later is told apart by its place.
const MAX_REMEMBERED_ROWS: usize = 14_000_000;

#[derive(Default)]
pub struct Piece {
    /// For each row a number that tells it from identical ones, a space, and the row.
    pub body: Vec<u8>,
    pub line_numbers: Vec<u64>,
}

impl Piece {
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.body.split(|byte| *byte == b'\n');
        lines.filter_map(|line| line.splitn(2, |byte| *byte == b' ').nth(1))
    }
}

/// How often each row of an import has come, by its hash. Two identical rows are two events,
/// and each must get the same id again when the files are imported again.
#[derive(Default)]
pub struct Copies {
    rows: u64,
    by_hash: HashMap<u64, u64>,
}

pub struct Pieces {
    text: Box<dyn BufRead>,
    line_number: u64,
}

impl Pieces {
    pub fn new(file: impl Read + 'static) -> Result<Self> {
        Ok(Self { text: text_in(file)?, line_number: 0 })
    }

    pub fn next(&mut self, copies: &mut Copies) -> Result<Option<Piece>> {
        let (mut piece, mut line) = (Piece::default(), Vec::new());
        while piece.body.len() < PIECE_BYTES && piece.line_numbers.len() < PIECE_ROWS {
            line.clear();
            self.line_number += 1;
            let read = (&mut self.text).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
            match read.with_context(|| format!("cannot read line {}", self.line_number))? {
                0 => break,
                MAX_LINE_BYTES => bail!(
                    "line {} is over {} MiB long, and NDJSON has one object on each line",
                    self.line_number,
                    MAX_LINE_BYTES >> 20
                ),
                _ => {}
            }
            // On any line, since files get joined with `cat`.
            let row = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !row.is_empty() {
                write!(piece.body, "{} ", copies.number(row))?;
                piece.body.extend_from_slice(row);
                piece.body.push(b'\n');
                piece.line_numbers.push(self.line_number);
            }
        }
        Ok(Some(piece).filter(|piece| !piece.body.is_empty()))
    }
}

impl Copies {
    fn number(&mut self, row: &[u8]) -> u64 {
        self.rows += 1;
        let hash = FixedState::default().hash_one(row);
        if self.by_hash.len() >= MAX_REMEMBERED_ROWS && !self.by_hash.contains_key(&hash) {
            return self.rows;
        }
        *self.by_hash.entry(hash).and_modify(|copy| *copy += 1).or_insert(0)
    }
}
