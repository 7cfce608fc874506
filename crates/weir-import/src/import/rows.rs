//! Reads a file of any format as the JSON rows that are sent to the server.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};
use weir_core::json::{Cursor, Kind, Value};

use super::delimited::Table;
use super::layout::Layout;
use super::row::{Row, sample};
use super::{Reading, SegmentTable, Spelling, warehouse};
use crate::{Content, JsonRows};

pub struct Rows<'a> {
    form: Form<'a>,
    segment_table: Option<SegmentTable>,
}

enum Form<'a> {
    Json(VecDeque<(u64, Vec<u8>)>, JsonRows<'a>),
    Delimited(Table<'a>),
}

impl<'a> Rows<'a> {
    /// Opens a file's rows and infers their layout. `None` if the file has no rows.
    pub fn open(
        file: &str,
        content: Content<'a>,
        flags: &Reading,
    ) -> Result<Option<(Self, Layout)>> {
        let opened = match content {
            Content::Json(rows) => Form::of_json(file, rows, flags)?,
            Content::Delimited(text, head) => Table::open(file, text, head, flags)?
                .map(|(it, layout)| (Form::Delimited(it), layout)),
        };
        Ok(opened
            .map(|(form, layout)| (Self { form, segment_table: layout.segment_table }, layout)))
    }

    pub fn read(&mut self) -> Result<Option<Row>> {
        let row = match &mut self.form {
            Form::Delimited(table) => table.read()?,
            Form::Json(first, rest) if first.is_empty() => rest.read()?.map(json_row),
            Form::Json(first, _) => first.pop_front().map(json_row),
        };
        let Some(mut row) = row else { return Ok(None) };
        if let Some(table) = self.segment_table.filter(|_| row.flaw.is_none())
            && let Some(object) = object_in(&row.text)
        {
            row.text = warehouse::call_of(table, object);
        }
        Ok(Some(row))
    }
}

impl<'a> Form<'a> {
    fn of_json(
        file: &str,
        mut rest: JsonRows<'a>,
        flags: &Reading,
    ) -> Result<Option<(Self, Layout)>> {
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
        layout.infer_times(&Vec::from_iter(objects.iter().filter_map(time)))?;
        let Spelling { decimal, text, keep_case, .. } = &flags.spelling;
        let of_csv = [
            ("--decimal", decimal.is_some()),
            ("--text", !text.is_empty()),
            ("--keep-case", *keep_case),
        ];
        for (flag, _) in of_csv.into_iter().filter(|(_, is_given)| *is_given) {
            let reason = "it is for CSV, and JSON and Parquet keep their names and types";
            layout.note_unused(flag, reason);
        }
        Ok(Some((Self::Json(first, rest), layout)))
    }
}

fn json_row((line, text): (u64, Vec<u8>)) -> Row {
    let mut values = Vec::with_capacity(text.len());
    JsonRows::minify(&text, &mut values);
    Row { line, text, values, ..Row::default() }
}

pub fn object_in(row: &[u8]) -> Option<Value<'_>> {
    let mut cursor = Cursor::new(row);
    cursor.value().ok().filter(|value| value.kind() == Kind::Object && cursor.end().is_ok())
}
