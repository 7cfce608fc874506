//! The store for somewhere else: as files for a backup, or as rows for another store.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use weir_core::{Frontier, Record};

use super::ParquetStore;
use super::catalog::Catalog;
use super::rows::{self, origins};
use super::table::Table;

/// A row with its topic, partition and offset.
pub type Placed<'a> = ((&'a str, u32, u64), Record<'a>);

pub struct Frozen {
    pub covered: Frontier,
    /// What the parts must have, by their new paths.
    pub checksums: BTreeMap<PathBuf, u32>,
    pub damaged_rows: u64,
}

impl ParquetStore {
    /// Makes `into` a store as this one is now, of hard links to its files.
    pub fn freeze(&self, into: &Path) -> io::Result<Frozen> {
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
        let damaged_rows = manifest.damaged_rows().saturating_sub(manifest.restored);
        Ok(Frozen { covered: manifest.frontier(), checksums, damaged_rows })
    }

    /// Hands over all events and items in quarantine, some at a time. A damaged part is an error.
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
            self.dir.verify(part)?;
            self.dir.read(part, |rows| {
                held_bytes += rows.get_array_memory_size();
                held.push((part.table, rows));
                if held_bytes >= AT_ONCE_BYTES {
                    held_bytes = 0;
                    hand_over(&std::mem::take(&mut held))?;
                }
                Ok(())
            })?;
        }
        hand_over(&held)
    }
}
