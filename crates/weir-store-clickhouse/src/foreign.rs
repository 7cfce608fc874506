use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use weir_store::Result;

use super::ClickHouseOptions;
use super::connection::Connection;

/// A read-only connection to a ClickHouse server whose tables are not Weir's.
pub struct ForeignServer(Connection);

impl ForeignServer {
    pub fn new(url: String, ca_file: Option<PathBuf>, database: String) -> Result<Self> {
        let (query_url, cluster, receipt_retention) = (None, None, Duration::ZERO);
        let options =
            ClickHouseOptions { url, query_url, ca_file, database, cluster, receipt_retention };
        Connection::new(&options.url, &options).map(Self)
    }

    pub async fn select<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        Ok(self.0.select(sql).await?)
    }
}
