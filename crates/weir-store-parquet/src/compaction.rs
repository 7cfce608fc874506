//! Merges small parts, to keep the number of files low however small the batches are.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::catalog::{Drafts, Manifest};
use super::keys;
use super::part::{Part, Rowless};
use super::parts::PartStore;
use super::table::Table;

/// How many parts of similar size are merged at once. A row is then rewritten about five times.
const FAN_IN: usize = 8;
/// Parts whose [`weight`] is below this all belong to the lowest size tier.
const LIGHT: u64 = 512;
/// Parts of this [`weight`] or more are never merged, so a merge needs well under 1 GiB of disk.
const HEAVY: u64 = 1 << 19;
/// Row groups of this [`weight`] compress and scan well enough to be copied without decoding. Under
/// load every batch is that large, so compaction is cheapest when CPU is scarce.
const FULL_ROW_GROUP: u64 = 1 << 14;

/// A part's size for compaction: its row count or its raw size in KiB, whichever is greater.
fn weight(part: &Part) -> u64 {
    part.rows.max(part.raw_bytes >> 10)
}

/// Picks `FAN_IN` parts to merge, from the lowest size tier that has that many.
fn choose(manifest: &Manifest) -> Option<Vec<Arc<Part>>> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for part in manifest.parts.iter().filter(|part| weight(part) < HEAVY) {
        let tier = (weight(part) / LIGHT).checked_ilog(FAN_IN as u64);
        // Receipts expire a whole part at a time, so only parts of the same day are merged.
        let day = (part.table == Table::Receipts).then(|| part.written_at.day());
        tiers.entry((tier, part.table, day)).or_default().push(part.clone());
    }
    let mut parts = tiers.into_values().find(|parts| parts.len() >= FAN_IN)?;
    parts.truncate(FAN_IN);
    Some(parts)
}

/// Merges one set of parts. Returns `false` if no merge was due.
pub(super) fn compact(store: &PartStore) -> io::Result<bool> {
    let Some(inputs) = choose(&store.catalog.current()) else { return Ok(false) };
    // Taking the last free bytes, even for a moment, would fail appends to the log.
    let needed_bytes: u64 = inputs.iter().map(|part| 2 * part.size + 22 * part.rows).sum();
    if store.dir.fs.space(&store.dir.path)?.free_bytes < needed_bytes {
        return Err(io::Error::other("the disk has too little free space to merge small parts"));
    }

    let mut drafts = Drafts::new(&store.dir);
    let written_at = inputs.iter().map(|part| part.written_at).min().unwrap_or_default();
    if let Err(error) = merge(store, &inputs, drafts.add(inputs[0].table, written_at)) {
        let mut are_intact = true;
        for input in &inputs {
            are_intact &= store.full_check(input)?;
        }
        return if are_intact { Err(error) } else { Ok(true) };
    }

    let mut publisher = store.catalog.publisher();
    if inputs.iter().all(|input| store.catalog.current().has(input)) {
        publisher.publish(drafts, |manifest| {
            manifest.parts.retain(|part| inputs.iter().all(|input| input.id != part.id));
        })?;
        store.metrics.compactions.inc();
    }
    Ok(true)
}

fn merge(store: &PartStore, inputs: &[Arc<Part>], output: &mut Part) -> io::Result<()> {
    let sum = |of: fn(&Part) -> u64| inputs.iter().map(|part| of(part)).sum::<u64>();
    // Quarantine parts are always decoded, because their columns differ between format versions.
    let is_full = sum(weight) / sum(|part| part.row_groups) >= FULL_ROW_GROUP;
    if is_full && output.table != Table::Quarantine {
        store.dir.concatenate(output, inputs)?;
    } else {
        store.dir.write(output, |write| {
            let mut copy = |part| store.dir.read(part, |rows| write(rows.into_parts().1));
            inputs.iter().try_for_each(|part| copy(part))
        })?;
    }
    if output.rows != sum(|part| part.rows) {
        return Err(io::Error::other("a merge changed the number of rows, and was dropped"));
    }
    output.rowless = inputs.iter().map(|part| part.rowless).fold(output.rowless, Rowless::plus);
    if output.table == Table::Events {
        let open = |part: &Arc<Part>| {
            store.restore_keys(part)?;
            store.dir.open_keys(part)
        };
        let files = inputs.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        let path = store.dir.keys_path_of(output);
        output.keys = keys::write(&*store.dir.fs, &path, keys::merge(&files)?)?;
    }
    Ok(())
}
