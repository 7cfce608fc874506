//! The server's side of a query: a worker that lives no longer than the wait for its answer.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use weir_store::parquet::{ParquetStore, Table};
use weir_store::sql::{Answer, Engine, Limits, Note, Query, out_of_memory};

use crate::Job;

const MAX_STDERR_BYTES: u64 = 2_000;

pub struct Runner {
    pub store: Arc<ParquetStore>,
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

        let mut chunk = vec![0; 1 << 16];
        while let len @ 1.. = stdout.read(&mut chunk).await? {
            answer.write(&chunk[..len]).await?;
        }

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
