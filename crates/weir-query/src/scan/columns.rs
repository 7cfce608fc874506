//! The columns that a scan can give, and which stored fields each is computed from.

use std::io;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{self as arrow, DataType, UInt32Type, UInt64Type};
use weir_sql::Extra;
use weir_store_parquet::Table;
use weir_store_parquet::computed::{PersonIds, uuids};
use weir_store_parquet::reader::Field;
use weir_store_parquet::texts::flattened;

use crate::links::Links;

/// The name of the column with the person id that a row would have if its id were linked to none.
pub(super) const DERIVED_ID: &str = "derived_person_id";

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub field: arrow::Field,
    pub inputs: Vec<Field>,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    Stored,
    Uuid,
    PersonId,
    PersonBytes,
    DerivedId,
    /// A quarantined item's position in the log.
    ItemId,
    BytesAsText,
}

impl Column {
    pub fn declared(name: &str, table: Table) -> Self {
        let (method, inputs) = match name {
            "uuid" => (Method::Uuid, vec![name]),
            "person_id" | DERIVED_ID => {
                let method = if name == DERIVED_ID { Method::DerivedId } else { Method::PersonId };
                (method, vec!["project", "distinct_id"])
            }
            "id" => (Method::ItemId, vec!["origin_topic", "origin_partition", "origin_offset"]),
            "original" => (Method::BytesAsText, vec![name]),
            "original_bytes" => (Method::Stored, vec!["original"]),
            _ => (Method::Stored, vec![name]),
        };
        let kind = match table.schema().field_with_name(inputs[0]) {
            Ok(stored) if method == Method::Stored => stored.data_type().clone(),
            _ => DataType::Utf8,
        };
        let inputs = inputs.into_iter().map(|it| Field::Column(it.into())).collect();
        Self { field: arrow::Field::new(name, kind, true), inputs, method }
    }

    pub fn derived_id() -> Self {
        Self::declared(DERIVED_ID, Table::Events)
    }

    pub fn extra(extra: &Extra) -> Self {
        let Extra::Path { keys, as_text } = extra else {
            let field = arrow::Field::new("person_id_bytes", DataType::Binary, true);
            return Self { field, method: Method::PersonBytes, ..Self::derived_id() };
        };
        let name = format!("properties{}{keys:?}", if *as_text { "#>>" } else { "#>" });
        let unquote = as_text.then_some(weir_sql_functions::unquote as _);
        let inputs = vec![Field::Path { keys: keys.clone(), unquote }];
        Self {
            field: arrow::Field::new(name, DataType::Utf8, true),
            inputs,
            method: Method::Stored,
        }
    }

    /// Whether it costs far more to read than a column of its own does.
    pub fn is_costly(&self) -> bool {
        matches!(self.method, Method::PersonId | Method::PersonBytes)
            || self.field.name() == "properties"
    }

    /// Computes a batch of the column from the next of `inputs`. `persons` lasts for a row group.
    pub fn compute(
        &self,
        inputs: &mut impl Iterator<Item = ArrayRef>,
        persons: &mut PersonIds,
        links: &Links,
    ) -> io::Result<ArrayRef> {
        let mut inputs = Vec::from_iter(inputs.take(self.inputs.len()));
        Ok(Arc::new(match self.method {
            Method::Stored => return Ok(flattened(inputs.remove(0))),
            Method::Uuid => uuids(inputs[0].as_binary()),
            Method::PersonId => persons.as_text(&inputs, &|ids| links.resolve(ids))?,
            Method::PersonBytes => {
                return Ok(Arc::new(persons.as_bytes(&inputs, &|ids| links.resolve(ids))?));
            }
            Method::DerivedId => persons.as_text(&inputs, &|_| Ok(()))?,
            Method::ItemId => {
                let (topics, partitions) =
                    (flattened(inputs[0].clone()), inputs[1].as_primitive::<UInt32Type>());
                let origins = topics
                    .as_string::<i32>()
                    .iter()
                    .zip(partitions)
                    .zip(inputs[2].as_primitive::<UInt64Type>());
                origins
                    .map(|((topic, at), offset)| Some(format!("{}/{}/{}", topic?, at?, offset?)))
                    .collect()
            }
            Method::BytesAsText => {
                let originals = inputs[0].as_binary::<i32>().iter();
                StringArray::from_iter(originals.map(|bytes| bytes.map(String::from_utf8_lossy)))
            }
        }))
    }
}
