//! The rows of `COPY … TO STDOUT`.

use weir_sql_functions::{Error, Result};

use super::frames::encode;

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

#[derive(Clone, Debug)]
pub(super) struct CopyFormat {
    pub is_binary: bool,
    is_csv: bool,
    has_header: bool,
    quotes_all: bool,
    delimiter: u8,
    quote: u8,
    escape: u8,
    null: String,
}

impl CopyFormat {
    /// Parses the options after `STDOUT`. Each word is a pair: its lower-case text (empty if
    /// quoted) and its value.
    pub fn parse<'a>(words: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let words = words.filter(|it| !matches!(it.0, "with" | "(" | ")" | "," | "as" | "format"));
        let mut words = words.map(|it| it.1).peekable();
        let (mut kind, mut has_header, mut quotes_all) = ("text", false, false);
        let (mut delimiter, mut quote, mut escape, mut null) = (None, None, None, None);
        let is_utf8 = |name: &str| name.replace('-', "").eq_ignore_ascii_case("utf8");
        while let Some(option) = words.next() {
            let refusal = || {
                let option = Error::quoted(option);
                Error::unsupported(format!("the option {option} of COPY, in that form,"))
            };
            let mut byte = || match words.next().map(str::as_bytes) {
                Some(&[byte]) => Ok(byte),
                _ => Err(refusal()),
            };
            match option {
                "text" | "csv" | "binary" => kind = option,
                "delimiter" => delimiter = Some(byte()?),
                "quote" => quote = Some(byte()?),
                "escape" => escape = Some(byte()?),
                "null" => null = words.next(),
                "header" => {
                    let value =
                        words.next_if(|it| ["true", "on", "1", "false", "off", "0"].contains(it));
                    has_header = value.is_none_or(|it| ["true", "on", "1"].contains(&it));
                }
                "force" if words.next() == Some("quote") && words.next() == Some("*") => {
                    quotes_all = true
                }
                "force_quote" if words.next() == Some("*") => quotes_all = true,
                "encoding" if words.next().is_some_and(is_utf8) => {}
                _ => return Err(refusal()),
            }
        }
        let (is_csv, quote) = (kind == "csv", quote.unwrap_or(b'"'));
        let delimiter = delimiter.unwrap_or(if is_csv { b',' } else { b'\t' });
        let null = null.unwrap_or(if is_csv { "" } else { "\\N" }).into();
        let (is_binary, escape) = (kind == "binary", escape.unwrap_or(quote));
        Ok(Self { is_binary, is_csv, has_header, quotes_all, delimiter, quote, escape, null })
    }

    /// The bytes before the first row. A text header is sent alone, a binary one with that row.
    pub fn header<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<u8> {
        match self.is_binary {
            true => BINARY_HEADER.into(),
            false if self.has_header => Self { quotes_all: false, ..self.clone() }
                .row(&Vec::from_iter(names.map(|it| Some(it.as_bytes())))),
            false => Vec::new(),
        }
    }

    pub fn trailer(&self) -> &[u8] {
        if self.is_binary { b"\xff\xff" } else { b"" }
    }

    pub fn row(&self, fields: &[Option<&[u8]>]) -> Vec<u8> {
        if self.is_binary {
            return [&(fields.len() as u16).to_be_bytes()[..], &encode(fields)].concat();
        }
        let mut line = Vec::new();
        for (at, field) in fields.iter().enumerate() {
            line.extend((at > 0).then_some(self.delimiter));
            match field {
                None => line.extend(self.null.as_bytes()),
                Some(text) if self.is_csv => self.csv(text, fields.len() == 1, &mut line),
                Some(text) => self.text(text, &mut line),
            }
        }
        line.push(b'\n');
        line
    }

    fn text(&self, text: &[u8], line: &mut Vec<u8>) {
        for byte in text {
            match *byte {
                8..=13 => line.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                byte if byte == b'\\' || byte == self.delimiter => line.extend([b'\\', byte]),
                byte => line.push(byte),
            }
        }
    }

    /// Appends a CSV field, quoted if needed. A lone `\.` is quoted, since it would end the data.
    fn csv(&self, text: &[u8], is_alone: bool, line: &mut Vec<u8>) {
        let is_special = |it: &u8| [self.delimiter, self.quote, b'\n', b'\r'].contains(it);
        if !(self.quotes_all
            || text == self.null.as_bytes()
            || is_alone && text == b"\\."
            || text.iter().any(is_special))
        {
            return line.extend(text);
        }
        line.push(self.quote);
        for byte in text {
            line.extend([self.quote, self.escape].contains(byte).then_some(self.escape));
            line.push(*byte);
        }
        line.push(self.quote);
    }
}
