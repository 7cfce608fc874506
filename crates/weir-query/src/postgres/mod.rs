//! Serves SQL over PostgreSQL's wire protocol.
//!
//! The server keeps only the sessions. Each query is parsed, run and encoded by a worker process,
//! under the same limits as an HTTP query, and its rows are streamed to the client.

mod authority;
mod copy;
mod execute;
mod frames;
mod login;
mod running;
mod session;
mod statement;
mod transaction;
mod views;
mod words;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::tokio::TlsAcceptor;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
pub use weir_sql_functions::Error;
use weir_sql_functions::Position;
use weir_store::sql::Queries;

pub use self::authority::{Access, Authority, Login};
pub use self::statement::view_statement;
pub use self::views::{ViewChanges, ViewStatement, ViewTexts};
pub(crate) use self::worker::{description_line, error_line, parameters, write_row};

pub const MAX_SESSIONS: usize = 128;
const LOGIN_TIME: Duration = Duration::from_secs(10);

pub struct Sessions {
    queries: Arc<Queries>,
    tls: Option<TlsAcceptor>,
    authority: Box<dyn Authority>,
    slots: Semaphore,
    /// Each session's cancel signal, keyed by the process id and secret in a cancel request.
    cancels: Mutex<HashMap<(i32, i32), Arc<Notify>>>,
}

/// The first line of a worker's answer, as a JSON array. Each row follows as a base64 string.
#[derive(Default, Serialize, Deserialize)]
struct Description(
    /// The types of the parameters.
    Vec<u32>,
    /// Each column's name, type and size.
    Vec<(String, u32, i16)>,
);

/// A failed query's error, which the worker sends as its last line, after a `!`.
#[derive(Serialize, Deserialize)]
struct Failure {
    code: String,
    message: String,
    position: Option<Position>,
}

impl Sessions {
    pub fn new(
        queries: Arc<Queries>,
        tls: Option<TlsAcceptor>,
        authority: Box<dyn Authority>,
    ) -> Self {
        let slots = Semaphore::new(MAX_SESSIONS);
        Self { queries, tls, authority, slots, cancels: Mutex::default() }
    }

    pub async fn converse(&self, stream: TcpStream) -> PgWireResult<()> {
        let stream = stream.into_std()?;
        let watched = TcpStream::from_std(stream.try_clone()?)?;
        let login =
            tokio::time::timeout(LOGIN_TIME, self.log_in(TcpStream::from_std(stream)?)).await;
        let Some(session) = login.map_err(std::io::Error::from)?? else { return Ok(()) };
        // Watch for a disconnect, or a dead client's query would run until its timeout.
        let hang_up = async {
            while !watched.ready(Interest::READABLE).await?.is_read_closed() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Ok(())
        };
        tokio::select! { ended = session.run() => ended, ended = hang_up => ended }
    }
}

fn error(code: &str, message: impl Into<String>) -> PgWireError {
    let message = message.into().replace('\0', "\u{fffd}");
    PgWireError::UserError(Box::new(ErrorInfo::new("ERROR".into(), code.into(), message)))
}

fn refusal(cause: Error) -> PgWireError {
    error(cause.code(), cause.message())
}

fn fatal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("FATAL".into(), code.into(), message.into())))
}
