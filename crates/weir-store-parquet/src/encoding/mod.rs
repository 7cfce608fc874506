//! Encodes the row groups of a part. Text with a dictionary is encoded here, and the rest by the library.

mod dictionary;
mod interner;
mod key_page;
mod merge;
mod pages;
mod point_read;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use zstd::bulk::Compressor;

use self::dictionary::DictionaryColumn;
pub(crate) use self::merge::{Input, Merger};
pub(crate) use self::point_read::read_rows;

/// A query for a few rows decodes only their pages.
const PAGE_ROWS: usize = 16_384;

/// A row's value, as a place in the text of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    pub row: u32,
    pub start: u32,
    pub end: u32,
}

impl Token {
    #[inline]
    fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// One column of a batch of rows.
pub(crate) enum Values<'a> {
    Array(&'a ArrayRef),
    /// A text, and the tokens in it in the order of their rows. The other rows are null.
    Tokens(&'a [u8], &'a [Token]),
}

/// Encodes a row group in memory.
pub(crate) struct GroupEncoder {
    /// Holds the schema and the properties, and writes nothing.
    blank: SerializedFileWriter<io::Sink>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    zstd: Compressor<'static>,
    /// Empty until a row group has rows.
    columns: Vec<Column>,
    group_rows: usize,
    page_rows: usize,
}

enum Column {
    Dictionary(Box<DictionaryColumn>),
    Other(Box<ArrowColumnWriter>),
}

/// Whether any row of the chunk may have a value.
pub(crate) fn has_values(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().and_then(|it| it.null_count_opt()) != Some(chunk.num_values() as u64)
}

fn malformed() -> ParquetError {
    ParquetError::General("a page is malformed".into())
}

impl GroupEncoder {
    pub fn new(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let blank = SerializedFileWriter::new(io::sink(), root, properties.into())?;
        let (factory, zstd) =
            (ArrowRowGroupWriterFactory::new(&blank, schema.clone()), Compressor::new(1)?);
        Ok(Self { blank, factory, schema, zstd, columns: Vec::new(), group_rows: 0, page_rows: 0 })
    }

    /// Adds rows. `batch` has the values of each column of the schema.
    pub fn write<'a>(
        &mut self,
        rows: usize,
        batch: impl Iterator<Item = Values<'a>>,
    ) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        if self.columns.is_empty() {
            self.columns = self.new_columns()?;
        }
        for ((column, field), values) in
            self.columns.iter_mut().zip(self.schema.fields()).zip(batch)
        {
            match (column, values) {
                (Column::Dictionary(column), Values::Tokens(text, tokens)) => {
                    column.extend(self.page_rows, text, tokens)
                }
                (Column::Dictionary(column), Values::Array(array)) => {
                    let array = array.as_string();
                    column.extend(self.page_rows, array.value_data(), &tokens_of(array));
                }
                (Column::Other(column), values) => {
                    let leaves = compute_leaves(field, &values.into_array(rows)?)?;
                    leaves.iter().try_for_each(|it| column.write(it))?;
                }
            }
        }
        (self.group_rows, self.page_rows) = (self.group_rows + rows, self.page_rows + rows);
        if self.page_rows >= PAGE_ROWS { self.end_pages() } else { Ok(()) }
    }

    /// The size of the open row group's dictionaries, which a scan holds whole.
    pub fn dictionary_bytes(&self) -> usize {
        let size = |column: &Column| match column {
            Column::Dictionary(it) => it.dictionary_bytes(),
            Column::Other(_) => 0,
        };
        self.columns.iter().map(size).sum()
    }

    /// Appends the row group to `file`, whose schema may lack some of the columns.
    pub fn end_group(&mut self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        if self.group_rows == 0 {
            return Ok(());
        }
        self.end_pages()?;
        let (rows, properties) = (std::mem::take(&mut self.group_rows), self.blank.properties());
        let mut wanted = file.schema_descr().columns().to_vec().into_iter().peekable();
        let mut group = file.next_row_group()?;
        let columns = self.columns.drain(..).zip(self.blank.schema_descr().columns());
        for (column, _) in
            columns.filter(|(_, it)| wanted.next_if(|next| next.path() == it.path()).is_some())
        {
            match column {
                Column::Dictionary(column) => {
                    let (bytes, chunk) = column.finish(rows, properties, &mut self.zstd)?;
                    group.append_column(&bytes, chunk)?;
                }
                Column::Other(column) => column.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }

    fn new_columns(&self) -> Result<Vec<Column>> {
        let writers = self.factory.create_column_writers(0)?;
        let columns =
            self.blank.schema_descr().columns().iter().zip(self.schema.fields()).zip(writers);
        Ok(Vec::from_iter(columns.map(|((column, field), writer)| {
            match *field.data_type() == DataType::Utf8
                && self.blank.properties().dictionary_enabled(column.path())
            {
                true => Column::Dictionary(DictionaryColumn::new(column.clone()).into()),
                false => Column::Other(writer.into()),
            }
        })))
    }

    fn end_pages(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.page_rows);
        self.columns.iter_mut().try_for_each(|column| match column {
            Column::Dictionary(column) if rows > 0 => column.end_page(rows, &mut self.zstd),
            _ => Ok(()),
        })
    }
}

impl Values<'_> {
    fn into_array(self, rows: usize) -> Result<ArrayRef> {
        let (text, mut tokens) = match self {
            Self::Array(array) => return Ok(array.clone()),
            Self::Tokens(_, []) => return Ok(Arc::new(StringArray::new_null(rows))),
            Self::Tokens(text, tokens) => (text, tokens.iter().peekable()),
        };
        let values = (0..rows as u32)
            .map(|row| tokens.next_if(|it| it.row == row).map(|it| &text[it.span()]));
        Ok(Arc::new(StringArray::try_from_binary(BinaryArray::from_iter(values))?))
    }
}

fn tokens_of(array: &StringArray) -> Vec<Token> {
    let token = |([start, end], row): (&[i32; 2], u32)| Token {
        row,
        start: *start as u32,
        end: *end as u32,
    };
    let mut tokens =
        Vec::from_iter(array.value_offsets().array_windows().zip(0..u32::MAX).map(token));
    if let Some(nulls) = array.nulls() {
        tokens.retain(|it| nulls.is_valid(it.row as usize));
    }
    tokens
}
