//! Checking parts. One that is damaged leaves the tables, and shows in the tally at once.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{Ranges, Topic};
use weir_fs::is_damage;

use super::ParquetStore;
use super::catalog::{Drafts, Manifest};
use super::keys::KeyFile;
use super::part::Part;
use super::table::Table;

/// Why the last check of a part failed, by its id, where that may pass: as with an I/O error.
#[derive(Default)]
pub(super) struct Unreadable(Mutex<BTreeMap<u64, String>>);

impl Unreadable {
    /// Forgets those that have left the tables.
    pub fn among(&self, manifest: &Manifest) -> Vec<(Arc<Part>, String)> {
        let mut causes = self.0.lock();
        causes.retain(|id, _| manifest.parts.iter().any(|part| part.id == *id));
        let with_cause = |part: &Arc<Part>| Some((part.clone(), causes.get(&part.id)?.clone()));
        manifest.parts.iter().filter_map(with_cause).collect()
    }
}

impl ParquetStore {
    /// For a reader outside the store that could not read a file of a part, or found it changed.
    /// Returns whether the part is whole, or has been replaced since.
    pub fn check_file(&self, name: &str) -> io::Result<bool> {
        let (manifest, name) = (self.catalog.current(), Path::new(name).with_extension("parquet"));
        let is_named = |part: &Part| name == Path::new(&part.file_name());
        match manifest.parts.iter().find(|part| is_named(part)) {
            Some(part) => self.full_check(part),
            None => Ok(!manifest.damaged.iter().any(|damaged| is_named(&damaged.part))),
        }
    }

    /// Whether the part's file is there and of the right size.
    pub(super) fn quick_check(&self, part: &Arc<Part>) -> io::Result<bool> {
        self.judge(part, self.dir.open(part).map(drop))
    }

    /// Whether every byte of the part is as it was written. Rebuilds its key file if need be.
    pub(super) fn full_check(&self, part: &Arc<Part>) -> io::Result<bool> {
        self.metrics.verified_parts.inc();
        let checked = self.dir.verify(part).and_then(|()| self.restore_keys(part));
        self.judge(part, checked).inspect(|_| _ = self.unreadable.0.lock().remove(&part.id))
    }

    /// Rebuilds the key file of a part of events, if it is damaged or missing.
    pub(super) fn restore_keys(&self, part: &Arc<Part>) -> io::Result<()> {
        let verify = || KeyFile::open(&*self.dir.fs, &self.dir.keys_path_of(part))?.verify();
        // Only a rebuild needs to hold up the writers.
        if part.table == Table::Events && verify().is_err() {
            self.with_keys(&mut self.catalog.publisher(), part, KeyFile::verify)?;
        }
        Ok(())
    }

    fn judge(&self, part: &Arc<Part>, checked: io::Result<()>) -> io::Result<bool> {
        match checked {
            Ok(()) => Ok(true),
            Err(error) if is_damage(&error) => {
                self.catalog.publisher().set_damaged(part, &error);
                Ok(false)
            }
            Err(error) => {
                self.unreadable.0.lock().insert(part.id, error.to_string());
                Err(error)
            }
        }
    }

    /// A part that cannot be read because it is damaged leaves the tables, and that is no error.
    pub(super) fn unless_damaged(&self, part: &Arc<Part>, read: io::Result<()>) -> io::Result<()> {
        read.or_else(|error| if self.full_check(part)? { Err(error) } else { Ok(()) })
    }

    /// For a reader that cannot do without the part. Its error stays one, and health learns of it.
    pub(super) fn noting_damage<T>(&self, part: &Arc<Part>, read: io::Result<T>) -> io::Result<T> {
        if read.as_ref().is_err_and(is_damage) {
            self.full_check(part)?;
        }
        read
    }

    /// For work that reads parts while it holds the publisher, and so cannot check them itself.
    /// If it meets damage, it runs again without the table's damaged parts.
    pub(super) fn past_damage(
        &self,
        table: Table,
        work: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        match work() {
            Err(error) if is_damage(&error) => {}
            result => return result,
        }
        for part in self.catalog.current().parts_of(table) {
            self.full_check(part)?;
        }
        work()
    }

    /// Whether no damage awaits a repair, after reading those with rows or receipts of these offsets.
    /// A batch's parts are published with its offsets, so whole parts have all that is covered.
    pub(super) fn verify_offsets(&self, topic: &Topic, ranges: &Ranges) -> io::Result<bool> {
        let manifest = self.catalog.current();
        self.extents.keep_those_of(&manifest);
        for part in manifest.parts.iter().filter(|part| part.table != Table::Canaries) {
            // A part that cannot tell is checked, which names what is wrong with it.
            if self.has_any(part, topic, ranges).unwrap_or(true) {
                self.full_check(part)?;
            }
        }
        let manifest = self.catalog.current();
        let has_only_given_up = manifest.damaged.iter().all(|it| it.part.table.has_rows())
            && (1..=manifest.given_up).contains(&manifest.lacking_rows());
        Ok(manifest.damaged.is_empty() || has_only_given_up)
    }

    /// Lets queries go on without the rows that damaged parts still lack.
    pub(super) fn give_up_damaged_rows(&self) -> io::Result<()> {
        self.catalog.publisher().publish(Drafts::new(&self.dir), |manifest| {
            manifest.given_up = manifest.lacking_rows();
        })
    }

    pub(super) fn describe_damage(&self, manifest: &Manifest) -> Vec<String> {
        let unreadable = self.unreadable.among(manifest).into_iter().map(|(part, cause)| {
            format!(
                "A part of `{}` cannot be read ({cause}), and what needs it fails. If the disk \
                 does not recover, move that file away and run `weir audit --repair`.",
                part.table.name()
            )
        });
        let damaged = manifest.damaged.iter().map(|it| it.describe(&self.dir, manifest));
        damaged.chain(unreadable).collect()
    }
}
