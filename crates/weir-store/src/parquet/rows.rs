//! Entries as Arrow columns, in the order of `Table::schema`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, ListBuilder, StringArray, StringBuilder, TimestampMicrosecondArray,
    UInt32Array, UInt64Array,
};
use weir_core::{Event, Identity, Rejected, Timestamp, Topic};

use crate::{Pass, Passed};

/// A row and where in its topic it was accepted.
pub(super) struct Row<T> {
    pub partition: u32,
    pub offset: u64,
    pub value: T,
}

pub(super) enum Receipt<'a> {
    Stored(Identity),
    Duplicate(Identity),
    Quarantined,
    Passed(&'a Pass<'a>),
}

impl Receipt<'_> {
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Stored(_) => "stored",
            Self::Duplicate(_) => "duplicate",
            Self::Quarantined => "quarantined",
            Self::Passed(Pass { outcome: Passed::Filtered, .. }) => "filtered",
            Self::Passed(Pass { outcome: Passed::Retried, .. }) => "retried",
        }
    }
}

pub(super) fn events(topic: &Topic, rows: &[Row<&Event>]) -> Vec<ArrayRef> {
    let mut warnings = ListBuilder::new(StringBuilder::new());
    rows.iter().for_each(|row| warnings.append_value(row.value.warnings.names().map(Some)));
    let columns = vec![
        text(rows, |event| event.project),
        bytes(rows, |event| Some(event.uuid.into_bytes())),
        text(rows, |event| event.name),
        text(rows, |event| event.distinct_id),
        time(rows, |event| Some(event.timestamp)),
        time(rows, |event| event.client_timestamp),
        time(rows, |event| Some(event.received_at)),
        text(rows, |event| event.properties),
        Arc::new(warnings.finish()),
        text(rows, |event| event.key_name),
        bytes(rows, |event| Some(event.identity.0.to_be_bytes())),
    ];
    with_origin(columns, topic, rows)
}

pub(super) fn quarantine(topic: &Topic, rows: &[Row<&Rejected>]) -> Vec<ArrayRef> {
    let columns = vec![
        text(rows, |item| item.project),
        time(rows, |item| Some(item.received_at)),
        text(rows, |item| item.key_name),
        text(rows, |item| item.source),
        text(rows, |item| item.reason),
        text(rows, |item| item.detail),
        bytes(rows, |item| Some(item.original)),
    ];
    with_origin(columns, topic, rows)
}

pub(super) fn receipts(topic: &Topic, rows: &[Row<Receipt>]) -> Vec<ArrayRef> {
    let columns = vec![
        bytes(rows, |receipt| match receipt {
            Receipt::Stored(id) | Receipt::Duplicate(id) => Some(id.0.to_be_bytes()),
            Receipt::Passed(pass) => Some(pass.identity.0.to_be_bytes()),
            Receipt::Quarantined => None,
        }),
        text(rows, Receipt::outcome),
        text(rows, |receipt| if let Receipt::Passed(pass) = receipt { pass.reason } else { "" }),
    ];
    with_origin(columns, topic, rows)
}

fn with_origin<T>(mut columns: Vec<ArrayRef>, topic: &Topic, rows: &[Row<T>]) -> Vec<ArrayRef> {
    columns.push(Arc::new(StringArray::new_repeated(topic.as_str(), rows.len())));
    columns.push(Arc::new(UInt32Array::from_iter_values(rows.iter().map(|row| row.partition))));
    columns.push(Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.offset))));
    columns
}

fn text<'a, T>(rows: &[Row<T>], field: impl Fn(&T) -> &'a str) -> ArrayRef {
    let values = || rows.iter().map(|row| field(&row.value));
    let mut column = StringBuilder::with_capacity(rows.len(), values().map(str::len).sum());
    values().for_each(|value| column.append_value(value));
    Arc::new(column.finish())
}

fn bytes<T, B: AsRef<[u8]>>(rows: &[Row<T>], field: impl Fn(&T) -> Option<B>) -> ArrayRef {
    Arc::new(BinaryArray::from_iter(rows.iter().map(|row| field(&row.value))))
}

fn time<T>(rows: &[Row<T>], field: impl Fn(&T) -> Option<Timestamp>) -> ArrayRef {
    let micros = rows.iter().map(|row| field(&row.value).map(|time| time.0));
    Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone("UTC"))
}
