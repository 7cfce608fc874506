//! A directory of backups. Each file is stored once, named by its hash, and each backup is a list
//! of the files it contains.
//!
//! A list is saved only after its files, and a file is deleted only when no list names it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_core::Timestamp;
use weir_fs::{Document, Fs, OsFs};
use xxhash_rust::xxh3::Xxh3;

use crate::commands::printable;

const FORMAT: u32 = 1;

pub struct Shelf {
    lists: PathBuf,
    files: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
pub struct List {
    pub began_at: Timestamp,
    /// The backup's files, by their paths in a data directory.
    pub files: BTreeMap<String, Entry>,
    /// A sentence for each thing that was damaged on the server. `None` in Weir's first release.
    #[serde(default)]
    pub lacks: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "hex")]
    pub hash: [u8; 16],
    pub size: u64,
    pub stamp: String,
}

impl Shelf {
    pub fn open_to_write(dir: &Path) -> Result<Self> {
        let is_foreign =
            dir.exists() && !dir.join("backups").is_dir() && dir.join("files").exists();
        let is_free = !is_foreign && !dir.join("server.lock").exists();
        ensure!(is_free, "{} is in use for something else", dir.display());
        for name in ["backups", "files"] {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(dir.join(name));
            created.with_context(|| dir.display().to_string())?;
        }
        OsFs.sync_dir(dir)?;
        Self::open(dir, File::try_lock)
    }

    pub fn open_to_read(dir: &Path) -> Result<Self> {
        Self::open(dir, File::try_lock_shared)
    }

    fn open(dir: &Path, take: fn(&File) -> Result<(), fs::TryLockError>) -> Result<Self> {
        let lock = File::open(dir.join("backups"))
            .with_context(|| format!("{} has no backups", dir.display()))?;
        take(&lock).with_context(|| format!("another command is using {}", dir.display()))?;
        Ok(Self { lists: dir.join("backups"), files: dir.join("files"), _lock: lock })
    }

    /// The backups' names, oldest first.
    pub fn names(&self) -> Result<Vec<String>> {
        let files = OsFs.list(&self.lists)?;
        Ok(files.iter().filter_map(|it| it.strip_suffix(".json")).map(String::from).collect())
    }

    pub fn list(&self, name: &str) -> Result<List> {
        let path = self.lists.join(format!("{name}.json"));
        Ok(Document::parse(&path, &fs::read(&path)?, FORMAT)?)
    }

    /// The newest backup whose list can be read.
    pub fn newest(&self) -> Result<Option<(String, List)>> {
        Ok(self.names()?.into_iter().rev().find_map(|name| match self.list(&name) {
            Ok(list) => Some((name, list)),
            Err(error) => {
                eprintln!("warning: a backup is passed over: {}", printable(&format!("{error:#}")));
                None
            }
        }))
    }

    /// Returns the new backup's name.
    pub fn save(&self, list: &List) -> Result<String> {
        let name = list.began_at.to_utc().format("%Y-%m-%dT%H-%M-%S-%3fZ").to_string();
        OsFs.sync_dir(&self.files)?;
        Document::new(Arc::new(OsFs), &self.lists, &format!("{name}.json"), FORMAT).save(list)?;
        Ok(name)
    }

    /// Returns the reasons why a backup is incomplete. Backups from Weir's first release do not
    /// record them, so they are derived from the store's manifest.
    pub fn lacks(&self, list: &List) -> Vec<String> {
        let of_manifest = || {
            let (path, mut bytes) = ("store/manifest.json", Vec::new());
            self.read(list.files.get(path)?, &mut bytes).ok()?;
            let manifest: Value = Document::parse(Path::new(path), &bytes, 1).ok()?;
            let parts = manifest["damaged"].as_array()?.len();
            (parts > 0).then(|| vec![format!("damaged parts of the store were left out: {parts}")])
        };
        list.lacks.clone().or_else(of_manifest).unwrap_or_default()
    }

    /// Stores a file, replacing any damaged copy of the same hash. Also returns its CRC-32.
    pub fn add(&self, bytes: impl Read, size: u64, stamp: String) -> Result<(Entry, u32)> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.files)?;
        let (hash, crc32, copied) = copy(bytes.take(size), &mut draft)?;
        ensure!(copied == size, "the server's answer was cut short");
        draft.as_file().sync_all()?;
        let entry = Entry { hash, size, stamp };
        draft.persist(self.path_of(&entry))?;
        Ok((entry, crc32))
    }

    /// Copies a backed-up file to `out`, and then fails if its checksum does not match.
    pub fn read(&self, entry: &Entry, out: impl Write) -> Result<()> {
        let path = self.path_of(entry);
        let (hash, ..) = File::open(&path)
            .and_then(|file| copy(file, out))
            .with_context(|| path.display().to_string())?;
        ensure!(hash == entry.hash, "{} does not match its checksum", path.display());
        Ok(())
    }

    /// Keeps the `newest` complete backups, and deletes older ones and unreferenced files.
    /// Returns how many backups were deleted.
    pub fn keep(&self, newest: usize) -> Result<usize> {
        let (mut kept, mut old, mut needed) = (0, Vec::new(), BTreeSet::new());
        for name in self.names()?.into_iter().rev() {
            if kept == newest {
                old.push(name);
                continue;
            }
            match self.list(&name) {
                Ok(list) => {
                    needed.extend(list.files.values().map(|it| hex::encode(it.hash)));
                    kept += usize::from(self.lacks(&list).is_empty());
                }
                // Delete nothing: only this list says which files it needs, and it may be repaired.
                Err(error) => {
                    let error = printable(&format!("{error:#}")).to_string();
                    eprintln!(
                        "warning: no backup is deleted until this list is fixed or deleted: {error}"
                    );
                    return Ok(0);
                }
            }
        }
        old.iter().try_for_each(|name| OsFs.remove(&self.lists.join(format!("{name}.json"))))?;
        OsFs.sync_dir(&self.lists)?;
        let mut unneeded =
            OsFs.list(&self.files)?.into_iter().filter(|name| !needed.contains(name));
        unneeded.try_for_each(|name| OsFs.remove(&self.files.join(name)))?;
        Ok(old.len())
    }

    pub fn path_of(&self, entry: &Entry) -> PathBuf {
        self.files.join(hex::encode(entry.hash))
    }
}

/// Copies `from` to `to`, and returns the bytes' XXH3 hash, CRC-32 and length.
fn copy(from: impl Read, mut to: impl Write) -> io::Result<([u8; 16], u32, u64)> {
    let (mut from, mut hash) = (BufReader::with_capacity(1 << 20, from), Xxh3::new());
    let (mut crc32, mut size) = (crc32fast::Hasher::new(), 0);
    while let piece @ [_, ..] = from.fill_buf()? {
        let len = piece.len();
        hash.update(piece);
        crc32.update(piece);
        to.write_all(piece)?;
        size += len as u64;
        from.consume(len);
    }
    Ok((hash.digest128().to_be_bytes(), crc32.finalize(), size))
}
