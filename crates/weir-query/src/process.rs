//! Starts a worker process for a query, and kills it once nobody waits for its answer.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;

use async_trait::async_trait;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;
use weir_store::sql::{Answer, out_of_memory};

use crate::{QuerySpec, SpillOptions, line_of};

const MAX_STDERR_BYTES: u64 = 2_000;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// How to start a query's process.
#[derive(Clone)]
pub struct Worker {
    pub program: PathBuf,
    /// The argument that makes the program call [`crate::work`].
    pub argument: &'static str,
    pub spill: SpillOptions,
}

/// Gives a worker what it cannot read itself.
#[async_trait]
pub(crate) trait Source: Send {
    async fn reply(&mut self, request: &str) -> Result<Vec<u8>, Failure>;
}

/// The line that starts a reply.
pub(crate) fn reply(result: impl Serialize) -> Result<Vec<u8>, Failure> {
    Ok(line_of(&Ok::<_, ()>(result))?)
}

pub(crate) async fn run(
    Worker { program, argument, .. }: &Worker,
    spec: &QuerySpec,
    source: impl Source,
    answer: &mut Answer,
) -> io::Result<()> {
    // The socket stays open, since closing it tells the worker that the server is gone.
    let (mut socket, theirs) = UnixStream::pair()?;
    let theirs = theirs.into_std()?;
    theirs.set_nonblocking(false)?;
    let mut worker = Command::new(program)
        .arg(argument)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (Some(mut stdout), Some(stderr)) = (worker.stdout.take(), worker.stderr.take()) else {
        return Err(io::Error::other("the query's process has no pipes"));
    };
    socket.write_all(&line_of(spec)?).await?;

    // The worker writes the client's own format, and the server passes that on unread. With Arrow
    // IPC the server would format each value, outside the query's memory limit and at capture's
    // priority: a million events took the worker 3.7 CPU-seconds, and this relay 0.5.
    let relay = async {
        let mut chunk = vec![0; 1 << 16];
        while let len @ 1.. = stdout.read(&mut chunk).await? {
            answer.write(&chunk[..len]).await?;
        }
        io::Result::Ok(())
    };
    let serving = async {
        // An error here means that the worker has exited. `relay` sees that too, and ends.
        if let Err(error) = serve(&mut socket, source).await {
            tracing::debug!(%error, "a query has stopped reading pages");
        }
        std::future::pending().await
    };
    tokio::select! { relayed = relay => relayed?, () = serving => {} }

    let mut stderr_text = Vec::new();
    stderr.take(MAX_STDERR_BYTES).read_to_end(&mut stderr_text).await?;
    let (status, stderr_text) = (worker.wait().await?, String::from_utf8_lossy(&stderr_text));
    match status.success() {
        true if stderr_text.is_empty() => Ok(()),
        true => {
            tracing::warn!(cause = %stderr_text, "the engine could not run a query");
            Ok(())
        }
        false if stderr_text.contains("memory allocation of") => {
            Err(io::Error::other(out_of_memory(spec.memory_bytes)))
        }
        false => {
            tracing::error!(%status, cause = %stderr_text, "a query's process has failed");
            let message = format!("the query ended with {status}. The server's log has the cause");
            Err(io::Error::other(message))
        }
    }
}

async fn serve(socket: &mut UnixStream, mut source: impl Source) -> io::Result<()> {
    let (requests, mut replies) = socket.split();
    let mut requests = BufReader::new(requests).lines();
    while let Some(request) = requests.next_line().await? {
        let reply = source.reply(&request).await;
        let reply = reply.or_else(|error| line_of(&Err::<(), _>(error.to_string())))?;
        replies.write_u64(reply.len() as u64).await?;
        replies.write_all(&reply).await?;
    }
    Ok(())
}
