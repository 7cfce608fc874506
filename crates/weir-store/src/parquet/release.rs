//! Taking items out of quarantine, by writing their parts again without them.

use std::collections::BTreeSet;
use std::io;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{TimestampMicrosecondType, UInt32Type, UInt64Type};
use weir_core::{PartitionId, Timestamp, Topic};

use super::ParquetStore;
use super::catalog::Drafts;
use super::table::Table;
use crate::Quarantined;

impl ParquetStore {
    pub(super) fn remove_from_quarantine(&self, items: &[Quarantined]) -> io::Result<()> {
        let offsets = BTreeSet::from_iter(items.iter().map(|item| item.offset));
        let items = BTreeSet::from_iter(items);
        let (mut publisher, mut drafts) = (self.catalog.publisher(), Drafts::new(&self.dir));
        let (mut replaced, mut removed) = (BTreeSet::new(), 0);
        for part in self.catalog.current().parts_of(Table::Quarantine) {
            let mut may_have_any = false;
            self.dir.read(part, Some("origin_offset"), |rows| {
                let column = rows.column(0).as_primitive::<UInt64Type>();
                may_have_any |= column.values().iter().any(|offset| offsets.contains(offset));
                Ok(())
            })?;
            if !may_have_any {
                continue;
            }
            // Or the new part would give damaged rows a good checksum.
            self.dir.verify(part)?;
            let rest = drafts.add(Table::Quarantine, part.written_at);
            self.dir.write(rest, |write| {
                self.dir.read(part, None, |rows| {
                    let kept = BooleanArray::from_iter(names(&rows).map(|it| !items.contains(&it)));
                    write(
                        filter_record_batch(&rows, &kept).map_err(io::Error::other)?.into_parts().1,
                    )
                })
            })?;
            removed += part.rows - rest.rows;
            replaced.insert(part.id);
        }
        if removed == 0 {
            return Ok(());
        }
        drafts.discard_empty()?;
        publisher.publish(drafts, |manifest| {
            manifest.parts.retain(|part| !replaced.contains(&part.id));
            manifest.replayed += removed;
        })
    }
}

fn names(rows: &RecordBatch) -> impl Iterator<Item = Quarantined> {
    (0..rows.num_rows()).map(|row| Quarantined {
        offset: rows["origin_offset"].as_primitive::<UInt64Type>().value(row),
        place: PartitionId {
            topic: Topic::new(rows["origin_topic"].as_string::<i32>().value(row)),
            partition: rows["origin_partition"].as_primitive::<UInt32Type>().value(row),
        },
        received_at: Timestamp(
            rows["received_at"].as_primitive::<TimestampMicrosecondType>().value(row),
        ),
    })
}
