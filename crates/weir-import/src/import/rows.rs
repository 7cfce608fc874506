//! A file's rows as the server takes them, whatever its format.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use weir_core::json::{Cursor, Kind, Value};

use super::delimited::Table;
use super::layout::Layout;
use super::{Reading, SegmentTable, Spelling, warehouse};
use crate::{Content, JsonRows};

/// The first rows, from which a file's layout is told.
const SAMPLE_ROWS: usize = 10_000;
const SAMPLE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Row {
    pub line: u64,
    /// JSON on one line, unless the file's is broken.
    pub text: Vec<u8>,
    /// What is the same however the row is saved.
    pub values: Vec<u8>,
    pub flaw: Option<String>,
    /// For the user: something in it is read in a way that they may not expect.
    pub warning: Option<String>,
}

pub struct Rows<'a> {
    form: Form<'a>,
    segment_table: Option<SegmentTable>,
}

enum Form<'a> {
    Json(VecDeque<(u64, Vec<u8>)>, JsonRows<'a>),
    Delimited(Table<'a>),
}

/// Reads as many of the first rows as a layout is told from.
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

impl<'a> Rows<'a> {
    /// `None` if it has no rows.
    pub fn open(
        file: &str,
        content: Content<'a>,
        flags: &Reading,
    ) -> Result<Option<(Self, Layout)>> {
        Ok(Form::open(file, content, flags)?
            .map(|(form, layout)| (Self { form, segment_table: layout.segment_table }, layout)))
    }

    pub fn read(&mut self) -> Result<Option<Row>> {
        let Some(mut row) = self.form.read()? else { return Ok(None) };
        if let Some(table) = self.segment_table.filter(|_| row.flaw.is_none())
            && let Some(object) = object_in(&row.text)
        {
            row.text = warehouse::call_of(table, object);
        }
        Ok(Some(row))
    }
}

impl<'a> Form<'a> {
    fn open(file: &str, content: Content<'a>, flags: &Reading) -> Result<Option<(Self, Layout)>> {
        let mut rest = match content {
            Content::Json(rows) => rows,
            Content::Delimited(text, head) => {
                return Ok(Table::open(file, text, head, flags)?
                    .map(|(table, layout)| (Self::Delimited(table), layout)));
            }
        };
        let first = sample(|| rest.read(), |row| row.1.len())?;
        let Some((line, _)) = first.front() else { return Ok(None) };
        let objects = first.iter().filter_map(|(line, row)| Some((*line, object_in(row)?)));
        let (objects, mut names) = (Vec::from_iter(objects), BTreeSet::new());
        ensure!(
            !objects.is_empty(),
            "line {line}: it is not a JSON object, and none of the next is"
        );
        for (_, object) in &objects {
            object.for_each_member(|key, _| {
                _ = names.insert(String::from_utf8_lossy(&key.name()).into_owned())
            });
        }
        let has_time = |(_, it): &(u64, Value)| {
            it.members(["properties"])[0].is_some_and(|it| it.members(["time"])[0].is_some())
        };
        let mut layout = Layout::of(file, &names, objects.iter().any(has_time), flags)?;
        let column = layout.time_column.clone();
        let time = |(line, it): &(u64, Value)| {
            Some((*line, it.members([column.as_deref()?])[0]?.text().into()))
        };
        layout.settle_times(&Vec::from_iter(objects.iter().filter_map(time)))?;
        let Spelling { decimal, text, keep_case, .. } = &flags.spelling;
        let of_csv = [
            ("--decimal", decimal.is_some()),
            ("--text", !text.is_empty()),
            ("--keep-case", *keep_case),
        ];
        for (flag, _) in of_csv.into_iter().filter(|(_, is_given)| *is_given) {
            layout.leave_unused(
                flag,
                "it is for CSV, and JSON and Parquet keep their names and types",
            );
        }
        Ok(Some((Self::Json(first, rest), layout)))
    }

    fn read(&mut self) -> Result<Option<Row>> {
        match self {
            Self::Delimited(table) => table.read(),
            Self::Json(first, rest) => Ok(first
                .pop_front()
                .map_or_else(|| rest.read(), |it| Ok(Some(it)))?
                .map(|(line, text)| {
                    let mut values = Vec::with_capacity(text.len());
                    JsonRows::minify(&text, &mut values);
                    Row { line, text, values, ..Row::default() }
                })),
        }
    }
}

pub fn object_in(row: &[u8]) -> Option<Value<'_>> {
    let mut cursor = Cursor::new(row);
    cursor.value().ok().filter(|value| value.kind() == Kind::Object && cursor.end().is_ok())
}
