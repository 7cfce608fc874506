//! A backup: the data directory at one moment, staged as hard links and then sent.
//!
//! The staging order yields a state that a crash could have left. Erasure orders come first, so
//! that none is marked done while its data is still in the backup. The log holds every event that
//! the store lacks. Persons, summaries and projects come last, so they reflect every staged event.
//!
//! What is damaged is left out, with a [`BackupLine::Warning`] that makes the backup incomplete.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc::Sender;
use tokio::task::block_in_place;
use tokio::time::timeout;
use walkdir::WalkDir;
use weir_api_types::{BackupLine, Stamps};
use weir_core::erasure::Erasures;
use weir_core::{Purpose, Record, Rejected, Retry, Topic};
use weir_destinations::{DESTINATIONS, REJECTIONS};
use weir_fs::{Document, File, Fs, OsFs};
use weir_identity::follower::SPLITS_FILE;
use weir_pipeline::Pipeline;
use weir_store::summaries::Summaries;

use crate::data_dir::{BACKUP_STAGE, REFUSALS_FILE, TOKEN_FILE, remove_dir};
use crate::identity::Identity;
use crate::orders::ErasureBook;
use crate::projects::{ProjectBook, own_file};
use crate::state::{Inventory, PERSONS, SUMMARIES, count_erasures};
use crate::{audit_log, charts, fixes, quality};

const PATIENCE: Duration = Duration::from_secs(120);
const REFUSALS_FORMAT: u32 = 1;
const CHUNK_BYTES: u64 = 1 << 20;

/// Gives the bytes to back up in place of a record of the log, if they differ.
pub type Replace<'a> = dyn Fn(&Topic, &[u8]) -> Option<Vec<u8>> + 'a;

/// The back ends that keep their state in the data directory.
#[async_trait]
pub trait BackupSource: Send + Sync {
    /// Links the files of the log and of the store into `stage`, as of one moment. Blocks.
    fn stage_events(&self, stage: &Path, replace: &Replace) -> Result<Staged>;
    fn copy_persons(&self, to: &Path) -> Result<()>;
    async fn copy_summaries(&self, to: &Path) -> Result<()>;
    /// Makes the store re-read one of its data files, so that health shows any damage. Blocks.
    fn check_part(&self, name: &str) -> Result<()>;
}

pub struct Staged {
    /// The length to back up, for files of which only a prefix belongs to the backup.
    pub sizes: BTreeMap<PathBuf, u64>,
    pub checksums: BTreeMap<PathBuf, u32>,
    pub warnings: Vec<String>,
    /// The files that only the bucket has, by the paths that they would have in the stage.
    pub remote: BTreeMap<PathBuf, Arc<dyn File>>,
    /// Keeps them there.
    pub pin: Box<dyn Send + Sync>,
}

pub struct Backups {
    pub dir: PathBuf,
    /// The back ends to copy. `None` if the log or the store is outside the data directory.
    pub source: Option<Box<dyn BackupSource>>,
    pub erasures: Arc<ErasureBook>,
    pub projects: Arc<ProjectBook>,
    pub identity: Arc<Identity>,
    pub summaries: Arc<dyn Summaries>,
    pub pipeline: Arc<Pipeline>,
    /// Held by a fix while it changes the store.
    pub fixing: Arc<tokio::sync::Mutex<()>>,
    pub running: tokio::sync::Mutex<()>,
}

impl Backups {
    /// Streams a backup to `out` as [`BackupLine`]s. A file's line is followed by its bytes.
    pub async fn back_up(&self, known: &Stamps, out: &Sender<Bytes>) -> Result<()> {
        let _only_one = self.running.try_lock().ok().context("another backup is running")?;
        let stage = self.dir.join(BACKUP_STAGE);
        remove_dir(&stage)?;
        let sent = async { self.send(&stage, self.stage(&stage).await?, known, out).await }.await;
        sent.and(block_in_place(|| Ok(remove_dir(&stage)?)))?;
        say(out, &BackupLine::End).await
    }

    async fn stage(&self, stage: &Path) -> Result<Staged> {
        let (dir, source) = (&self.dir, self.source.as_deref());
        let source = source.context("only the embedded log and store are backed up so. ClickHouse and PostgreSQL have tools of their own")?;
        let link = |path: &Path| {
            fs::create_dir_all(stage.join(path).parent().unwrap_or(stage))?;
            fs::hard_link(dir.join(path), stage.join(path))
                .with_context(|| path.display().to_string())
        };
        let (erasures, fixing) = (self.erasures.in_force.load_full(), self.fixing.lock().await);
        let Staged { sizes, mut checksums, mut warnings, remote, pin } = block_in_place(|| {
            self.erasures.repair_files()?;
            let names = OsFs.list(&dir.join(ErasureBook::DIR))?.into_iter();
            for name in names.filter(|name| name.ends_with(".json")) {
                link(&Path::new(ErasureBook::DIR).join(name))?;
            }
            // Before the store, so that no destination's cursor is ahead of the backup's events.
            for collection in [DESTINATIONS, REJECTIONS, audit_log::COLLECTION]
                .map(Path::new)
                .into_iter()
                .filter(|it| dir.join(it).exists())
            {
                let names = OsFs.list(&dir.join(collection))?.into_iter();
                for path in names.filter(|it| it.ends_with(".json")).map(|it| collection.join(it)) {
                    link(&path).or_else(|error| {
                        if dir.join(&path).exists() { Err(error) } else { Ok(()) }
                    })?;
                }
            }
            for name in [fixes::DOCUMENT, quality::DOCUMENT, charts::DOCUMENT]
                .map(|it| format!("{it}.json"))
            {
                dir.join(&name).exists().then(|| link(Path::new(&name))).transpose()?;
            }
            source.stage_events(stage, &|topic, record| without_erased(&erasures, topic, record))
        })?;
        drop(fixing);

        let mut lost = BTreeSet::new();
        let persons = self.stage_persons(source, &stage.join(PERSONS)).await;
        let summaries = self.stage_summaries(source, &stage.join(SUMMARIES)).await;
        let copies = [
            (PERSONS, self.identity.follower.file(), persons),
            (SUMMARIES, self.summaries.file(), summaries),
        ];
        for (path, file, copied) in copies {
            let Err(error) = copied else { continue };
            warnings.push(file.and_then(|it| it.fault()).ok_or(error)?);
            OsFs.remove(&stage.join(path))?;
            lost.insert(path.into());
        }

        let projects = self.projects.current();
        own_file(stage).save(&projects)?;
        let snapshots = projects.all().iter().flat_map(|it| it.references.snapshots());
        for (path, crc32) in
            BTreeMap::from_iter(snapshots.map(|it| (Path::new("reference").join(&it.id), it.crc32)))
        {
            if !dir.join(&path).try_exists()? {
                warnings.push(format!("{} is damaged or missing", path.display()));
                continue;
            }
            link(&path)?;
            checksums.insert(stage.join(path), crc32);
        }
        for name in [TOKEN_FILE, REFUSALS_FILE, SPLITS_FILE] {
            if dir.join(name).exists() {
                link(Path::new(name))?;
            }
        }
        let refusals = Document::new(Arc::new(OsFs), stage, REFUSALS_FILE, REFUSALS_FORMAT);
        if stage.join(REFUSALS_FILE).exists() && !refusals.is_whole()? {
            warnings.push(format!("{REFUSALS_FILE} is damaged"));
            OsFs.remove(&stage.join(REFUSALS_FILE))?;
        }
        let mut inventory =
            Inventory { erasures: count_erasures(stage)?, lost, ..Default::default() };
        inventory.survey(stage)?;
        Inventory::file(stage).save(&inventory)?;
        Ok(Staged { sizes, checksums, warnings, remote, pin })
    }

    async fn stage_persons(&self, source: &dyn BackupSource, to: &Path) -> Result<()> {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        self.identity.check_file()?;
        timeout(PATIENCE, self.identity.feeds.flush_all())
            .await
            .context("persons are not being saved")??;
        self.identity.follower.repair_splits()?;
        source.copy_persons(to)
    }

    async fn stage_summaries(&self, source: &dyn BackupSource, to: &Path) -> Result<()> {
        self.summaries.file().map_or(Ok(()), |it| it.check()).map_err(anyhow::Error::msg)?;
        if let Some(observers) = &self.pipeline.observers {
            timeout(PATIENCE, observers.catalog.catch_up())
                .await
                .context("the catalog is not being saved")??;
        }
        source.copy_summaries(to).await
    }

    async fn send(
        &self,
        stage: &Path,
        staged: Staged,
        known: &Stamps,
        out: &Sender<Bytes>,
    ) -> Result<()> {
        for warning in staged.warnings {
            say(out, &BackupLine::Warning(warning)).await?;
        }
        let (mut files, mut changed) = (Vec::new(), Vec::new());
        for entry in WalkDir::new(stage).sort_by_file_name() {
            let (metadata, file) = entry.and_then(|it| Ok((it.metadata()?, it.into_path())))?;
            let size = staged.sizes.get(&file).copied().unwrap_or(metadata.len());
            let stamp =
                format!("{size}-{}-{}.{}", metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
            files.extend(metadata.is_file().then_some((file, size, stamp)));
        }
        for (file, remote) in &staged.remote {
            // A key file follows from its part, so the part's checksum stands for both.
            let (size, part) =
                (remote.size()?, staged.checksums.get(&file.with_extension("parquet")));
            files.push((file.clone(), size, format!("{size}-{}", part.unwrap_or(&0))));
        }
        for (file, size, stamp) in files {
            match file.strip_prefix(stage)?.to_string_lossy().into_owned() {
                path if known.get(&path) == Some(&stamp) => {
                    say(out, &BackupLine::Unchanged(path)).await?
                }
                path => changed.push((file, path, stamp, size)),
            }
        }
        say(out, &BackupLine::TotalBytes(changed.iter().map(|it| it.3).sum())).await?;
        for (file, path, stamp, size) in changed {
            let crc32 = staged.checksums.get(&file).copied();
            let file = staged.remote.get(&file).cloned().map_or_else(|| OsFs.open(&file), Ok)?;
            say(out, &BackupLine::File { path: path.clone(), stamp, size, crc32 }).await?;
            let mut found = crc32fast::Hasher::new();
            for start in (0..size).step_by(CHUNK_BYTES as usize) {
                let len = (size - start).min(CHUNK_BYTES) as usize;
                let chunk =
                    block_in_place(|| file.read_vec(start, len)).with_context(|| path.clone())?;
                found.update(&chunk);
                pass_on(out, chunk.into()).await?;
            }
            if crc32.is_some_and(|it| it != found.finalize()) {
                block_in_place(|| self.report_damage(&path))?;
            }
        }
        Ok(())
    }

    /// Makes the store or the snapshot library re-read a file, so that health shows its damage.
    fn report_damage(&self, path: &str) -> Result<()> {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        if let Some(source) = self.source.as_ref().filter(|_| dir != "reference") {
            return source.check_part(name);
        }
        let projects = self.projects.current();
        let mut snapshots = projects.all().iter().flat_map(|it| it.references.snapshots());
        if let Some(snapshot) = snapshots.find(|it| it.id == name)
            && let Err(error) = self.pipeline.library.verify(snapshot)
        {
            tracing::error!(path, %error, "a snapshot is damaged");
        }
        Ok(())
    }
}

/// If an erasure covers a log record, returns a placeholder to back up in its place. The record
/// cannot be left out, since offsets must have no gaps.
fn without_erased(erasures: &Erasures, topic: &Topic, value: &[u8]) -> Option<Vec<u8>> {
    let is_historical = topic.purpose() == Purpose::Historical;
    let record = Record::decode_any(value).ok().filter(|it| erasures.covers(it, is_historical))?;
    let (mut item, mut retry) = (Vec::new(), Vec::new());
    Record::Rejected(Rejected {
        received_at: record.received_at(),
        project: record.project(),
        key_name: "",
        source: "log",
        reason: "erased",
        detail: "it was pending at a backup, and an erasure covers it",
        original: b"",
        request: "",
    })
    .encode(&mut item);
    let Some(Retry { failed_at, .. }) = Retry::decode(value) else { return Some(item) };
    Retry { failed_at, record: &item }.encode(&mut retry);
    Some(retry)
}

pub async fn say(out: &Sender<Bytes>, line: &BackupLine) -> Result<()> {
    pass_on(out, (serde_json::to_string(line)? + "\n").into()).await
}

/// Sends bytes to the client with a timeout. A stalled client would otherwise keep the staged hard
/// links alive, and with them data that has since been deleted or erased.
async fn pass_on(out: &Sender<Bytes>, bytes: Bytes) -> Result<()> {
    Ok(timeout(PATIENCE, out.send(bytes)).await.context("the command has stopped reading")??)
}
