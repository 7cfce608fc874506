//! A redb file that is opened at first use, and again after an error, since redb stays failed
//! after a full disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{Database, Error, ReadableDatabase, WriteTransaction};

type CreateTables = fn(&WriteTransaction) -> Result<(), Error>;

pub struct DatabaseFile {
    path: PathBuf,
    cache_bytes: usize,
    create_tables: CreateTables,
    open: Mutex<Option<Arc<Database>>>,
}

impl DatabaseFile {
    pub fn new(path: PathBuf, cache_bytes: usize, create_tables: CreateTables) -> Self {
        Self { path, cache_bytes, create_tables, open: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An error names the file.
    pub fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, String> {
        let result = crate::blocking(|| {
            self.database().and_then(|database| work(&database)).inspect_err(|_| self.close())
        });
        result.map_err(|error| format!("{}: {error}", self.path.display()))
    }

    /// Spares the next start a check of the file.
    pub fn close(&self) {
        *self.open.lock() = None;
    }

    pub fn replace_with(&self, other: &Path) -> Result<(), Error> {
        let mut open = self.open.lock();
        fs::rename(other, &self.path)?;
        *open = None;
        self.sync_name()
    }

    fn database(&self) -> Result<Arc<Database>, Error> {
        let mut open = self.open.lock();
        if let Some(database) = &*open {
            return Ok(database.clone());
        }
        let database = Database::builder().set_cache_size(self.cache_bytes).create(&self.path)?;
        if database.begin_read()?.list_tables()?.next().is_none() {
            fs::set_permissions(&self.path, Permissions::from_mode(0o600))?;
            let transaction = database.begin_write()?;
            (self.create_tables)(&transaction)?;
            transaction.commit()?;
            self.sync_name()?;
        }
        Ok(open.insert(Arc::new(database)).clone())
    }

    fn sync_name(&self) -> Result<(), Error> {
        Ok(self.path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())?)
    }
}
