//! `weir import`.

mod pieces;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use weir_capture::{Columns, ImportReport};
use weir_core::Purpose;
use weir_core::json::{Cursor, Kind};
use weir_watch::{Health, TopicStatus, grouped};

use self::pieces::{Copies, Piece, Pieces};
use super::client::{Client, Unavailable};
use super::{counted, print, printable, sql_name};
use crate::api::ImportPiece;
use crate::cli::Import;
use crate::data_dir::random_bytes;

/// How long a server may stay full before the import gives up.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SHOWN_FAULTS: u64 = 10;

struct Run {
    client: Client,
    target: ImportPiece,
    copies: Copies,
    rows: u64,
    quarantined: u64,
}

pub fn run(arguments: Import) -> Result<()> {
    let Import { files, event, event_from, distinct_id_from, timestamp_from, uuid_from, target } =
        arguments;
    ensure!(event.as_ref().is_none_or(|name| !name.trim().is_empty()), "--event is blank");
    let columns = Columns { event, event_from, distinct_id_from, timestamp_from, uuid_from };
    let client = Client::find(&target.server)?;
    let filtered_before = client.status()?.status.accounting.filtered;
    let run = format!("import-{}", hex::encode(random_bytes::<6>()));
    let target = ImportPiece { project: target.project, run, columns };
    let mut run = Run { client, target, copies: Copies::default(), rows: 0, quarantined: 0 };

    for path in &files {
        let (name, before) = (path.display().to_string(), run.rows);
        run.send_file(path).with_context(|| match run.rows {
            0 => name.clone(),
            rows => format!(
                "{name}: stopped after {}, and importing again stores none of those twice",
                counted(rows, "row")
            ),
        })?;
        if run.rows == before {
            eprintln!("{}: the file has no rows", printable(&name));
        }
    }
    let is_transformed = run.wait_until_stored(filtered_before)?;
    run.summarise(is_transformed)
}

impl Run {
    fn send_file(&mut self, path: &Path) -> Result<()> {
        let style = ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {eta} left")?;
        let progress = ProgressBar::no_length().with_style(style);
        let file: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            progress.set_length(file.metadata()?.len());
            Box::new(progress.wrap_read(file))
        };
        let (mut pieces, mut is_first) = (Pieces::new(file)?, true);
        while let Some(piece) = pieces.next(&mut self.copies)? {
            if std::mem::take(&mut is_first) {
                let names = check_columns(&piece, &self.target.columns)?;
                progress.suspend(|| self.settle_defaults(&names));
            }
            let report = self.send(&piece)?;
            self.rows += piece.line_numbers.len() as u64;
            for row in report.quarantined {
                self.quarantined += 1;
                if self.quarantined <= MAX_SHOWN_FAULTS {
                    let line = piece.line_numbers.get(row.index).context("a report of no row")?;
                    let message = format!("{}:{line}: quarantined: {}", path.display(), row.detail);
                    progress.suspend(|| eprintln!("{}", printable(&message)));
                }
            }
        }
        progress.finish_and_clear();
        Ok(())
    }

    fn settle_defaults(&mut self, names: &BTreeSet<String>) {
        let Columns { timestamp_from, uuid_from, .. } = &mut self.target.columns;
        // A row that lacks the time of its neighbours is then quarantined, not dated today.
        if timestamp_from.is_none() && names.contains("timestamp") {
            *timestamp_from = Some("timestamp".into());
        }
        if timestamp_from.is_none() {
            eprintln!("With no `timestamp` column and no --timestamp-from, events are dated now.");
        }
        if uuid_from.is_none() && names.contains("uuid") {
            eprintln!(
                "The column `uuid` becomes a property. If it is the event's id, use --uuid-from."
            );
        }
    }

    fn send(&self, piece: &Piece) -> Result<ImportReport> {
        let started = Instant::now();
        loop {
            match self.client.upload("/api/import", &self.target, &piece.body) {
                Err(error) if error.is::<Unavailable>() && started.elapsed() < PATIENCE => {
                    sleep(Duration::from_millis(500));
                }
                answer => return Ok(answer?.read_json()?),
            }
        }
    }

    /// Returns whether a transform may have held back any of the rows.
    fn wait_until_stored(&self, filtered_before: i64) -> Result<bool> {
        let is_ours = |TopicStatus { topic, .. }: &&TopicStatus| {
            let projects = topic.project().zip(self.target.project.as_deref());
            topic.purpose() == Purpose::Historical && projects.is_none_or(|(a, b)| a == b)
        };
        let mut ends = BTreeMap::new();
        loop {
            let status = self.client.status()?.status;
            let ours = Vec::from_iter(status.topics.iter().filter(is_ours));
            let is_behind = |it: &&&TopicStatus| {
                it.accepted - it.pending < *ends.entry(it.topic.clone()).or_insert(it.accepted)
            };
            if ours.iter().filter(is_behind).count() == 0 && !ours.is_empty() {
                return Ok(ours.len() > 1 || status.accounting.filtered > filtered_before);
            }
            if matches!(status.health, Health::Stalled | Health::Unknown) {
                let rows = counted(self.rows, "row");
                bail!("{rows} are safe in the log, but not readable yet; see `weir status`");
            }
            sleep(Duration::from_millis(100));
        }
    }

    /// Counts the rows in the table, not the ones that were sent.
    fn summarise(self, is_transformed: bool) -> Result<()> {
        let Self { client, target: ImportPiece { run, .. }, rows, quarantined, .. } = self;
        let (warned, run_name) = ("CASE WHEN empty(warnings) THEN NULL ELSE 1 END", sql_name(&run));
        let sql =
            format!("SELECT count(*), count({warned}) FROM events WHERE key_name = {run_name}");
        let mut answer = Vec::<Vec<String>>::new();
        client.query(sql, None, &mut answer).context("the rows are imported, but not counted")?;
        let [stored, warned] = &answer.concat()[..] else { bail!("the count has no row") };
        let (stored, warned): (u64, u64) = (stored.parse()?, warned.parse()?);
        print(format!(
            "Read {}: {} stored, {} there already{}, {} quarantined.\n",
            counted(rows, "row"),
            grouped(stored),
            grouped((rows - quarantined).saturating_sub(stored)),
            if is_transformed { " or held back by a transform" } else { "" },
            grouped(quarantined),
        ))?;
        if stored > 0 {
            print(format!("The new events have key_name = '{run}'.\n"))?;
        }
        if warned > 0 {
            print(format!(
                "{} had to be changed; the column `warnings` says how.\n",
                counted(warned, "event")
            ))?;
        }
        if quarantined > 0 {
            print("`weir quarantine list` shows what was quarantined, and why.\n")?;
        }
        ensure!(rows == 0 || quarantined < rows, "no row was a usable event");
        Ok(())
    }
}

/// A wrong flag or format would quarantine every row, so it stops the import before the first.
/// Returns the names of the columns.
fn check_columns(first: &Piece, columns: &Columns) -> Result<BTreeSet<String>> {
    let (mut names, mut objects, mut others) = (BTreeSet::new(), 0, 0);
    for row in first.rows() {
        let mut cursor = Cursor::new(row);
        match cursor.value() {
            Ok(value) if value.kind() == Kind::Object && cursor.end().is_ok() => {
                objects += 1;
                value.for_each_member(|key, _| {
                    names.insert(String::from_utf8_lossy(&key.name()).into_owned());
                });
            }
            _ => others += 1,
        }
    }
    let is_array = first.rows().next().is_some_and(|row| row.starts_with(b"["));
    if objects == 0 || is_array && others > objects {
        bail!(
            "this is not NDJSON, which has one JSON object on each line. `jq -c '.[]'` makes that \
             of a JSON array, and `jq -c .` of indented objects"
        );
    }
    for (column, flag) in columns.required() {
        if !names.contains(column) {
            let known = Vec::from_iter(names.iter().take(50).map(String::as_str)).join(", ");
            bail!("the first rows have no column `{column}`. Use {flag}; the columns are: {known}");
        }
    }
    Ok(names)
}
