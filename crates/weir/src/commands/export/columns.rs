//! Writes query rows as Parquet, using the column types that the store reports.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, RecordBatch, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use serde_json::value::RawValue;
use weir_store::sql::NUMERIC;

use crate::commands::rows::{Rows, Sink, text_of, unique};

const BATCH_BYTES: usize = 4 << 20;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub struct ParquetRows<'a> {
    sink: Sink<'a>,
    names: Vec<String>,
    /// Each column's type. `None` for SQL `numeric`, whose scale is inferred from its first values.
    types: Vec<Option<DataType>>,
    /// Values are gathered as text, which Arrow casts.
    columns: Vec<ListOrText>,
    held_bytes: usize,
    writer: Option<(SchemaRef, ArrowWriter<Vec<u8>>)>,
}

enum ListOrText {
    List(ListBuilder<StringBuilder>),
    Text(StringBuilder),
}

/// The nearest type that other Parquet readers know. Anything else becomes text or JSON.
fn portable(kind: &DataType) -> DataType {
    match kind {
        DataType::Timestamp(_, zone) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into()))
        }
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

/// The most digits before and after the point. `None` if any number is NaN or infinite.
fn digits(numbers: &dyn Array) -> Option<(usize, usize)> {
    numbers.as_string::<i32>().iter().flatten().try_fold((0, 0), |most, number| {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole = whole.trim_start_matches(['-', '0']);
        let is_finite = whole.bytes().all(|it| it.is_ascii_digit());
        is_finite.then(|| (most.0.max(whole.len()), most.1.max(fraction.len())))
    })
}

/// Picks a decimal type that fits `numbers`, or text if none does. A column has one scale, so if
/// more values follow (`!is_all`), the unused digits are split between both sides of the point.
fn decimal_for(numbers: &dyn Array, is_all: bool) -> DataType {
    let most = usize::from(DECIMAL128_MAX_PRECISION);
    let Some((whole, fraction)) = digits(numbers).filter(|it| it.0 + it.1 <= most) else {
        return DataType::Utf8;
    };
    let scale = fraction + if is_all { 0 } else { (most - whole - fraction) / 2 };
    DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8)
}

impl<'a> ParquetRows<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        let (names, types, columns) = Default::default();
        Self { sink, names, types, columns, held_bytes: 0, writer: None }
    }

    fn write_batch(&mut self, is_last: bool) -> Result<&mut ArrowWriter<Vec<u8>>> {
        let texts = self.columns.iter_mut().map(|column| match column {
            ListOrText::List(list) => Arc::new(list.finish()) as ArrayRef,
            ListOrText::Text(text) => Arc::new(text.finish()),
        });
        let texts = Vec::from_iter(texts);
        if self.writer.is_none() {
            let types = self.types.iter().zip(&texts);
            let types = types
                .map(|(kind, text)| kind.clone().unwrap_or_else(|| decimal_for(text, is_last)));
            let fields =
                self.names.iter().zip(types).map(|(name, kind)| Field::new(name, kind, true));
            let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::default()));
            let writer =
                ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?;
            self.writer = Some((schema, writer));
        }
        let (schema, writer) = self.writer.as_mut().context("the answer has no types")?;
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = texts.iter().zip(schema.fields()).map(|(text, field)| {
            if let DataType::Decimal128(precision, scale) = *field.data_type() {
                // Check that the values fit, since Arrow's cast would round them silently.
                let fits = |(whole, fraction)| fraction <= scale as usize && whole <= (precision - scale as u8).into();
                ensure!(
                    digits(text).is_some_and(fits),
                    "a value of `{}` does not fit the decimal({precision}, {scale}) that its first rows called for. \
                     Round it, or cast it to float or text",
                    field.name()
                );
            }
            cast_with_options(text, field.data_type(), &strictly).with_context(|| format!("column `{}`", field.name()))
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
        let known = |name: &String| name.parse().as_ref().map_or(DataType::Utf8, portable);
        self.types = types.iter().map(|it| (it != NUMERIC).then(|| known(it))).collect();
        let column = |kind: &Option<DataType>| match kind {
            Some(DataType::List(_)) => ListOrText::List(ListBuilder::default()),
            _ => ListOrText::Text(StringBuilder::new()),
        };
        self.columns = self.types.iter().map(column).collect();
        Ok(())
    }

    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        for (column, value) in self.columns.iter_mut().zip(values) {
            self.held_bytes += value.get().len();
            match column {
                ListOrText::Text(text) => text.append_option(cell(value)?),
                ListOrText::List(list) => {
                    let items: Option<Vec<&RawValue>> = serde_json::from_str(value.get())?;
                    let cells =
                        items.map(|it| it.into_iter().map(cell).collect::<Result<Vec<_>>>());
                    list.append_option(cells.transpose()?);
                }
            }
        }
        if self.held_bytes >= BATCH_BYTES { self.write_batch(false).map(drop) } else { Ok(()) }
    }

    fn end(&mut self) -> Result<()> {
        let writer = self.write_batch(true)?;
        writer.finish()?;
        let rest = std::mem::take(writer.inner_mut());
        (self.sink)(rest)
    }
}
