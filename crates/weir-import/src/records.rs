//! A CSV parser. The `csv` crate is not used: it reads on past a stray quote, silently making one
//! cell of many rows, and it miscounts lines that end in CRLF.

use std::io::{self, BufRead, Bytes};
use std::iter::Peekable;

use super::MAX_ROW_BYTES;

const STRAY_QUOTE: &str =
    "it opens a quote that does not close at the end of a cell. Inside quotes, write one as \"\"";

pub struct Records<R: BufRead> {
    bytes: Peekable<Bytes<R>>,
    delimiter: u8,
    line: u64,
    /// Whether a carriage return inside quotes is kept, and not turned into `\n`.
    pub keeps_returns: bool,
}

pub struct Record {
    /// The line on which the record begins.
    pub line: u64,
    pub cells: Vec<Vec<u8>>,
    pub flaw: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    InQuotes,
    AfterQuotes,
}

impl<R: BufRead> Records<R> {
    pub fn new(text: R, delimiter: u8) -> Self {
        Self { bytes: text.bytes().peekable(), delimiter, line: 1, keeps_returns: false }
    }

    pub fn read(&mut self) -> io::Result<Option<Record>> {
        let mut record = Record { line: self.line, cells: Vec::new(), flaw: None };
        let (mut cell, mut place, mut size) = (Vec::new(), Place::Outside, 0);
        while let Some(byte) = self.next_byte(place == Place::InQuotes && self.keeps_returns)? {
            size += 1;
            match (place, byte) {
                _ if size > MAX_ROW_BYTES => {
                    record.flaw = Some("it is far too long for a row");
                    break;
                }
                (Place::InQuotes, b'"') if !self.skip(b'"') => place = Place::AfterQuotes,
                (Place::InQuotes, _) => cell.push(byte),
                (_, b'\n') => break,
                _ if byte == self.delimiter => {
                    record.cells.push(std::mem::take(&mut cell));
                    place = Place::Outside;
                }
                (Place::Outside, b'"') if cell.iter().all(u8::is_ascii_whitespace) => {
                    place = Place::InQuotes
                }
                (Place::Outside, _) => cell.push(byte),
                (Place::AfterQuotes, b' ' | b'\t') => {}
                (Place::AfterQuotes, _) => record.flaw = Some(STRAY_QUOTE),
            }
        }
        record.flaw = (place == Place::InQuotes).then_some(STRAY_QUOTE).or(record.flaw);
        record.cells.push(cell);
        Ok((size > 0).then_some(record))
    }

    pub fn spans_lines(&self, record: &Record) -> bool {
        self.line > record.line + 1
    }

    /// Turns CR and CRLF into `\n`, unless `is_verbatim`.
    fn next_byte(&mut self, is_verbatim: bool) -> io::Result<Option<u8>> {
        let byte = match self.bytes.next().transpose()? {
            Some(b'\r') if !is_verbatim => {
                self.skip(b'\n');
                Some(b'\n')
            }
            byte => byte,
        };
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    fn skip(&mut self, expected: u8) -> bool {
        self.bytes.next_if(|byte| byte.as_ref().is_ok_and(|byte| *byte == expected)).is_some()
    }
}
