//! Events that merge ids, sorted by time of receipt in a file, since they may not fit in memory.

use std::ops::Bound;
use std::path::PathBuf;

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use weir_core::{Event, Record};
use weir_fs::DatabaseFile;

use crate::Error;

/// An event's sort key: its time of receipt, offset, partition and UUID.
pub(super) type Order = (i64, u64, u32, u128);

const EVENTS: TableDefinition<Order, &[u8]> = TableDefinition::new("events");
/// For each [`Merging::request`], the earliest event that made it.
const EARLIEST: TableDefinition<u128, Order> = TableDefinition::new("earliest");
const CACHE_BYTES: usize = 32 << 20;
const PAGE_BYTES: usize = 4 << 20;

pub(super) struct SortedMerges(DatabaseFile);

pub(super) struct Merging<'a> {
    /// A hash of the requested merge. Of events with equal hashes, only the earliest is kept.
    pub request: u128,
    pub order: Order,
    pub event: Event<'a>,
}

impl SortedMerges {
    pub fn new(path: PathBuf) -> Self {
        Self(DatabaseFile::new(path, CACHE_BYTES, |it| Ok(it.open_table(EVENTS).map(drop)?)))
    }

    pub fn add(&self, merges: &[Merging]) -> Result<(), Error> {
        let added = self.0.with(|database| {
            let transaction = database.begin_write()?;
            let (mut events, mut earliest) =
                (transaction.open_table(EVENTS)?, transaction.open_table(EARLIEST)?);
            for Merging { request, order, event } in merges {
                match earliest.get(request)?.map(|it| it.value()) {
                    Some(other) if other <= *order => continue,
                    Some(other) => drop(events.remove(other)?),
                    None => {}
                }
                let mut record = Vec::new();
                Record::Event(*event).encode(&mut record);
                events.insert(order, &record[..])?;
                earliest.insert(request, order)?;
            }
            drop((events, earliest));
            Ok(transaction.commit()?)
        });
        added.map_err(Error::Unavailable)
    }

    /// The next page of encoded records after `after`, which is advanced. Empty at the end.
    pub fn next(&self, after: &mut Bound<Order>) -> Result<Vec<Vec<u8>>, Error> {
        let read = self.0.with(|database| {
            let (table, mut records, mut bytes) =
                (database.begin_read()?.open_table(EVENTS)?, Vec::new(), 0);
            for row in table.range((*after, Bound::<Order>::Unbounded))? {
                let (order, record) = row?;
                (*after, bytes) = (Bound::Excluded(order.value()), bytes + record.value().len());
                records.push(record.value().to_vec());
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
            Ok(records)
        });
        read.map_err(Error::Unavailable)
    }
}
