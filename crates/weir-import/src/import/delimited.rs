//! CSV as rows of JSON. Each column gets one type, from the first rows.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, bail, ensure};
use weir_core::json::write_string;

use super::cells::canonical;
use super::column::{Column, note_unused_flags};
use super::layout::Layout;
use super::row::{Row, sample};
use super::{ImportSource, Reading};
use crate::formulas::without_apostrophe;
use crate::{Header, NOT_UTF8, Record, Records, Text, plain_name, without_bom};

/// The header is the line that names one of these columns, or the one in `--distinct-id-from`.
const ID_NAMES: [&str; 5] = ["distinct_id", "distinct_ids", "user_id", "anonymous_id", "device_id"];
const ROWS_IN_A_CELL: &str =
    "a cell in quotes has lines that look like rows. If they are, a quote is stray";

pub struct Table<'a> {
    first: VecDeque<Record>,
    rest: Records<Text<'a>>,
    header: Header,
    columns: Vec<Column>,
    /// The indexes of the columns, sorted by name.
    sorted: Vec<usize>,
    is_weirs: bool,
    has_warned: bool,
}

impl<'a> Table<'a> {
    /// Finds the header and infers the columns' types. `None` if the file has no rows.
    pub fn open(
        file: &str,
        text: Text<'a>,
        head: &[u8],
        flags: &Reading,
    ) -> Result<Option<(Self, Layout)>> {
        let keys = flags.columns.distinct_id_from.as_deref().map_or(ID_NAMES.into(), |it| vec![it]);
        let Some(header) = Header::find(head, &keys)? else { return Ok(None) };
        let mut rest = Records::new(text, header.delimiter);
        // A carriage return is data in Weir's own exports, and a line ending in other files.
        rest.keeps_returns =
            header.names.iter().any(|it| it == "reference_data_version" || it == "distinct_ids");
        let first = sample(
            || next_record(&mut rest, &header),
            |it| it.cells.iter().map(|it| it.len() + size_of_val(it)).sum(),
        )?;
        let names = header.names.iter().enumerate().map(|(at, name)| match name {
            _ if name.is_empty() => format!("column_{}", at + 1),
            _ if flags.spelling.keep_case || is_mixed_case(name) => name.clone(),
            _ => name.to_lowercase().replace(' ', "_"),
        });
        let (names, mut seen) = (Vec::from_iter(names), BTreeSet::new());
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            bail!("two columns would be named `{name}`. Rename one, or use --keep-case");
        }
        let named = names.iter().zip(&header.names).filter(|(_, sent)| !sent.is_empty());
        let mut layout =
            Layout::of(file, &BTreeSet::from_iter(named.map(|it| it.0.clone())), false, flags)?;
        if let Some(record) =
            first.iter().find(|it| it.cells.iter().any(|cell| str::from_utf8(cell).is_err()))
        {
            bail!("line {}: {NOT_UTF8}", record.line);
        }

        let cells_of = |at: usize| {
            let whole = first.iter().filter(|it| flaw_of(it, &header).is_none());
            let cells = whole.filter_map(|it| {
                Some((it.line, String::from_utf8_lossy(it.cells.get(at)?).trim().to_owned()))
            });
            Vec::from_iter(cells.filter(|(_, cell)| !cell.is_empty()))
        };
        let time_at = names.iter().position(|name| Some(name) == layout.time_column.as_ref());
        layout.infer_times(&time_at.map(cells_of).unwrap_or_default())?;
        let columns = names.into_iter().enumerate().map(|(at, name)| {
            Column::of(name, &cells_of(at), header.delimiter, &flags.spelling, &mut layout)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        note_unused_flags(&columns, &flags.spelling, &mut layout);
        let mut sorted = Vec::from_iter(0..columns.len());
        sorted.sort_by_key(|at| plain_name(&columns[*at].name));
        let is_weirs = matches!(layout.source, ImportSource::Weir | ImportSource::WeirPersons);
        let table = Self { first, rest, header, columns, sorted, is_weirs, has_warned: false };
        Ok((!table.first.is_empty()).then_some((table, layout)))
    }

    pub fn read(&mut self) -> Result<Option<Row>> {
        let record = match self.first.pop_front() {
            None => next_record(&mut self.rest, &self.header)?,
            first => first,
        };
        let Some(record) = record else { return Ok(None) };
        let cells = Vec::from_iter(record.cells.iter().map(|it| String::from_utf8_lossy(it)));
        let is_text = cells.iter().all(|it| matches!(it, Cow::Borrowed(_)));
        let flaw = flaw_of(&record, &self.header).or_else(|| (!is_text).then(|| NOT_UTF8.into()));
        let ambiguity = |(column, cell): (&Column, &Cow<str>)| {
            column.cells.ambiguity(&column.name, cell.trim())
        };
        let flaw = flaw.or_else(|| self.columns.iter().zip(&cells).find_map(ambiguity));
        let mut row = Row { line: record.line, ..Row::default() };
        if !self.has_warned && looks_like_rows(&record, &self.header) {
            self.has_warned = true;
            row.warning = Some(ROWS_IN_A_CELL.into());
        }
        if flaw.is_some() {
            return Ok(Some(Row { text: serde_json::to_vec(&cells)?, flaw, ..row }));
        }

        let cells = Vec::from_iter(self.columns.iter().zip(&cells).map(|(column, cell)| {
            let cell = if self.is_weirs { without_apostrophe(cell) } else { cell.trim() };
            (cell, column.cells.literal(cell))
        }));
        for (column, (cell, literal)) in
            self.columns.iter_mut().zip(&cells).filter(|(_, it)| !it.0.is_empty())
        {
            if literal.is_none() && row.warning.is_none() {
                row.warning = column.warn_of_text(cell);
            }
            row.text.push(if row.text.is_empty() { b'{' } else { b',' });
            write_string(&mut row.text, &column.name);
            row.text.push(b':');
            match literal {
                Some(literal) => row.text.extend(literal.as_bytes()),
                None => write_string(&mut row.text, cell),
            }
        }
        row.text.push(b'}');
        for &at in
            self.sorted.iter().filter(|at| cells.get(**at).is_some_and(|it| !it.0.is_empty()))
        {
            let (column, cell) = (&self.columns[at], cells[at].0);
            let value = (!column.is_always_text).then(|| canonical(cell)).flatten();
            row.values.extend(column.plain_name.bytes().chain([0xff]));
            match column.times.and_then(|times| times.read(cell).ok()) {
                Some(time) => row.values.extend(time.0.to_le_bytes()),
                None => row.values.extend(value.as_deref().unwrap_or(cell).as_bytes()),
            }
            row.values.push(0xff);
        }
        Ok(Some(row))
    }
}

/// Skips the title, empty rows, and the repeated headers of joined files.
fn next_record(records: &mut Records<Text>, header: &Header) -> Result<Option<Record>> {
    while let Some(record) = records.read()? {
        if let Some(flaw) = record.flaw.filter(|_| record.line >= header.line) {
            // A stray quote over several lines is fatal: it hides an unknown number of rows.
            let is_one_row = record.line > header.line && !records.spans_lines(&record);
            ensure!(is_one_row, "line {}: {flaw}", record.line);
        }
        let cells = || record.cells.iter().map(|it| without_bom(it).trim_ascii());
        if record.line > header.line
            && cells().any(|it| !it.is_empty())
            && !cells().eq(header.names.iter().map(String::as_bytes))
        {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// Whether a quoted multi-line cell looks like several whole rows, which suggests a stray quote.
fn looks_like_rows(record: &Record, Header { names, delimiter, .. }: &Header) -> bool {
    record.cells.iter().enumerate().filter(|(_, cell)| cell.contains(&b'\n')).any(|(at, cell)| {
        let count = |line: &[u8]| line.iter().filter(|it| *it == delimiter).count() + 1;
        let widths = Vec::from_iter(cell.split(|it| *it == b'\n').map(count));
        matches!(&widths[..], [first, inner @ .., last] if at + first == names.len() && *last == at + 1 && inner.iter().all(|it| *it == names.len()))
    })
}

fn flaw_of(Record { cells, flaw, .. }: &Record, Header { names, .. }: &Header) -> Option<String> {
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let is_wrong =
        cells.len() < named || cells[named..].iter().any(|it| !it.trim_ascii().is_empty());
    flaw.map(String::from).or_else(|| {
        is_wrong.then(|| format!("it has {} cells, and the header has {named}", cells.len()))
    })
}

/// Whether a name is camel case, like `isRobot`. `Plan`, `User ID` and `PLAN` are not.
fn is_mixed_case(name: &str) -> bool {
    name.chars()
        .zip(name.chars().skip(1))
        .any(|(first, next)| first.is_lowercase() && next.is_uppercase())
}
