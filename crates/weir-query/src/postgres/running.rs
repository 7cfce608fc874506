use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt};
use pgwire::error::{PgWireError, PgWireResult};
use tokio::sync::Notify;
use weir_store::sql::{Note, Queries, Query};

use super::statement::Sql;
use super::{Description, Failure, error};

/// How many unread chunks `release_slot` keeps. A finished query always has fewer left.
const MAX_KEPT_CHUNKS: usize = 16;

/// A query in progress. Dropping this ends the query.
pub(super) struct Running {
    lines: Pin<Box<dyn Stream<Item = Bytes> + Send + Sync>>,
    unread: Bytes,
    sql: Sql,
    pub description: Description,
    pub warnings: Vec<String>,
    is_complete: bool,
}

enum Line {
    Description,
    Row(Vec<u8>),
    End,
}

impl Running {
    /// Starts a query, and returns once the worker has described its columns.
    pub async fn start(
        queries: Arc<Queries>,
        query: Query,
        sql: Sql,
        cancel: &Notify,
    ) -> PgWireResult<Self> {
        let (unread, description, warnings, is_complete) = Default::default();
        let lines = Box::pin(queries.run(query));
        let mut running = Self { lines, unread, sql, description, warnings, is_complete };
        running.next_line(cancel).await.map(|_| running)
    }

    /// Ends the query so that a queued one can run. Reading beyond the buffered rows then fails.
    pub fn release_slot(&mut self) {
        let mut rest = Vec::new();
        loop {
            match self.lines.next().now_or_never() {
                Some(Some(lines)) if rest.len() < MAX_KEPT_CHUNKS => rest.push(lines),
                Some(None) => break,
                _ => {
                    let cause = "its rows were not fetched while other queries waited (query.max_concurrent)";
                    rest.push(Note::Error(cause.into()).line().into());
                    break;
                }
            }
        }
        self.lines = Box::pin(futures::stream::iter(rest));
    }

    pub async fn next_row(&mut self, cancel: &Notify) -> PgWireResult<Option<Vec<u8>>> {
        Ok(if let Line::Row(row) = self.next_line(cancel).await? { Some(row) } else { None })
    }

    async fn next_line(&mut self, cancel: &Notify) -> PgWireResult<Line> {
        let cut_short = || error("XX000", "the query's answer was cut short");
        while !self.is_complete {
            let Some(end) = memchr::memchr(b'\n', &self.unread) else {
                self.unread = tokio::select! {
                    biased;
                    () = cancel.notified() => return Err(error("57014", "canceling statement due to user request")),
                    lines = self.lines.next() => lines.ok_or_else(cut_short)?,
                };
                continue;
            };
            match &self.unread.split_to(end + 1)[..end] {
                [b'"', row @ .., b'"'] => {
                    return Ok(Line::Row(STANDARD.decode(row).map_err(|_| cut_short())?));
                }
                [b'!', failure @ ..] => {
                    let failure = serde_json::from_slice(failure).map_err(|_| cut_short())?;
                    return Err(self.error_of(failure));
                }
                line @ [b'[', ..] => {
                    self.description = serde_json::from_slice(line).map_err(|_| cut_short())?;
                    return Ok(Line::Description);
                }
                line => match serde_json::from_slice(line).map_err(|_| cut_short())? {
                    Note::Columns(_) | Note::Types(_) => {}
                    Note::Warning(warning) => self.warnings.push(warning),
                    Note::Rows(_) => self.is_complete = true,
                    Note::Error(message) => return Err(error("54000", message)),
                },
            }
        }
        Ok(Line::End)
    }

    /// Converts a worker's error, turning its line and column into the protocol's character offset
    /// from the start of the client's message.
    fn error_of(&self, Failure { code, message, position }: Failure) -> PgWireError {
        let mut error = error(&code, message);
        if let (PgWireError::UserError(error), Some((line, column))) = (&mut error, position) {
            let lines = self.sql.text.split_inclusive('\n').take(line as usize - 1);
            let before: usize = lines.map(|it| it.chars().count()).sum();
            error.position = Some((self.sql.offset + before + column as usize).to_string());
        }
        error
    }
}
