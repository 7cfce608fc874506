//! A single server's follower: the latest value of each changelog key, in a redb file.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use tokio::task::block_in_place;
use weir_core::Offsets;
use weir_fs::DatabaseFile;

use super::entities::{EntityReader, EntityWriter};
use super::splits::{SplitJournal, SplitOff};
use super::{Follower, KEYS_AT_ONCE, Sink, Snapshot, Values};
use crate::{Entity, EntityKey, Error};

/// The next offset to apply, by changelog id and partition.
const POSITIONS: TableDefinition<(&str, u32), u64> = TableDefinition::new("positions");
const CACHE_BYTES: usize = 32 << 20;
const LONGEST_COPY: Duration = Duration::from_secs(3_600);

pub struct EmbeddedFollower {
    pub file: DatabaseFile,
    changelog_id: String,
    /// Held during each write, so that no write goes to a file that is being replaced. It has the
    /// key after which the next compaction begins.
    writing: Mutex<Bytes>,
    splits: Option<SplitJournal>,
}

impl EmbeddedFollower {
    pub fn new(path: PathBuf, changelog_id: &str) -> Self {
        let file = DatabaseFile::new(path, CACHE_BYTES, |transaction| {
            EntityWriter::open(transaction)?;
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
        self.with(|database| Snapshot::new(&database.begin_read()?, self.file.pin()))
    }

    /// Whether the file has an earlier release's format. [`Follower::purge`] converts it.
    pub fn has_format_1(&self) -> Result<bool, Error> {
        self.with(|database| Ok(EntityReader::open(&database.begin_read()?)?.has_format_1()))
    }

    /// Runs `work` in one transaction, and then any compaction in others. `configure` sets each up.
    pub(crate) fn write(
        &self,
        configure: impl Fn(&mut WriteTransaction) -> Result<(), redb::Error>,
        work: impl FnOnce(&Database, &WriteTransaction, &mut EntityWriter) -> Result<(), redb::Error>,
    ) -> Result<(), Error> {
        let mut cursor = block_in_place(|| self.writing.lock());
        self.with(|database| {
            let mut work = Some(work);
            loop {
                let mut transaction = database.begin_write()?;
                configure(&mut transaction)?;
                let mut writer = EntityWriter::open(&transaction)?;
                match work.take() {
                    Some(work) => work(database, &transaction, &mut writer)?,
                    None => writer.compact(&mut cursor)?,
                }
                let is_done = !writer.needs_compaction()?;
                writer.finish()?;
                transaction.commit()?;
                if is_done {
                    return Ok(());
                }
            }
        })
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
    EntityWriter::open(&new)?.copy(&old)?;
    let mut positions = new.open_table(POSITIONS)?;
    for row in old.open_table(POSITIONS)?.iter()? {
        let (key, value) = row?;
        positions.insert(key.value(), value.value())?;
    }
    drop(positions);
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
        // Without quick repair, each retry on a full disk would first scan the whole file.
        let configure = |transaction: &mut WriteTransaction| {
            transaction.set_quick_repair(true);
            Ok(())
        };
        self.write(configure, |database, transaction, writer| {
            self.splits.iter().try_for_each(|splits| splits.record(database, values))?;

            for (key, new) in values {
                let old = writer.entities.get(key.as_bytes())?;
                if new.is_empty() || Entity::version(&old) <= Entity::version(new) {
                    writer.replace(key.as_bytes(), &old, new)?;
                }
            }
            let mut table = transaction.open_table(POSITIONS)?;
            for (partition, offset) in positions {
                table.insert((&*self.changelog_id, *partition), offset)?;
            }
            Ok(())
        })
    }
}

#[async_trait]
impl Follower for EmbeddedFollower {
    async fn get(&self, partition: u32, keys: &[&EntityKey]) -> Result<(Vec<Bytes>, u64), Error> {
        self.with(|database| {
            let transaction = database.begin_read()?;
            let entities = EntityReader::open(&transaction)?;
            let values =
                keys.iter().map(|key| entities.get(key.as_bytes())).collect::<Result<_, _>>()?;
            let positions = transaction.open_table(POSITIONS)?;
            let position = positions.get((&*self.changelog_id, partition))?;
            Ok((values, position.map_or(0, |it| it.value())))
        })
    }

    async fn keys_after(&self, key: &[u8]) -> Result<Vec<EntityKey>, Error> {
        self.with(|database| {
            let entities = EntityReader::open(&database.begin_read()?)?;
            let keys =
                entities.after(key)?.map(|row| row.map(|(key, _)| EntityKey::from_bytes(&key)));
            keys.take(KEYS_AT_ONCE).filter_map(Result::transpose).collect()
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
