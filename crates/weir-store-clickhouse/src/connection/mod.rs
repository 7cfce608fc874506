//! The ClickHouse client, which also tells server faults from errors that a row may have caused.

mod replicas;

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use clickhouse::Client;
use clickhouse::error::Result as Reply;
use clickhouse::query::{BytesCursor, Query};
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use native_tls::{Certificate, TlsConnector};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use url::Url;
use weir_store::StoreError;

use self::replicas::Replicas;
pub(super) use self::replicas::Which;
use super::{ClickHouseOptions, schema};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Kept below the server's idle timeout, or a request could go to a connection that it has closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout of a statement that reads or rewrites a whole table.
const LONG_TIMEOUT: Duration = Duration::from_secs(6 * 3_600);
/// Rows are compressed and sent this much at a time.
const CHUNK_BYTES: usize = 1 << 20;
const MAX_MESSAGE_CHARS: usize = 1_000;
/// ClickHouse also holds the stored queries of views to `max_query_size`.
pub(super) const SPARE_QUERY_BYTES: usize = 256 << 10;

const SETTINGS: [(&str, &str); 5] = [
    ("output_format_json_quote_64bit_integers", "0"),
    // Otherwise `FINAL` prunes no partition. A copy in another partition has its tombstone there.
    ("do_not_merge_across_partitions_select_final", "1"),
    // ClickHouse takes filtered events for few, and would hold them all in memory to join the links.
    ("query_plan_join_swap_table", "false"),
    // `FINAL` holds a block and read buffers for each part.
    ("preferred_block_size_bytes", "262144"),
    ("max_read_buffer_size_local_fs", "32768"),
];

/// Error codes that are always blamed on the server and never on a row, even if a test insert
/// works: timeouts, overload, memory, disk, too many parts, quorums, Keeper and cancellation.
const SERVER_STATE_CODES: [u32; 17] =
    [159, 173, 201, 202, 209, 210, 241, 242, 243, 252, 285, 286, 319, 394, 439, 745, 999];

pub(super) struct Connection {
    /// A client with no default database, since Weir's database may not exist yet.
    client: Client,
    database: String,
    replicas: Option<Replicas>,
}

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Failure {
    pub message: String,
    /// ClickHouse's error code, if it answered.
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
        let message = root.map_or(error.to_string(), |root| format!("{error}: {root}"));
        Self { message, code: None }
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

        let connector = connector(options)
            .map_err(|error| StoreError::Remote(format!("clickhouse.ca_file: {error}")))?;
        let new_client = move || {
            let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
            let http = http.pool_idle_timeout(IDLE_TIMEOUT).build(connector.clone());
            let client = Client::with_http_client(http)
                .with_url(url.clone())
                .with_product_info("weir", env!("CARGO_PKG_VERSION"));
            let client = SETTINGS.iter().fold(client, |client, it| client.with_setting(it.0, it.1));
            match user.is_empty() {
                true => client,
                false => {
                    client.with_user(&user).with_password(password.clone().unwrap_or_default())
                }
            }
        };
        let (client, database) = (new_client(), options.database.clone());
        Ok(Self { client, database, replicas: Replicas::new(options, new_client) })
    }

    pub fn in_database(&self) -> Client {
        self.client.clone().with_database(&self.database)
    }

    /// A client whose server has all rows that were written to the tables which `sql` reads.
    pub async fn caught_up(&self, sql: &str) -> Result<Client> {
        match &self.replicas {
            Some(replicas) if schema::tables_read_by(sql).next().is_some() => {
                Ok(replicas.session_for(sql).await?.with_database(&self.database))
            }
            _ => Ok(self.in_database()),
        }
    }

    /// Waits until each replica has all rows that were written to the tables which `sql` reads.
    pub async fn sync_replicas(&self, sql: &str, which: Which) -> Result<()> {
        match &self.replicas {
            Some(replicas) => replicas.sync_all(&self.client, sql, which).await,
            None => Ok(()),
        }
    }

    /// Runs statements with no default database, so the SQL must name the database.
    pub async fn execute_all(&self, script: &str) -> Result<()> {
        for sql in script.split_terminator(";\n") {
            in_time(self.write_query(&self.client, sql).execute()).await?;
        }
        Ok(())
    }

    fn write_settings(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let quorum = self.replicas.as_ref().map(|_| ("insert_quorum", "auto".into()));
        let settings = [
            ("async_insert", "0".into()),
            ("wait_end_of_query", "1".into()),
            // An import spans up to 200 partitions for each day of receipt.
            ("max_partitions_per_insert_block", "0".into()),
            // A replicated table drops a block that equals a recent one, even if that was deleted.
            ("insert_deduplication_token", format!("{:032x}", fastrand::u128(..))),
        ];
        settings.into_iter().chain(quorum)
    }

    fn write_query(&self, client: &Client, sql: &str) -> Query {
        self.write_settings()
            .fold(client.query_raw(sql), |query, it| query.with_setting(it.0, it.1))
    }

    pub async fn execute_in_database(&self, sql: &str) -> Result<()> {
        in_time(self.write_query(&self.caught_up(sql).await?, sql).execute()).await
    }

    /// Runs a statement that may take hours. While one with this `id` runs, the server refuses another.
    pub async fn execute_long(&self, sql: &str, id: Option<&str>) -> Result<()> {
        let query = self.write_query(&self.caught_up(sql).await?, sql);
        let query = id.into_iter().fold(query, |query, id| query.with_setting("query_id", id));
        within(LONG_TIMEOUT, query.execute()).await
    }

    /// Like [`Self::select`], for more rows than fit into memory.
    pub async fn for_each_row<T: DeserializeOwned>(
        &self,
        sql: &str,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let mut rows = self.stream(sql, LONG_TIMEOUT).await?;
        while let Some(rows) = rows.next().await? {
            rows.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Starts a query whose rows are read as they come. `timeout` is the longest wait for more.
    pub async fn stream(&self, sql: &str, timeout: Duration) -> Result<RowStream> {
        let query =
            self.caught_up(sql).await?.query_raw(sql).with_setting("max_block_size", "1024");
        Ok(RowStream {
            chunks: query.fetch_bytes("JSONCompactEachRow")?,
            text: Vec::new(),
            timeout,
        })
    }

    /// Runs a read-only query, and deserializes each row as a tuple.
    pub async fn select<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        select(&self.caught_up(sql).await?, sql).await
    }

    /// Like [`Self::select`], but Weir's database need not exist.
    pub async fn select_outside<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        select(&self.client, sql).await
    }

    /// Changes a table, and waits until all replicas have done so.
    pub async fn mutate(&self, table: &str, change: &str) -> Result<()> {
        // Each replica runs the subqueries by itself, and one that lacked their rows would change less.
        self.sync_replicas(change, Which::All).await?;
        let query = self.write_query(&self.in_database(), &format!("ALTER TABLE {table} {change}"));
        let query = (query.with_setting("mutations_sync", "2").with_setting("alter_sync", "2"))
            .with_setting("allow_nondeterministic_mutations", "1")
            .with_setting("max_partition_size_to_drop", "0");
        within(LONG_TIMEOUT, query.execute()).await
    }

    /// Inserts rows into `target`, a table with its column list. `encode` writes one RowBinary row.
    pub async fn insert<T: Sync>(
        &self,
        target: &str,
        rows: &[T],
        encode: fn(&mut Vec<u8>, &T),
    ) -> Result<()> {
        let mut chunks = chunks(rows, encode).filter(|chunk| !chunk.is_empty()).peekable();
        if chunks.peek().is_none() {
            return Ok(());
        }
        self.send(&format!("{target} FORMAT RowBinary"), chunks).await
    }

    /// Runs an insert. `target` names the table, its columns and the format of `chunks`.
    pub async fn send(&self, target: &str, chunks: impl Iterator<Item = Bytes>) -> Result<()> {
        let insert = self.in_database().insert_formatted_with(format!("INSERT INTO {target}"));
        let mut insert =
            self.write_settings().fold(insert, |insert, it| insert.with_setting(it.0, it.1));
        in_time(async {
            for chunk in chunks {
                insert.send(chunk).await?;
            }
            insert.end().await
        })
        .await
    }
}

async fn select<T: DeserializeOwned>(client: &Client, sql: &str) -> Result<Vec<T>> {
    // ClickHouse cancels a query when its client disconnects only if the query is read-only.
    let query = (client.query_raw(sql).with_setting("readonly", "2"))
        .with_setting("cancel_http_readonly_queries_on_client_close", "1")
        .with_setting("max_query_size", (sql.len() + SPARE_QUERY_BYTES).to_string());
    let text = in_time(async { query.fetch_bytes("JSONCompactEachRow")?.collect().await }).await?;
    let rows = serde_json::Deserializer::from_slice(&text).into_iter();
    rows.map(|row| row.map_err(unknown_answer)).collect()
}

pub(super) struct RowStream {
    chunks: BytesCursor,
    /// The start of a row whose end has not come yet.
    text: Vec<u8>,
    timeout: Duration,
}

impl RowStream {
    /// The next rows, each as a tuple. `None` at the end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>> {
        let Some(chunk) = within(self.timeout, self.chunks.next()).await? else { return Ok(None) };
        let whole = memchr::memrchr(b'\n', &chunk).map_or(0, |last| self.text.len() + last + 1);
        self.text.extend(chunk);
        let rows = serde_json::Deserializer::from_slice(&self.text[..whole]).into_iter();
        let rows = rows.collect::<Result<_, _>>().map_err(unknown_answer)?;
        self.text.drain(..whole);
        Ok(Some(rows))
    }
}

/// Encodes lazily, so that a batch is not in memory twice.
fn chunks<T>(rows: &[T], encode: fn(&mut Vec<u8>, &T)) -> impl Iterator<Item = Bytes> {
    let mut rows = rows.iter().peekable();
    std::iter::from_fn(move || {
        rows.peek()?;
        let mut out = Vec::new();
        while let Some(row) = rows.next_if(|_| out.len() < CHUNK_BYTES) {
            encode(&mut out, row);
        }
        Some(out.into())
    })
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

pub(super) async fn in_time<T>(request: impl Future<Output = Reply<T>>) -> Result<T> {
    within(REQUEST_TIMEOUT, request).await
}

async fn within<T>(time: Duration, request: impl Future<Output = Reply<T>>) -> Result<T> {
    // Tell the supervisor to expect a wait, so that it does not restart the calling job as hung.
    let _step = weir_runtime::long_step(time);
    let result = tokio::time::timeout(time, request).await;
    Ok(result.unwrap_or(Err(clickhouse::error::Error::TimedOut))?)
}
