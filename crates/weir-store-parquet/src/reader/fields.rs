//! Which columns of a row group hold a field, and how its values follow from them.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int32DictionaryArray, StringArray};
use weir_core::json::member;

use super::RowGroup;
use crate::shred::{Assembler, REST, TEMPLATE, TEXT};
use crate::texts::{Texts, collect, is_same_dictionary};

/// Turns a JSON value into SQL's text, or into null.
pub type Unquote = fn(&str) -> Option<Cow<'_, str>>;

#[derive(Clone, Debug)]
pub enum Field {
    /// A column of the table. `properties` reads as its text, however it is stored.
    Column(String),
    /// The JSON value at a path of `properties` as it was written, or else passed through `unquote`.
    Path { keys: Vec<String>, unquote: Option<Unquote> },
}

pub(super) struct Reading {
    /// The indexes of the columns to read.
    pub columns: Vec<usize>,
    method: Method,
}

enum Method {
    Plain,
    /// Assembles the text, or as much of it as lies on a path, and follows that path.
    Assembled(Assembler, Option<Steps>),
    /// Follows the rest of a path from the value in the first column.
    Within {
        steps: Steps,
        /// The whole path, if a second column has rows that are not shredded.
        from_text: Option<Steps>,
        /// The last dictionary, and what `steps` gives for its entries.
        last: Option<(StringArray, ArrayRef)>,
    },
    /// No row has the path.
    Absent,
}

#[derive(Clone)]
struct Steps(Vec<String>, Option<Unquote>);

impl Steps {
    #[inline]
    fn follow<'a>(&self, json: Option<&'a str>) -> Option<Cow<'a, str>> {
        let value = self.0.iter().try_fold(json?, |json, key| member(json, key))?;
        self.1.map_or(Some(value.into()), |unquote| unquote(value))
    }

    fn follow_all(&self, texts: &StringArray) -> ArrayRef {
        let bytes = if self.0.is_empty() { texts.value_data().len() } else { 0 };
        let only_unquotes = self.0.is_empty()
            && self.1.is_some()
            && memchr::memchr(b'\\', texts.value_data()).is_none();
        collect(texts.nulls(), texts.len(), bytes, |row| match texts.value(row) {
            json if only_unquotes && json.starts_with('"') => Some(json[1..json.len() - 1].into()),
            json => self.follow(Some(json)),
        })
    }
}

impl RowGroup {
    /// The paths that have tokens in this group, each with its column.
    fn paths(&self) -> impl Iterator<Item = &(Vec<String>, usize)> {
        self.part.paths.iter().filter(|it| self.has_values(it.1))
    }

    /// The column that has every row's value at exactly this path.
    pub(super) fn column_at(&self, keys: &[String]) -> Option<usize> {
        let column = self.paths().find(|it| it.0 == keys)?.1;
        self.part.column(TEXT).filter(|text| !self.has_values(*text)).map(|_| column)
    }
}

impl Reading {
    pub fn of(field: &Field, group: &RowGroup) -> io::Result<Self> {
        let column = |name: &str| {
            group
                .part
                .column(name)
                .ok_or_else(|| io::Error::other(format!("a part has no column {name}")))
        };
        let is_shredded = group.part.column(TEMPLATE).is_some();
        let assembled = |steps: Option<Steps>| {
            let keys = steps.as_ref().map_or(&[][..], |it| &it.0);
            let (paths, tokens): (Vec<_>, Vec<_>) =
                group.paths().filter(|it| it.0.starts_with(keys)).cloned().unzip();
            let columns = [vec![column(TEXT)?, column(TEMPLATE)?, column(REST)?], tokens].concat();
            Ok(Self {
                columns,
                method: Method::Assembled(Assembler::new(paths.into_iter()), steps),
            })
        };
        let (keys, unquote) = match field {
            Field::Column(name) if name == TEXT && is_shredded => return assembled(None),
            Field::Column(name) => {
                return Ok(Self { columns: vec![column(name)?], method: Method::Plain });
            }
            Field::Path { keys, unquote } => (keys, *unquote),
        };
        let (text, whole) = (column(TEXT)?, Steps(keys.clone(), unquote));
        let (first, depth) = match group.paths().find(|it| keys.starts_with(&it.0)) {
            _ if !is_shredded => (text, 0),
            Some((path, tokens)) => (*tokens, path.len()),
            None if group.paths().any(|it| it.0.starts_with(keys)) => {
                return assembled(Some(whole));
            }
            None => (column(REST)?, 0),
        };
        let from_text = (is_shredded && group.has_values(text)).then_some(whole);
        if from_text.is_none() && !group.has_values(first) {
            return Ok(Self { columns: Vec::new(), method: Method::Absent });
        }
        let columns = [first].into_iter().chain(from_text.as_ref().map(|_| text)).collect();
        let steps = Steps(keys[depth..].into(), unquote);
        Ok(Self { columns, method: Method::Within { steps, from_text, last: None } })
    }

    /// The field's values, from a batch of [`Self::columns`].
    pub fn finish(&mut self, mut columns: Vec<ArrayRef>, rows: usize) -> io::Result<ArrayRef> {
        Ok(match &mut self.method {
            Method::Plain => columns.remove(0),
            Method::Absent => Arc::new(Int32DictionaryArray::new(
                Int32Array::new_null(rows),
                Arc::new(StringArray::new_null(0)),
            )),
            Method::Assembled(assembler, steps) => {
                let texts =
                    assembler.assemble(&Vec::from_iter(columns.iter().map(Texts::new)), rows)?;
                match steps {
                    Some(steps) => steps.follow_all(&texts),
                    None => Arc::new(texts),
                }
            }
            Method::Within { steps, from_text: Some(from_text), .. } => {
                let (tokens, texts) = (Texts::new(&columns[0]), Texts::new(&columns[1]));
                let value = |row| {
                    steps.follow(tokens.get(row)).or_else(|| from_text.follow(texts.get(row)))
                };
                Arc::new(StringArray::from_iter((0..rows).map(value)))
            }
            Method::Within { steps, last, .. } => {
                let Some(column): Option<&Int32DictionaryArray> = columns[0].as_dictionary_opt()
                else {
                    return Ok(steps.follow_all(columns[0].as_string()));
                };
                let entries = column.values().as_string();
                last.take_if(|(known, _)| !is_same_dictionary(known, entries));
                let (_, values) =
                    last.get_or_insert_with(|| (entries.clone(), steps.follow_all(entries)));
                Arc::new(column.with_values(values.clone()))
            }
        })
    }
}
