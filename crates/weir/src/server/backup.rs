//! A backup: the data directory at one moment, staged as hard links and then sent.
//!
//! The order of its parts makes it a state that a crash could have left. Erasures come first, so
//! that none is done and yet undone in the rest. The log has all that the store lacks. Persons,
//! summaries and projects come last, so they have what every staged event has asked of them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tokio::sync::mpsc::Sender;
use tokio::task::block_in_place;
use tokio::time::timeout;
use walkdir::WalkDir;
use weir_fs::{Fs, OsFs};
use weir_store::summaries::EmbeddedSummaries;

use super::erasure::ErasureBook;
use super::identity::{PERSONS_FILE, identity_dir};
use super::node::Node;
use super::projects::own_file;
use crate::api::{BackupLine, Stamps};
use crate::data_dir::{REFUSALS_FILE, SUMMARIES_FILE, TOKEN_FILE};

pub const STAGE: &str = "backup-stage";
const PATIENCE: Duration = Duration::from_secs(120);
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
        let sent = async { send(&stage, self.stage(&stage).await?, known, out).await }.await;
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
        let mut frozen = None;
        let sizes = block_in_place(|| {
            let erasures = OsFs.list(&dir.join(ErasureBook::DIR))?.into_iter();
            for name in erasures.filter(|name| name.ends_with(".json")) {
                link(&Path::new(ErasureBook::DIR).join(name))?;
            }
            let freeze = || Ok(frozen.insert(store.freeze(&stage.join("store"))?).covered.clone());
            anyhow::Ok(log.freeze(&stage.join("log"), freeze)?)
        })?;
        let frozen = frozen.context("the store was not staged")?;

        timeout(PATIENCE, self.identity.feeds.flush_all())
            .await
            .context("persons are not being saved")??;
        fs::create_dir(identity_dir(stage, false))?;
        persons.copy_to(&identity_dir(stage, false).join(PERSONS_FILE))?;
        if let Some(observers) = &self.pipeline.observers {
            timeout(PATIENCE, observers.catalog.catch_up())
                .await
                .context("the catalog is not being saved")??;
        }
        summaries
            .copy_to(&EmbeddedSummaries::new(stage.join("store").join(SUMMARIES_FILE)))
            .await?;

        let projects = self.projects.current();
        own_file(stage).save(&projects)?;
        let snapshots = projects.all().iter().flat_map(|it| it.references.snapshots());
        let (mut checksums, mut warnings) = (frozen.checksums, Vec::new());
        if let rows @ 1.. = frozen.damaged_rows {
            warnings.push(format!("rows in damaged parts are left out: {rows}. See `weir status`"));
        }
        for (path, crc32) in
            BTreeMap::from_iter(snapshots.map(|it| (Path::new("reference").join(&it.id), it.crc32)))
        {
            if !dir.join(&path).try_exists()? {
                warnings.push(format!("{} is damaged or missing, and is left out", path.display()));
                continue;
            }
            link(&path)?;
            checksums.insert(stage.join(path), crc32);
        }
        for name in [TOKEN_FILE, REFUSALS_FILE].into_iter().filter(|it| dir.join(it).exists()) {
            link(Path::new(name))?;
        }
        Ok(Staged { sizes, checksums, warnings })
    }
}

async fn send(stage: &Path, staged: Staged, known: &Stamps, out: &Sender<Bytes>) -> Result<()> {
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
        say(out, &BackupLine::File { path, stamp, size, crc32 }).await?;
        for start in (0..size).step_by(CHUNK_BYTES as usize) {
            let mut chunk = vec![0; (size - start).min(CHUNK_BYTES) as usize];
            block_in_place(|| file.read_exact(&mut chunk))?;
            pass_on(out, chunk.into()).await?;
        }
    }
    Ok(())
}

pub async fn say(out: &Sender<Bytes>, line: &BackupLine) -> Result<()> {
    pass_on(out, (serde_json::to_string(line)? + "\n").into()).await
}

/// The stage keeps files that have been deleted or erased since, so no client may hold it for ever.
async fn pass_on(out: &Sender<Bytes>, bytes: Bytes) -> Result<()> {
    Ok(timeout(PATIENCE, out.send(bytes)).await.context("the command has stopped reading")??)
}
