//! The store for somewhere else: as files for a backup, or as rows for another store.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use weir_core::Frontier;
use weir_store::Placed;

use super::ParquetStore;
use super::catalog::Catalog;
use super::rows::{self, origins};
use super::table::Table;

pub struct Frozen {
    pub covered: Frontier,
    /// What the parts must have, by their new paths.
    pub checksums: BTreeMap<PathBuf, u32>,
    /// The rows that it lacks, apart from those that the operator has accepted as lost.
    pub damaged_rows: u64,
    /// A sentence for each damaged part that it lacks, likewise.
    pub damage: Vec<String>,
}

impl ParquetStore {
    /// Makes `into` a store as this one is now, of hard links to its files. It reads none of
    /// them: whoever does must compare the checksums, and call [`Self::check_file`] on a mismatch.
    pub fn freeze(&self, into: &Path) -> io::Result<Frozen> {
        for part in &self.catalog.current().parts {
            let lacks_keys = part.table == Table::Events && !self.dir.keys_path_of(part).exists();
            if self.quick_check(part)? && lacks_keys {
                self.full_check(part)?;
            }
        }
        let (manifest, parts, mut checksums) =
            (self.catalog.current(), into.join("parts"), BTreeMap::new());
        self.dir.fs.create_dir_all(&parts)?;
        for part in &manifest.parts {
            let path = parts.join(part.file_name());
            std::fs::hard_link(self.dir.path_of(part), &path)?;
            if part.table == Table::Events {
                std::fs::hard_link(self.dir.keys_path_of(part), path.with_extension("keys"))?;
            }
            checksums.insert(path, part.crc32);
        }
        Catalog::save_copy(self.dir.fs.clone(), into, &manifest)?;
        let damaged = manifest.damaged.iter();
        let damaged =
            damaged.filter(|it| !it.part.table.has_rows() || manifest.is_incomplete(it.part.table));
        Ok(Frozen {
            covered: manifest.frontier(),
            checksums,
            damaged_rows: manifest.lacking_rows().saturating_sub(manifest.given_up),
            damage: damaged.map(|it| it.describe(&self.dir, &manifest)).collect(),
        })
    }

    /// Hands over all events and items in quarantine, some at a time. Meeting damage is an error,
    /// and a part that is known to be damaged is left out.
    pub fn read_all(&self, mut visit: impl FnMut(&[Placed]) -> io::Result<()>) -> io::Result<()> {
        const AT_ONCE_BYTES: usize = 64 << 20;
        let mut hand_over = |batches: &[(Table, _)]| {
            let placed = batches
                .iter()
                .flat_map(|(table, it)| origins(it).zip(rows::read_records(*table, it)));
            visit(&Vec::from_iter(placed))
        };
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        for part in self.catalog.current().parts.iter().filter(|part| part.table.has_rows()) {
            let read = self.dir.read(part, |rows| {
                held_bytes += rows.get_array_memory_size();
                held.push((part.table, rows));
                if held_bytes >= AT_ONCE_BYTES {
                    held_bytes = 0;
                    hand_over(&std::mem::take(&mut held))?;
                }
                Ok(())
            });
            self.noting_damage(part, read)?;
        }
        hand_over(&held)
    }
}
