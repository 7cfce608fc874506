//! The store's files, read as a query would and with none of the store's code.

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{UInt32Type, UInt64Type};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use uuid::Uuid;
use weir_core::Topic;
use weir_fs::{Fs, SimFs};
use weir_store_parquet::{Snapshot, Table};

use super::model::Place;

#[derive(Default)]
pub struct Tables {
    pub events: Vec<Row>,
    /// Each quarantined item's original bytes and reason.
    pub quarantine: Vec<(Vec<u8>, String)>,
    /// The outcome that the store recorded for each log record, such as `filtered` or `retried`.
    pub receipts: BTreeMap<Place, String>,
}

pub struct Row {
    pub uuid: Uuid,
    pub user: String,
    pub properties: String,
}

impl Tables {
    pub fn read(disk: &SimFs, snapshot: &Snapshot) -> Self {
        assert_eq!(snapshot.damaged_rows(), 0, "a part is damaged");
        let mut tables = Self::default();
        for table in [Table::Events, Table::Quarantine, Table::Receipts] {
            for name in snapshot.files(table) {
                let file = disk.open(&snapshot.dir().join(name)).unwrap();
                let bytes = Bytes::from(file.read_vec(0, file.size().unwrap() as usize).unwrap());
                for rows in ParquetRecordBatchReader::try_new(bytes, 1_000).unwrap() {
                    let rows = rows.unwrap();
                    (0..rows.num_rows()).for_each(|at| tables.add(table, &rows, at));
                }
            }
        }
        tables
    }

    fn add(&mut self, table: Table, rows: &RecordBatch, at: usize) {
        let text = |name: &str| rows[name].as_string::<i32>().value(at).to_owned();
        let bytes = |name: &str| rows[name].as_binary::<i32>().value(at);
        match table {
            Table::Events => self.events.push(Row {
                uuid: Uuid::from_slice(bytes("uuid")).unwrap(),
                user: text("distinct_id"),
                properties: text("properties"),
            }),
            Table::Quarantine => self.quarantine.push((bytes("original").into(), text("reason"))),
            _ => {
                let place = (
                    Topic::new(&text("origin_topic")),
                    rows["origin_partition"].as_primitive::<UInt32Type>().value(at),
                    rows["origin_offset"].as_primitive::<UInt64Type>().value(at),
                );
                let earlier = self.receipts.insert(place.clone(), text("outcome"));
                assert_eq!(earlier, None, "{place:?} has two receipts");
            }
        }
    }
}
