use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, BufWriter, Seek, Write};

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;
use weir_api_types::{MAX_REPLAY_BYTES, ReplayPiece};
use weir_capture::ReplayItem;
use weir_core::Timestamp;
use weir_core::words::grouped;

use super::{condition, corrections};
use crate::cli::Replay;
use crate::commands::client::Client;
use crate::commands::rows::Rows;
use crate::commands::{counted, print, printable, sql_name};

/// The size of a replay request. It is large, as each one rewrites embedded quarantine files.
const PIECE_BYTES: usize = MAX_REPLAY_BYTES / 8;
/// An upper estimate of the bytes that an item adds to a request, besides its original text.
const ITEM_BYTES: usize = 300;
/// The most ids to put in the SQL query, whose length is limited. With more, the client filters.
const MAX_IDS_IN_QUERY: usize = 1_000;
const MAX_SHOWN: u64 = 10;

/// The chosen rows in a temporary file, so that the query need not wait for the replay.
struct Spool<'a> {
    file: BufWriter<std::fs::File>,
    ids: &'a BTreeSet<String>,
}

struct Run<'a> {
    client: &'a Client,
    is_dry_run: bool,
    by_project: BTreeMap<String, Vec<ReplayItem>>,
    held_bytes: usize,
    replayed: u64,
    kept: u64,
}

pub fn run(client: &Client, project: Option<String>, replay: Replay) -> Result<()> {
    let Replay { ids, filter, file, dry_run, all } = replay;
    let corrected =
        file.map(|path| corrections::read(&path).with_context(|| path.display().to_string()));
    let corrected = corrected.transpose()?.unwrap_or_default();
    let ids =
        BTreeSet::from_iter(ids.iter().chain(corrected.keys()).map(|id| id.trim().to_owned()));
    let mut only = condition(&filter);
    ensure!(
        all || !ids.is_empty() || only != "true",
        "choose items by id, by a filter or with --file, or pass --all"
    );
    if (1..=MAX_IDS_IN_QUERY).contains(&ids.len()) {
        let literals = Vec::from_iter(ids.iter().map(|id| sql_name(id)));
        only += &format!(" AND id IN ({})", literals.join(","));
    }
    let sql = format!(
        "SELECT id, project, key_name, source, received_at, original_bytes FROM quarantine WHERE {only}"
    );
    let mut spool = Spool { file: BufWriter::new(tempfile::tempfile()?), ids: &ids };
    client.query(sql, project.clone(), &mut spool)?;
    let mut file = spool.file.into_inner()?;
    file.rewind()?;

    let mut run = Run {
        client,
        is_dry_run: dry_run,
        by_project: BTreeMap::new(),
        held_bytes: 0,
        replayed: 0,
        kept: 0,
    };
    let mut missing = ids.clone();
    for row in serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter() {
        let (project, item) = item_of(row?, &corrected)?;
        missing.remove(&item.id);
        run.add(project, item)
            .with_context(|| format!("stopped after {}", counted(run.replayed, "item")))?;
    }
    run.send()?;
    if let Some(id) = missing.first() {
        let count = counted(missing.len() as u64, "id");
        eprintln!(
            "Not in quarantine, replayed before or left out by the filter: {count}, such as {id:?}"
        );
    }
    let (verb, stay) = if dry_run { ("Would replay", "would stay") } else { ("Replayed", "stay") };
    let (replayed, kept) = (counted(run.replayed, "item"), grouped(run.kept));
    print(format!("{verb} {replayed}; {kept} {stay} in quarantine.\n"))
}

type Row = (String, String, String, String, Timestamp, String);

fn item_of(row: Row, corrected: &BTreeMap<String, Vec<u8>>) -> Result<(String, ReplayItem)> {
    let (id, project, key_name, source, received_at, original) = row;
    let original = corrected.get(&id).cloned().map_or_else(|| hex::decode(original), Ok)?;
    let is_corrected = corrected.contains_key(&id);
    Ok((project, ReplayItem { id, received_at, key_name, source, original, is_corrected }))
}

impl Run<'_> {
    fn add(&mut self, project: String, item: ReplayItem) -> Result<()> {
        if project.is_empty() {
            self.keep(&item.id, "it belongs to no project. Import it instead");
        } else if 2 * item.original.len() > MAX_REPLAY_BYTES / 2 {
            self.keep(&item.id, "it is too large to replay. Correct it, and use --file");
        } else {
            self.held_bytes += item.original.len() + ITEM_BYTES;
            self.by_project.entry(project).or_default().push(item);
        }
        if self.held_bytes >= PIECE_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        self.held_bytes = 0;
        for (project, items) in std::mem::take(&mut self.by_project) {
            let piece = ReplayPiece { project, items, is_dry_run: self.is_dry_run };
            let faults: Vec<Option<String>> = self.client.ask("/api/quarantine/replay", &piece)?;
            for (item, fault) in piece.items.iter().zip(faults) {
                match fault {
                    Some(fault) => self.keep(&item.id, &fault),
                    None => self.replayed += 1,
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, id: &str, why: &str) {
        self.kept += 1;
        if self.kept <= MAX_SHOWN {
            eprintln!("{}", printable(&format!("{id}: {why}")));
        }
    }
}

impl Rows for Spool<'_> {
    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        if self.ids.is_empty()
            || self.ids.contains(&serde_json::from_str::<String>(values[0].get())?)
        {
            serde_json::to_writer(&mut self.file, values)?;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        Ok(self.file.flush()?)
    }
}
