//! Runs queries on the embedded store.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::ReaderBuilder;
use serde::Serialize;
use tokio::task::block_in_place;
use uuid::Uuid;
use weir_core::Windows;
use weir_core::erasure::{Erasures, InForce};
use weir_identity::follower::{self, EmbeddedFollower, Page, PageRequest};
use weir_store::sql::{Answer, DialectName, Engine, Limits, Note, Query};
use weir_store::summaries::Progress;
use weir_store_parquet::summaries::{self, EmbeddedSummaries};
use weir_store_parquet::{ParquetStore, Table};

use crate::process::{self, Failure, Source, Worker, reply};
use crate::{Embedded, Pairs, QuerySpec, Request, Served, schema};

pub struct Runner {
    pub store: Arc<ParquetStore>,
    pub persons: Arc<EmbeddedFollower>,
    pub summaries: Arc<EmbeddedSummaries>,
    pub erasures: InForce,
    /// The window size and lateness to use until the store of window counts has recorded its own.
    pub windows: Windows,
    pub worker: Worker,
}

/// A snapshot of every table.
struct Data {
    summaries: Result<summaries::Snapshot, String>,
    parts: weir_store_parquet::Snapshot,
    persons: Result<follower::Snapshot, weir_identity::Error>,
    erasures: Arc<Erasures>,
}

#[async_trait]
impl Engine for Runner {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        if query.dialect == DialectName::ClickHouse {
            return Err(io::Error::other(
                "ClickHouse's dialect needs ClickHouse as the store, and this one is embedded",
            ));
        }
        let pinned = query.snapshot.clone();
        let data = pinned.get_or_init(|| Box::new(self.data())).downcast_ref::<Data>();
        let data = data.ok_or_else(|| io::Error::other("the snapshot is another engine's"))?;
        let (snapshot, progress) =
            (&data.parts, data.summaries.as_ref().ok().and_then(|it| it.progress));
        if let rows @ 1.. = snapshot.given_up_rows() {
            let warning =
                format!("rows that were given up as lost are left out: {rows}. See `weir status`");
            answer.write(&Note::Warning(warning).line()).await?;
        }
        let is_incomplete = |table: &Table| !query.skips_damage && snapshot.is_incomplete(*table);
        let incomplete = Table::ALL.into_iter().filter(is_incomplete).collect();
        let embedded = Embedded {
            incomplete,
            events: snapshot.parts(Table::Events),
            quarantine: snapshot.parts(Table::Quarantine),
            progress: progress.unwrap_or(Progress::new(self.windows)),
        };
        let spec = QuerySpec::new(query, Some(embedded), limits, &self.worker);
        let pages = Pages { store: &self.store, data, project: spec.query.project.as_deref() };
        process::run(&self.worker, &spec, pages, answer).await
    }
}

impl Runner {
    fn data(&self) -> Data {
        Data {
            // The summaries come first, so that they count no event that the parts lack.
            summaries: self.summaries.snapshot().map_err(|error| error.to_string()),
            parts: self.store.snapshot(),
            persons: self.persons.snapshot(),
            erasures: self.erasures.load_full(),
        }
    }
}

/// Answers a worker's requests for table pages and file checks.
struct Pages<'a> {
    store: &'a ParquetStore,
    data: &'a Data,
    project: Option<&'a str>,
}

#[async_trait]
impl Source for Pages<'_> {
    async fn reply(&mut self, request: &str) -> Result<Vec<u8>, Failure> {
        let (Data { summaries, persons, erasures, parts }, project) = (self.data, self.project);
        block_in_place(|| {
            let persons = || persons.as_ref().map_err(Clone::clone);
            match serde_json::from_str(request)? {
                Request::Check(name) => reply(self.store.check_file(&name)?),
                Request::Size(path) => reply(parts.fs().open(&path)?.size()?),
                Request::Read((path, bytes)) => {
                    let (file, len) = (parts.fs().open(&path)?, bytes.end - bytes.start);
                    Ok([reply(())?, file.read_vec(bytes.start, len as usize)?].concat())
                }
                Request::Prefetch(ranges) => parts.fs().prefetch(&ranges).map(reply)?,
                Request::LinkCount => reply(persons()?.link_count()?),
                Request::Resolve(mut ids) => reply(persons()?.resolve(&mut ids).map(|()| ids)?),
                Request::IdsOf(_) if !persons()?.lists_all_ids()? => reply(()),
                Request::IdsOf(ids) => reply(
                    ids.into_iter()
                        .map(|it| persons()?.ids_of(it))
                        .collect::<Result<Vec<_>, _>>()?,
                ),
                Request::Pairs(pairs, after) => {
                    let Page { rows, last } = match pairs {
                        Pairs::Links => persons()?.links(after.as_deref())?,
                        Pairs::Successors => successors(erasures, after.as_deref()),
                    };
                    Ok(reply(last)?
                        .into_iter()
                        .chain(rows.iter().flatten().flat_map(|it| it.into_bytes()))
                        .collect())
                }
                Request::Page(served @ Served::Persons(table), after) => encode(
                    served,
                    persons()?.page(&PageRequest { table, after }, project, erasures)?,
                ),
                Request::Page(served @ Served::Summaries(table), after) => {
                    let summaries = summaries.as_ref().map_err(Clone::clone)?;
                    encode(served, summaries.page(table, after.as_deref(), project)?)
                }
            }
        })
    }
}

/// The reply to a request for a page: the next page's key, and the rows as Arrow IPC.
fn encode(table: Served, page: Page<impl Serialize>) -> Result<Vec<u8>, Failure> {
    let schema = schema::of_pages(table);
    let mut writer = StreamWriter::try_new(reply(page.last)?, &schema)?;
    let mut decoder = ReaderBuilder::new(schema).build_decoder()?;
    decoder.serialize(&page.rows)?;
    decoder.flush()?.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?)
}

fn successors(erasures: &Erasures, after: Option<&str>) -> Page<[Uuid; 2]> {
    const PAGE_ROWS: usize = 10_000;
    let pairs = erasures.successors(after.and_then(|it| it.parse().ok())).take(PAGE_ROWS);
    let rows = Vec::<[Uuid; 2]>::from_iter(pairs.map(Into::into));
    Page { last: rows.get(PAGE_ROWS - 1).map(|[erased, _]| erased.to_string()), rows }
}
