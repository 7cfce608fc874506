//! A query whose answer is being read.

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

/// More than a query that has ended can have left unread.
const MAX_KEPT_CHUNKS: usize = 16;

/// Dropping it ends the query.
pub(super) struct Running {
    lines: Pin<Box<dyn Stream<Item = Bytes> + Send + Sync>>,
    unread: Bytes,
    sql: Sql,
    pub description: Description,
    pub warnings: Vec<String>,
    is_whole: bool,
}

enum Line {
    Description,
    Row(Vec<u8>),
    End,
}

impl Running {
    /// Returns once it is described.
    pub async fn start(
        queries: Arc<Queries>,
        query: Query,
        sql: Sql,
        cancel: &Notify,
    ) -> PgWireResult<Self> {
        let (unread, description, warnings) = Default::default();
        let mut running = Self {
            lines: Box::pin(queries.run(query)),
            unread,
            sql,
            description,
            warnings,
            is_whole: false,
        };
        running.next_line(cancel).await.map(|_| running)
    }

    /// Ends it for the sake of others, if it still takes a turn. Reading on is then an error.
    pub fn give_way(&mut self) {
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
        while !self.is_whole {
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
                    return Err(
                        self.error_of(serde_json::from_slice(failure).map_err(|_| cut_short())?)
                    );
                }
                line @ [b'[', ..] => {
                    self.description = serde_json::from_slice(line).map_err(|_| cut_short())?;
                    return Ok(Line::Description);
                }
                line => match serde_json::from_slice(line).map_err(|_| cut_short())? {
                    Note::Columns(_) | Note::Types(_) => {}
                    Note::Warning(warning) => self.warnings.push(warning),
                    Note::Rows(_) => self.is_whole = true,
                    Note::Error(message) => return Err(error("54000", message)),
                },
            }
        }
        Ok(Line::End)
    }

    /// The protocol counts a position in characters, from the start of the client's message.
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

/// A row's fields, each of which follows its length.
pub(super) fn decode(mut row: &[u8]) -> Vec<Option<&[u8]>> {
    let next = || {
        let length = i32::from_be_bytes(row.split_off(..4)?.try_into().ok()?);
        Some(usize::try_from(length).ok().and_then(|it| row.split_off(..it)))
    };
    std::iter::from_fn(next).collect()
}

pub(super) fn encode(fields: &[Option<&[u8]>]) -> Vec<u8> {
    let mut row = Vec::new();
    for field in fields {
        row.extend(field.map_or(-1, |it| it.len() as i32).to_be_bytes());
        row.extend(field.unwrap_or_default());
    }
    row
}
