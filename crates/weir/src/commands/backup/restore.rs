//! Restores a backup into a new data directory, which no server opens until it is complete.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use weir_core::erasure::{Order, Stage};
use weir_fs::{Document, FileWriter, Fs, OsFs};
use weir_jobs::data_dir::{DataDir, RESTORING};
use weir_jobs::orders::ErasureBook;

use super::shelf::{List, Shelf};
use super::{describe, indented};
use crate::commands::{bytes_bar, conclude, counted, print, printable};

pub fn run(shelf: &Shelf, name: Option<String>, data: &Path) -> Result<()> {
    let (newest_name, _) = shelf.newest()?.context("there is no backup")?;
    let is_chosen = name.is_some();
    let name = name.as_ref().unwrap_or(&newest_name);
    let names = shelf.names()?;
    ensure!(names.contains(name), "there is no backup {name:?}; `weir backup list` shows them");
    let list = shelf.list(name)?;
    let lacks = shelf.lacks(&list);
    if !is_chosen && !lacks.is_empty() {
        let is_complete = |it: &String| shelf.list(it).is_ok_and(|it| shelf.lacks(&it).is_empty());
        let other = names.into_iter().rfind(is_complete);
        let other =
            other.map_or("None is complete".into(), |it| format!("The last complete one is {it}"));
        bail!(
            "the newest backup, {name}, is incomplete:\n{}{other}. Choose one with --backup",
            indented(&lacks)
        );
    }
    let is_used =
        data.exists() && fs::read_dir(data)?.flatten().any(|it| it.file_name() != "lost+found");
    ensure!(!is_used, "{} is not empty. Name a new directory with --data", data.display());

    let dir = DataDir::claim(data)?;
    OsFs.create(&dir.path.join(RESTORING))?;
    OsFs.sync_dir(&dir.path)?;
    let progress = bytes_bar(Some(list.files.values().map(|it| it.size).sum()));
    for (path, entry) in &list.files {
        let is_inside = Path::new(path).components().all(|it| matches!(it, Component::Normal(_)));
        ensure!(is_inside, "{path:?} is no path of Weir's");
        let file = dir.path.join(path);
        let parent = file.parent().unwrap_or(&dir.path);
        OsFs.create_dir_all(parent)?;
        let mut out = FileWriter::create(&OsFs, &file)?;
        shelf
            .read(entry, progress.wrap_write(&mut out))
            .with_context(|| format!("{path} cannot be restored"))?;
        out.finish().and_then(|_| OsFs.sync_dir(parent))?;
    }
    let later = add_later_erasures(shelf, name, &list, &dir.path)?;
    OsFs.remove(&dir.path.join(RESTORING))?;
    OsFs.sync_dir(&dir.path)?;
    progress.finish_and_clear();

    let (name, data) = (printable(name), printable(&data.display().to_string()));
    print(format!("Restored {name} to {data}: {}.\n", describe(&list)))?;
    if later > 0 {
        let erasures = counted(later, "erasure");
        print(format!("The server applies {erasures} of newer backups when it starts.\n"))?;
    }
    let mut text = format!(
        "Start it with `weir serve --data {data}`. Apply any erasures that are newer with `weir person erase --list`.\n"
    );
    if !lacks.is_empty() {
        text += &format!("That backup is INCOMPLETE:\n{}", indented(&lacks));
    }
    conclude(text, lacks.is_empty())
}

/// Adds newer backups' erasures, or restoring an old backup would bring erased persons back.
fn add_later_erasures(shelf: &Shelf, name: &str, restored: &List, data: &Path) -> Result<u64> {
    let (dir, mut added) = (data.join(ErasureBook::DIR), BTreeSet::new());
    OsFs.create_dir_all(&dir)?;
    for later in shelf.names()?.iter().rev().take_while(|it| *it != name) {
        let Ok(list) = shelf.list(later) else {
            eprintln!("warning: {} is damaged, so its erasures are unknown", printable(later));
            continue;
        };
        for (path, entry) in list.files {
            let is_new = !restored.files.contains_key(&path) && !added.contains(&path);
            if is_new && Path::new(&path).starts_with(ErasureBook::DIR) {
                let mut bytes = Vec::new();
                shelf.read(&entry, &mut bytes).with_context(|| format!("{path} of {later}"))?;
                let order = Document::parse(Path::new(&path), &bytes, ErasureBook::FORMAT)?;
                ErasureBook::write(&dir, &Order { stage: Stage::Ordered, ..order })?;
                added.insert(path);
            }
        }
    }
    Ok(added.len() as u64)
}
