//! A backup: the data directory at one moment, staged as hard links and then sent.
//!
//! The order of its parts makes it a state that a crash could have left. Erasures come first, so
//! that none is done and yet undone in the rest. The log has all that the store lacks. Persons,
//! summaries and projects come last, so they have what every staged event has asked of them.
//!
//! What is damaged is left out, with a [`BackupLine::Warning`] that makes the backup incomplete.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tokio::sync::mpsc::Sender;
use tokio::task::block_in_place;
use tokio::time::timeout;
use walkdir::WalkDir;
use weir_core::erasure::Erasures;
use weir_core::{Purpose, Record, Rejected, Retry, Topic};
use weir_fs::{Document, Fs, OsFs};
use weir_identity::follower::{EmbeddedFollower, SPLITS_FILE};
use weir_store_parquet::summaries::EmbeddedSummaries;

use super::erasure::ErasureBook;
use super::node::Node;
use super::projects::own_file;
use super::state::{Inventory, PERSONS, SUMMARIES, count_erasures};
use crate::api::{BackupLine, Stamps};
use crate::data_dir::{REFUSALS_FILE, TOKEN_FILE};

pub const STAGE: &str = "backup-stage";
const PATIENCE: Duration = Duration::from_secs(120);
const REFUSALS_FORMAT: u32 = 1;
const CHUNK_BYTES: u64 = 1 << 20;

struct Staged {
    /// Of the files of which only a beginning belongs to it.
    sizes: BTreeMap<PathBuf, u64>,
    checksums: BTreeMap<PathBuf, u32>,
    warnings: Vec<String>,
}

pub fn clear_stage(data: &Path) -> io::Result<()> {
    match fs::remove_dir_all(data.join(STAGE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

impl Node {
    /// Sends [`BackupLine`]s, each file's with its bytes.
    pub async fn back_up(&self, known: &Stamps, out: &Sender<Bytes>) -> Result<()> {
        let _only_one = self.backing_up.try_lock().ok().context("another backup is running")?;
        let stage = self.parts.dir.join(STAGE);
        clear_stage(&self.parts.dir)?;
        let sent = async { self.send(&stage, self.stage(&stage).await?, known, out).await }.await;
        sent.and(block_in_place(|| Ok(clear_stage(&self.parts.dir)?)))?;
        say(out, &BackupLine::End).await
    }

    async fn stage(&self, stage: &Path) -> Result<Staged> {
        let (parts, dir) = (&self.parts, &self.parts.dir);
        let (Some(log), Some(store), Some(summaries), Some(persons)) =
            (&parts.disk_log, &parts.parquet, &parts.embedded_summaries, &self.identity.redb)
        else {
            bail!(
                "only the embedded log and store are backed up so. ClickHouse and PostgreSQL have tools of their own"
            );
        };
        let link = |path: &Path| {
            fs::create_dir_all(stage.join(path).parent().unwrap_or(stage))?;
            fs::hard_link(dir.join(path), stage.join(path))
                .with_context(|| path.display().to_string())
        };
        let (mut frozen, erasures) = (None, self.erasures.in_force.load_full());
        let log = block_in_place(|| {
            self.repair_erasure_files()?;
            let names = OsFs.list(&dir.join(ErasureBook::DIR))?.into_iter();
            for name in names.filter(|name| name.ends_with(".json")) {
                link(&Path::new(ErasureBook::DIR).join(name))?;
            }
            let freeze = || Ok(frozen.insert(store.freeze(&stage.join("store"))?).covered.clone());
            let replace = |topic: &Topic, record: &[u8]| without_erased(&erasures, topic, record);
            anyhow::Ok(log.freeze(&stage.join("log"), freeze, &replace)?)
        })?;
        let frozen = frozen.context("the store was not staged")?;
        let (mut checksums, mut warnings) =
            (frozen.checksums, [frozen.damage, log.damage].concat());

        let mut lost = BTreeSet::new();
        let copies = [
            (PERSONS, &persons.file, self.stage_persons(persons, &stage.join(PERSONS)).await),
            (
                SUMMARIES,
                &summaries.file,
                self.stage_summaries(summaries, &stage.join(SUMMARIES)).await,
            ),
        ];
        for (path, file, copied) in copies {
            let Err(error) = copied else { continue };
            warnings.push(file.fault().ok_or(error)?);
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
        Ok(Staged { sizes: log.sizes, checksums, warnings })
    }

    async fn stage_persons(&self, persons: &EmbeddedFollower, to: &Path) -> Result<()> {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        persons.file.check().map_err(anyhow::Error::msg)?;
        timeout(PATIENCE, self.identity.feeds.flush_all())
            .await
            .context("persons are not being saved")??;
        persons.repair_splits()?;
        Ok(persons.copy_to(to)?)
    }

    async fn stage_summaries(&self, summaries: &EmbeddedSummaries, to: &Path) -> Result<()> {
        summaries.file.check().map_err(anyhow::Error::msg)?;
        if let Some(observers) = &self.pipeline.observers {
            timeout(PATIENCE, observers.catalog.catch_up())
                .await
                .context("the catalog is not being saved")??;
        }
        let copy = EmbeddedSummaries::new(to.into());
        Ok(summaries.copy_to(&copy).await?)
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
        let mut changed = Vec::new();
        for entry in WalkDir::new(stage).sort_by_file_name() {
            let (metadata, file) = entry.and_then(|it| Ok((it.metadata()?, it.into_path())))?;
            let size = staged.sizes.get(&file).copied().unwrap_or(metadata.len());
            let stamp =
                format!("{size}-{}-{}.{}", metadata.ino(), metadata.mtime(), metadata.mtime_nsec());
            match file.strip_prefix(stage)?.to_string_lossy().into_owned() {
                _ if metadata.is_dir() => {}
                path if known.get(&path) == Some(&stamp) => {
                    say(out, &BackupLine::Unchanged(path)).await?
                }
                path => changed.push((file, path, stamp, size)),
            }
        }
        say(out, &BackupLine::TotalBytes(changed.iter().map(|it| it.3).sum())).await?;
        for (file, path, stamp, size) in changed {
            let (crc32, mut file) = (staged.checksums.get(&file).copied(), File::open(&file)?);
            say(out, &BackupLine::File { path: path.clone(), stamp, size, crc32 }).await?;
            let mut found = crc32fast::Hasher::new();
            for start in (0..size).step_by(CHUNK_BYTES as usize) {
                let mut chunk = vec![0; (size - start).min(CHUNK_BYTES) as usize];
                block_in_place(|| file.read_exact(&mut chunk)).with_context(|| path.clone())?;
                found.update(&chunk);
                pass_on(out, chunk.into()).await?;
            }
            if crc32.is_some_and(|it| it != found.finalize()) {
                block_in_place(|| self.report_damage(&path))?;
            }
        }
        Ok(())
    }

    /// Has the file's keeper read it again, which tells health.
    fn report_damage(&self, path: &str) -> Result<()> {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        if let Some(store) = self.parts.parquet.as_ref().filter(|_| dir != "reference") {
            return Ok(store.check_file(name).map(drop)?);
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

/// In place of a pending record that an erasure covers, an empty item, since offsets have no gaps.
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

/// The stage keeps files that have been deleted or erased since, so no client may hold it for ever.
async fn pass_on(out: &Sender<Bytes>, bytes: Bytes) -> Result<()> {
    Ok(timeout(PATIENCE, out.send(bytes)).await.context("the command has stopped reading")??)
}
