//! Rows as Parquet, with the types that the store has named.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, ListBuilder, RecordBatch, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use serde_json::value::RawValue;

use crate::commands::rows::{Rows, Sink, text_of, unique};

const BATCH_BYTES: usize = 4 << 20;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub struct ParquetRows<'a> {
    sink: Sink<'a>,
    names: Vec<String>,
    /// Values are gathered as text, which Arrow casts.
    columns: Vec<ListOrText>,
    held_bytes: usize,
    writer: Option<(SchemaRef, ArrowWriter<Vec<u8>>)>,
}

enum ListOrText {
    List(ListBuilder<StringBuilder>),
    Text(StringBuilder),
}

/// What other readers know too. All else is kept as text, or as JSON.
fn portable(kind: &DataType) -> DataType {
    match kind {
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::Dictionary(_, values) => portable(values),
        DataType::List(item) | DataType::LargeList(item) if !item.data_type().is_nested() => {
            DataType::new_list(portable(item.data_type()), true)
        }
        DataType::Decimal128(39.., _) | DataType::Decimal256(..) => DataType::Utf8,
        DataType::Boolean | DataType::Date32 => kind.clone(),
        _ if kind.is_numeric() => kind.clone(),
        _ => DataType::Utf8,
    }
}

fn cell(value: &RawValue) -> Result<Option<std::borrow::Cow<'_, str>>> {
    (value.get() != "null").then(|| text_of(value)).transpose()
}

impl<'a> ParquetRows<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self { sink, names: Vec::new(), columns: Vec::new(), held_bytes: 0, writer: None }
    }

    fn write_batch(&mut self) -> Result<&mut ArrowWriter<Vec<u8>>> {
        let (schema, writer) = self.writer.as_mut().context("the answer has no types")?;
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.columns.iter_mut().zip(schema.fields()).map(|(column, field)| {
            let text: ArrayRef = match column {
                ListOrText::List(list) => Arc::new(list.finish()),
                ListOrText::Text(text) => Arc::new(text.finish()),
            };
            cast_with_options(&text, field.data_type(), &strictly)
                .with_context(|| format!("column `{}`", field.name()))
        });
        writer.write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)?;
        if writer.memory_size() >= ROW_GROUP_BYTES {
            writer.flush()?;
        }
        self.held_bytes = 0;
        (self.sink)(std::mem::take(writer.inner_mut()))?;
        Ok(writer)
    }
}

impl Rows for ParquetRows<'_> {
    fn columns(&mut self, names: Vec<String>) -> Result<()> {
        self.names = unique(names);
        Ok(())
    }

    fn types(&mut self, types: Vec<String>) -> Result<()> {
        let types = Vec::from_iter(
            types.iter().map(|it| it.parse().as_ref().map_or(DataType::Utf8, portable)),
        );
        let column = |kind: &DataType| match kind {
            DataType::List(_) => ListOrText::List(ListBuilder::default()),
            _ => ListOrText::Text(StringBuilder::new()),
        };
        self.columns = types.iter().map(column).collect();
        let fields = self.names.iter().zip(types).map(|(name, kind)| Field::new(name, kind, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        self.writer = Some((
            schema.clone(),
            ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))?,
        ));
        Ok(())
    }

    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        for (column, value) in self.columns.iter_mut().zip(values) {
            self.held_bytes += value.get().len();
            match column {
                ListOrText::Text(text) => text.append_option(cell(value)?),
                ListOrText::List(list) => {
                    let items: Option<Vec<&RawValue>> = serde_json::from_str(value.get())?;
                    list.append_option(
                        items
                            .map(|it| it.into_iter().map(cell).collect::<Result<Vec<_>>>())
                            .transpose()?,
                    );
                }
            }
        }
        if self.held_bytes >= BATCH_BYTES { self.write_batch().map(drop) } else { Ok(()) }
    }

    fn end(&mut self) -> Result<()> {
        let writer = self.write_batch()?;
        writer.finish()?;
        let rest = std::mem::take(writer.inner_mut());
        (self.sink)(rest)
    }
}
