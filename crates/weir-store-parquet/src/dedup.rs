//! Finding out which identities the store already has.

use std::io;
use std::sync::Arc;

use weir_core::{DedupKey, Event, Record};
use weir_fs::is_damage;

use super::ParquetStore;
use super::catalog::Publisher;
use super::keys::{self, Key, KeyFile};
use super::part::Part;
use super::table::Table;
use weir_store::Entry;

/// How an entry stands to the rows, and to the entries before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Novelty {
    New,
    Duplicate,
    /// Another event has its identity. It is stored under this one if it is replayed.
    ReusedId(DedupKey),
}

impl ParquetStore {
    /// The answer holds for as long as the caller keeps the publisher.
    pub(super) fn novelties(
        &self,
        publisher: &mut Publisher,
        entries: &[&Entry],
    ) -> io::Result<Vec<Novelty>> {
        let indexed_key = |(index, entry): (usize, &&Entry)| match &entry.record {
            Record::Event(event) => Some((event.dedup_key.0, index, event.fingerprint)),
            Record::Rejected(_) => None,
        };
        let mut keys = Vec::from_iter(entries.iter().enumerate().filter_map(indexed_key));
        keys.sort_unstable();
        let copies = || keys.chunk_by(|a, b| a.0 == b.0);
        let stored = self.stored_keys(publisher, &Vec::from_iter(copies().map(|it| it[0].0)))?;

        let (mut novelties, mut variants) = (vec![Novelty::New; entries.len()], Vec::new());
        for copies in copies() {
            let (first, later) = match stored.binary_search_by_key(&copies[0].0, |it| it.0) {
                Ok(at) => (stored[at].1, copies),
                Err(_) => (copies[0].2, &copies[1..]),
            };
            for &(dedup_key, index, fingerprint) in later {
                novelties[index] = Novelty::Duplicate;
                if !first.matches(fingerprint) {
                    variants.push((DedupKey(dedup_key).variant(fingerprint).0, index));
                }
            }
        }
        // One that has been replayed already is an ordinary duplicate.
        variants.sort_unstable();
        let replayed =
            self.already_stored(publisher, &Vec::from_iter(variants.iter().map(|it| it.0)))?;
        for (variant, index) in variants {
            if replayed.binary_search(&variant).is_err() {
                novelties[index] = Novelty::ReusedId(DedupKey(variant));
            }
        }
        Ok(novelties)
    }

    /// Those of the sorted identities that a readable row bears, sorted.
    pub(super) fn already_stored(
        &self,
        publisher: &mut Publisher,
        sorted: &[u128],
    ) -> io::Result<Vec<u128>> {
        Ok(self
            .stored_keys(publisher, sorted)?
            .into_iter()
            .map(|(dedup_key, _)| dedup_key)
            .collect())
    }

    fn stored_keys(&self, publisher: &mut Publisher, sorted: &[u128]) -> io::Result<Vec<Key>> {
        let mut stored = Vec::new();
        for part in self.catalog.current().parts_of(Table::Events) {
            if !part.keys.is_some_and(|range| range.spans_any(sorted)) {
                continue;
            }
            let found = self.with_keys(publisher, part, |keys| keys.find(sorted));
            // A copy is dropped only in favour of a row that is really there.
            let found = found.and_then(|found| match found.is_empty() {
                true => Ok(found),
                false => self.dir.open(part).map(|_| found),
            });
            match found {
                Ok(found) => stored.extend(found),
                Err(error) if is_damage(&error) => publisher.set_damaged(part, &error),
                Err(error) => return Err(error),
            }
        }
        stored.sort_unstable();
        Ok(stored)
    }

    /// Lets `read` use the part's key file, which is rebuilt first if it proves damaged.
    /// Damage in the result is the part's own.
    pub(super) fn with_keys<T>(
        &self,
        _no_search_meanwhile: &mut Publisher,
        part: &Arc<Part>,
        read: impl Fn(&KeyFile) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.dir.keys_path_of(part);
        let attempt = || read(&KeyFile::open(&*self.dir.fs, &path)?);
        match attempt() {
            Err(error) if is_damage(&error) => tracing::warn!(%error, "rebuilding a key file"),
            result => return result,
        }
        self.dir.verify(part)?;
        self.write_keys(&mut Part::clone(part), self.keys_in(part)?)?;
        attempt()
    }

    pub(super) fn write_keys(&self, part: &mut Part, mut keys: Vec<Key>) -> io::Result<()> {
        keys.sort_unstable();
        let path = self.dir.keys_path_of(part);
        part.keys = keys::write(&*self.dir.fs, &path, keys.into_iter().map(Ok))?;
        Ok(())
    }

    /// Of a part of events, in the order of its rows.
    pub(super) fn keys_in(&self, part: &Part) -> io::Result<Vec<Key>> {
        let mut keys = Vec::with_capacity(part.rows as usize);
        self.read_records(part, |_, record| {
            if let Record::Event(event) = record {
                keys.push(key_of(&event));
            }
        })?;
        Ok(keys)
    }
}

pub(super) fn key_of(event: &Event) -> Key {
    (event.dedup_key.0, event.fingerprint)
}
