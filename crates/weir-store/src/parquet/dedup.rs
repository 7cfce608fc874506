//! Finding out which identities the store already has.

use std::io;
use std::sync::Arc;

use weir_core::Record;
use weir_fs::is_damage;

use super::ParquetStore;
use super::catalog::Publisher;
use super::keys::{self, KeyFile};
use super::part::Part;
use super::table::Table;

impl ParquetStore {
    /// Those of the sorted identities that a readable row bears, sorted. The answer holds for
    /// as long as the caller keeps the publisher.
    pub(super) fn already_stored(
        &self,
        publisher: &mut Publisher,
        sorted: &[u128],
    ) -> io::Result<Vec<u128>> {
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
        self.write_keys(&mut Part::clone(part), self.identities_in(part)?)?;
        attempt()
    }

    pub(super) fn write_keys(&self, part: &mut Part, mut identities: Vec<u128>) -> io::Result<()> {
        identities.sort_unstable();
        let path = self.dir.keys_path_of(part);
        part.keys = keys::write(&*self.dir.fs, &path, identities.into_iter().map(Ok))?;
        Ok(())
    }

    /// Of a part of events, in the order of its rows.
    pub(super) fn identities_in(&self, part: &Part) -> io::Result<Vec<u128>> {
        let mut identities = Vec::with_capacity(part.rows as usize);
        self.read_records(part, |_, record| {
            if let Record::Event(event) = record {
                identities.push(event.identity.0);
            }
        })?;
        Ok(identities)
    }
}
