//! Repairing damaged parts: from the log, or with a file that has been put back.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use weir_fs::is_damage;
use weir_store::{Batch, Outcome, ranges_of};

use super::catalog::{Damaged, Drafts, Manifest};
use super::dedup::DedupIndex;
use super::ingest::write_parts;
use super::keys;
use super::lookup::OffsetIndex;
use super::part::{Part, Rowless};
use super::parts::PartStore;
use super::rows::item_ids;
use super::table::Table;

pub(super) fn restore(by_offset: &OffsetIndex, batch: &Batch) -> io::Result<()> {
    let entries = batch.entries.iter().map(|it| (it.partition, it.offset));
    let places = entries.chain(batch.dropped.iter().map(|it| (it.partition, it.offset)));
    let ranges = ranges_of(places.clone());
    let [receipts, items] = by_offset.receipts_and_items(batch.topic, &ranges)?;
    // A quarantined item stays quarantined, even if a transform now accepts or drops it.
    let is_item = |partition, offset| items.contains_key(&(partition, offset));
    let entries =
        Vec::from_iter(batch.entries.iter().filter(|it| !is_item(it.partition, it.offset)));
    let dropped =
        Vec::from_iter(batch.dropped.iter().filter(|it| !is_item(it.partition, it.offset)));
    let kept = places.filter(|it| items.contains_key(it));
    let kept = Vec::from_iter(kept.map(|it| (it.0, it.1, Outcome::Quarantined)));

    let mut index = DedupIndex::lock(&by_offset.store);
    let mut drafts = write_parts(&mut index, batch.topic, &entries, &dropped, &kept)?;
    // Count only events that had a row. Other drops were counted the first time.
    let had_row = |at| matches!(receipts.get(&at), Some(Outcome::Stored | Outcome::Quarantined));
    let newly_dropped = dropped.iter().filter(|it| had_row((it.partition, it.offset)));
    let rowless = Rowless::count(newly_dropped.clone().map(|it| it.outcome.outcome()));
    let mut restored = newly_dropped.count() as u64;
    for part in &mut drafts.parts {
        match part.table {
            Table::Receipts => part.rowless = rowless,
            _ => restored += part.rows,
        }
    }
    index.publisher.publish(drafts, |manifest| {
        manifest.restored += if manifest.damaged.is_empty() { 0 } else { restored };
    })
}

/// Puts back a damaged part whose file was restored, minus any rows that other parts now have.
pub(super) fn readmit(store: &PartStore, part: &Arc<Part>) -> io::Result<()> {
    let (mut index, mut drafts) = (DedupIndex::lock(store), Drafts::new(&store.dir));
    let is_new = match part.table {
        Table::Events => new_events(&mut index, part)?,
        Table::Quarantine => new_items(store, part)?,
        _ => Vec::new(),
    };
    let copies = is_new.iter().filter(|is_new| !**is_new).count() as u64;
    if (1..part.rows).contains(&copies) {
        store.dir.write_rest(drafts.add(part.table, part.written_at), part, is_new)?;
    }
    index.publisher.publish(drafts, |manifest| {
        manifest.settle_damaged(part, copies);
        if part.table.has_rows() {
            manifest.given_up = manifest.given_up.saturating_sub(part.rows - copies);
        }
        manifest.has_missed_erasures = true;
        manifest.parts.add((copies == 0).then(|| part.clone()));
    })?;
    tracing::info!(part = part.file_name(), "a damaged part is whole again");
    Ok(())
}

fn new_events(index: &mut DedupIndex, part: &Part) -> io::Result<Vec<bool>> {
    let dedup_keys = Vec::from_iter(index.store.dir.keys_in(part)?.into_iter().map(|it| it.0));
    let mut sorted = dedup_keys.clone();
    sorted.sort_unstable();
    let stored = index.already_stored(&sorted)?;
    Ok(dedup_keys.iter().map(|dedup_key| stored.binary_search(dedup_key).is_err()).collect())
}

fn new_items(store: &PartStore, part: &Part) -> io::Result<Vec<bool>> {
    let mut items = Vec::new();
    store.dir.scan(part, None, |rows| items.extend(item_ids(rows)))?;
    let mut new = BTreeSet::from_iter(&items);
    for other in store.catalog.current().parts_of(Table::Quarantine) {
        store.dir.scan(other, None, |rows| item_ids(rows).for_each(|it| _ = new.remove(&it)))?;
    }
    Ok(items.iter().map(|item| new.contains(item)).collect())
}

/// Forgets damaged parts once all their rows are rewritten. Until then, a backup can restore them.
pub(super) fn forget_what_is_restored(store: &PartStore) -> io::Result<()> {
    let (mut index, mut replaced) = (DedupIndex::lock(store), Vec::new());
    // Clients may have resent a damaged part's events, which `restored` does not count.
    if store.catalog.current().lacking_rows() > 0 {
        for Damaged { part, .. } in &store.catalog.current().damaged {
            if part.table == Table::Events && has_all_keys_of(&mut index, part)? {
                replaced.push(part.clone());
            }
        }
    }
    index.publisher.publish(Drafts::new(&store.dir), |manifest| {
        replaced.iter().for_each(|part| manifest.settle_damaged(part, part.rows));
        let is_whole = manifest.restored >= manifest.damaged_rows();
        let gone = manifest.damaged.extract_if(.., |it| is_whole || !it.part.table.has_rows());
        manifest.sealed = gone.map(|it| it.part.rowless).fold(manifest.sealed, Rowless::plus);
        manifest.restored = if is_whole { 0 } else { manifest.restored };
        manifest.given_up = manifest.given_up.min(manifest.lacking_rows());
    })
}

/// Whether every event in a damaged part's key file is in another part. `false` if unreadable.
fn has_all_keys_of(index: &mut DedupIndex, part: &Part) -> io::Result<bool> {
    let file = index.store.dir.open_keys(part);
    let dedup_keys =
        |file| -> io::Result<Vec<_>> { keys::merge(&[file])?.map(|key| Ok(key?.0)).collect() };
    match file.and_then(dedup_keys) {
        Ok(keys) => Ok(index.already_stored(&keys)?.len() as u64 == part.rows),
        Err(error) if is_damage(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

impl Manifest {
    /// Removes a part from the damaged list. `copies` is how many of its rows other parts have.
    /// Copies that no repair wrote were resent by clients, so they count as duplicates.
    fn settle_damaged(&mut self, part: &Part, copies: u64) {
        self.damaged.retain(|damaged| damaged.part.id != part.id);
        self.sealed.duplicate += copies.saturating_sub(self.restored);
        self.restored = self.restored.saturating_sub(copies);
    }
}
