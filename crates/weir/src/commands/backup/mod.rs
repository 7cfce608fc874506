//! `weir backup`.

mod restore;
mod shelf;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use weir_core::{Clock, SystemClock};

use self::shelf::{List, Shelf};
use super::client::Client;
use super::{bytes_bar, conclude, counted, print, printable};
use crate::api::{BackupLine, Stamps};
use crate::cli::{Backup, BackupAction};

pub fn run(Backup { action, to, keep, server }: Backup) -> Result<()> {
    match action {
        None => {
            create(&Client::find(&server)?, &to.context("name the directory of backups")?, keep)
        }
        Some(BackupAction::List { from }) => list(&Shelf::open_to_read(&from)?),
        Some(BackupAction::Verify { from }) => verify(&Shelf::open_to_read(&from)?),
        Some(BackupAction::Restore { from, backup }) => restore::run(
            &Shelf::open_to_read(&from)?,
            backup,
            &crate::data_dir::chosen(server.data),
        ),
    }
}

fn create(client: &Client, dir: &Path, keep: Option<NonZeroUsize>) -> Result<()> {
    let shelf = Shelf::open_to_write(dir)?;
    let mut last = shelf.newest()?.map(|(_, list)| list.files).unwrap_or_default();
    last.retain(|_, entry| shelf.has(entry));
    let known =
        Stamps::from_iter(last.iter().map(|(path, entry)| (path.clone(), entry.stamp.clone())));
    let mut list = List { began_at: SystemClock.now(), files: BTreeMap::new() };
    let mut answer = BufReader::new(client.post("/api/backup", &known)?.into_reader());
    let (mut progress, mut copied) = (bytes_bar(None), 0);
    loop {
        let line = (&mut answer).lines().next().context("the server's answer was cut short")??;
        let (path, entry) = match serde_json::from_str(&line)? {
            BackupLine::File { path, stamp, size, crc32 } => {
                let (entry, found) = shelf
                    .add(progress.wrap_read(&mut answer), size, stamp)
                    .context(path.clone())?;
                if crc32.is_some_and(|it| it != found) {
                    // Nothing mends an old version of reference data, and no event is in it.
                    ensure!(
                        path.starts_with("reference/"),
                        "the server's {path} is damaged. Run `weir audit --repair`"
                    );
                    eprintln!(
                        "warning: {} is damaged or missing, and is left out",
                        printable(&path)
                    );
                    continue;
                }
                (path, Some(entry))
            }
            BackupLine::Unchanged(path) => (path.clone(), last.remove(&path)),
            BackupLine::TotalBytes(total) => {
                (progress, copied) = (bytes_bar(Some(total)), total);
                continue;
            }
            BackupLine::Warning(message) => {
                eprintln!("warning: {}", printable(&message));
                continue;
            }
            BackupLine::Error(message) => bail!(message),
            BackupLine::End => break,
        };
        list.files.insert(path, entry.context("the server has left out a file")?);
    }
    progress.finish_and_clear();
    let name = shelf.save(&list)?;
    print(format!(
        "Backup {name}: {}, of which {} had to be copied.\n",
        describe(&list),
        ByteSize(copied)
    ))?;
    match shelf.keep(keep.map_or(usize::MAX, NonZeroUsize::get))? {
        0 => Ok(()),
        deleted => print(format!("Deleted {}.\n", counted(deleted as u64, "older backup"))),
    }
}

fn describe(list: &List) -> String {
    format!(
        "{} in {}",
        ByteSize(list.files.values().map(|it| it.size).sum()),
        counted(list.files.len() as u64, "file")
    )
}

fn list(shelf: &Shelf) -> Result<()> {
    shelf.names()?.iter().try_for_each(|name| {
        let content = shelf.list(name).map_or("DAMAGED".into(), |it| describe(&it));
        print(format!("{}  {content}\n", printable(name)))
    })
}

fn verify(shelf: &Shelf) -> Result<()> {
    let (names, progress) = (shelf.names()?, bytes_bar(None));
    ensure!(!names.is_empty(), "there is no backup");
    let (mut text, mut verdicts, mut is_whole) = (String::new(), BTreeMap::new(), true);
    for name in names {
        let faults = shelf.list(&name).map(|list| {
            let faults = list.files.iter().filter_map(|(path, entry)| {
                let read = || {
                    shelf
                        .read(entry, progress.wrap_write(io::sink()))
                        .err()
                        .map(|it| format!("{it:#}"))
                };
                verdicts
                    .entry(entry.hash)
                    .or_insert_with(read)
                    .as_ref()
                    .map(|fault| format!("{path}: {fault}"))
            });
            Vec::from_iter(faults)
        });
        let faults = faults.unwrap_or_else(|error| vec![format!("{error:#}")]);
        writeln!(
            text,
            "{}: {}",
            printable(&name),
            if faults.is_empty() { "whole" } else { "DAMAGED" }
        )?;
        faults.iter().try_for_each(|fault| writeln!(text, "  {}", printable(fault)))?;
        is_whole &= faults.is_empty();
    }
    progress.finish_and_clear();
    if !is_whole {
        text.push_str("Delete the damaged files, and the next backup copies again those that the server still has.\n");
    }
    conclude(text, is_whole)
}
