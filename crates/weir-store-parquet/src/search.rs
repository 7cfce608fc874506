//! Finding rows and receipts by what they hold. Each search reads a few columns of every part.

use std::collections::BTreeSet;
use std::io;

use arrow::array::{Array, AsArray, RecordBatch};
use weir_core::{DedupKey, PartitionId, Record, Topic};

use super::ParquetStore;
use super::part::Part;
use super::rows::{self, origins};
use super::table::Table;
use weir_store::{Found, MAX_RECEIPTS, Outcome, Receipt, Search, Summary};

impl ParquetStore {
    pub(super) fn search(&self, search: &Search) -> io::Result<Vec<Found>> {
        let (manifest, mut found) = (self.catalog.current(), Vec::new());
        for part in manifest.parts.iter().filter(|part| part.table.has_rows()) {
            let read = self.read_records(part, |(topic, partition, offset), record| {
                if search.matches(&record) {
                    let place = PartitionId { topic: Topic::new(topic), partition };
                    found.push(Found { place, offset, summary: Summary::of(&record) });
                }
                if found.len() > 2 * search.limit {
                    Found::trim(&mut found, search.limit);
                }
            });
            self.unless_damaged(part, read)?;
        }
        Found::trim(&mut found, search.limit);
        Ok(found)
    }

    /// Each row of a part of events or of quarantine with its origin, and without its properties.
    pub(super) fn read_records(
        &self,
        part: &Part,
        mut visit: impl FnMut((&str, u32, u64), Record),
    ) -> io::Result<()> {
        let schema = part.table.schema();
        let columns = schema.fields().iter().map(|field| field.name().as_str());
        let columns = Vec::from_iter(columns.filter(|name| *name != "properties"));
        self.dir.read_groups(part, Some(&columns), 0..usize::MAX, |rows| {
            let records = rows::read_records(part.table, &rows);
            origins(&rows).zip(records).for_each(|(origin, record)| visit(origin, record));
            Ok(())
        })
    }

    pub(super) fn search_receipts(&self, dedup_keys: &[DedupKey]) -> io::Result<Vec<Receipt>> {
        let (wanted, mut found) = (BTreeSet::from_iter(dedup_keys.iter().copied()), Vec::new());
        let mut visit = |rows: RecordBatch| {
            let dedup_keys = rows["identity"].as_binary::<i32>();
            let [outcomes, reasons] = ["outcome", "reason"].map(|it| rows[it].as_string::<i32>());
            for (row, (topic, partition, offset)) in origins(&rows).enumerate() {
                let dedup_key = rows::dedup_key(dedup_keys.value(row));
                if dedup_keys.is_valid(row)
                    && wanted.contains(&dedup_key)
                    && found.len() < MAX_RECEIPTS
                    && let Some(outcome) = Outcome::named(outcomes.value(row))
                {
                    let place = PartitionId { topic: Topic::new(topic), partition };
                    let reason = reasons.value(row).into();
                    found.push(Receipt { place, offset, dedup_key, outcome, reason });
                }
            }
            Ok(())
        };
        for part in self.catalog.current().parts_of(Table::Receipts) {
            self.unless_damaged(part, self.dir.read(part, &mut visit))?;
        }
        Ok(found)
    }
}
