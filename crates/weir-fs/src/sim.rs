//! An in-memory file system that gives only the durability that a real one guarantees.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::{File, Fs, Space};

/// The unit in which an unsynced write survives or not. Small, so that small writes tear too.
const SECTOR: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The share of changes and syncs that fail.
    pub error_rate: f64,
    /// Writes past this total fail with `StorageFull`, after writing what fits.
    pub capacity_bytes: Option<u64>,
    /// After this many more writes or other changes, all fail, as if the process had crashed.
    pub changes_until_crash: Option<u32>,
}

/// How often injected faults had an effect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Harm {
    pub failed_syncs: u64,
    pub writes_on_full_disk: u64,
    /// Files that a power cut has changed.
    pub lost_or_torn_files: u64,
}

/// A simulated file system. The same seed and the same calls give the same faults.
#[derive(Clone)]
pub struct SimFs(Arc<Mutex<Disk>>);

type InodeId = usize;
/// An atomic change of directory entries: a creation, a removal, or both ends of a rename.
type NameChange = Vec<(PathBuf, Option<InodeId>)>;

#[derive(Default)]
struct Disk {
    rng: Rng,
    faults: Faults,
    injected: u64,
    harm: Harm,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, InodeId>,
    durable_names: BTreeMap<PathBuf, InodeId>,
    unsynced_names: Vec<NameChange>,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl Inode {
    fn write_back(&mut self, size: usize, mut survives: impl FnMut() -> bool) {
        self.durable.resize(size, 0);
        for start in std::mem::take(&mut self.dirty_sectors).into_iter().map(|at| at * SECTOR) {
            let end = (start + SECTOR).min(size).min(self.cached.len());
            if start < end && survives() {
                self.durable[start..end].copy_from_slice(&self.cached[start..end]);
            }
        }
    }

    /// Simulates a torn write: a random subset of the dirty sectors reaches the disk.
    fn write_back_torn(&mut self, rng: &mut Rng) {
        let (old, new) = (self.durable.len(), self.cached.len());
        let size = [old, new, new, rng.usize(old.min(new)..=old.max(new))][rng.usize(..4)];
        let survival_rate = [0.0, 0.5, 0.95, 1.0][rng.usize(..4)];
        self.write_back(size, || rng.f64() < survival_rate);
    }
}

fn apply(names: &mut BTreeMap<PathBuf, InodeId>, change: &NameChange) {
    for (path, inode) in change {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

impl Disk {
    fn has_crashed(&self) -> bool {
        self.faults.changes_until_crash == Some(0)
    }

    fn may_fail(&mut self) -> io::Result<()> {
        if self.has_crashed() || self.rng.f64() < self.faults.error_rate {
            self.injected += 1;
            return Err(io::Error::other("injected I/O error"));
        }
        self.faults.changes_until_crash = self.faults.changes_until_crash.map(|left| left - 1);
        Ok(())
    }

    fn change_names(&mut self, change: NameChange) -> io::Result<()> {
        self.may_fail()?;
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn inode_of(&self, path: &Path) -> io::Result<InodeId> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, path.display().to_string());
        self.names.get(path).copied().ok_or_else(missing)
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[*inode].cached.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.faults.capacity_bytes.unwrap_or(u64::MAX).saturating_sub(self.used_bytes())
    }
}

impl SimFs {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Disk { rng: Rng::with_seed(seed), ..Disk::default() })))
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.lock().faults = faults;
    }

    /// How many calls were made to fail. Tests check this to be sure that faults occurred.
    pub fn injected_faults(&self) -> u64 {
        self.0.lock().injected
    }

    pub fn harm(&self) -> Harm {
        self.0.lock().harm
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Loses a random part of what was not synced, and clears the faults.
    pub fn cut_power(&self) {
        let disk = &mut *self.0.lock();
        for change in std::mem::take(&mut disk.unsynced_names) {
            if disk.rng.bool() {
                apply(&mut disk.durable_names, &change);
            }
        }
        disk.names = disk.durable_names.clone();
        for inode in disk.names.values() {
            let inode = &mut disk.inodes[*inode];
            inode.write_back_torn(&mut disk.rng);
            disk.harm.lost_or_torn_files += u64::from(inode.cached != inode.durable);
            inode.cached = inode.durable.clone();
        }
        disk.faults = Faults::default();
    }
}

impl Fs for SimFs {
    fn create_dir_all(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut disk = self.0.lock();
        let inode = disk.inodes.len();
        disk.inodes.push(Inode::default());
        disk.change_names(vec![(path.to_owned(), Some(inode))])?;
        Ok(Arc::new(SimFile { fs: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SimFile { fs: self.clone(), inode: self.0.lock().inode_of(path)? }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.0.lock();
        let inode = disk.inode_of(from)?;
        disk.change_names(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().change_names(vec![(path.to_owned(), None)])
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.0.lock();
        let paths = disk.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(paths.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *self.0.lock();
        disk.may_fail()?;
        let is_in_dir = |change: &mut NameChange| change[0].0.parent() == Some(dir);
        for change in disk.unsynced_names.extract_if(.., is_in_dir) {
            apply(&mut disk.durable_names, &change);
        }
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let disk = self.0.lock();
        let total_bytes = disk.faults.capacity_bytes.unwrap_or(u64::MAX);
        Ok(Space { free_bytes: disk.free_bytes(), total_bytes })
    }
}

struct SimFile {
    fs: SimFs,
    inode: InodeId,
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.fs.0.lock().inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let disk = self.fs.0.lock();
        let range = position as usize..position as usize + buffer.len();
        let bytes = disk.inodes[self.inode].cached.get(range);
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let disk = &mut *self.fs.0.lock();
        disk.may_fail()?;
        let (start, free) = (position as usize, disk.free_bytes() as usize);
        let inode = &mut disk.inodes[self.inode];
        let end = (start + bytes.len()).min(inode.cached.len().saturating_add(free)).max(start);
        inode.cached.resize(inode.cached.len().max(end), 0);
        inode.cached[start..end].copy_from_slice(&bytes[..end - start]);
        inode.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
        if end < start + bytes.len() {
            disk.injected += 1;
            disk.harm.writes_on_full_disk += 1;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        disk.may_fail()?;
        disk.inodes[self.inode].cached.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let disk = &mut *self.fs.0.lock();
        let result = disk.may_fail();
        let has_crashed = disk.has_crashed();
        disk.harm.failed_syncs += u64::from(result.is_err() && !has_crashed);
        let inode = &mut disk.inodes[self.inode];
        match result {
            Ok(()) => inode.write_back(inode.cached.len(), || true),
            Err(_) if has_crashed => {}
            // As on Linux, the pages count as clean afterwards, whether written or not.
            Err(_) => inode.write_back_torn(&mut disk.rng),
        }
        result
    }
}
