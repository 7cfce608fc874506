mod ids;
mod persons;
mod sender;
mod summary;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_api_types::{Bookmark, BookmarkRequest, ImportState};
use weir_core::uuid_from_parts;
use weir_import::import::{ImportSource, Layout, Rows, is_segments_tracks};
use weir_import::{Content, Opening, expand};

use self::ids::{Ids, new_run};
use self::persons::Persons;
use self::sender::{Quarantined, Sender};
use self::summary::PersonCounts;
use super::client::Client;
use super::{bytes_bar, counted};
use crate::cli::Import;

struct Run<'a> {
    flags: &'a Import,
    sender: Sender<'a>,
    ids: Ids,
    /// How many rows are left to skip because an earlier run has sent them.
    to_skip: u64,
    persons: Option<Persons>,
    person_counts: PersonCounts,
    told: BTreeSet<String>,
}

pub fn run(flags: Import) -> Result<()> {
    let event = flags.reading.columns.event.as_ref();
    ensure!(event.is_none_or(|name| !name.trim().is_empty()), "--event is blank");
    let (mut files, client) = (expand(&flags.files)?, Client::find(&flags.target.server)?);
    // Import Segment's `tracks` table last: it repeats other tables' events without properties.
    files.sort_by_key(|path| is_segments_tracks(&path.to_string_lossy()));
    let (fingerprint, total_bytes) = fingerprint(&flags, &files)?.unzip();
    let fingerprint = fingerprint.filter(|_| !flags.dry_run).unwrap_or_default();
    let state = |forgets| {
        let request = BookmarkRequest { fingerprint: fingerprint.clone(), forgets };
        client.ask::<ImportState>("/api/import/state", &request)
    };
    let (before, ImportState { bookmark, room_bytes, .. }) =
        (client.status()?.status.accounting, state(false)?);
    let sent = bookmark.filter(|_| !flags.restart).unwrap_or_else(|| Bookmark {
        fingerprint: fingerprint.clone(),
        run: new_run(),
        rows: 0,
        rejected: 0,
    });
    if sent.rows > 0 {
        let rows = counted(sent.rows, "row");
        eprintln!("Going on behind the {rows} that an earlier run has sent. --restart sends all.");
    }
    let (project, progress, to_skip) =
        (flags.target.project.clone(), bytes_bar(total_bytes), sent.rows);
    let quarantined = if before.quarantined > 0 && !flags.dry_run {
        Quarantined::read(&client, project.clone())
    } else {
        Quarantined::default()
    };
    let (report, body, rows_in_body, is_dry_run) =
        (Default::default(), Vec::new(), 0, flags.dry_run);
    let opening = Opening { encoding: flags.reading.spelling.encoding, progress: progress.clone() };
    let sender = Sender {
        client: &client,
        project,
        progress,
        is_dry_run,
        sent,
        report,
        quarantined,
        body,
        rows_in_body,
    };
    let (persons, person_counts, told) = Default::default();
    let ids = Ids::new(before.stored > 0 && !flags.dry_run);
    let mut run = Run { flags: &flags, sender, ids, to_skip, persons, person_counts, told };

    for path in &files {
        let result = opening.open(path, &mut |name, content| run.take_file(name, content));
        match run.sender.sent.rows {
            rows @ 1.. if !flags.dry_run => result.with_context(|| {
                let rows = counted(rows, "row");
                format!("stopped after {rows}, and importing again stores none of those twice")
            })?,
            _ => result?,
        }
    }
    let Run { sender, persons, mut person_counts, .. } = run;
    sender.progress.finish_and_clear();
    if flags.dry_run {
        return summary::of_dry_run(&sender, &person_counts, room_bytes);
    }
    let after = sender.wait_until_stored()?;
    persons.map_or(Ok(()), |persons| person_counts.restore(persons, &sender))?;
    let is_counted = state(true)?.is_counted;
    summary::of_run(&sender, &person_counts, before, &after, is_counted)
}

/// Returns a hash of the import's project, flags and files, which identifies it for resuming, and
/// the files' total size. `None` if any input is a pipe.
fn fingerprint(flags: &Import, files: &[PathBuf]) -> Result<Option<(String, u64)>> {
    let (mut facts, mut total_bytes) =
        (format!("{:?}", (&flags.target.project, &flags.reading)), 0);
    for path in files {
        let metadata = (path.as_os_str() != "-").then(|| fs::metadata(path)).transpose();
        let Some(metadata) =
            metadata.with_context(|| path.display().to_string())?.filter(|it| it.is_file())
        else {
            return Ok(None);
        };
        facts += &format!("{:?}", (fs::canonicalize(path)?, metadata.len(), metadata.modified()?));
        total_bytes += metadata.len();
    }
    Ok(Some((uuid_from_parts(&[facts.as_bytes()]).to_string(), total_bytes)))
}

impl Run<'_> {
    fn take_file(&mut self, name: &str, content: Content) -> Result<()> {
        let Some((mut rows, layout)) = Rows::open(name, content, &self.flags.reading)? else {
            self.sender.tell(&format!("{name}: the file has no rows"));
            return Ok(());
        };
        self.tell_of(name, &layout);
        self.ids.begin_file();
        while let Some(row) = rows.read()? {
            if let Some(warning) = &row.warning {
                self.sender.tell(&format!("warning: {name}: line {}: {warning}", row.line));
            }
            if layout.has_persons() {
                let persons = match &mut self.persons {
                    Some(persons) => persons,
                    none => none.insert(Persons::new()?),
                };
                let added = row
                    .flaw
                    .map_or_else(|| persons.add(&row.text, layout.source), |it| Ok(Err(it)))?;
                let rejection = added.err().map(|flaw| format!("{name}:{}: {flaw}", row.line));
                self.person_counts.note_row(rejection, &self.sender);
                continue;
            }
            let uuid = self.ids.of(&row, &layout, &self.sender)?;
            if self.to_skip > 0 {
                self.to_skip -= 1;
                self.sender.quarantined.take(&row.text);
            } else if self.sender.push(uuid, &row) {
                self.sender.send(name, &layout.columns)?;
            }
        }
        self.sender.send(name, &layout.columns)
    }

    /// Prints notices about how a file's columns are read, each once however many files there are.
    fn tell_of(&mut self, name: &str, layout: &Layout) {
        let source = clap::ValueEnum::to_possible_value(&layout.source)
            .filter(|_| layout.source != ImportSource::Rows);
        let source = source
            .filter(|_| self.flags.reading.from.is_none())
            .map(|it| format!("The columns are those of --from {}.", it.get_name()));
        for notice in
            source.iter().chain(&layout.notices).filter(|it| self.told.insert(it.to_string()))
        {
            self.sender.tell(notice);
        }
        for (flag, reason) in &layout.unused_flags {
            let warning = format!("{flag} has no effect: {reason}");
            if self.told.insert(warning.clone()) {
                self.sender.tell(&format!("warning: {name}: {warning}"));
            }
        }
    }
}
