//! The snapshots that this node has, and the versions that it knows.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use weir_core::Timestamp;
use weir_core::reference::{Kind, Lookup, References, Snapshot};
use weir_fs::{CheckedFile, PageChecksums};

use crate::table::{CACHE_BYTES, Table};
use crate::{Error, GeoIp};

const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const MAX_OPEN_BYTES: u64 = 1 << 30;
/// How long an unreferenced snapshot is kept, since it is saved before the version that uses it.
const UNNAMED_FOR: Duration = Duration::from_secs(3_600);

pub struct Library {
    dir: PathBuf,
    pub(crate) projects: RwLock<HashMap<String, Arc<References>>>,
    open: Mutex<LruCache<String, Open>>,
    /// For each file that has matched its checksum, the checksums of its pages.
    verified: Mutex<HashMap<PathBuf, Arc<PageChecksums>>>,
}

struct Open {
    source: Arc<Source>,
    memory_bytes: u64,
    /// Whether an event has needed the snapshot since the last sweep.
    is_used: bool,
}

pub(crate) enum Source {
    Table(Table),
    GeoIp(GeoIp),
}

/// A snapshot that is being written. Dropping it deletes its file.
pub struct Draft {
    path: PathBuf,
}

impl Library {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "draft") {
                fs::remove_file(path)?;
            }
        }
        let open = Mutex::new(LruCache::sparse(MAX_OPEN));
        Ok(Self { dir, projects: RwLock::default(), verified: Mutex::default(), open })
    }

    pub fn set_versions<'a>(&self, projects: impl Iterator<Item = (&'a str, &'a References)>) {
        let projects = projects.filter(|(_, references)| !references.versions().is_empty());
        *self.projects.write() =
            projects.map(|(name, it)| (name.into(), Arc::new(it.clone()))).collect();
    }

    pub fn path_of(&self, id: &str) -> PathBuf {
        self.dir.join(id)
    }

    pub fn draft(&self, id: &str) -> Draft {
        Draft { path: self.path_of(id).with_extension("draft") }
    }

    /// Makes a draft durable under its id.
    pub fn keep(
        &self,
        draft: Draft,
        taken_at: Timestamp,
        rows: Option<u64>,
    ) -> io::Result<Snapshot> {
        let (size, crc32) = measure(&*CheckedFile::new(File::open(&draft.path)?, Arc::default())?)?;
        let path = draft.path.with_extension("");
        File::open(&draft.path)?.sync_all()?;
        fs::rename(&draft.path, &path)?;
        File::open(&self.dir)?.sync_all()?;
        let id = path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Snapshot { id, taken_at, rows, size, crc32 })
    }

    /// Copies a lookup's table into `draft` without the keys that `is_removed` matches. Returns the
    /// number of rows left, or `None` if no key matches.
    pub fn copy_without(
        &self,
        lookup: &Lookup,
        draft: &Draft,
        is_removed: impl Fn(&str) -> bool,
    ) -> Result<Option<u64>, Error> {
        match &*self.source(lookup)? {
            Source::Table(table) => table.copy_without(draft.path(), is_removed),
            Source::GeoIp(_) => Ok(None),
        }
    }

    /// Deletes a snapshot that no version names any more.
    pub fn discard(&self, id: &str) -> io::Result<()> {
        self.open.lock().pop(id);
        fs::remove_file(self.path_of(id))
    }

    /// Closes the snapshots that no event has needed since the last call, and deletes those that
    /// no version names.
    pub fn sweep(&self) -> io::Result<()> {
        {
            let mut open = self.open.lock();
            let idle = open.iter_mut().filter_map(|(id, Open { is_used, .. })| {
                (!std::mem::take(is_used)).then(|| id.clone())
            });
            Vec::from_iter(idle).iter().for_each(|id| drop(open.pop(id)));
        }
        let projects = self.projects.read().clone();
        let named = BTreeSet::from_iter(
            projects.values().flat_map(|it| it.snapshots()).map(|it| self.path_of(&it.id)),
        );
        self.verified.lock().retain(|path, _| named.contains(path));
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let path = entry.path();
            if !named.contains(&path)
                && path.extension().is_none_or(|it| it == "damaged")
                && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNNAMED_FOR)
            {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Reads a snapshot whole. A damaged one is set aside, so that it can be fetched again.
    pub fn verify(&self, snapshot: &Snapshot) -> Result<Arc<CheckedFile>, Error> {
        let (path, pages) = (self.path_of(&snapshot.id), Arc::<PageChecksums>::default());
        self.verified.lock().remove(&path);
        let file = CheckedFile::new(File::open(&path)?, pages.clone())?;
        if measure(&file)? != (snapshot.size, snapshot.crc32) {
            return Err(self.set_aside(&path));
        }
        self.verified.lock().insert(path, pages);
        Ok(file)
    }

    fn set_aside(&self, path: &Path) -> Error {
        self.verified.lock().remove(path);
        match fs::rename(path, path.with_extension("damaged")) {
            Ok(()) => Error::Invalid("its checksum does not match".into()),
            Err(error) => error.into(),
        }
    }

    fn open_table(&self, snapshot: &Snapshot) -> Result<Table, Error> {
        let path = self.path_of(&snapshot.id);
        let pages = self.verified.lock().remove(&path);
        let Some(pages) = pages else { return Ok(Table::open(self.verify(snapshot)?)?) };
        let table = Table::open(CheckedFile::new(File::open(&path)?, pages.clone())?)?;
        // Put back only after success, so that the file is verified again after a failure.
        self.verified.lock().insert(path, pages);
        Ok(table)
    }

    fn open_geoip(&self, snapshot: &Snapshot) -> Result<GeoIp, Error> {
        let path = self.path_of(&snapshot.id);
        match fs::read(&path)? {
            bytes if crc32fast::hash(&bytes) == snapshot.crc32 => GeoIp::of(bytes),
            _ => Err(self.set_aside(&path)),
        }
    }

    pub(crate) fn source(&self, lookup: &Lookup) -> Result<Arc<Source>, Error> {
        let Lookup { kind, snapshot, .. } = lookup;
        if let Some(open) = self.open.lock().get_mut(&snapshot.id) {
            if !matches!(&*open.source, Source::Table(table) if table.file.damage().is_some()) {
                open.is_used = true;
                return Ok(open.source.clone());
            }
            self.verified.lock().remove(&self.path_of(&snapshot.id));
        }
        self.open.lock().pop(&snapshot.id);
        let (source, memory_bytes) = match kind {
            Kind::GeoIp => (Source::GeoIp(self.open_geoip(snapshot)?), snapshot.size),
            _ => (Source::Table(self.open_table(snapshot)?), snapshot.size.min(CACHE_BYTES as u64)),
        };
        let (source, mut open) = (Arc::new(source), self.open.lock());
        while memory_bytes + open.iter().map(|(_, it)| it.memory_bytes).sum::<u64>()
            > MAX_OPEN_BYTES
            && open.pop_lru().is_some()
        {}
        open.put(snapshot.id.clone(), Open { source: source.clone(), memory_bytes, is_used: true });
        Ok(source)
    }
}

impl Source {
    /// Returns the key's row as a JSON object.
    pub fn row(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Table(table) => match table.row(key)? {
                // A CSV export may have written the whole number 7 as `7.0`.
                None if key.parse::<i64>().is_ok() => Ok(table.row(&format!("{key}.0"))?),
                row => Ok(row),
            },
            Self::GeoIp(database) => database.row(key),
        }
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A kept draft has been renamed already. If removal fails, the next start cleans up.
        drop(fs::remove_file(&self.path));
    }
}

fn measure(file: &CheckedFile) -> io::Result<(u64, u32)> {
    let (mut size, mut checksum) = (0, crc32fast::Hasher::new());
    while let piece @ [_, ..] = &file.read_up_to(size, 1 << 20)?[..] {
        checksum.update(piece);
        size += piece.len() as u64;
    }
    Ok((size, checksum.finalize()))
}
