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
use weir_identity::follower::EmbeddedFollower;
use weir_store::parquet::{ParquetStore, Table};
use weir_store::sql::{Answer, Engine, Limits, Note, Query, out_of_memory};

use crate::{Job, line_of};

const MAX_STDERR_BYTES: u64 = 2_000;

pub struct Runner {
    pub store: Arc<ParquetStore>,
    pub persons: Arc<EmbeddedFollower>,
    /// A program, and the argument that makes it call [`crate::work`].
    pub worker: (PathBuf, &'static str),
}

#[async_trait]
impl Engine for Runner {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        let snapshot = self.store.snapshot();
        if let rows @ 1.. = snapshot.damaged_rows() {
            let warning = format!("rows in damaged parts are left out: {rows}. See `weir status`");
            answer.write(&Note::Warning(warning).line()).await?;
        }
        let job = Job {
            query,
            dir: snapshot.dir().into(),
            events: snapshot.files(Table::Events),
            quarantine: snapshot.files(Table::Quarantine),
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
            if let Err(error) = self.serve_persons(&mut socket, job.query.project.as_deref()).await
            {
                tracing::debug!(%error, "a query has stopped reading persons");
            }
            std::future::pending().await
        };
        tokio::select! { relayed = relay => relayed?, () = serve => {} }

        let mut complaint = Vec::new();
        stderr.take(MAX_STDERR_BYTES).read_to_end(&mut complaint).await?;
        let (status, complaint) = (worker.wait().await?, String::from_utf8_lossy(&complaint));
        match status.success() {
            true => Ok(()),
            false if complaint.contains("memory allocation of") => {
                Err(io::Error::other(out_of_memory(limits.memory_bytes)))
            }
            false => Err(io::Error::other(format!("the query ended with {status}: {complaint}"))),
        }
    }
}

impl Runner {
    /// All pages come from one snapshot, which is taken when the first is asked for.
    async fn serve_persons(
        &self,
        socket: &mut UnixStream,
        project: Option<&str>,
    ) -> io::Result<()> {
        let ((requests, mut pages), snapshot) = (socket.split(), OnceLock::new());
        let mut requests = BufReader::new(requests).lines();
        while let Some(request) = requests.next_line().await? {
            let request = serde_json::from_str(&request)?;
            let page = match snapshot.get_or_init(|| self.persons.snapshot()) {
                Ok(snapshot) => block_in_place(|| snapshot.page(&request, project)),
                Err(error) => Err(error.clone()),
            };
            pages.write_all(&line_of(&page)?).await?;
        }
        Ok(())
    }
}
