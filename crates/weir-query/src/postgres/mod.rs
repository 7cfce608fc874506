//! PostgreSQL's wire protocol, for reading.
//!
//! The server keeps only the sessions. Each query is parsed, run and encoded by a worker, within
//! the same limits as any other, and its rows pass through as they come.

mod catalog;
mod login;
mod parameters;
mod running;
mod session;
mod statement;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::tokio::TlsAcceptor;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
use weir_store::sql::{Queries, Query};

pub(crate) use self::worker::answer;

pub const MAX_SESSIONS: usize = 128;
const LOGIN_TIME: Duration = Duration::from_secs(10);
const SERVER_VERSION: &str = "16.0";

/// What a token may read.
pub enum Access {
    All,
    Project(String),
}

type AccessOf = Box<dyn Fn(&str) -> Option<Access> + Send + Sync>;

pub struct Sessions {
    queries: Arc<Queries>,
    tls: Option<TlsAcceptor>,
    access_of: AccessOf,
    places: Semaphore,
    /// By the process id and the secret with which a client cancels its query.
    cancels: Mutex<HashMap<(i32, i32), Arc<Notify>>>,
}

/// A worker's answer has this on one line, as an array, and then each row as a string in base64.
#[derive(Default, Serialize, Deserialize)]
struct Description(
    /// The types of the parameters.
    Vec<u32>,
    /// Each column's name, type and format.
    Vec<(String, u32, i16)>,
);

impl Access {
    pub fn query(self, sql: String) -> Query {
        let project = if let Self::Project(name) = self { Some(name) } else { None };
        Query { sql, is_confined: project.is_some(), project, ..Query::default() }
    }
}

impl Sessions {
    /// `access_of` is asked before each query, so a token that is revoked stops at once.
    pub fn new(
        queries: Arc<Queries>,
        tls: Option<TlsAcceptor>,
        access_of: impl Fn(&str) -> Option<Access> + Send + Sync + 'static,
    ) -> Self {
        let (access_of, places) = (Box::new(access_of), Semaphore::new(MAX_SESSIONS));
        Self { queries, tls, access_of, places, cancels: Mutex::default() }
    }

    pub async fn converse(&self, stream: TcpStream) -> PgWireResult<()> {
        let login = tokio::time::timeout(LOGIN_TIME, self.log_in(stream)).await;
        match login.map_err(std::io::Error::from)?? {
            Some(session) => session.run().await,
            None => Ok(()),
        }
    }
}

fn error(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("ERROR".into(), code.into(), message.into())))
}

fn fatal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("FATAL".into(), code.into(), message.into())))
}
