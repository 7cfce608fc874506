//! Making up for damaged parts: from the log, or with a file that has been put back.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use weir_fs::is_damage;

use super::ParquetStore;
use super::catalog::{Damaged, Drafts, Manifest, Publisher};
use super::keys::{self, KeyFile};
use super::part::{Part, Rowless};
use super::release::names;
use super::table::Table;
use weir_store::{AuditLookup, Batch, DropKind, Outcome};

impl ParquetStore {
    pub(super) fn restore(&self, batch: &Batch) -> io::Result<()> {
        let entries = batch.entries.iter().map(|it| (it.partition, it.offset));
        let places = entries.chain(batch.dropped.iter().map(|it| (it.partition, it.offset)));
        let sought =
            places.map(|(partition, offset)| AuditLookup { partition, offset, dedup_key: None });
        let sought = Vec::from_iter(sought);
        let (manifest, ranges) = (self.catalog.current(), AuditLookup::ranges(&sought));
        let items = self.outcomes(&manifest, Table::Quarantine, batch.topic, &ranges)?;
        let receipts = self.outcomes(&manifest, Table::Receipts, batch.topic, &ranges)?;
        // An item in quarantine keeps that outcome, whatever a transform says now.
        let is_item = |partition, offset| items.contains_key(&(partition, offset));
        let entries =
            Vec::from_iter(batch.entries.iter().filter(|it| !is_item(it.partition, it.offset)));
        let dropped =
            Vec::from_iter(batch.dropped.iter().filter(|it| !is_item(it.partition, it.offset)));
        let kept = sought.iter().filter(|it| is_item(it.partition, it.offset));
        let kept = Vec::from_iter(kept.map(|it| (it.partition, it.offset, Outcome::Quarantined)));

        let mut publisher = self.catalog.publisher();
        let mut drafts =
            self.write_parts(&mut publisher, batch.topic, &entries, &dropped, &kept)?;
        // What left no row was counted the first time. Only a row that is now no more is new.
        let count = |outcome| {
            let had_row = |place| {
                matches!(receipts.get(&place), Some(Outcome::Stored | Outcome::Quarantined))
            };
            let dropped = dropped.iter().filter(|it| it.outcome == outcome);
            dropped.filter(|it| had_row((it.partition, it.offset))).count() as u64
        };
        let [filtered, retried, erased] =
            [DropKind::Filtered, DropKind::Retried, DropKind::Erased].map(count);
        let mut restored = filtered + retried + erased;
        for part in drafts.parts() {
            match part.table {
                Table::Receipts => {
                    part.rowless = Rowless { duplicate: 0, filtered, retried, erased }
                }
                _ => restored += part.rows,
            }
        }
        publisher.publish(drafts, |manifest| {
            manifest.restored += if manifest.damaged.is_empty() { 0 } else { restored };
        })
    }

    /// Publishes a damaged part whose file is whole again, without the rows that are there by now.
    pub(super) fn take_back(&self, part: &Arc<Part>) -> io::Result<()> {
        let (mut publisher, mut drafts) = (self.catalog.publisher(), Drafts::new(&self.dir));
        let is_new = match part.table {
            Table::Events => self.new_events(&mut publisher, part)?,
            Table::Quarantine => self.new_items(part)?,
            _ => Vec::new(),
        };
        let copies = is_new.iter().filter(|is_new| !**is_new).count() as u64;
        if (1..part.rows).contains(&copies) {
            self.write_rest(part, is_new, &mut drafts)?;
        }
        publisher.publish(drafts, |manifest| {
            manifest.settle_damaged(part, copies);
            if part.table.has_rows() {
                manifest.given_up = manifest.given_up.saturating_sub(part.rows - copies);
            }
            manifest.has_missed_erasures = true;
            manifest.parts.extend((copies == 0).then(|| part.clone()));
        })?;
        tracing::info!(part = part.file_name(), "a damaged part is whole again");
        Ok(())
    }

    fn new_events(&self, publisher: &mut Publisher, part: &Part) -> io::Result<Vec<bool>> {
        let dedup_keys = Vec::from_iter(self.keys_in(part)?.into_iter().map(|it| it.0));
        let mut sorted = dedup_keys.clone();
        sorted.sort_unstable();
        let stored = self.already_stored(publisher, &sorted)?;
        Ok(dedup_keys.iter().map(|dedup_key| stored.binary_search(dedup_key).is_err()).collect())
    }

    fn new_items(&self, part: &Part) -> io::Result<Vec<bool>> {
        let mut items = Vec::new();
        self.dir.read(part, |rows| {
            items.extend(names(&rows));
            Ok(())
        })?;
        let mut new = BTreeSet::from_iter(&items);
        for other in self.catalog.current().parts_of(Table::Quarantine) {
            self.dir.read(other, |rows| {
                names(&rows).for_each(|item| _ = new.remove(&item));
                Ok(())
            })?;
        }
        Ok(items.iter().map(|item| new.contains(item)).collect())
    }

    /// Damaged parts are forgotten once all their rows are back. Until then a backup may help.
    pub(super) fn forget_what_is_restored(&self) -> io::Result<()> {
        let (mut publisher, mut replaced) = (self.catalog.publisher(), Vec::new());
        // An event that was sent again meanwhile is in the store, and no repair has counted it.
        if self.catalog.current().lacking_rows() > 0 {
            for Damaged { part, .. } in &self.catalog.current().damaged {
                if part.table == Table::Events && self.has_all_keys_of(&mut publisher, part)? {
                    replaced.push(part.clone());
                }
            }
        }
        publisher.publish(Drafts::new(&self.dir), |manifest| {
            replaced.iter().for_each(|part| manifest.settle_damaged(part, part.rows));
            let is_whole = manifest.restored >= manifest.damaged_rows();
            let gone = manifest.damaged.extract_if(.., |it| is_whole || !it.part.table.has_rows());
            manifest.sealed = gone.map(|it| it.part.rowless).fold(manifest.sealed, Rowless::plus);
            manifest.restored = if is_whole { 0 } else { manifest.restored };
            manifest.given_up = manifest.given_up.min(manifest.lacking_rows());
        })
    }

    /// Whether other parts have each event of a damaged one, as far as its key file still tells.
    fn has_all_keys_of(&self, publisher: &mut Publisher, part: &Part) -> io::Result<bool> {
        let file = KeyFile::open(&*self.dir.fs, &self.dir.keys_path_of(part));
        let dedup_keys =
            |file| -> io::Result<Vec<_>> { keys::merge(&[file])?.map(|key| Ok(key?.0)).collect() };
        match file.and_then(dedup_keys) {
            Ok(keys) => Ok(self.already_stored(publisher, &keys)?.len() as u64 == part.rows),
            Err(error) if is_damage(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Manifest {
    /// Forgets a damaged part, of whose rows other parts have so many `copies`. Those that no repair
    /// has restored were sent again, and then its own are the duplicates.
    fn settle_damaged(&mut self, part: &Part, copies: u64) {
        self.damaged.retain(|damaged| damaged.part.id != part.id);
        self.sealed.duplicate += copies.saturating_sub(self.restored);
        self.restored = self.restored.saturating_sub(copies);
    }
}
