//! An index of the links between ids, so that a query reads only those that it uses.
//!
//! It is keyed by derived person id: the person id that a distinct id has if it is linked to none.

use std::collections::BTreeMap;

use redb::{
    Error, ReadOnlyTable, ReadTransaction, ReadableTable, Table, TableDefinition, TableError,
    WriteTransaction,
};
use weir_core::derived_person_id;

use crate::key::parts_of;
use crate::{Entity, Subject};

/// From a linked id to the root of its person.
const LINKS: TableDefinition<u128, u128> = TableDefinition::new("links");
/// From a root that has members to its entity's key.
const ROOTS: TableDefinition<u128, &[u8]> = TableDefinition::new("roots");

/// The keys of the entities that have a forced merge or a split under way. During one, an id may be
/// linked to a root that does not list it as a member.
const OPERATIONS: TableDefinition<&[u8], ()> = TableDefinition::new("operations");

const MAX_PENDING: usize = 500_000;

pub(super) struct LinkReader {
    pub links: ReadOnlyTable<u128, u128>,
    pub roots: ReadOnlyTable<u128, &'static [u8]>,
    pub operations: ReadOnlyTable<&'static [u8], ()>,
}

pub(super) struct LinkWriter<'a> {
    links: Table<'a, u128, u128>,
    roots: Table<'a, u128, &'static [u8]>,
    operations: Table<'a, &'static [u8], ()>,
    /// Changes that wait to be written in the order of their ids, which is several times as fast.
    pending: BTreeMap<u128, Change>,
}

/// An id's root if it is linked, and its key if it has members.
type Change = (Option<u128>, Option<Box<[u8]>>);

impl LinkReader {
    /// `None` in a file of format 1.
    pub fn open(transaction: &ReadTransaction) -> Result<Option<Self>, Error> {
        match transaction.open_table(LINKS) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            links => Ok(Some(Self {
                links: links?,
                roots: transaction.open_table(ROOTS)?,
                operations: transaction.open_table(OPERATIONS)?,
            })),
        }
    }
}

/// An entity's derived person id, that of its root if it is linked, and whether it has members.
pub(super) fn links_of(
    key: &[u8],
    value: &[u8],
) -> Result<Option<(u128, Option<u128>, bool)>, Error> {
    let Some((project, Subject::DistinctId(id))) = str::from_utf8(key).ok().and_then(parts_of)
    else {
        return Ok(None);
    };
    let (head, members) = Entity::decode_links(value).map_err(std::io::Error::other)?;
    let derived = |id: &str| derived_person_id(project, id).as_u128();
    let has_any = head.link.is_some() || members > 0;
    Ok(has_any.then(|| (derived(id), head.link.map(|it| derived(&it.root)), members > 0)))
}

impl<'a> LinkWriter<'a> {
    pub fn open(transaction: &'a WriteTransaction) -> Result<Self, Error> {
        Ok(Self {
            links: transaction.open_table(LINKS)?,
            roots: transaction.open_table(ROOTS)?,
            operations: transaction.open_table(OPERATIONS)?,
            pending: BTreeMap::new(),
        })
    }

    /// Follows the change of an entity's value from `old` to `new`.
    pub fn update(&mut self, key: &[u8], old: &[u8], new: &[u8]) -> Result<(), Error> {
        if let Some((_, Subject::Operations)) = str::from_utf8(key).ok().and_then(parts_of) {
            match Entity::decode(new).map_err(std::io::Error::other)?.pending {
                Some(_) => self.operations.insert(key, ())?,
                None => self.operations.remove(key)?,
            };
        }
        let (old, new) = (links_of(key, old)?, links_of(key, new)?);
        if let Some((id, ..)) = new.or(old).filter(|_| old != new) {
            let (root, has_members) = new.map_or((None, false), |it| (it.1, it.2));
            self.pending.insert(id, (root, has_members.then(|| key.into())));
        }
        if self.pending.len() < MAX_PENDING { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        for (id, (root, key)) in std::mem::take(&mut self.pending) {
            match root {
                Some(root) => self.links.insert(id, root)?,
                None => self.links.remove(id)?,
            };
            match key {
                Some(key) => self.roots.insert(id, &*key)?,
                None => self.roots.remove(id)?,
            };
        }
        Ok(())
    }

    /// Copies the index of the database that `transaction` reads, if that has one.
    pub fn copy(&mut self, transaction: &ReadTransaction) -> Result<(), Error> {
        let Some(source) = LinkReader::open(transaction)? else { return Ok(()) };
        for row in source.links.iter()? {
            row.and_then(|(id, root)| self.links.insert(id.value(), root.value()))?;
        }
        for row in source.operations.iter()? {
            row.and_then(|(key, _)| self.operations.insert(key.value(), ()))?;
        }
        for row in source.roots.iter()? {
            row.and_then(|(id, key)| self.roots.insert(id.value(), key.value()))?;
        }
        Ok(())
    }
}
