//! The tables' columns, and how each is encoded.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use serde::{Deserialize, Serialize};

const PART_FORMAT: &str = "2";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Events,
    Quarantine,
    Receipts,
    /// Those of the latest batch that had any.
    Canaries,
}

impl Table {
    pub const ALL: [Self; 4] = [Self::Events, Self::Quarantine, Self::Receipts, Self::Canaries];

    /// Whether it holds what users have sent.
    pub(super) fn has_rows(self) -> bool {
        matches!(self, Self::Events | Self::Quarantine)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Events => "events",
            Self::Quarantine => "quarantine",
            Self::Receipts => "receipts",
            Self::Canaries => "canaries",
        }
    }

    pub fn schema(self) -> SchemaRef {
        let text = |name| Field::new(name, DataType::Utf8, false);
        let bytes = |name| Field::new(name, DataType::Binary, false);
        let utc_micros = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let time = |name| Field::new(name, utc_micros.clone(), false);
        let mut fields = match self {
            Self::Events | Self::Canaries => vec![
                text("project"),
                bytes("uuid"),
                text("event"),
                text("distinct_id"),
                time("timestamp"),
                time("client_timestamp").with_nullable(true),
                time("received_at"),
                text("properties"),
                Field::new_list("warnings", Field::new_list_field(DataType::Utf8, true), false),
                text("key_name"),
                Field::new("reference_data_version", DataType::UInt32, false),
                bytes("identity"),
            ],
            Self::Quarantine => vec![
                text("project"),
                time("received_at"),
                text("key_name"),
                text("source"),
                text("reason"),
                text("detail"),
                bytes("original"),
                text("request"),
            ],
            Self::Receipts => {
                vec![bytes("identity").with_nullable(true), text("outcome"), text("reason")]
            }
        };
        fields.extend([
            text("origin_topic"),
            Field::new("origin_partition", DataType::UInt32, false),
            Field::new("origin_offset", DataType::UInt64, false),
        ]);
        Arc::new(Schema::new(fields))
    }

    pub(super) fn writer_properties(self) -> WriterProperties {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(vec![KeyValue::new(
                "weir.format".into(),
                String::from(PART_FORMAT),
            )]));
        for field in self.schema().fields() {
            let column = ColumnPath::from(field.name().as_str());
            let encoding = match (field.name().as_str(), field.data_type()) {
                (_, DataType::Timestamp(..) | DataType::UInt64) => Encoding::DELTA_BINARY_PACKED,
                // A receipt's reason is mostly empty, and empty strings are slow to compare.
                ("properties" | "reason" | "request", _) | (_, DataType::Binary) => {
                    properties = properties
                        .set_column_statistics_enabled(column.clone(), EnabledStatistics::None);
                    Encoding::DELTA_LENGTH_BYTE_ARRAY
                }
                // The rest repeat, and keep the default dictionary.
                _ => continue,
            };
            properties = properties
                .set_column_dictionary_enabled(column.clone(), false)
                .set_column_encoding(column, encoding);
        }
        properties.build()
    }
}
