//! Writes events as the row groups of a shredded part.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;
use zstd::bulk::Compressor;

use super::dictionary::DictionaryColumn;
use super::shredder::Shredder;
use super::{Layout, TEXT};

/// A query for a few rows decodes only their pages.
const PAGE_ROWS: usize = 16_384;

pub(crate) struct ShreddedWriter<'a, W: Write + Send> {
    pub file: SerializedFileWriter<W>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    layout: &'a Layout,
    shredder: Shredder<'a>,
    zstd: Compressor<'static>,
    /// The library's writer of each column, which stays unused if the column has a dictionary here.
    writers: Vec<ArrowColumnWriter>,
    /// The columns of texts, templates and rests, and then that of each path. The first of them is
    /// at `first` in the schema.
    columns: Vec<Column>,
    first: usize,
    pub group_rows: usize,
    page_rows: usize,
}

enum Column {
    Dictionary(DictionaryColumn),
    /// The tokens of one batch.
    Plain(StringBuilder),
}

impl<'a, W: Write + Send> ShreddedWriter<'a, W> {
    pub fn new(
        (file, factory): (SerializedFileWriter<W>, ArrowRowGroupWriterFactory),
        schema: SchemaRef,
        layout: &'a Layout,
    ) -> Result<Self> {
        let (first, shredder, zstd) =
            (schema.index_of(TEXT)?, Shredder::new(layout), Compressor::new(1)?);
        let (writers, columns, group_rows, page_rows) = Default::default();
        Ok(Self {
            file,
            factory,
            schema,
            layout,
            shredder,
            zstd,
            writers,
            columns,
            first,
            group_rows,
            page_rows,
        })
    }

    /// Adds rows, which have the columns of an unshredded part.
    pub fn write(&mut self, mut batch: Vec<ArrayRef>) -> Result<()> {
        if self.writers.is_empty() {
            self.writers =
                self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            let repeats = [false, true, false]
                .into_iter()
                .chain(self.layout.columns.iter().map(|it| it.repeats));
            let column = |repeats| {
                if repeats {
                    Column::Dictionary(Default::default())
                } else {
                    Column::Plain(StringBuilder::new())
                }
            };
            self.columns = repeats.map(column).collect();
        }
        let texts = batch.remove(self.first);
        let (texts, rows) = (texts.as_string::<i32>(), texts.len());
        for row in 0..rows {
            self.shred(row, texts.value(row));
        }
        let plain = self.columns.iter_mut().map(|column| {
            let Column::Plain(tokens) = column else { return None };
            tokens.append_nulls(rows - tokens.len());
            Some(Arc::new(tokens.finish()) as ArrayRef)
        });
        let mut arrays = Vec::from_iter(batch.into_iter().map(Some));
        arrays.splice(self.first..self.first, plain);
        for ((field, array), writer) in
            self.schema.fields().iter().zip(arrays).zip(&mut self.writers)
        {
            array
                .map_or(Ok(Vec::new()), |it| compute_leaves(field, &it))?
                .iter()
                .try_for_each(|it| writer.write(it))?;
        }
        (self.group_rows, self.page_rows) = (self.group_rows + rows, self.page_rows + rows);
        if self.page_rows >= PAGE_ROWS { self.end_pages() } else { Ok(()) }
    }

    fn shred(&mut self, row: usize, text: &str) {
        let mut set = |column: usize, text: &str, length: usize| match &mut self.columns[column] {
            Column::Dictionary(tokens) => {
                tokens.push(self.page_rows + row, text.as_bytes(), length)
            }
            Column::Plain(tokens) => {
                tokens.append_nulls(row - tokens.len());
                tokens.append_value(&text[..length]);
            }
        };
        if !self.shredder.cut(text) {
            return set(0, text, text.len());
        }
        let Shredder { template, rest, tokens, .. } = &self.shredder;
        set(1, template, template.len());
        if rest != "{}" {
            set(2, rest, rest.len());
        }
        tokens
            .iter()
            .for_each(|(column, token)| set(3 + column, &text[token.start..], token.len()));
    }

    fn end_pages(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.page_rows);
        self.columns.iter_mut().try_for_each(|column| match column {
            Column::Dictionary(tokens) if rows > 0 => tokens.end_page(rows, &mut self.zstd),
            _ => Ok(()),
        })
    }

    /// The size of the open row group's dictionaries, which a reader holds whole.
    pub fn dictionary_bytes(&self) -> usize {
        self.columns
            .iter()
            .map(|it| if let Column::Dictionary(it) = it { it.dictionary_bytes() } else { 0 })
            .sum()
    }

    pub fn end_group(&mut self) -> Result<()> {
        if self.group_rows == 0 {
            return Ok(());
        }
        self.end_pages()?;
        let (rows, descriptors) =
            (std::mem::take(&mut self.group_rows), self.file.schema_descr().columns().to_vec());
        let (mut group, mut own) = (self.file.next_row_group()?, self.columns.drain(..));
        for ((at, writer), descriptor) in self.writers.drain(..).enumerate().zip(descriptors) {
            match (at >= self.first).then(|| own.next()).flatten() {
                Some(Column::Dictionary(tokens)) => {
                    let (bytes, chunk) = tokens.finish(descriptor, rows, &mut self.zstd)?;
                    group.append_column(&bytes, chunk)?;
                }
                _ => writer.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}
