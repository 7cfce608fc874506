//! Writes events as the row groups of a shredded part.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::writer::SerializedFileWriter;
use zstd::bulk::Compressor;

use super::dictionary::{DictionaryColumn, Token};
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
    /// The columns of texts, templates and rests, and then that of each path, each `None` if it has
    /// no dictionary. The first of them is at `first` in the schema.
    columns: Vec<Option<DictionaryColumn>>,
    /// A batch's tokens for each of those columns, and the templates and rests that they lie in.
    tokens: Vec<Vec<Token>>,
    leftovers: String,
    first: usize,
    pub group_rows: usize,
    page_rows: usize,
}

impl<'a, W: Write + Send> ShreddedWriter<'a, W> {
    pub fn new(
        (file, factory): (SerializedFileWriter<W>, ArrowRowGroupWriterFactory),
        schema: SchemaRef,
        layout: &'a Layout,
    ) -> Result<Self> {
        let (first, shredder, zstd) =
            (schema.index_of(TEXT)?, Shredder::new(layout), Compressor::new(1)?);
        let tokens = vec![Vec::new(); 3 + layout.columns.len()];
        let (writers, columns, leftovers, group_rows, page_rows) = Default::default();
        Ok(Self {
            file,
            factory,
            schema,
            layout,
            shredder,
            zstd,
            writers,
            columns,
            tokens,
            leftovers,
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
            self.columns = repeats.map(|it| it.then(DictionaryColumn::default)).collect();
        }
        let texts = batch.remove(self.first);
        let (texts, rows) = (texts.as_string::<i32>(), texts.len());
        self.shred(texts);
        let plain = self.columns.iter_mut().zip(&self.tokens).enumerate().map(
            |(at, (dictionary, tokens))| {
                let text =
                    if let 1 | 2 = at { self.leftovers.as_bytes() } else { texts.value_data() };
                match dictionary {
                    Some(dictionary) => dictionary.extend(self.page_rows, text, tokens),
                    None => return Some(plain(text, tokens, rows)).transpose(),
                }
                Ok(None)
            },
        );
        let plain = plain.collect::<Result<Vec<_>>>()?;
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

    fn shred(&mut self, texts: &StringArray) {
        let Self { shredder, tokens, leftovers, .. } = self;
        tokens.iter_mut().for_each(Vec::clear);
        leftovers.clear();
        for (row, start) in (0..texts.len() as u32).zip(texts.value_offsets()) {
            let token = |from: usize, span: &Range<usize>| Token {
                row,
                start: (from + span.start) as u32,
                end: (from + span.end) as u32,
            };
            let text = texts.value(row as usize);
            if !shredder.cut(text) {
                tokens[0].push(token(*start as usize, &(0..text.len())));
                continue;
            }
            let has_rest = shredder.rest != "{}";
            for (column, text) in [(1, &shredder.template), (2, &shredder.rest)]
                .into_iter()
                .take(1 + usize::from(has_rest))
            {
                tokens[column].push(token(leftovers.len(), &(0..text.len())));
                *leftovers += text;
            }
            shredder
                .tokens
                .iter()
                .for_each(|(column, span)| tokens[3 + column].push(token(*start as usize, span)));
        }
    }

    fn end_pages(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.page_rows);
        self.columns
            .iter_mut()
            .flatten()
            .filter(|_| rows > 0)
            .try_for_each(|it| it.end_page(rows, &mut self.zstd))
    }

    /// The size of the open row group's dictionaries, which a reader holds whole.
    pub fn dictionary_bytes(&self) -> usize {
        self.columns.iter().flatten().map(DictionaryColumn::dictionary_bytes).sum()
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
                Some(Some(tokens)) => {
                    let (bytes, chunk) = tokens.finish(descriptor, rows, &mut self.zstd)?;
                    group.append_column(&bytes, chunk)?;
                }
                _ => writer.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}

/// The tokens as an array, which is null in the other rows.
fn plain(text: &[u8], tokens: &[Token], rows: usize) -> Result<ArrayRef> {
    if tokens.is_empty() {
        return Ok(Arc::new(StringArray::new_null(rows)));
    }
    let mut tokens = tokens.iter().peekable();
    let values =
        (0..rows as u32).map(|row| tokens.next_if(|it| it.row == row).map(|it| &text[it.span()]));
    Ok(Arc::new(StringArray::try_from_binary(BinaryArray::from_iter(values))?))
}
