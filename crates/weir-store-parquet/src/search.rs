//! Finding rows and receipts by what they hold. Each search reads a few columns of every part.

use std::collections::BTreeSet;
use std::io;

use arrow::array::{Array, AsArray, RecordBatch};
use weir_core::{DedupKey, PartitionId, Topic};
use weir_store::{Found, MAX_RECEIPTS, Outcome, Receipt, Search, Summary};

use super::parts::PartStore;
use super::rows::{self, origins};
use super::table::Table;

pub(super) fn search(store: &PartStore, search: &Search) -> io::Result<Vec<Found>> {
    let (manifest, mut found) = (store.catalog.current(), Vec::new());
    for part in manifest.parts.iter().filter(|part| part.table.has_rows()) {
        let read = store.dir.read_records(part, |(topic, partition, offset), record| {
            if search.matches(&record) {
                let place = PartitionId { topic: Topic::new(topic), partition };
                found.push(Found { place, offset, summary: Summary::of(&record) });
            }
            if found.len() > 2 * search.limit {
                Found::trim(&mut found, search.limit);
            }
        });
        store.unless_damaged(part, read)?;
    }
    Found::trim(&mut found, search.limit);
    Ok(found)
}

pub(super) fn search_receipts(
    store: &PartStore,
    dedup_keys: &[DedupKey],
) -> io::Result<Vec<Receipt>> {
    let (wanted, mut found) = (BTreeSet::from_iter(dedup_keys.iter().copied()), Vec::new());
    let mut visit = |rows: &RecordBatch| {
        let dedup_keys = rows["identity"].as_binary::<i32>();
        let [outcomes, reasons] = ["outcome", "reason"].map(|it| rows[it].as_string::<i32>());
        for (row, (topic, partition, offset)) in origins(rows).enumerate() {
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
    };
    for part in store.catalog.current().parts_of(Table::Receipts) {
        store.unless_damaged(part, store.dir.scan(part, None, &mut visit))?;
    }
    Ok(found)
}
