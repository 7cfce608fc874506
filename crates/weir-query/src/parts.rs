//! Gives DataFusion the store's Parquet files ("parts"). Only the files in the query's snapshot are
//! visible, and every read is verified against its checksum.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::TableType;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    coalesce_ranges,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::Expr;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use weir_store_parquet::{PartFile, Table};

use crate::pages::Server;

#[derive(Debug)]
pub(crate) struct Parts {
    files: HashMap<String, PartFile>,
    server: Arc<Server>,
}

/// Stands in for a table with a damaged data file. It can be described, but not read.
#[derive(Debug)]
pub(crate) struct Incomplete(pub Table);

impl Parts {
    pub fn new(files: impl Iterator<Item = PartFile>, server: Arc<Server>) -> Self {
        Self { files: files.map(|file| (file.name(), file)).collect(), server }
    }

    fn file(&self, location: &Path) -> Result<PartFile> {
        let file = self.files.get(location.as_ref()).cloned();
        file.ok_or_else(|| failure(format!("{location} is no part of this query")))
    }

    async fn read(&self, location: &Path, range: Range<u64>) -> Result<Bytes> {
        let (file, server) = (self.file(location)?, self.server.clone());
        let read = move || {
            file.read(range).map_err(|error| failure(server.report_unreadable(&file, &error)))
        };
        tokio::task::spawn_blocking(read).await.map_err(failure)?
    }
}

fn failure(cause: impl ToString) -> Error {
    Error::Generic { store: "parts", source: cause.to_string().into() }
}

fn unsupported<T>() -> Result<T> {
    Err(failure("a query can only read the parts that it was given"))
}

impl fmt::Display for Parts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("parts")
    }
}

#[async_trait]
impl ObjectStore for Parts {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        // Use the manifest's size, since DataFusion would take a missing file for an empty folder.
        let size = self.file(location)?.size();
        let range = options.range.map_or(Ok(0..size), |it| it.as_range(size)).map_err(failure)?;
        let bytes = match options.head {
            true => Bytes::new(),
            false => self.read(location, range.clone()).await?,
        };
        let (location, last_modified) = (location.clone(), Default::default());
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta: ObjectMeta { location, last_modified, size, e_tag: None, version: None },
            range,
            attributes: Default::default(),
        })
    }

    /// Reads nearby ranges together, since each read of a small file checksums the whole file.
    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        coalesce_ranges(ranges, |range| self.read(location, range), PartFile::SMALL_BYTES).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        unsupported()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unsupported()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([unsupported()]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([unsupported()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unsupported()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unsupported()
    }
}

#[async_trait]
impl TableProvider for Incomplete {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let message = format!(
            "a part of `{}` is damaged, so the answer could lack rows. `weir status` says what to do",
            self.0.name()
        );
        Err(weir_sql::failure(weir_sql_functions::Error::new("XX001", message)))
    }
}
