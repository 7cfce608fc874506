//! A single server's follower: the latest value of each changelog key, in a redb file.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::ops::Bound;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::task::block_in_place;
use weir_core::Offsets;
use weir_fs::DatabaseFile;

use super::splits::{SplitJournal, SplitOff};
use super::{ENTITIES, Follower, KEYS_AT_ONCE, Sink, Snapshot, Values};
use crate::{Entity, EntityKey, Error};

/// The next offset to apply, by changelog id and partition.
const POSITIONS: TableDefinition<(&str, u32), u64> = TableDefinition::new("positions");
const CACHE_BYTES: usize = 32 << 20;
const LONGEST_COPY: Duration = Duration::from_secs(3_600);

pub struct EmbeddedFollower {
    pub file: DatabaseFile,
    changelog_id: String,
    /// Held during each write, so that no write goes to a file that is being replaced.
    writing: Mutex<()>,
    splits: Option<SplitJournal>,
}

impl EmbeddedFollower {
    pub fn new(path: PathBuf, changelog_id: &str) -> Self {
        let file = DatabaseFile::new(path, CACHE_BYTES, |transaction| {
            transaction.open_table(ENTITIES)?;
            Ok(transaction.open_table(POSITIONS).map(drop)?)
        });
        Self { file, changelog_id: changelog_id.into(), writing: Mutex::default(), splits: None }
    }

    /// Makes the follower also record splits in `dir`, for use by a rebuild.
    pub fn recording_splits(self, dir: &Path) -> Self {
        Self { splits: Some(SplitJournal::new(dir)), ..self }
    }

    /// The splits recorded in `splits.json`, or `None` if they cannot be loaded.
    pub(crate) fn splits(&self) -> Option<BTreeSet<SplitOff>> {
        self.splits.as_ref()?.all()
    }

    /// Creates a follower at `path` to rebuild into. The flag is true if it starts as a copy.
    pub(crate) fn draft(&self, path: PathBuf) -> Result<(Self, bool), Error> {
        let _writing = block_in_place(|| self.writing.lock());
        let (file, is_copy) = self.file.draft(path).map_err(Error::Unavailable)?;
        let (changelog_id, writing) = (self.changelog_id.clone(), Mutex::default());
        Ok((Self { file, changelog_id, writing, splits: None }, is_copy))
    }

    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.with(|database| Ok(Snapshot::new(database.begin_read()?.open_table(ENTITIES)?)))
    }

    /// Writes a consistent copy of the follower to a new file.
    pub fn copy_to(&self, path: &Path) -> Result<(), Error> {
        self.with(|database| copy(database, path))
    }

    pub(crate) fn replace_by_copy_of(&self, source: &Self) -> Result<(), Error> {
        let _copying = weir_runtime::long_step(LONGEST_COPY);
        source.with(|database| {
            let (_writing, draft) = (self.writing.lock(), self.file.path().with_extension("new"));
            fs::create_dir_all(draft.parent().unwrap_or(&draft))?;
            copy(database, &draft)
                .or_else(|error| fs::remove_file(&draft).map_err(Into::into).and(Err(error)))?;
            self.file.replace_with(&draft)
        })
    }

    pub(crate) fn with<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        self.file.with(work).map_err(Error::Unavailable)
    }
}

fn copy(from: &Database, path: &Path) -> Result<(), redb::Error> {
    File::create(path)?.set_permissions(Permissions::from_mode(0o600))?;
    let to = Database::builder().set_cache_size(CACHE_BYTES).create(path)?;
    let (old, new) = (from.begin_read()?, to.begin_write()?);
    let (mut entities, mut positions) = (new.open_table(ENTITIES)?, new.open_table(POSITIONS)?);
    for row in old.open_table(ENTITIES)?.iter()? {
        let (key, value) = row?;
        entities.insert(key.value(), value.value())?;
    }
    for row in old.open_table(POSITIONS)?.iter()? {
        let (key, value) = row?;
        positions.insert(key.value(), value.value())?;
    }
    drop((entities, positions));
    Ok(new.commit()?)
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
        let _writing = block_in_place(|| self.writing.lock());
        self.with(|database| {
            self.splits.iter().try_for_each(|splits| splits.record(database, values))?;
            let mut transaction = database.begin_write()?;
            // Without quick repair, each retry on a full disk would first scan the whole file.
            transaction.set_quick_repair(true);
            let mut entities = transaction.open_table(ENTITIES)?;
            for (key, value) in values {
                if value.is_empty() {
                    entities.remove(key.as_bytes())?;
                    continue;
                }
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

    async fn keys_after(&self, key: &[u8]) -> Result<Vec<EntityKey>, Error> {
        self.with(|database| {
            let entities = database.begin_read()?.open_table(ENTITIES)?;
            let rows = entities.range((Bound::Excluded(key), Bound::<&[u8]>::Unbounded))?;
            let keys = rows.map(|row| row.map(|(key, _)| EntityKey::from_bytes(key.value())));
            Ok(keys.take(KEYS_AT_ONCE).filter_map(Result::transpose).collect::<Result<_, _>>()?)
        })
    }

    fn as_embedded(&self) -> Option<&Self> {
        Some(self)
    }

    fn repair_splits(&self) -> Result<(), Error> {
        let (Some(splits), None) = (&self.splits, self.fault()) else { return Ok(()) };
        let _writing = block_in_place(|| self.writing.lock());
        self.with(|database| splits.repair(database))
    }
}
