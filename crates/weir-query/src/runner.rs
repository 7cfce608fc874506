//! The server's side of a query: a worker that lives no longer than the wait for its answer.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::task::block_in_place;
use weir_core::Windows;
use weir_core::erasure::{Erasures, InForce};
use weir_identity::follower::{EmbeddedFollower, Page, PageRequest};
use weir_store::sql::{Answer, Dialect, Engine, Limits, Note, Query, out_of_memory};
use weir_store::summaries::Progress;
use weir_store_parquet::summaries::EmbeddedSummaries;
use weir_store_parquet::summaries::Snapshot;
use weir_store_parquet::{ParquetStore, Table};

use crate::{Job, Request, Served, line_of};

const MAX_STDERR_BYTES: u64 = 2_000;

pub const DIALECT: Dialect = Dialect {
    literal: |text| format!("'{}'", text.replace('\'', "''")),
    micros: "epoch_us",
    hash: "weir_hash",
    has_origin_log: false,
    can_confine: true,
};

pub struct Runner {
    pub store: Arc<ParquetStore>,
    pub persons: Arc<EmbeddedFollower>,
    pub summaries: Arc<EmbeddedSummaries>,
    pub erasures: InForce,
    /// Until the summaries know them.
    pub windows: Windows,
    /// A program, and the argument that makes it call [`crate::work`].
    pub worker: (PathBuf, &'static str),
}

#[async_trait]
impl Engine for Runner {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        // First, so that no count is of events that the query cannot see.
        let summaries = self.summaries.snapshot().map_err(|error| error.to_string());
        let progress = summaries.as_ref().ok().and_then(|it| it.progress);
        let snapshot = self.store.snapshot();
        if let rows @ 1.. = snapshot.given_up_rows() {
            let warning =
                format!("rows that were given up as lost are left out: {rows}. See `weir status`");
            answer.write(&Note::Warning(warning).line()).await?;
        }
        let is_incomplete = |table: &Table| !query.skips_damage && snapshot.is_incomplete(*table);
        let incomplete = Table::ALL.into_iter().filter(is_incomplete).collect();
        let job = Job {
            incomplete,
            is_confined: query.is_confined,
            postgres: query.postgres.clone(),
            query,
            events: snapshot.parts(Table::Events),
            quarantine: snapshot.parts(Table::Quarantine),
            progress: progress.unwrap_or(Progress::new(self.windows)),
            memory_bytes: limits.memory_bytes,
        };

        // It stays open: its end tells the worker that the server is gone.
        let (mut socket, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let mut worker = Command::new(&self.worker.0)
            .arg(self.worker.1)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (Some(mut stdout), Some(stderr)) = (worker.stdout.take(), worker.stderr.take()) else {
            return Err(io::Error::other("the query's process has no pipes"));
        };
        socket.write_all(&line_of(&job)?).await?;

        let relay = async {
            let mut chunk = vec![0; 1 << 16];
            while let len @ 1.. = stdout.read(&mut chunk).await? {
                answer.write(&chunk[..len]).await?;
            }
            io::Result::Ok(())
        };
        let serve = async {
            // It fails when the worker has ended, which the relay learns as well.
            if let Err(error) =
                self.serve_pages(&mut socket, &summaries, job.query.project.as_deref()).await
            {
                tracing::debug!(%error, "a query has stopped reading pages");
            }
            std::future::pending().await
        };
        tokio::select! { relayed = relay => relayed?, () = serve => {} }

        let mut complaint = Vec::new();
        stderr.take(MAX_STDERR_BYTES).read_to_end(&mut complaint).await?;
        let (status, complaint) = (worker.wait().await?, String::from_utf8_lossy(&complaint));
        match status.success() {
            true if complaint.is_empty() => Ok(()),
            true => {
                tracing::warn!(cause = %complaint, "the engine could not run a query");
                Ok(())
            }
            false if complaint.contains("memory allocation of") => {
                Err(io::Error::other(out_of_memory(limits.memory_bytes)))
            }
            false => {
                tracing::error!(%status, cause = %complaint, "a query's process has failed");
                let message =
                    format!("the query ended with {status}. The server's log has the cause");
                Err(io::Error::other(message))
            }
        }
    }
}

impl Runner {
    /// All pages of persons come from one snapshot, which is taken when the first is asked for.
    async fn serve_pages(
        &self,
        socket: &mut UnixStream,
        summaries: &Result<Snapshot, String>,
        project: Option<&str>,
    ) -> io::Result<()> {
        let ((requests, mut pages), snapshot) = (socket.split(), OnceLock::new());
        let (mut requests, erasures) =
            (BufReader::new(requests).lines(), self.erasures.load_full());
        while let Some(request) = requests.next_line().await? {
            let (table, after) = match serde_json::from_str(&request)? {
                Request::Page(table, after) => (table, after),
                Request::Check(name) => {
                    let is_whole = block_in_place(|| self.store.check_file(&name));
                    pages.write_all(&line_of(&is_whole.map_err(|it| it.to_string()))?).await?;
                    continue;
                }
            };
            let page = block_in_place(|| match table {
                Served::Successors => Ok(successors(&erasures, after.as_deref())),
                Served::Persons(table) => {
                    let snapshot = snapshot.get_or_init(|| self.persons.snapshot()).as_ref();
                    let page = snapshot
                        .map_err(Clone::clone)
                        .and_then(|it| it.page(&PageRequest { table, after }, project, &erasures));
                    page.map_err(|error| error.to_string())
                }
                Served::Summaries(table) => summaries
                    .as_ref()?
                    .page(table, after.as_deref(), project)
                    .map_err(|error| error.to_string()),
            });
            pages.write_all(&line_of(&page)?).await?;
        }
        Ok(())
    }
}

fn successors(erasures: &Erasures, after: Option<&str>) -> Page {
    const PAGE_ROWS: usize = 10_000;
    let pairs =
        Vec::from_iter(erasures.successors(after.and_then(|it| it.parse().ok())).take(PAGE_ROWS));
    Page {
        rows: pairs.iter().map(|(old, new)| format!("[\"{old}\",\"{new}\"]\n")).collect(),
        last: pairs.get(PAGE_ROWS - 1).map(|(old, _)| old.to_string()),
    }
}
