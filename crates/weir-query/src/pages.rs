//! The worker's side of the tables that it asks the server for, and only if the query needs them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, mpsc};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use uuid::Uuid;
use weir_identity::follower::{Page, Table};
use weir_sql::failure;
use weir_sql_functions::columns::arrow_type;
use weir_sql_functions::{Error, Type};
use weir_store_parquet::PartFile;
use weir_store_parquet::computed::Links;

use crate::{Request, Served, line_of};

#[derive(Debug)]
pub(crate) struct Server {
    conversation: Mutex<(File, mpsc::Receiver<String>)>,
    links: OnceLock<io::Result<[Links; 2]>>,
    /// Why the first part that could not be read has failed the query.
    pub unreadable: OnceLock<String>,
}

impl Server {
    /// From now on the process ends when the server does.
    pub fn listen() -> io::Result<Arc<Self>> {
        let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (sender, pages) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            io::stdin().lines().map_while(|line| sender.send(line.ok()?).ok()).count();
            std::process::exit(1);
        });
        let (links, unreadable) = (OnceLock::new(), OnceLock::new());
        Ok(Arc::new(Self { conversation: Mutex::new((socket, pages)), links, unreadable }))
    }

    /// Returns once the server has checked the part, so that health knows before the user does.
    pub fn report_unreadable(&self, file: &PartFile, error: &io::Error) -> &str {
        self.unreadable.get_or_init(|| match self.ask(&Request::Check(file.name())) {
            Ok(false) => format!(
                "the part {} is damaged, so the answer could be wrong. `weir status` says what to do",
                file.name()
            ),
            Ok(true) => format!("a part could not be read ({error}). Run the query again"),
            Err(cause) => format!("a part cannot be read ({cause})"),
        })
    }

    /// From the person id that each linked id would have alone, to that of its root. And from each
    /// that was erased, to its successor.
    pub fn links(self: &Arc<Self>) -> Result<&[Links; 2]> {
        let read = |table| {
            let mut links = Links::default();
            for rows in self.clone().pages(table) {
                for link in serde_json::Deserializer::from_str(&rows?).into_iter::<(Uuid, Uuid)>() {
                    links.extend([link?]);
                }
            }
            io::Result::Ok(links)
        };
        let links = self
            .links
            .get_or_init(|| Ok([read(Served::Persons(Table::Links))?, read(Served::Successors)?]));
        links.as_ref().map_err(unavailable)
    }

    fn pages(self: Arc<Self>, table: Served) -> impl Iterator<Item = io::Result<String>> {
        let mut next = Some(None);
        std::iter::from_fn(move || {
            Some(self.ask(&Request::Page(table, next.take()?)).map(|Page { rows, last }| {
                next = last.map(Some);
                rows
            }))
        })
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let (socket, pages) = &mut *self.conversation.lock();
        socket.write_all(&line_of(request)?)?;
        let page = pages.recv().map_err(io::Error::other)?;
        serde_json::from_str::<Result<T, String>>(&page)?.map_err(io::Error::other)
    }
}

pub(crate) fn served(
    server: &Arc<Server>,
    table: Served,
    columns: &[(&str, Type)],
) -> Result<Arc<StreamingTable>> {
    let fields = columns.iter().map(|(name, kind)| Field::new(*name, arrow_type(kind), false));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let rows = Arc::new(Rows { server: server.clone(), table, schema: schema.clone() });
    Ok(Arc::new(StreamingTable::try_new(schema, vec![rows])?))
}

/// The server could not give a page, and says why.
fn unavailable(error: &io::Error) -> DataFusionError {
    failure(Error::new("58000", error.to_string()))
}

#[derive(Debug)]
struct Rows {
    server: Arc<Server>,
    table: Served,
    schema: SchemaRef,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = self.server.clone().pages(self.table).map(move |rows| {
            let rows = rows.map_err(|error| unavailable(&error))?;
            let reader =
                ReaderBuilder::new(schema.clone()).with_batch_size(rows.lines().count() + 1);
            let batch = reader.build(rows.as_bytes())?.next().transpose()?;
            Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
