//! Parquet's rows as JSON, with no value changed on the way.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use arrow::error::ArrowError;
use arrow::json::WriterBuilder;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use uuid::Uuid;
use weir_core::json::write_string;

#[derive(Debug)]
struct Faithful;

struct With<F>(F);

pub(super) fn lines_of(batch: &RecordBatch) -> Result<Vec<u8>> {
    let builder = WriterBuilder::new().with_encoder_factory(Arc::new(Faithful));
    let mut lines = builder.build::<_, LineDelimited>(Vec::new());
    lines.write(batch)?;
    Ok(lines.into_inner())
}

impl EncoderFactory for Faithful {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::FixedSizeBinary(16) => Box::new(With(|at, out: &mut Vec<u8>| {
                let uuid =
                    Uuid::from_slice(array.as_fixed_size_binary().value(at)).unwrap_or_default();
                write_string(out, &uuid.to_string());
            })),
            // Some Parquet writers store strings as plain binary, which Arrow would write in hex.
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
                let values = cast(array, &DataType::LargeBinary)?;
                Box::new(With(move |at, out: &mut Vec<u8>| {
                    let bytes = values.as_binary::<i64>().value(at);
                    match str::from_utf8(bytes) {
                        Ok(text) => write_string(out, text),
                        Err(_) => write_string(out, &hex::encode(bytes)),
                    }
                }))
            }
            // A time out of range stays a number, where Arrow would write an error message.
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
                let (times, numbers) = (
                    ArrayFormatter::try_new(array, &FormatOptions::new())?,
                    cast(array, &DataType::Int64)?,
                );
                Box::new(With(move |at, out: &mut Vec<u8>| match times.value(at).try_to_string() {
                    Ok(text) => write_string(out, &text),
                    Err(_) => out
                        .extend(numbers.as_primitive::<Int64Type>().value(at).to_string().bytes()),
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        self.0(index, out)
    }
}
