use weir_core::{Offsets, Ranges};

use weir_store_clickhouse::{ForeignServer, literal};

use crate::facts::{DefaultRows, DefaultsOf};
use crate::{InspectError, Result};

/// Offsets are counted in blocks of this many, each a bitmap of at most 8 KiB on the server.
pub const BLOCK: u64 = 1 << 16;
/// Reading a table with one of these engines would consume the pipeline's messages.
const QUEUES: [&str; 6] = ["Kafka", "RabbitMQ", "NATS", "FileLog", "S3Queue", "AzureQueue"];

pub struct TableOptions {
    /// The table's name, in the connection's database.
    pub name: String,
    pub partition_column: String,
    pub offset_column: String,
    /// The event time column. Defaults to `timestamp`, else the first date or time not named `_*`.
    pub time_column: Option<String>,
    /// The column that holds the topic's name, and that name, if several topics fill the table.
    pub topic: Option<(String, String)>,
}

pub struct Table {
    server: ForeignServer,
    /// A subquery of the topic's rows, with Weir's own names for the columns.
    rows: String,
    time_column: Option<String>,
}

impl Table {
    pub async fn open(server: ForeignServer, options: TableOptions) -> Result<Self> {
        let columns = Columns::of(&server, &options.name).await?;
        let partition = columns.find(&options.partition_column, "Int", "--partition-column")?;
        let offset = columns.find(&options.offset_column, "Int", "--offset-column")?;
        let time_column = options.time_column.or_else(|| columns.likely_time());
        let time = match &time_column {
            Some(name) => {
                format!(", {} AS weir_time", columns.find(name, "Date", "--time-column")?)
            }
            None => String::new(),
        };
        let of_topic = match &options.topic {
            Some((name, topic)) => {
                let column = columns.find(name, "String", "--topic-column")?;
                format!(" AND {column} = {}", literal(topic))
            }
            None => String::new(),
        };
        let rows = format!(
            "(SELECT toUInt64(assumeNotNull({partition})) AS weir_partition, \
                     toUInt64(assumeNotNull({offset})) AS weir_offset{time} \
              FROM {} WHERE {partition} >= 0 AND {offset} >= 0{of_topic})",
            identifier(&options.name)
        );
        Ok(Self { server, rows, time_column })
    }

    pub(super) async fn highest_offsets(&self, partitions: usize) -> Result<Offsets> {
        let sql = format!(
            "SELECT weir_partition, max(weir_offset) FROM {} WHERE weir_partition < {partitions} GROUP BY 1",
            self.rows
        );
        Ok(self.server.select::<(u32, u64)>(&sql).await?.into_iter().collect())
    }

    /// Returns partition, block number, row count and distinct offsets for each block with rows.
    pub(super) async fn blocks(&self, ranges: &Ranges) -> Result<Vec<(u32, u64, u64, u64)>> {
        let sql = format!(
            "SELECT weir_partition, intDiv(weir_offset, {BLOCK}), count(), \
                    groupBitmap(toUInt16(weir_offset % {BLOCK})) \
             FROM {} GROUP BY 1, 2",
            self.within(ranges)
        );
        Ok(self.server.select(&sql).await?)
    }

    /// For each of these blocks that has rows, returns its partition, its number, and the rows'
    /// sorted offsets relative to the block's start.
    pub(super) async fn offsets_in(
        &self,
        ranges: &Ranges,
        blocks: impl Iterator<Item = (u32, u64)>,
    ) -> Result<Vec<(u32, u64, Vec<u16>)>> {
        let blocks =
            Vec::from_iter(blocks.map(|(partition, number)| format!("({partition},{number})")));
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT weir_partition, intDiv(weir_offset, {BLOCK}), \
                    arraySort(bitmapToArray(groupBitmapState(toUInt16(weir_offset % {BLOCK})))) \
             FROM {} AND (weir_partition, intDiv(weir_offset, {BLOCK})) IN ({}) GROUP BY 1, 2",
            self.within(ranges),
            blocks.join(",")
        );
        Ok(self.server.select(&sql).await?)
    }

    pub(super) async fn default_rows(&self, ranges: &Ranges) -> Result<Option<DefaultRows>> {
        let Some(column) = self.time_column.clone() else { return Ok(None) };
        // Use `<=`, since Unix time 0 falls in 1969 in time zones behind UTC.
        let sql = format!(
            "SELECT weir_partition, count(), min(weir_offset) FROM {} AND toYear(weir_time) <= 1970 \
             GROUP BY 1 ORDER BY 1",
            self.within(ranges)
        );
        let rows = self.server.select(&sql).await?.into_iter();
        let partitions = rows.map(|(partition, rows, first_offset)| DefaultsOf {
            partition,
            rows,
            first_offset,
        });
        Ok(Some(DefaultRows { column, partitions: partitions.collect() }))
    }

    /// Returns SQL for the rows in `ranges`. Every partition must be in `ranges`, because the SQL
    /// indexes arrays by partition number.
    fn within(&self, ranges: &Ranges) -> String {
        let (starts, ends): (Vec<_>, Vec<_>) = ranges.values().map(|it| (it.start, it.end)).unzip();
        // The constant lower bound lets ClickHouse use an index, which the array lookups do not.
        let least = starts.iter().min().unwrap_or(&0);
        format!(
            "{} WHERE weir_partition < {} AND weir_offset >= {least} \
             AND weir_offset >= {starts:?}[weir_partition + 1] AND weir_offset < {ends:?}[weir_partition + 1]",
            self.rows,
            ranges.len()
        )
    }
}

struct Columns(Vec<(String, String)>);

impl Columns {
    async fn of(server: &ForeignServer, table: &str) -> Result<Self> {
        let this = format!("database = currentDatabase() AND table = {}", literal(table));
        let sql = format!("SELECT engine FROM system.tables WHERE {this}");
        let Some((engine,)) = server.select::<(String,)>(&sql).await?.pop() else {
            return Err(InspectError::Table(format!(
                "there is no table `{table}` that this user may read. Write it as DATABASE.TABLE"
            )));
        };
        if QUEUES.contains(&engine.as_str()) {
            return Err(InspectError::Table(format!(
                "`{table}` is a {engine} table, and reading it would consume its messages. Name \
                 the table that its view writes to"
            )));
        }
        let sql = format!("SELECT name, type FROM system.columns WHERE {this} ORDER BY position");
        Ok(Self(server.select(&sql).await?))
    }

    /// Checks that the column exists with a type of that family, and returns its quoted name.
    fn find(&self, name: &str, family: &str, flag: &str) -> Result<String> {
        let wrong = match self.0.iter().find(|(found, _)| found == name) {
            Some((_, kind)) if is_of(family, kind) => return Ok(identifier(name)),
            Some((_, kind)) => format!("column `{name}` is a {kind}"),
            None => format!("the table has no column `{name}`"),
        };
        let advice = format!("Name a column of some {family} type with {flag}");
        Err(InspectError::Table(format!("{wrong}. {advice}")))
    }

    /// Guesses the event time column. Names such as `_timestamp` are skipped: they are copied from
    /// Kafka, so they look right even in a row whose other columns got default values.
    fn likely_time(&self) -> Option<String> {
        let times =
            self.0.iter().filter(|(name, kind)| is_of("Date", kind) && !name.starts_with('_'));
        times.min_by_key(|(name, _)| name != "timestamp").map(|(name, _)| name.clone())
    }
}

fn is_of(family: &str, kind: &str) -> bool {
    let bare = kind.trim_start_matches("LowCardinality(").trim_start_matches("Nullable(");
    bare.trim_start_matches('U').starts_with(family)
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"))
}
