//! Talking to ClickHouse, and telling whose fault a failure may be.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use clickhouse::Client;
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use native_tls::{Certificate, TlsConnector};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use url::Url;

use super::ClickHouseOptions;
use weir_store::StoreError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the server's own, or a request could go to a connection that it has closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// For a statement that reads or rewrites a whole table.
const LONG_TIMEOUT: Duration = Duration::from_secs(6 * 3_600);
const MAX_MESSAGE_CHARS: usize = 1_000;

/// Errors that speak of the server's state, however well a small probe does in between:
/// timeouts, overload, memory, disk, too many parts, quorums, Keeper and cancellation.
const SERVER_STATE_CODES: [u32; 17] =
    [159, 173, 201, 202, 209, 210, 241, 242, 243, 252, 285, 286, 319, 394, 439, 745, 999];

pub(super) struct Connection {
    /// With no database chosen, since it may not exist yet.
    pub client: Client,
    database: String,
}

#[derive(Debug)]
pub(super) struct Failure {
    pub message: String,
    /// ClickHouse's, if it answered.
    pub code: Option<u32>,
}

impl Failure {
    pub fn may_be_the_rows(&self) -> bool {
        self.code.is_some_and(|code| !SERVER_STATE_CODES.contains(&code))
    }
}

impl From<clickhouse::error::Error> for Failure {
    fn from(error: clickhouse::error::Error) -> Self {
        if let clickhouse::error::Error::BadResponse(text) = &error {
            let code =
                text.strip_prefix("Code: ").and_then(|rest| rest.split('.').next()?.parse().ok());
            return Self { message: text.trim().chars().take(MAX_MESSAGE_CHARS).collect(), code };
        }
        let root = std::iter::successors(error.source(), |error| (*error).source()).last();
        Self {
            message: root.map_or(error.to_string(), |root| format!("{error}: {root}")),
            code: None,
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self::Remote(format!("ClickHouse: {}", failure.message))
    }
}

impl Connection {
    pub fn new(url: &str, options: &ClickHouseOptions) -> Result<Self, StoreError> {
        let wrong = |what: &str| StoreError::Remote(format!("ClickHouse's URL {what}"));
        let mut url = Url::parse(url).map_err(|error| wrong(&format!("is wrong: {error}")))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decoded(url.username()), url.password().map(decoded));
        let is_plain = ["http", "https"].contains(&url.scheme()) && url.query().is_none();
        if !is_plain || url.set_username("").and(url.set_password(None)).is_err() {
            return Err(wrong("must look like http://user:password@host:8123"));
        }
        if url.path() != "/" {
            return Err(wrong("has a path; name the database in clickhouse.database"));
        }

        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(
                connector(options)
                    .map_err(|error| StoreError::Remote(format!("clickhouse.ca_file: {error}")))?,
            );
        let mut client = Client::with_http_client(http)
            .with_url(url)
            .with_product_info("weir", env!("CARGO_PKG_VERSION"))
            .with_setting("output_format_json_quote_64bit_integers", "0");
        if !user.is_empty() {
            client = client.with_user(user).with_password(password.unwrap_or_default());
        }
        if options.cluster.is_some() {
            // A replica that lags would make rows look lost, and a seal would keep that.
            client = client.with_setting("select_sequential_consistency", "1");
            client = client
                .with_setting("insert_quorum", "auto")
                .with_setting("insert_quorum_parallel", "0");
        }
        Ok(Self { client, database: options.database.clone() })
    }

    pub fn in_database(&self) -> Client {
        self.client.clone().with_database(&self.database)
    }

    /// The statement must name its database.
    pub async fn execute(&self, sql: &str) -> Result<(), Failure> {
        in_time(self.client.query_raw(sql).with_setting("wait_end_of_query", "1").execute()).await
    }

    pub async fn execute_in_database(&self, sql: &str) -> Result<(), Failure> {
        let query = self.in_database().query_raw(sql).with_setting("async_insert", "0");
        in_time(query.with_setting("wait_end_of_query", "1").execute()).await
    }

    /// Waits for a mutation too, on all replicas.
    pub async fn execute_patiently(&self, sql: &str) -> Result<(), Failure> {
        let settings = [
            ("async_insert", "0"),
            ("wait_end_of_query", "1"),
            ("mutations_sync", "2"),
            ("allow_nondeterministic_mutations", "1"),
        ];
        let query = self.in_database().query_raw(sql);
        let query =
            settings.into_iter().fold(query, |it, (name, value)| it.with_setting(name, value));
        within(LONG_TIMEOUT, query.execute()).await
    }

    /// Like [`Self::select`], for more rows than fit into memory.
    pub async fn for_each_row<T: DeserializeOwned>(
        &self,
        sql: &str,
        mut visit: impl FnMut(T),
    ) -> Result<(), Failure> {
        let query = self.in_database().query_raw(sql).with_setting("max_block_size", "1024");
        let (mut chunks, mut text) = (query.fetch_bytes("JSONCompactEachRow")?, Vec::new());
        while let Some(chunk) = within(LONG_TIMEOUT, chunks.next()).await? {
            let whole = memchr::memrchr(b'\n', &chunk).map_or(0, |last| text.len() + last + 1);
            text.extend(chunk);
            for row in serde_json::Deserializer::from_slice(&text[..whole]).into_iter() {
                visit(row.map_err(unknown_answer)?);
            }
            text.drain(..whole);
        }
        Ok(())
    }

    /// Each row as a tuple.
    pub async fn select<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>, Failure> {
        // Only a query that cannot write is ended when its caller gives up.
        let query = self.in_database().query_raw(sql).with_setting("readonly", "2");
        let query = query.with_setting("cancel_http_readonly_queries_on_client_close", "1");
        let text =
            in_time(async { query.fetch_bytes("JSONCompactEachRow")?.collect().await }).await?;
        let rows =
            serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>();
        rows.map_err(unknown_answer)
    }

    /// `target` is a table with its columns, and the chunks are its rows in RowBinary.
    pub async fn insert(
        &self,
        target: &str,
        chunks: impl Iterator<Item = Bytes>,
    ) -> Result<(), Failure> {
        let mut chunks = chunks.filter(|chunk| !chunk.is_empty()).peekable();
        if chunks.peek().is_none() {
            return Ok(());
        }
        let mut insert = (self.in_database())
            .insert_formatted_with(format!("INSERT INTO {target} FORMAT RowBinary"))
            .with_setting("async_insert", "0")
            .with_setting("wait_end_of_query", "1");
        in_time(async {
            for chunk in chunks {
                insert.send(chunk).await?;
            }
            insert.end().await
        })
        .await
    }
}

fn connector(
    options: &ClickHouseOptions,
) -> Result<HttpsConnector<HttpConnector>, Box<dyn std::error::Error>> {
    let mut http = HttpConnector::new();
    http.enforce_http(false);
    http.set_nodelay(true);
    http.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut tls = TlsConnector::builder();
    if let Some(path) = &options.ca_file {
        for certificate in Certificate::stack_from_pem(&std::fs::read(path)?)? {
            tls.add_root_certificate(certificate);
        }
    }
    Ok(HttpsConnector::from((http, tls.build()?.into())))
}

fn unknown_answer(error: serde_json::Error) -> Failure {
    Failure { message: format!("an unknown answer: {error}"), code: None }
}

async fn in_time<T>(
    request: impl Future<Output = clickhouse::error::Result<T>>,
) -> Result<T, Failure> {
    within(REQUEST_TIMEOUT, request).await
}

async fn within<T>(
    time: Duration,
    request: impl Future<Output = clickhouse::error::Result<T>>,
) -> Result<T, Failure> {
    let result = tokio::time::timeout(time, request).await;
    Ok(result.unwrap_or(Err(clickhouse::error::Error::TimedOut))?)
}

/// As a string in SQL.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}
