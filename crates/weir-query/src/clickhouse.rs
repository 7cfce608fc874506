//! Runs queries on ClickHouse. The server sends a worker's statements, so that needs no credentials.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use weir_store::sql::{Answer, DialectName, Engine, Limits, Query};
use weir_store_clickhouse::{ArrowStream, ClickHouseSql};

use crate::process::{self, Failure, Source, Worker, reply};
use crate::{QuerySpec, RemoteRequest};

/// A reply has at least this much, unless it is the last. So a short answer does not stay open.
const PIECE_BYTES: usize = 256 << 10;
const MAX_OPEN_STATEMENTS: usize = 64;

pub struct ClickHouseRunner {
    pub server: ClickHouseSql,
    pub worker: Worker,
}

#[async_trait]
impl Engine for ClickHouseRunner {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        if query.dialect == DialectName::ClickHouse {
            return self.server.answer(query, limits, answer).await;
        }
        let snapshot = query.snapshot.clone();
        let was_read = snapshot.get_or_init(|| Box::new(AtomicBool::default())).downcast_ref();
        let was_read =
            was_read.ok_or_else(|| io::Error::other("the snapshot is another engine's"))?;
        let statements =
            Statements { server: &self.server, limits, was_read, open: HashMap::new(), count: 0 };
        let spec = QuerySpec::new(query, None, limits, &self.worker);
        process::run(&self.worker, &spec, statements, answer).await
    }
}

struct Statements<'a> {
    server: &'a ClickHouseSql,
    limits: Limits,
    /// Whether a query that shares this one's snapshot has read a table.
    was_read: &'a AtomicBool,
    open: HashMap<usize, ArrowStream>,
    count: usize,
}

impl Statements<'_> {
    async fn start(&mut self, sql: &str) -> Result<ArrowStream, Failure> {
        if self.count == 0 && self.was_read.swap(true, Ordering::Relaxed) {
            return Err(
                "ClickHouse keeps no snapshot, so from REPEATABLE READ up only one statement of a \
                        transaction can read tables. Use READ COMMITTED"
                    .into(),
            );
        }
        if self.open.len() >= MAX_OPEN_STATEMENTS {
            return Err(format!(
                "a query can read {MAX_OPEN_STATEMENTS} large results from ClickHouse at once"
            )
            .into());
        }
        self.count += 1;
        Ok(self.server.select(sql, self.limits).await?)
    }
}

#[async_trait]
impl Source for Statements<'_> {
    async fn reply(&mut self, request: &str) -> Result<Vec<u8>, Failure> {
        let (mut stream, number) = match serde_json::from_str(request)? {
            RemoteRequest::Select(sql) => (self.start(&sql).await?, self.count),
            RemoteRequest::More(number) => {
                (self.open.remove(&number).ok_or("a statement has ended")?, number)
            }
            RemoteRequest::Cancel(number) => {
                self.open.remove(&number);
                return reply(());
            }
        };
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES {
            let Some(chunk) = stream.next().await? else { return Ok([reply(())?, piece].concat()) };
            piece.extend_from_slice(&chunk);
        }
        self.open.insert(number, stream);
        Ok([reply(number)?, piece].concat())
    }
}
