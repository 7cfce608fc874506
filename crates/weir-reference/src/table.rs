//! A table as a redb file, so that memory does not grow with its rows.

use std::path::Path;
use std::sync::Arc;

use redb::{Database, ReadOnlyTable, ReadableDatabase, TableDefinition, WriteTransaction};
use weir_core::json::{Cursor, Flaws, Kind, Value};
use weir_fs::CheckedFile;

use crate::Error;

pub const MAX_KEY_BYTES: usize = 4 << 10;
pub const MAX_ROW_BYTES: usize = 64 << 10;

/// The table's rows: each maps a lookup key to a JSON object.
const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("rows");
pub(crate) const CACHE_BYTES: usize = 16 << 20;

pub struct TableBuilder {
    transaction: WriteTransaction,
    _database: Database,
    rows: u64,
}

impl TableBuilder {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let create = || {
            let database = Database::builder().set_cache_size(4 * CACHE_BYTES).create(path)?;
            let transaction = database.begin_write()?;
            transaction.open_table(ROWS)?;
            Ok::<_, redb::Error>(Self { transaction, _database: database, rows: 0 })
        };
        Ok(create()?)
    }

    /// Adds a row, which must be a JSON object. A repeated key is an error unless its row is equal.
    pub fn add(&mut self, key: &str, row: &str) -> Result<(), Error> {
        for (what, size, limit) in
            [("key", key.len(), MAX_KEY_BYTES), ("row", row.len(), MAX_ROW_BYTES)]
        {
            if size > limit {
                let cause = format!("the {what} has {size} bytes, and the limit is {limit}");
                return Err(Error::Invalid(cause));
            }
        }
        let (mut cursor, bytes) = (Cursor::new(row.as_bytes()), row.as_bytes());
        let is_sound = |(value, flaws): (Value, Flaws)| {
            value.kind() == Kind::Object && flaws == Flaws::default()
        };
        if !cursor.item(Cursor::value).is_ok_and(is_sound) {
            let cause = "the row is nested too deeply, or has half a surrogate pair";
            return Err(Error::Invalid(cause.into()));
        }
        let mut table = self.transaction.open_table(ROWS).map_err(redb::Error::from)?;
        match table.insert(key.as_bytes(), bytes).map_err(redb::Error::from)? {
            None => self.rows += 1,
            Some(earlier) if earlier.value() == bytes => {}
            Some(_) => {
                let cause = format!("an earlier row has the key {key:?} too, with other values");
                return Err(Error::Invalid(cause));
            }
        }
        Ok(())
    }

    /// Commits the table, and returns its number of rows.
    pub fn finish(self) -> Result<u64, Error> {
        self.transaction.commit().map_err(redb::Error::from)?;
        Ok(self.rows)
    }
}

pub(crate) struct Table {
    rows: ReadOnlyTable<&'static [u8], &'static [u8]>,
    _database: redb::ReadOnlyDatabase,
    pub file: Arc<CheckedFile>,
}

impl Table {
    pub fn open(file: Arc<CheckedFile>) -> Result<Self, redb::Error> {
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .open_read_only_with_backend(file.backend()?)?;
        Ok(Self { rows: database.begin_read()?.open_table(ROWS)?, _database: database, file })
    }

    /// Writes a table without the matching keys, and counts its rows. `None` if no key matches.
    pub fn copy_without(
        &self,
        path: &Path,
        is_removed: impl Fn(&str) -> bool,
    ) -> Result<Option<u64>, Error> {
        let visit = |take: &mut dyn FnMut(&str, &str) -> Result<(), Error>| {
            for row in redb::ReadableTable::iter(&self.rows).map_err(redb::Error::from)? {
                let (key, value) = row.map_err(redb::Error::from)?;
                let [key, row] = [key.value(), value.value()].map(String::from_utf8_lossy);
                take(&key, &row)?;
            }
            Ok::<_, Error>(())
        };
        // Also remove `7.0` for the id `7`, since a CSV export may write whole numbers as floats.
        let (is_removed, mut has_any) =
            (|key: &str| is_removed(key) || key.strip_suffix(".0").is_some_and(&is_removed), false);
        visit(&mut |key, _| {
            has_any |= is_removed(key);
            Ok(())
        })?;
        if !has_any {
            return Ok(None);
        }
        let mut rest = TableBuilder::create(path)?;
        visit(&mut |key, row| if is_removed(key) { Ok(()) } else { rest.add(key, row) })?;
        rest.finish().map(Some)
    }

    pub fn row(&self, key: &str) -> Result<Option<Vec<u8>>, redb::Error> {
        Ok(redb::ReadableTable::get(&self.rows, key.as_bytes())?.map(|row| row.value().to_vec()))
    }
}
