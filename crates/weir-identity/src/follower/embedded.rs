//! The follower in a redb file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::task::block_in_place;
use weir_core::Offsets;

use super::{Follower, Sink, Snapshot, Values};
use crate::{Entity, EntityKey, Error};

const ENTITIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entities");
/// By the changelog's id and the partition.
const POSITIONS: TableDefinition<(&str, u32), u64> = TableDefinition::new("positions");
const CACHE_BYTES: usize = 32 << 20;

pub struct EmbeddedFollower {
    path: PathBuf,
    changelog_id: String,
    /// Opened at first use and after an error, since redb stays failed after a full disk.
    database: Mutex<Option<Arc<Database>>>,
}

impl EmbeddedFollower {
    pub fn new(path: PathBuf, changelog_id: &str) -> Self {
        Self { path, changelog_id: changelog_id.into(), database: Mutex::default() }
    }

    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.with(|database| Ok(Snapshot::new(database.begin_read()?.open_table(ENTITIES)?)))
    }

    /// Spares the next start a check of the file.
    pub fn close(&self) {
        *self.database.lock() = None;
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        block_in_place(|| {
            let result = self.database().and_then(|database| work(&database));
            result.inspect_err(|_| self.close())
        })
        .map_err(|error| Error::Unavailable(format!("{}: {error}", self.path.display())))
    }

    fn database(&self) -> Result<Arc<Database>, redb::Error> {
        let mut slot = self.database.lock();
        if let Some(database) = &*slot {
            return Ok(database.clone());
        }
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(&self.path)?;
        if database.begin_read()?.list_tables()?.count() < 2 {
            fs::set_permissions(&self.path, Permissions::from_mode(0o600))?;
            let transaction = database.begin_write()?;
            transaction.open_table(ENTITIES)?;
            transaction.open_table(POSITIONS)?;
            transaction.commit()?;
            self.path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())?;
        }
        Ok(slot.insert(Arc::new(database)).clone())
    }
}

#[async_trait]
impl Sink for EmbeddedFollower {
    fn name(&self) -> &'static str {
        "redb"
    }

    async fn positions(&self) -> Result<Offsets, Error> {
        self.with(|database| {
            let (table, id) = (database.begin_read()?.open_table(POSITIONS)?, &*self.changelog_id);
            let rows = table.range((id, 0)..=(id, u32::MAX))?;
            let positions =
                rows.map(|row| row.map(|(key, offset)| (key.value().1, offset.value())));
            Ok(positions.collect::<Result<_, _>>()?)
        })
    }

    async fn put(&self, values: &Values, positions: &Offsets) -> Result<(), Error> {
        self.with(|database| {
            let mut transaction = database.begin_write()?;
            // Otherwise a start after a crash would first walk the whole file.
            transaction.set_quick_repair(true);
            let mut entities = transaction.open_table(ENTITIES)?;
            for (key, value) in values {
                let replaced = entities.insert(key.as_bytes(), &value[..])?;
                let later =
                    replaced.filter(|it| Entity::version(it.value()) > Entity::version(value));
                if let Some(later) = later.map(|it| it.value().to_vec()) {
                    entities.insert(key.as_bytes(), &later[..])?;
                }
            }
            let mut table = transaction.open_table(POSITIONS)?;
            for (partition, offset) in positions {
                table.insert((&*self.changelog_id, *partition), offset)?;
            }
            drop((entities, table));
            Ok(transaction.commit()?)
        })
    }
}

#[async_trait]
impl Follower for EmbeddedFollower {
    async fn get(&self, partition: u32, keys: &[&EntityKey]) -> Result<(Vec<Bytes>, u64), Error> {
        self.with(|database| {
            let transaction = database.begin_read()?;
            let (entities, mut values) = (transaction.open_table(ENTITIES)?, Vec::new());
            for key in keys {
                let value = entities.get(key.as_bytes())?;
                values.push(value.map_or(Bytes::new(), |it| Bytes::copy_from_slice(it.value())));
            }
            let positions = transaction.open_table(POSITIONS)?;
            let position = positions.get((&*self.changelog_id, partition))?;
            Ok((values, position.map_or(0, |it| it.value())))
        })
    }
}
