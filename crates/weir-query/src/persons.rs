//! Persons and groups in a query. Only one process may have their file open, so the worker asks
//! the server for them, and only if the query needs them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, mpsc};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use uuid::Uuid;
use weir_identity::follower::{Page, PageRequest, Table};

use crate::line_of;

type Links = HashMap<Uuid, Uuid>;

#[derive(Debug)]
pub(crate) struct Server {
    conversation: Mutex<(File, mpsc::Receiver<String>)>,
    links: OnceLock<io::Result<Links>>,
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
        Ok(Arc::new(Self { conversation: Mutex::new((socket, pages)), links: OnceLock::new() }))
    }

    /// From the person id that each linked id would have alone, to the one that it has.
    pub fn links(self: &Arc<Self>) -> Result<&Links> {
        let links = self.links.get_or_init(|| {
            let mut links = Links::new();
            for rows in self.clone().pages(Table::Links) {
                for link in serde_json::Deserializer::from_str(&rows?).into_iter::<(Uuid, Uuid)>() {
                    links.extend([link?]);
                }
            }
            Ok(links)
        });
        links.as_ref().map_err(|error| DataFusionError::Execution(error.to_string()))
    }

    fn pages(self: Arc<Self>, table: Table) -> impl Iterator<Item = io::Result<String>> {
        let mut next = Some(PageRequest { table, after: None });
        std::iter::from_fn(move || {
            Some(self.ask(&next.take()?).map(|Page { rows, last }| {
                next = last.map(|last| PageRequest { table, after: Some(last) });
                rows
            }))
        })
    }

    fn ask(&self, request: &PageRequest) -> io::Result<Page> {
        let (socket, pages) = &mut *self.conversation.lock();
        socket.write_all(&line_of(request)?)?;
        let page = pages.recv().map_err(io::Error::other)?;
        serde_json::from_str::<Result<Page, weir_identity::Error>>(&page)?.map_err(io::Error::other)
    }
}

pub(crate) fn register(context: &SessionContext, server: &Arc<Server>) -> Result<()> {
    let text = |name| Field::new(name, DataType::Utf8, false);
    let utc_micros = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let created_at = Field::new("created_at", utc_micros, false);
    let persons = vec![
        text("project"),
        text("person_id"),
        Field::new_list("distinct_ids", Field::new_list_field(DataType::Utf8, true), false),
        text("properties"),
        Field::new("is_identified", DataType::Boolean, false),
        created_at.clone(),
    ];
    let groups = ["project", "group_type", "group_key", "properties"].map(text);
    let groups = groups.into_iter().chain([created_at]).collect();
    for (name, table, fields) in
        [("persons", Table::Persons, persons), ("groups", Table::Groups, groups)]
    {
        let schema = Arc::new(Schema::new(fields));
        let rows = Arc::new(Rows { server: server.clone(), table, schema: schema.clone() });
        context.register_table(name, Arc::new(StreamingTable::try_new(schema, vec![rows])?))?;
    }
    Ok(())
}

#[derive(Debug)]
struct Rows {
    server: Arc<Server>,
    table: Table,
    schema: SchemaRef,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = self.server.clone().pages(self.table).map(move |rows| {
            let rows = rows?;
            let reader =
                ReaderBuilder::new(schema.clone()).with_batch_size(rows.lines().count() + 1);
            let batch = reader.build(rows.as_bytes())?.next().transpose()?;
            Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
