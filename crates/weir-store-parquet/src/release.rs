//! Taking items out of quarantine, by writing their parts again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use weir_store::{Outcome, Quarantined};

use super::catalog::Drafts;
use super::part::Part;
use super::parts::PartStore;
use super::rows::{self, Receipt, Row, item_ids};
use super::table::Table;

pub(super) fn read_requests(
    store: &PartStore,
    items: &[Quarantined],
) -> io::Result<Vec<Option<String>>> {
    let offsets = BTreeSet::from_iter(items.iter().map(|item| item.offset));
    let mut requests = BTreeMap::from_iter(items.iter().map(|item| (item.clone(), None)));
    for part in store.catalog.current().parts_of(Table::Quarantine) {
        if store.noting_damage(part, has_any_offset(store, part, &offsets))? {
            let read = store.dir.scan(part, None, |rows| {
                for (name, item) in item_ids(rows).zip(rows::read_items(rows)) {
                    requests.entry(name).and_modify(|it| *it = Some(item.request.into()));
                }
            });
            store.noting_damage(part, read)?;
        }
    }
    // If an item is named twice, only the first gets its request, so it is replayed once.
    Ok(items.iter().map(|item| requests.remove(item).flatten()).collect())
}

fn has_any_offset(store: &PartStore, part: &Part, offsets: &BTreeSet<u64>) -> io::Result<bool> {
    let mut has_any = false;
    store.dir.scan(part, Some(&["origin_offset"]), |rows| {
        let column = rows.column(0).as_primitive::<UInt64Type>();
        has_any |= column.values().iter().any(|offset| offsets.contains(offset));
    })?;
    Ok(has_any)
}

pub(super) fn remove_from_quarantine(store: &PartStore, items: &[Quarantined]) -> io::Result<()> {
    let offsets = BTreeSet::from_iter(items.iter().map(|item| item.offset));
    let items = BTreeSet::from_iter(items);
    let (mut publisher, mut drafts) = (store.catalog.publisher(), Drafts::new(&store.dir));
    let (mut replaced, mut removed) = (BTreeSet::new(), Vec::new());
    for part in store.catalog.current().parts_of(Table::Quarantine) {
        if !has_any_offset(store, part, &offsets)? {
            continue;
        }
        let mut ids = Vec::new();
        store.dir.scan(part, None, |rows| ids.extend(item_ids(rows)))?;
        let stays = ids.iter().map(|it| !items.contains(it)).collect();
        store.dir.write_rest(drafts.add(Table::Quarantine, part.written_at), part, stays)?;
        removed.extend(ids.into_iter().filter(|it| items.contains(it)));
        replaced.insert(part.id);
    }
    if removed.is_empty() {
        return Ok(());
    }
    // Without `replayed` receipts, the audit would report these rows as missing.
    removed.sort_by(|a, b| a.place.cmp(&b.place));
    for items in removed.chunk_by(|a, b| a.place.topic == b.place.topic) {
        let receipts = Vec::from_iter(items.iter().map(|it| Row {
            partition: it.place.partition,
            offset: it.offset,
            value: Receipt::Bare(Outcome::Replayed),
        }));
        let part = drafts.add(Table::Receipts, store.clock.now());
        store.dir.write_rows(part, &receipts, |it| rows::receipts(&items[0].place.topic, it))?;
    }
    drafts.discard_empty()?;
    publisher.publish(drafts, |manifest| {
        manifest.parts.remove(|part| replaced.contains(&part.id));
        manifest.replayed += removed.len() as u64;
    })
}
