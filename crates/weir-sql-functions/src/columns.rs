//! Values in and out of Arrow's arrays.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;

use crate::{Interval, Result, Type, Value};

/// The Arrow type that stores a SQL type. `numeric` is text, since each value has its own scale.
pub fn arrow_type(kind: &Type) -> DataType {
    match kind {
        Type::Bool => DataType::Boolean,
        Type::Int2 => DataType::Int16,
        Type::Int4 => DataType::Int32,
        _ if *kind == Type::Int8 || kind.is_object_id() => DataType::Int64,
        Type::Float4 => DataType::Float32,
        Type::Float8 => DataType::Float64,
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        Type::Bytea => DataType::Binary,
        Type::Array(element) => DataType::new_list(arrow_type(element), true),
        Type::Record(fields) => DataType::Struct(struct_fields(fields)),
        _ => DataType::Utf8,
    }
}

fn struct_fields(fields: &[(String, Type)]) -> Fields {
    let field =
        |(at, it): (usize, &(String, Type))| Field::new(format!("f{at}"), arrow_type(&it.1), true);
    fields.iter().enumerate().map(field).collect()
}

pub struct Reader<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Interval(&'a [IntervalMonthDayNano]),
    List(&'a [i32], Box<Reader<'a>>),
    Record(Vec<Reader<'a>>),
}

impl<'a> Reader<'a> {
    /// Wraps an Arrow array to read values from. Its type must be one that [`arrow_type`] returns.
    pub fn new(array: &'a dyn Array) -> Self {
        fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean()),
            DataType::Int16 => Values::Int16(values::<Int16Type>(array)),
            DataType::Int32 => Values::Int32(values::<Int32Type>(array)),
            DataType::Date32 => Values::Int32(values::<Date32Type>(array)),
            DataType::Int64 => Values::Int64(values::<Int64Type>(array)),
            DataType::Time64(_) => Values::Int64(values::<Time64MicrosecondType>(array)),
            DataType::Timestamp(..) => Values::Int64(values::<TimestampMicrosecondType>(array)),
            DataType::Float32 => Values::Float32(values::<Float32Type>(array)),
            DataType::Float64 => Values::Float64(values::<Float64Type>(array)),
            DataType::Interval(_) => Values::Interval(values::<IntervalMonthDayNanoType>(array)),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.value_offsets(), Box::new(Self::new(list.values())))
            }
            DataType::Struct(_) => Values::Record(Self::of_all(array.as_struct().columns())),
            _ => Values::Text(array.as_string()),
        };
        Self { nulls: array.nulls(), values }
    }

    pub fn of_all(arrays: &'a [ArrayRef]) -> Vec<Self> {
        arrays.iter().map(|it| Self::new(it)).collect()
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'a> {
        match &self.values {
            _ if self.nulls.is_some_and(|it| it.is_null(row)) => Value::Null,
            Values::Bool(it) => Value::Bool(it.value(row)),
            Values::Int16(it) => Value::Int(it[row].into()),
            Values::Int32(it) => Value::Int(it[row].into()),
            Values::Int64(it) => Value::Int(it[row]),
            Values::Float32(it) => Value::Float(it[row].into()),
            Values::Float64(it) => Value::Float(it[row]),
            Values::Text(it) => Value::Text(it.value(row).into()),
            Values::Bytes(it) => Value::Bytes(it.value(row).into()),
            Values::Interval(it) => {
                let IntervalMonthDayNano { months, days, nanoseconds } = it[row];
                Value::Interval(Interval { months, days, micros: nanoseconds / 1_000 })
            }
            Values::List(offsets, items) => Value::list(
                (offsets[row]..offsets[row + 1]).map(|at| items.get(at as usize).into_owned()),
            ),
            Values::Record(fields) => Value::list(fields.iter().map(|it| it.get(row).into_owned())),
        }
    }
}

pub fn to_array(values: &[Value], kind: &Type) -> Result<ArrayRef> {
    fn primitive<T: ArrowPrimitiveType>(
        values: &[Value],
        kind: &Type,
        native: impl Fn(&Value) -> T::Native,
    ) -> ArrayRef {
        let natives = values.iter().map(|it| (!it.is_null()).then(|| native(it)));
        Arc::new(PrimitiveArray::<T>::from_iter(natives).with_data_type(arrow_type(kind)))
    }
    let present = || values.iter().map(|it| (!it.is_null()).then_some(it));
    let nulls = || Some(present().map(|it| it.is_some()).collect());
    Ok(match kind {
        Type::Bool => Arc::new(BooleanArray::from_iter(present().map(|it| it.map(Value::is_true)))),
        Type::Int2 => primitive::<Int16Type>(values, kind, |it| it.int() as i16),
        Type::Int4 => primitive::<Int32Type>(values, kind, |it| it.int() as i32),
        Type::Date => primitive::<Date32Type>(values, kind, |it| it.int() as i32),
        _ if *kind == Type::Int8 || kind.is_object_id() => {
            primitive::<Int64Type>(values, kind, |it| it.int())
        }
        Type::Time => primitive::<Time64MicrosecondType>(values, kind, |it| it.int()),
        Type::Timestamp | Type::Timestamptz => {
            primitive::<TimestampMicrosecondType>(values, kind, |it| it.int())
        }
        Type::Float4 => primitive::<Float32Type>(values, kind, |it| it.float() as f32),
        Type::Float8 => primitive::<Float64Type>(values, kind, |it| it.float()),
        Type::Interval => {
            if present().flatten().any(|it| it.interval().micros.checked_mul(1_000).is_none()) {
                refuse!("an interval of over 2,562,047 hours");
            }
            primitive::<IntervalMonthDayNanoType>(values, kind, |it| {
                let Interval { months, days, micros } = it.interval();
                IntervalMonthDayNano::new(months, days, micros * 1_000)
            })
        }
        Type::Bytea => Arc::new(BinaryArray::from_iter(present().map(|it| it.map(Value::bytes)))),
        Type::Array(element) => {
            let items =
                Vec::from_iter(present().flatten().flat_map(Value::items).map(Value::borrowed));
            let lengths = present().map(|it| it.map_or(0, |it| it.items().len()));
            let field = Arc::new(Field::new_list_field(arrow_type(element), true));
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(ListArray::new(field, offsets, to_array(&items, element)?, nulls()))
        }
        Type::Record(fields) if fields.is_empty() => {
            Arc::new(StructArray::new_empty_fields(values.len(), nulls()))
        }
        Type::Record(fields) => {
            let column = |(at, field): (usize, &(String, Type))| {
                let items =
                    present().map(|it| it.map_or(Value::Null, |it| it.items()[at].borrowed()));
                to_array(&Vec::from_iter(items), &field.1)
            };
            let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::new(struct_fields(fields), columns, nulls()))
        }
        _ => Arc::new(StringArray::from_iter(present().map(|it| it.map(Value::text)))),
    })
}
