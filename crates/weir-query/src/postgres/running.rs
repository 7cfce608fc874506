//! A query whose answer is being read.

use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt};
use pgwire::error::PgWireResult;
use pgwire::messages::data::DataRow;
use tokio::sync::Notify;
use weir_store::sql::{Note, Queries, Query, READ_ONLY};

use super::{Description, error};

/// More than a query that has ended can have left unread.
const MAX_KEPT_CHUNKS: usize = 16;

/// Dropping it ends the query.
pub(super) struct Running {
    lines: Pin<Box<dyn Stream<Item = Bytes> + Send + Sync>>,
    unread: Bytes,
    pub description: Description,
    pub warnings: Vec<String>,
    is_whole: bool,
}

enum Line {
    Description,
    Row(DataRow),
    End,
}

impl Running {
    /// Returns once it is described.
    pub async fn start(queries: Arc<Queries>, query: Query, cancel: &Notify) -> PgWireResult<Self> {
        let (unread, description, warnings) = Default::default();
        let mut running = Self {
            lines: Box::pin(queries.run(query)),
            unread,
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

    pub async fn next_row(&mut self, cancel: &Notify) -> PgWireResult<Option<DataRow>> {
        Ok(if let Line::Row(row) = self.next_line(cancel).await? { Some(row) } else { None })
    }

    async fn next_line(&mut self, cancel: &Notify) -> PgWireResult<Line> {
        let cut_short = || error("XX000", "the query's answer was cut short");
        while !self.is_whole {
            let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else {
                self.unread = tokio::select! {
                    lines = self.lines.next() => lines.ok_or_else(cut_short)?,
                    () = cancel.notified() => return Err(error("57014", "canceling statement due to user request")),
                };
                continue;
            };
            match &self.unread.split_to(end + 1)[..end] {
                [b'"', row @ .., b'"'] => {
                    let row = Bytes::from(STANDARD.decode(row).map_err(|_| cut_short())?);
                    return Ok(Line::Row(DataRow::new(
                        row.into(),
                        self.description.1.len() as i16,
                    )));
                }
                line @ [b'[', ..] => {
                    self.description = serde_json::from_slice(line).map_err(|_| cut_short())?;
                    return Ok(Line::Description);
                }
                line => match serde_json::from_slice(line).map_err(|_| cut_short())? {
                    Note::Columns(_) | Note::Types(_) => {}
                    Note::Warning(warning) => self.warnings.push(warning),
                    Note::Rows(_) => self.is_whole = true,
                    Note::Error(message) if message.contains(READ_ONLY) => {
                        return Err(error("25006", READ_ONLY));
                    }
                    Note::Error(message) => {
                        return Err(error("42000", message.replace('\0', "\u{fffd}")));
                    }
                },
            }
        }
        Ok(Line::End)
    }
}
