//! Sends an import's rows to the server in batches.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use indicatif::ProgressBar;
use serde_json::value::RawValue;
use uuid::Uuid;
use weir_api_types::{Bookmark, ImportPiece, ImportQuery};
use weir_capture::{Columns, ImportReport, ImportRow, Piece};
use weir_core::Purpose;
use weir_import::import::Row;
use weir_watch::{Health, Status, TopicStatus};
use xxhash_rust::xxh3::xxh3_64;

use crate::commands::client::{Client, Unavailable};
use crate::commands::printable;
use crate::commands::rows::{Rows, text_of};

const PIECE_BYTES: usize = 2 << 20;
const PIECE_ROWS: u64 = 20_000;
/// How long the import retries 503s while the server's backlog is not shrinking.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SHOWN_REJECTIONS: u64 = 10;
const MAX_KNOWN_REJECTIONS: usize = 1_000_000;

pub struct Sender<'a> {
    pub client: &'a Client,
    pub project: Option<String>,
    pub progress: ProgressBar,
    pub is_dry_run: bool,
    /// The progress so far. Its fingerprint is empty if the import cannot be resumed.
    pub sent: Bookmark,
    /// The server's size estimates, summed over all pieces.
    pub report: ImportReport,
    pub quarantined: Quarantined,
    pub body: Vec<u8>,
    pub rows_in_body: u64,
}

/// How many copies of each imported row are in quarantine, by its hash.
#[derive(Default)]
pub struct Quarantined(HashMap<u64, u32>);

impl Quarantined {
    pub fn read(client: &Client, project: Option<String>) -> Self {
        let mut known = Self::default();
        let sql = format!(
            "SELECT original_bytes FROM quarantine WHERE source = 'import' LIMIT {MAX_KNOWN_REJECTIONS}"
        );
        if let Err(error) = client.query(sql, project, &mut known) {
            let error = printable(&format!("{error:#}"));
            eprintln!("warning: rows that were rejected before may be quarantined again: {error}");
        }
        known
    }

    pub fn take(&mut self, row: &[u8]) -> bool {
        let count = if self.0.is_empty() { None } else { self.0.get_mut(&xxh3_64(row)) };
        count.filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}

impl Rows for Quarantined {
    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        *self.0.entry(xxh3_64(&hex::decode(&*text_of(values[0])?)?)).or_default() += 1;
        Ok(())
    }
}

impl Sender<'_> {
    /// Adds a row to the current batch, and returns whether the batch is full.
    pub fn push(&mut self, uuid: Uuid, Row { line, text, flaw, .. }: &Row) -> bool {
        let (is_quarantined, flaw) =
            (self.quarantined.take(text), flaw.as_deref().unwrap_or_default());
        ImportRow { uuid, line: *line, is_quarantined, flaw, text }.write(&mut self.body);
        self.rows_in_body += 1;
        self.body.len() >= PIECE_BYTES || self.rows_in_body >= PIECE_ROWS
    }

    pub fn send(&mut self, file: &str, columns: &Columns) -> Result<()> {
        if self.body.is_empty() {
            return Ok(());
        }
        let after = Bookmark { rows: self.sent.rows + self.rows_in_body, ..self.sent.clone() };
        let (run, is_dry_run) = (after.run.clone(), self.is_dry_run);
        let piece = serde_json::to_string(&ImportPiece {
            project: self.project.clone(),
            piece: Piece { run, file: file.into(), columns: columns.clone(), is_dry_run },
            bookmark: Some(after.clone()).filter(|it| !it.fingerprint.is_empty()),
        })?;
        let query = ImportQuery { piece };
        let answer = self.with_retries(|| self.client.upload("/api/import", &query, &self.body))?;
        let report: ImportReport =
            serde_json::from_reader(std::io::BufReader::new(answer.into_reader()))?;
        (self.sent, self.rows_in_body) = (after, 0);
        self.body.clear();
        for rejection in &report.rejections {
            self.sent.rejected += 1;
            self.show_rejection(self.sent.rejected, rejection);
        }
        self.report.log_bytes += report.log_bytes;
        self.report.store_bytes += report.store_bytes;
        Ok(())
    }

    /// Prints the first few rejections. A dry run prints all, since it quarantines none.
    pub fn show_rejection(&self, number: u64, rejection: &str) {
        if number <= MAX_SHOWN_REJECTIONS || self.is_dry_run {
            self.tell(&format!("rejected: {rejection}"));
        }
    }

    pub fn tell(&self, message: &str) {
        self.progress.suspend(|| eprintln!("{}", printable(message)));
    }

    /// Retries a request that gets 503, for as long as the server's backlog keeps shrinking.
    pub fn with_retries<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        let (mut since, mut least) = (Instant::now(), u64::MAX);
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50));
        let mut pauses = backoff.with_max_delay(Duration::from_secs(1)).without_max_times().build();
        loop {
            match request() {
                Err(error) if error.is::<Unavailable>() && since.elapsed() < PATIENCE => {
                    self.progress
                        .set_message(format!("(paused: {})", printable(&error.to_string())));
                }
                answer => {
                    self.progress.set_message("");
                    return answer;
                }
            }
            sleep(pauses.next().unwrap_or_default());
            if since.elapsed() > PATIENCE / 2 {
                let status = self.client.status()?.status;
                let pending = self.import_topics(&status).map(|it| it.pending).sum::<u64>();
                if pending < least && least < u64::MAX {
                    since = Instant::now();
                }
                least = least.min(pending);
            }
        }
    }

    /// Waits until the imported rows are stored, and returns the status.
    pub fn wait_until_stored(&self) -> Result<Status> {
        let mut ends = HashMap::new();
        loop {
            let status = self.client.status()?.status;
            let is_behind = |it: &&TopicStatus| {
                it.accepted.saturating_sub(it.pending)
                    < *ends.entry(it.topic.clone()).or_insert(it.accepted)
            };
            if self.import_topics(&status).filter(is_behind).count() == 0
                && self.import_topics(&status).count() > 0
            {
                return Ok(status);
            }
            if matches!(status.health, Health::Stalled | Health::Unknown) {
                bail!("the rows are safe in the log, but not readable yet; see `weir status`");
            }
            sleep(Duration::from_millis(100));
        }
    }

    fn import_topics<'s>(&self, status: &'s Status) -> impl Iterator<Item = &'s TopicStatus> {
        status.topics.iter().filter(|TopicStatus { topic, .. }| {
            let projects = topic.project().zip(self.project.as_deref());
            topic.purpose() == Purpose::Historical && projects.is_none_or(|(a, b)| a == b)
        })
    }
}
