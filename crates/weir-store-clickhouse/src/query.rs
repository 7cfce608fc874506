//! Users' queries on ClickHouse: those in its own dialect, and the statements of Weir's planner.

use std::io;

use arrow::datatypes::{DataType, TimeUnit};
use async_trait::async_trait;
use bytes::Bytes;
use clickhouse::Client;
use clickhouse::query::BytesCursor;
use weir_core::tables::READ_ONLY;
use weir_store::StoreError;
use weir_store::sql::{Answer, Dialect, DialectName, Engine, Limits, Note, Query, out_of_memory};

use super::ClickHouseOptions;
use super::connection::{Connection, Failure, SPARE_QUERY_BYTES, Which};
use super::schema::{self, literal, user_views};

const STATEMENTS: [&str; 6] = ["SELECT", "WITH", "SHOW", "DESCRIBE", "EXPLAIN", "EXISTS"];
/// Functions that read the server's files or call other servers, even with `readonly`.
const OUTWARD_FUNCTIONS: [&str; 3] = ["file", "hasColumnInTable", "catboostEvaluate"];
const MEMORY_LIMIT_EXCEEDED: u32 = 241;

/// The planner's statements mean what it expects only with these, whatever the user's profile has.
const PLANNED: [(&str, &str); 18] = [
    ("join_use_nulls", "1"),
    ("join_default_strictness", "ALL"),
    ("joined_subquery_requires_alias", "0"),
    ("transform_null_in", "0"),
    ("aggregate_functions_null_for_empty", "0"),
    ("empty_result_for_aggregation_by_empty_set", "1"),
    ("enable_positional_arguments", "0"),
    ("read_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("use_skip_indexes_if_final_exact_mode", "1"),
    // Under FINAL this moves only conditions on the sorting key, on which all copies of a row agree.
    ("optimize_move_to_prewhere_if_final", "1"),
    ("max_ast_elements", "0"),
    // A block of whole events must fit into the worker's memory.
    ("max_block_size", "16384"),
    ("output_format_arrow_string_as_string", "0"),
    ("output_format_arrow_low_cardinality_as_dictionary", "0"),
    ("output_format_arrow_compression_method", "none"),
];

pub const DIALECT: Dialect = Dialect {
    name: DialectName::ClickHouse,
    literal,
    micros: "toUnixTimestamp64Micro",
    hash: "xxHash32",
    property: |path| format!("JSONExtractString(properties, '{}')", path.join("', '")),
    is_rewritten: "hasAny(warnings, ['fixed', 'fix_undone'])",
    has_origin_log: true,
};

pub struct ClickHouseSql {
    client: Client,
    /// Weir's own user, who may tell replicas to catch up.
    own: Connection,
    has_query_user: bool,
}

impl ClickHouseSql {
    pub fn new(options: &ClickHouseOptions) -> Result<Self, StoreError> {
        let url = options.query_url.as_ref().unwrap_or(&options.url);
        let client = Connection::new(url, options)?.in_database();
        let (own, has_query_user) =
            (Connection::new(&options.url, options)?, options.query_url.is_some());
        Ok(Self { client: client.with_setting("readonly", "1"), own, has_query_user })
    }

    /// A client that sees all that has been written to the tables which `sql` reads.
    async fn caught_up(&self, sql: &str) -> Result<Client, Failure> {
        if self.has_query_user {
            self.own.sync_replicas(sql, Which::Active).await?;
            return Ok(self.client.clone());
        }
        Ok(self.own.caught_up(sql).await?.with_setting("readonly", "1"))
    }

    /// The statement without its comments and literals.
    async fn outline(&self, sql: &str) -> Result<String, Failure> {
        let select = format!("SELECT normalizeQuery(formatQuerySingleLine({}))", literal(sql));
        let text = self.client.query_raw(&select).fetch_bytes("RawBLOB")?.collect().await;
        let text = text.map_err(Failure::from).map_err(|Failure { message, code }| {
            let message = message.split(": In scope SELECT normalizeQuery").next();
            Failure { message: message.unwrap_or_default().into(), code }
        })?;
        Ok(String::from_utf8_lossy(&text).into())
    }

    /// Rejects statements that do more than read, since `readonly` still lets a query kill Weir's
    /// inserts. ClickHouse's parser first strips comments and strings, so keywords are reliable.
    async fn check(&self, sql: &str) -> Result<(), Failure> {
        let outline = self.outline(sql).await?;
        let words = outline.split(|char: char| !char.is_alphanumeric() && !"_.".contains(char));
        let mut words = words.filter(|word| !word.is_empty());
        let is_outward =
            |word: &&str| OUTWARD_FUNCTIONS.iter().any(|it| it.eq_ignore_ascii_case(word));
        let message = if !words.next().is_some_and(|first| STATEMENTS.contains(&first)) {
            READ_ONLY.into()
        } else if let Some(word) = words.find(is_outward) {
            format!("SQL reaches no files and no other servers here, so `{word}` cannot be used")
        } else {
            return Ok(());
        };
        Err(Failure { message, code: None })
    }

    async fn limited(&self, sql: &str, limits: Limits) -> Result<Client, Failure> {
        Ok((self.caught_up(sql).await?)
            .with_setting("max_memory_usage", limits.memory_bytes.to_string())
            // The caller enforces the time limit. This ends a query whose caller has died.
            .with_setting("max_execution_time", (limits.time.as_secs() + 2).to_string())
            .with_setting("cancel_http_readonly_queries_on_client_close", "1")
            .with_setting("http_write_exception_in_output_format", "0"))
    }

    /// Starts a statement of the planner's.
    pub async fn select(&self, sql: &str, limits: Limits) -> io::Result<ArrowStream> {
        let client = self
            .limited(&schema::with_its_views(sql), limits)
            .await
            .map_err(|it| explained(it, limits))?;
        let query = (PLANNED
            .iter()
            .fold(client.query_raw(sql), |query, it| query.with_setting(it.0, it.1)))
        .with_setting("max_bytes_before_external_group_by", (limits.memory_bytes / 2).to_string())
        .with_setting("max_query_size", (sql.len() + SPARE_QUERY_BYTES).to_string());
        let chunks = query.fetch_bytes("ArrowStream").map_err(|it| explained(it.into(), limits))?;
        Ok(ArrowStream { chunks, limits })
    }

    async fn client_for(&self, query: &Query, limits: Limits) -> Result<Client, Failure> {
        let mut client = (self.limited(&schema::views(), limits).await?)
            .with_setting("date_time_output_format", "iso")
            .with_setting("output_format_json_escape_forward_slashes", "0")
            .with_setting("output_format_json_validate_utf8", "1");
        if let Some(project) = &query.project {
            let filter = literal(&format!("project = {}", literal(project)));
            let views = user_views().chain(["placed_events"]);
            let filters = Vec::from_iter(views.map(|view| format!("'{view}':{filter}"))).join(",");
            client = client.with_setting("additional_table_filters", format!("{{{filters}}}"));
        }
        Ok(client)
    }
}

#[async_trait]
impl Engine for ClickHouseSql {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        let explain = |failure| explained(failure, limits);
        // `session_timezone` does not reach columns that name their zone, as Weir's do.
        if query.timezone.as_ref().is_some_and(|zone| !zone.eq_ignore_ascii_case("UTC")) {
            return Err(io::Error::other(
                "a session's time zone is not supported in ClickHouse's dialect. \
                 Name it in the query, as in toDate(timestamp, 'Europe/Berlin')",
            ));
        }
        self.check(&query.sql).await.map_err(explain)?;
        let request = self.client_for(&query, limits).await.map_err(explain)?.query_raw(&query.sql);
        let mut chunks = request
            .fetch_bytes("JSONCompactEachRowWithNamesAndTypes")
            .map_err(|it| explain(it.into()))?;

        // The first line has the names, and the second the types.
        let (mut head, mut lines_of_head, mut rows) = (Vec::new(), 0, 0);
        while let Some(chunk) = chunks.next().await.map_err(|it| explain(it.into()))? {
            let mut rest = &chunk[..];
            while lines_of_head < 2 && io::BufRead::read_until(&mut rest, b'\n', &mut head)? > 0 {
                if head.ends_with(b"\n") {
                    let words: Vec<String> = serde_json::from_slice(&std::mem::take(&mut head))
                        .map_err(|_| other_format())?;
                    let note = match lines_of_head {
                        0 => Note::Columns(words),
                        _ => {
                            Note::Types(words.iter().map(|it| arrow_type(it).to_string()).collect())
                        }
                    };
                    answer.write(&note.line()).await?;
                    lines_of_head += 1;
                }
            }
            rows += rest.iter().filter(|byte| **byte == b'\n').count() as u64;
            answer.write(rest).await?;
        }
        if lines_of_head < 2 {
            return Err(other_format());
        }
        answer.write(&Note::Rows(rows).line()).await
    }
}

/// A statement's rows in Arrow's IPC format. Dropping this cancels the statement.
pub struct ArrowStream {
    chunks: BytesCursor,
    limits: Limits,
}

impl ArrowStream {
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.chunks.next().await.map_err(|it| explained(it.into(), self.limits))
    }
}

fn explained(failure: Failure, limits: Limits) -> io::Error {
    match failure.code {
        Some(MEMORY_LIMIT_EXCEEDED) if failure.message.contains("Query memory limit") => {
            io::Error::other(out_of_memory(limits.memory_bytes))
        }
        _ => io::Error::other(failure.message),
    }
}

/// Maps a ClickHouse type name to an Arrow type, or to text if Arrow has no counterpart.
fn arrow_type(name: &str) -> DataType {
    let (name, inner) =
        name.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((name, ""));
    match name {
        "Nullable" | "LowCardinality" => arrow_type(inner),
        "Array" => DataType::new_list(arrow_type(inner), true),
        "Bool" => DataType::Boolean,
        "Date" | "Date32" => DataType::Date32,
        "DateTime" | "DateTime64" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "Decimal" => format!("Decimal128({inner})").parse().unwrap_or(DataType::Utf8),
        _ => name.parse().ok().filter(DataType::is_numeric).unwrap_or(DataType::Utf8),
    }
}

fn other_format() -> io::Error {
    io::Error::other("a query cannot have a FORMAT here; use --format")
}
