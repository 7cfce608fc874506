//! The server's side of a query: start a worker, pass on its lines, and end it in time.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::{Semaphore, mpsc};
use weir_store::parquet::{ParquetStore, Table};

use crate::{Job, Note, Query};

/// Queries that may wait for their turn.
const MAX_WAITING: usize = 64;
const MAX_STDERR_BYTES: u64 = 2_000;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: usize,
    /// From the request to the last row, any wait for a turn included.
    pub time: Duration,
    pub concurrent: usize,
}

pub struct Runner {
    store: Arc<ParquetStore>,
    limits: Limits,
    /// A program, and the argument that makes it call [`crate::work`].
    worker: (PathBuf, &'static str),
    admitted: Semaphore,
    running: Semaphore,
}

impl Runner {
    pub fn new(store: Arc<ParquetStore>, limits: Limits, worker: (PathBuf, &'static str)) -> Self {
        let admitted = Semaphore::new(limits.concurrent + MAX_WAITING);
        Self { store, limits, worker, admitted, running: Semaphore::new(limits.concurrent) }
    }

    /// The answer, in whole lines. Dropping the stream ends the query.
    pub fn run(self: Arc<Self>, query: Query) -> impl Stream<Item = Bytes> {
        let (lines, mut answer) = mpsc::channel(4);
        tokio::spawn(async move {
            let time = self.limits.time;
            let error = tokio::select! {
                () = lines.closed() => return,
                result = tokio::time::timeout(time, self.supervise(query, &lines)) => match result {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => error.to_string(),
                    Err(_) => format!("the query took longer than {time:?} (query.timeout)"),
                },
            };
            // A client that has hung up needs no reason.
            drop(lines.send(Note::Error(error).line().into()).await);
        });
        futures::stream::poll_fn(move |context| answer.poll_recv(context))
    }

    async fn supervise(&self, query: Query, lines: &mpsc::Sender<Bytes>) -> io::Result<()> {
        let _admitted = self.admitted.try_acquire().map_err(|_| {
            io::Error::other(format!("{MAX_WAITING} queries are waiting (query.max_concurrent)"))
        })?;
        let _running = self.running.acquire().await.map_err(io::Error::other)?;
        let snapshot = self.store.snapshot();
        let job = Job {
            query,
            dir: snapshot.dir().into(),
            events: snapshot.files(Table::Events),
            quarantine: snapshot.files(Table::Quarantine),
            memory_bytes: self.limits.memory_bytes,
        };

        let mut worker = Command::new(&self.worker.0)
            .arg(self.worker.1)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = (worker.stdin.take(), worker.stdout.take(), worker.stderr.take());
        // `stdin` stays open: its end tells the worker that the server is gone.
        let (Some(mut stdin), Some(mut stdout), Some(stderr)) = pipes else {
            return Err(io::Error::other("the query's process has no pipes"));
        };
        stdin.write_all(&[serde_json::to_vec(&job)?, vec![b'\n']].concat()).await?;

        let mut pending = BytesMut::new();
        loop {
            let known = pending.len();
            pending.reserve(1 << 16);
            if stdout.read_buf(&mut pending).await? == 0 {
                break;
            }
            if let Some(last) = pending[known..].iter().rposition(|byte| *byte == b'\n') {
                let whole = pending.split_to(known + last + 1).freeze();
                lines.send(whole).await.map_err(io::Error::other)?;
            }
        }

        let mut complaint = Vec::new();
        stderr.take(MAX_STDERR_BYTES).read_to_end(&mut complaint).await?;
        let (status, complaint) = (worker.wait().await?, String::from_utf8_lossy(&complaint));
        match status.success() {
            true => Ok(()),
            false if complaint.contains("memory allocation of") => {
                Err(io::Error::other(out_of_memory(self.limits.memory_bytes)))
            }
            false => Err(io::Error::other(format!("the query ended with {status}: {complaint}"))),
        }
    }
}

pub(crate) fn out_of_memory(limit_bytes: usize) -> String {
    format!("the query needs more than {} MiB of memory (query.max_memory)", limit_bytes >> 20)
}
