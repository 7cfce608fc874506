//! From a backup to a new data directory, which no server opens until it is whole.

use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use weir_core::erasure::{Order, Stage};
use weir_fs::{Document, FileWriter, Fs, OsFs};

use super::describe;
use super::shelf::{List, Shelf};
use crate::commands::{bytes_bar, counted, print, printable};
use crate::data_dir::{DataDir, RESTORING};
use crate::server::ErasureBook;

pub fn run(shelf: &Shelf, name: Option<String>, data: &Path) -> Result<()> {
    let (newest_name, newest) = shelf.newest()?.context("there is no backup")?;
    let name = name.as_ref().unwrap_or(&newest_name);
    ensure!(
        shelf.names()?.contains(name),
        "there is no backup {name:?}; `weir backup list` shows them"
    );
    let list = shelf.list(name)?;
    let is_used =
        data.exists() && fs::read_dir(data)?.flatten().any(|it| it.file_name() != "lost+found");
    ensure!(!is_used, "{} is not empty. Name a new directory with --data", data.display());

    let dir = DataDir::claim(data)?;
    OsFs.create(&dir.path.join(RESTORING))?;
    OsFs.sync_dir(&dir.path)?;
    let progress = bytes_bar(Some(list.files.values().map(|it| it.size).sum()));
    for (path, entry) in &list.files {
        ensure!(
            Path::new(path).components().all(|it| matches!(it, Component::Normal(_))),
            "{path:?} is no path of Weir's"
        );
        let file = dir.path.join(path);
        let parent = file.parent().unwrap_or(&dir.path);
        OsFs.create_dir_all(parent)?;
        let mut out = FileWriter::create(&OsFs, &file)?;
        shelf
            .read(entry, progress.wrap_write(&mut out))
            .with_context(|| format!("{path} cannot be restored"))?;
        out.finish().and_then(|_| OsFs.sync_dir(parent))?;
    }
    let later = add_later_erasures(shelf, &list, &newest, &dir.path)?;
    OsFs.remove(&dir.path.join(RESTORING))?;
    OsFs.sync_dir(&dir.path)?;
    progress.finish_and_clear();

    let (name, data) = (printable(name), printable(&data.display().to_string()));
    print(format!("Restored {name} to {data}: {}.\n", describe(&list)))?;
    if later > 0 {
        print(format!(
            "The server applies {} of the newest backup when it starts.\n",
            counted(later, "erasure")
        ))?;
    }
    print(format!(
        "Start it with `weir serve --data {data}`. Apply any erasures that are newer with `weir person erase --list`.\n"
    ))
}

/// Or going back to an old backup would bring back who has been erased since.
fn add_later_erasures(shelf: &Shelf, restored: &List, newest: &List, data: &Path) -> Result<u64> {
    let (dir, mut count) = (data.join(ErasureBook::DIR), 0);
    OsFs.create_dir_all(&dir)?;
    for (path, entry) in &newest.files {
        if Path::new(path).starts_with(ErasureBook::DIR) && !restored.files.contains_key(path) {
            let mut bytes = Vec::new();
            shelf.read(entry, &mut bytes)?;
            let order = Document::parse(Path::new(path), &bytes, ErasureBook::FORMAT)?;
            ErasureBook::write(&dir, &Order { stage: Stage::Ordered, ..order })?;
            count += 1;
        }
    }
    Ok(count)
}
