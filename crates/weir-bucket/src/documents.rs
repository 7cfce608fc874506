//! Finds the documents of the data directory that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weir_fs::{Document, Fs, fetch_marker_of};

use crate::binding::BINDING_FILE;
use crate::tier::INDEX_FILE;

pub const ERASURES: &str = "erasures";
/// The topics whose consumers are upstreams, which keep what they have had whatever Weir loses.
pub const OUTBOXES: &str = "forward";
pub const FIXES: &str = "fixes.json";
pub const PROJECTS: &str = "projects.json";
pub const REFERENCE: &str = "reference";
const AUDIT_LOG: &str = "audit-log";
const TOKEN: &str = "admin-token";
/// A destination names its rejections, so those are read after it.
const DIRECTORIES: [&str; 6] =
    ["", ERASURES, "identity/changelog", "destinations", "rejections", AUDIT_LOG];
/// Weir deletes documents only here. Any other that goes missing is damage, and stays in the bucket.
const DELETABLE: [&str; 4] = ["destinations", "rejections", REFERENCE, AUDIT_LOG];
/// These describe this directory alone.
const LOCAL: [&str; 5] = [BINDING_FILE, INDEX_FILE, "history.json", "inventory.json", "node.json"];
/// A file's time is coarse, so one that was changed this lately may change again at the same time.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

pub enum Change {
    Text(Arc<str>),
    /// A snapshot of reference data, which is large and never changes.
    File,
    Deleted,
}

pub struct Scanner {
    fs: Arc<dyn Fs>,
    dir: PathBuf,
    /// The time of each file and directory that had settled when it was last read.
    times: BTreeMap<PathBuf, SystemTime>,
    /// Each document's text. A snapshot of reference data has none, nor has a damaged document.
    known: BTreeMap<PathBuf, Option<Arc<str>>>,
    pub changes: BTreeMap<PathBuf, Change>,
    /// The documents that were damaged when they were first read.
    pub never_intact: BTreeSet<PathBuf>,
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Scanner {
    pub fn new(fs: Arc<dyn Fs>, dir: &Path) -> Self {
        let (times, known, changes, never_intact) = Default::default();
        Self { fs, dir: dir.into(), times, known, changes, never_intact }
    }

    pub fn scan(&mut self) -> io::Result<()> {
        for dir in DIRECTORIES {
            self.scan_dir(Path::new(dir), |name| {
                name == TOKEN || name.ends_with(".json") && !LOCAL.contains(&name)
            })?;
        }
        self.scan_projects()
    }

    /// Reads what the log's records depend on: the projects, and then the snapshots that they name.
    pub fn scan_projects(&mut self) -> io::Result<()> {
        self.read(Path::new(PROJECTS))?;
        self.scan_dir(Path::new(REFERENCE), |name| {
            !name.contains('.') || Path::new(name) == fetch_marker_of(Path::new(name))
        })
    }

    fn scan_dir(&mut self, dir: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
        self.if_changed(dir, |this| {
            let names = unless_missing(this.fs.list(&this.dir.join(dir)))?.unwrap_or_default();
            let paths = names.iter().filter(|it| is_wanted(it)).map(|it| dir.join(it));
            // A snapshot that a takeover is still downloading counts as there.
            let paths = BTreeSet::from_iter(
                paths.map(|it| if dir == REFERENCE { it.with_extension("") } else { it }),
            );
            for path in &paths {
                if dir != REFERENCE {
                    this.read(path)?;
                } else if this.known.insert(path.clone(), None).is_none() {
                    this.changes.insert(path.clone(), Change::File);
                }
            }
            let is_gone = |path: &PathBuf, _: &mut _| {
                DELETABLE.iter().any(|it| dir == *it)
                    && path.starts_with(dir)
                    && !paths.contains(path)
            };
            for (path, _) in this.known.extract_if(dir.to_owned().., is_gone) {
                this.times.remove(&path);
                this.changes.insert(path, Change::Deleted);
            }
            Ok(())
        })
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        self.if_changed(path, |this| {
            let Some(file) = unless_missing(this.fs.open(&this.dir.join(path)))? else {
                return Ok(());
            };
            // A damaged document must not replace the bucket's. Its owner reports or repairs it.
            let text = String::from_utf8(file.read_vec(0, file.size()? as usize)?).ok();
            let text = text.filter(|it| path == TOKEN || Document::is_intact(it.as_bytes()));
            let known = this.known.get(path).cloned().flatten();
            if text.is_none() && known.is_none() {
                // Listed as known, so that deleting it is noticed.
                this.known.insert(path.into(), None);
                this.never_intact.insert(path.into());
            }
            if let Some(text) = text.map(Arc::<str>::from).filter(|it| Some(it) != known.as_ref()) {
                this.known.insert(path.into(), Some(text.clone()));
                this.changes.insert(path.into(), Change::Text(text));
            }
            Ok(())
        })
    }

    fn if_changed(
        &mut self,
        path: &Path,
        read: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let time = unless_missing(self.fs.modified(&self.dir.join(path)))?.flatten();
        if time.is_some() && self.times.get(path) == time.as_ref() {
            return Ok(());
        }
        let settled = time.filter(|it| it.elapsed().is_ok_and(|age| age > SETTLED_AFTER));
        read(self)?;
        self.times.extend(settled.map(|it| (path.into(), it)));
        Ok(())
    }
}
