//! Printing rows as they arrive.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde_json::value::RawValue;
use weir_import::no_formula;

use super::{counted, print, printable, printable_lines};
use crate::cli::Format;

/// Rows per page in the table format. A page is buffered, since its rows set the column widths.
const PAGE_ROWS: usize = 1_000;
const PRINT_AT_BYTES: usize = 1 << 16;

/// Receives a query's results. Values stay JSON text until printed, so that no number is rounded.
pub trait Rows {
    fn row(&mut self, values: &[&RawValue]) -> Result<()>;

    fn columns(&mut self, _: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        Ok(())
    }

    fn types(&mut self, _: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn warning(&mut self, message: &str) -> Result<()> {
        eprintln!("warning: {}", printable(message));
        Ok(())
    }
}

/// Receives the output in chunks.
pub type Sink<'a> = Box<dyn FnMut(Vec<u8>) -> Result<()> + 'a>;

/// Prints rows that are each given as a JSON array.
pub fn print_values(
    format: Format,
    columns: &[&str],
    values: impl Iterator<Item = serde_json::Value>,
) -> Result<()> {
    let mut rows = printer(format);
    rows.columns(columns.iter().map(|it| it.to_string()).collect())?;
    for row in values {
        rows.row(&serde_json::from_str::<Vec<&RawValue>>(&row.to_string())?)?;
    }
    rows.end()
}

pub fn printer(format: Format) -> Box<dyn Rows> {
    writer(format, Box::new(print))
}

/// Writes rows to `sink`, except in the table format, which always goes to standard output.
pub fn writer<'a>(format: Format, sink: Sink<'a>) -> Box<dyn Rows + 'a> {
    let out = || csv::Writer::from_writer(Vec::new());
    match format {
        Format::Table => Box::<TablePrinter>::default(),
        Format::Json => Box::new(JsonPrinter {
            quoted_names: Vec::new(),
            types: Vec::new(),
            out: Vec::new(),
            sink,
        }),
        Format::Csv => Box::new(CsvPrinter { out: out(), cell: no_formula, sink }),
        Format::CsvRaw => Box::new(CsvPrinter { out: out(), cell: str::to_owned, sink }),
    }
}

/// Collects the rows as strings. A null becomes an empty string.
impl Rows for Vec<Vec<String>> {
    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        self.push(values.iter().map(|value| Ok(text_of(value)?.into())).collect::<Result<_>>()?);
        Ok(())
    }
}

pub fn text_of(value: &RawValue) -> Result<Cow<'_, str>> {
    Ok(match value.get() {
        "null" => "".into(),
        quoted if quoted.starts_with('"') => serde_json::from_str::<String>(quoted)?.into(),
        other => other.into(),
    })
}

#[derive(Default)]
struct TablePrinter {
    names: Vec<String>,
    numeric_columns: HashSet<usize>,
    page: Vec<Vec<String>>,
    rows: u64,
}

impl TablePrinter {
    fn print_page(&mut self) -> Result<()> {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header(&self.names);
        table.add_rows(self.page.drain(..));
        for (index, column) in table.column_iter_mut().enumerate() {
            if self.numeric_columns.contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        print(format!("{table}\n"))
    }
}

impl Rows for TablePrinter {
    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        self.names = names.iter().map(|name| printable(name)).collect();
        Ok(())
    }

    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        if self.page.len() == PAGE_ROWS {
            self.print_page()?;
        }
        let mut cells = Vec::new();
        for (index, value) in values.iter().enumerate() {
            if value.get().starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
                self.numeric_columns.insert(index);
            }
            cells.push(match value.get() {
                "null" => "NULL".into(),
                _ => abridged(printable_lines(&text_of(value)?)),
            });
        }
        self.page.push(cells);
        self.rows += 1;
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.print_page()?;
        print(format!("{}\n", counted(self.rows, "row")))
    }
}

/// Truncates a table cell to 8 KiB. Every row of a page is padded to the widest cell, so one huge
/// value would inflate a thousand rows.
fn abridged(mut cell: String) -> String {
    const MAX_CELL_BYTES: usize = 8 << 10;
    if cell.len() > MAX_CELL_BYTES {
        cell.truncate(cell.floor_char_boundary(MAX_CELL_BYTES));
        cell.push_str("... (--format json shows all)");
    }
    cell
}

struct JsonPrinter<'a> {
    sink: Sink<'a>,
    quoted_names: Vec<String>,
    types: Vec<String>,
    out: Vec<u8>,
}

impl Rows for JsonPrinter<'_> {
    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        self.quoted_names =
            unique(names).iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn types(&mut self, types: Vec<String>) -> Result<()> {
        self.types = types;
        Ok(())
    }

    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        // Write NaN as null: data frames read null as NaN, but "NaN" would make the column text.
        let is_float = |at: usize| self.types.get(at).is_some_and(|it| it.starts_with("Float"));
        let values = values.iter().enumerate().map(|(at, it)| {
            if it.get() == "\"NaN\"" && is_float(at) { RawValue::NULL } else { it }
        });
        let pairs = self.quoted_names.iter().zip(values);
        let members = Vec::from_iter(pairs.map(|(name, value)| format!("{name}:{value}")));
        self.out.extend(format!("{{{}}}\n", members.join(",")).into_bytes());
        if self.out.len() >= PRINT_AT_BYTES { self.end() } else { Ok(()) }
    }

    fn end(&mut self) -> Result<()> {
        (self.sink)(std::mem::take(&mut self.out))
    }
}

/// Appends `_` to repeated column names, as from a join, since a reader would keep only one.
pub fn unique(mut names: Vec<String>) -> Vec<String> {
    let mut taken = HashSet::new();
    for name in &mut names {
        while !taken.insert(name.clone()) {
            name.push('_');
        }
    }
    names
}

struct CsvPrinter<'a> {
    out: csv::Writer<Vec<u8>>,
    cell: fn(&str) -> String,
    sink: Sink<'a>,
}

impl Rows for CsvPrinter<'_> {
    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        Ok(self.out.write_record(names.iter().map(|name| (self.cell)(name)))?)
    }

    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        let cells = values.iter().map(|value| Ok((self.cell)(&text_of(value)?)));
        self.out.write_record(cells.collect::<Result<Vec<_>>>()?)?;
        if self.out.get_ref().len() >= PRINT_AT_BYTES { self.end() } else { Ok(()) }
    }

    fn end(&mut self) -> Result<()> {
        let full = std::mem::replace(&mut self.out, csv::Writer::from_writer(Vec::new()));
        (self.sink)(full.into_inner()?)
    }
}
