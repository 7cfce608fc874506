//! Entities in redb: recent writes one to a row, and the others in compressed blocks.
//!
//! A row in `recent` hides the same key in a block. Once `recent` is long, each write is followed
//! by moving a range of its rows into the blocks, and the ranges go round the keys.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use lru::LruCache;
use parking_lot::Mutex;
use redb::{
    Error, ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata, Table,
    TableDefinition, TableError, TableHandle, WriteTransaction,
};

use super::block::{self, Block, Entry};
use super::links::LinkWriter;

type Raw = &'static [u8];

const RECENT: TableDefinition<Raw, Raw> = TableDefinition::new("recent");
/// Each block under the last of its keys.
const BLOCKS: TableDefinition<Raw, Raw> = TableDefinition::new("blocks");
/// Has every entity in a file of format 1, which has neither blocks nor an index of links.
const FORMAT_1: TableDefinition<Raw, Raw> = TableDefinition::new("entities");

/// `recent` may have this many rows, or [`RECENT_PER_BLOCK`] for each block if that is more.
const LEAST_RECENT: u64 = if cfg!(test) { 16 } else { 1 << 15 };
/// More would take more space. Fewer would rewrite a block for each write.
const RECENT_PER_BLOCK: u64 = 2;
/// About 16 MiB, and so the persons of a small installation. A writer goes through its keys in order.
const CACHED_BLOCKS: usize = 1_000;
/// The blocks that one transaction rewrites. Their old pages are free only after its commit, and the
/// file never shrinks by those.
const COMPACTED_AT_ONCE: usize = if cfg!(test) { 2 } else { 1_500 };
const COPIED_AT_ONCE_BYTES: usize = 256 << 10;

pub(crate) struct Entities<T> {
    recent: T,
    /// `None` in a file of format 1.
    blocks: Option<T>,
    /// The blocks that were read last, by their keys.
    cache: Mutex<LruCache<Box<[u8]>, Block>>,
}

pub(crate) type EntityReader = Entities<ReadOnlyTable<Raw, Raw>>;

pub(crate) struct EntityWriter<'a> {
    pub entities: Entities<Table<'a, Raw, Raw>>,
    links: Option<LinkWriter<'a>>,
}

fn cache_of(blocks: usize) -> Mutex<LruCache<Box<[u8]>, Block>> {
    Mutex::new(LruCache::sparse(NonZeroUsize::new(blocks).expect("a cache has room")))
}

impl EntityReader {
    pub fn open(transaction: &ReadTransaction) -> Result<Self, Error> {
        let (recent, blocks) = match transaction.open_table(BLOCKS) {
            Err(TableError::TableDoesNotExist(_)) => (FORMAT_1, None),
            blocks => (RECENT, Some(blocks?)),
        };
        Ok(Self { recent: transaction.open_table(recent)?, blocks, cache: cache_of(CACHED_BLOCKS) })
    }

    pub fn has_format_1(&self) -> bool {
        self.blocks.is_none()
    }
}

impl<T: ReadableTable<Raw, Raw>> Entities<T> {
    /// The key's value, which is empty if it has none.
    pub fn get(&self, key: &[u8]) -> Result<Bytes, Error> {
        match self.recent.get(key)? {
            Some(value) => Ok(Bytes::copy_from_slice(value.value())),
            None => self.get_from_block(key),
        }
    }

    fn get_from_block(&self, key: &[u8]) -> Result<Bytes, Error> {
        let rows = self
            .blocks
            .as_ref()
            .map(|it| it.range((Included(key), Bound::<&[u8]>::Unbounded)))
            .transpose()?;
        let Some((last, block)) = rows.and_then(|mut it| it.next()).transpose()? else {
            return Ok(Bytes::new());
        };
        if !block::may_have(block.value(), key)? {
            return Ok(Bytes::new());
        }
        let mut cache = self.cache.lock();
        let block =
            cache.try_get_or_insert(last.value().into(), || Block::decode(block.value()))?;
        Ok(Bytes::copy_from_slice(block.get(key)))
    }

    fn blocks_from(
        &self,
        from: Bound<&[u8]>,
    ) -> Result<impl Iterator<Item = Result<Vec<Entry>, Error>>, Error> {
        let rows = self
            .blocks
            .as_ref()
            .map(|it| it.range((from, Bound::<&[u8]>::Unbounded)))
            .transpose()?;
        Ok(rows
            .into_iter()
            .flatten()
            .map(|row| Ok(Block::decode(row?.1.value())?.into_entries().collect())))
    }

    fn recent_from(
        &self,
        from: Bound<&[u8]>,
    ) -> Result<impl Iterator<Item = Result<Entry, Error>>, Error> {
        let rows = self.recent.range((from, Bound::<&[u8]>::Unbounded))?;
        let copy = Bytes::copy_from_slice;
        Ok(rows
            .map(move |row| Ok(row.map(|(key, value)| (copy(key.value()), copy(value.value())))?)))
    }

    /// All entities whose keys come after `key`, in order.
    pub fn after(&self, key: &[u8]) -> Result<impl Iterator<Item = Result<Entry, Error>>, Error> {
        let older = self.blocks_from(Excluded(key))?.flatten_ok().filter_ok(move |it| *it.0 > *key);
        let both =
            self.recent_from(Excluded(key))?.merge_join_by(older, |new, old| match (new, old) {
                (Ok(new), Ok(old)) => new.0.cmp(&old.0),
                // An error comes first, on whichever side it is.
                _ => new.is_ok().cmp(&old.is_ok()),
            });
        Ok(both.map(EitherOrBoth::into_left).filter_ok(|it| !it.1.is_empty()))
    }
}

impl<'a> EntityWriter<'a> {
    pub fn open(transaction: &'a WriteTransaction) -> Result<Self, Error> {
        let (recent, blocks, links) =
            match transaction.list_tables()?.any(|it| it.name() == FORMAT_1.name()) {
                true => (FORMAT_1, None, None),
                false => (
                    RECENT,
                    Some(transaction.open_table(BLOCKS)?),
                    Some(LinkWriter::open(transaction)?),
                ),
            };
        let recent = transaction.open_table(recent)?;
        Ok(Self { entities: Entities { recent, blocks, cache: cache_of(1) }, links })
    }

    /// Replaces a key's value, which is `old`. An empty `new` deletes the key.
    pub fn replace(&mut self, key: &[u8], old: &[u8], new: &[u8]) -> Result<(), Error> {
        self.links.iter_mut().try_for_each(|links| links.update(key, old, new))?;
        if new.is_empty() && self.entities.get_from_block(key)?.is_empty() {
            return Ok(self.entities.recent.remove(key).map(drop)?);
        }
        Ok(self.entities.recent.insert(key, new).map(drop)?)
    }

    /// Completes the index of links. Call it before the commit.
    pub fn finish(mut self) -> Result<(), Error> {
        self.links.iter_mut().try_for_each(LinkWriter::flush)
    }

    pub fn needs_compaction(&self) -> Result<bool, Error> {
        let Some(blocks) = &self.entities.blocks else { return Ok(false) };
        Ok(self.entities.recent.len()? > LEAST_RECENT.max(RECENT_PER_BLOCK * blocks.len()?))
    }

    /// Moves some of the surplus recent rows into blocks. It starts after `cursor`, and advances that.
    pub fn compact(&mut self, cursor: &mut Bytes) -> Result<(), Error> {
        for _ in 0..COMPACTED_AT_ONCE {
            if !self.needs_compaction()? {
                break;
            }
            let next = self.entities.recent_from(Excluded(cursor))?.next().transpose()?;
            *cursor = next.map_or(Ok(Bytes::new()), |(first, _)| self.compact_block(&first))?;
        }
        Ok(())
    }

    /// Rewrites the block in which `first` belongs with the recent rows from `first` on that belong
    /// there too. Returns the last key that it moved.
    fn compact_block(&mut self, first: &[u8]) -> Result<Bytes, Error> {
        let old =
            self.entities.blocks_from(Included(first))?.next().transpose()?.unwrap_or_default();
        let (end, mut bytes) = (old.last().map(|it| it.0.clone()), 0);
        let belongs = |(key, value): &Entry| {
            let has_room = bytes < COPIED_AT_ONCE_BYTES;
            bytes += key.len() + value.len();
            has_room && end.as_ref().is_none_or(|end| key <= end)
        };
        let new = self.entities.recent_from(Included(first))?;
        let new: Vec<_> = new.process_results(|all| all.take_while(belongs).collect())?;
        for (key, _) in &new {
            self.entities.recent.remove(&key[..])?;
        }
        if let Some((blocks, end)) = self.entities.blocks.as_mut().zip(end) {
            blocks.remove(&end[..])?;
        }
        let last = new.last().map(|it| it.0.clone()).unwrap_or_default();
        let merged = BTreeMap::from_iter(old.into_iter().chain(new));
        self.add_blocks(&Vec::from_iter(merged.into_iter().filter(|it| !it.1.is_empty())))?;
        Ok(last)
    }

    fn add_blocks(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let (table, mut blocks) =
            (self.entities.blocks.as_mut().expect("the file has blocks"), Vec::new());
        block::encode(entries, &mut blocks)?;
        blocks
            .iter()
            .try_for_each(|(key, block)| Ok(table.insert(&key[..], &block[..]).map(drop)?))
    }

    /// Fills a new file from the database that `transaction` reads, in either format.
    pub fn copy(mut self, transaction: &ReadTransaction) -> Result<(), Error> {
        let (source, mut held, mut held_bytes) = (EntityReader::open(transaction)?, Vec::new(), 0);
        let has_blocks = source.blocks_from(Unbounded)?.next().is_some();
        let is_small = !has_blocks && source.recent.len()? <= LEAST_RECENT;
        let mut links = self.links.take().expect("a new file has an index of links");
        links.copy(transaction)?;
        for entry in source.after(&[])? {
            let (key, value) = entry?;
            if source.has_format_1() {
                links.update(&key, &[], &value)?;
            }
            if is_small {
                self.entities.recent.insert(&key[..], &value[..])?;
                continue;
            }
            held_bytes += key.len() + value.len();
            held.push((key, value));
            if held_bytes >= COPIED_AT_ONCE_BYTES {
                held_bytes = 0;
                self.add_blocks(&std::mem::take(&mut held))?;
            }
        }
        links.flush()?;
        self.add_blocks(&held)
    }
}
