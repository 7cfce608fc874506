//! A file that records each split of a person. A split leaves no event, so without the file a
//! rebuild from events would merge the ids again. It holds only hashes of ids, never the ids.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{Database, ReadableDatabase};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::derived_person_id;
use weir_fs::{Document, OsFs};

use super::Values;
use super::entities::EntityReader;
use crate::entity::Tombstone;
use crate::key::parts_of;
use crate::{Head, Subject};

pub const SPLITS_FILE: &str = "splits.json";
const FORMAT: u32 = 1;

/// An id that has left a person. Ids that left together have the same time and event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SplitOff {
    pub at_micros: i64,
    pub undone: Uuid,
    /// The hash of the id: the person id that it has when it is not linked.
    pub id: Uuid,
}

pub(super) struct SplitJournal {
    document: Document,
    /// The recorded splits. `None` until the file has been read.
    known: Mutex<Option<BTreeSet<SplitOff>>>,
}

impl SplitOff {
    pub fn of(key: &[u8], value: &[u8]) -> Option<Self> {
        let Tombstone { at_micros, undone } = Head::decode(value).ok()?.tombstone?;
        let (project, Subject::DistinctId(id)) = parts_of(str::from_utf8(key).ok()?)? else {
            return None;
        };
        Some(Self { at_micros, undone, id: derived_person_id(project, id) })
    }
}

impl SplitJournal {
    pub fn new(dir: &Path) -> Self {
        let document = Document::new(Arc::new(OsFs), dir, SPLITS_FILE, FORMAT);
        Self { document, known: Mutex::default() }
    }

    pub fn all(&self) -> Option<BTreeSet<SplitOff>> {
        self.known.lock().clone().or_else(|| self.document.load().ok()?)
    }

    /// Records the splits in `values`. Call it first: once stored, they may leave the changelog.
    pub fn record(&self, database: &Database, values: &Values) -> Result<(), redb::Error> {
        let mut known = self.known.lock();
        let known = self.loaded(&mut known, database)?;
        let found = values.iter().filter_map(|(key, value)| SplitOff::of(key.as_bytes(), value));
        let mut new = BTreeSet::from_iter(found.filter(|it| !known.contains(it)));
        if !new.is_empty() {
            self.save(known.union(&new))?;
            known.append(&mut new);
        }
        Ok(())
    }

    pub fn repair(&self, database: &Database) -> Result<(), redb::Error> {
        let mut known = self.known.lock();
        let known = self.loaded(&mut known, database)?;
        Ok(if self.document.is_whole()? { Ok(()) } else { self.save(known.iter()) }?)
    }

    /// Loads the record. If its file is lost, rebuilds it from each id's latest tombstone.
    fn loaded<'a>(
        &self,
        known: &'a mut Option<BTreeSet<SplitOff>>,
        database: &Database,
    ) -> Result<&'a mut BTreeSet<SplitOff>, redb::Error> {
        if known.is_none() && self.document.is_whole()? {
            *known = self.document.load()?;
        }
        if known.is_none() {
            let mut found = BTreeSet::new();
            for row in EntityReader::open(&database.begin_read()?)?.after(&[])? {
                let (key, value) = row?;
                found.extend(SplitOff::of(&key, &value));
            }
            self.save(found.iter())?;
            *known = Some(found);
        }
        Ok(known.get_or_insert_default())
    }

    fn save<'a>(&self, all: impl Iterator<Item = &'a SplitOff>) -> io::Result<()> {
        Ok(self.document.save(&Vec::from_iter(all))?)
    }
}
