use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use weir_inspect::Kind;

#[derive(Args)]
#[command(
    after_help = "It exits with 0 if nothing is found, 3 if something is, and 1 if it could \
                        not look.\nEvery finding is in docs/inspect.md."
)]
pub struct Inspect {
    /// Kafka's addresses [or kafka.brokers, or WEIR_KAFKA_BROKERS]
    #[arg(long, value_name = "HOST:PORT,...")]
    pub brokers: Option<String>,
    /// The topic that the pipeline reads
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub topic: String,
    /// The consumer group that reads it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub group: String,
    /// How far back to look
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time)]
    pub since: Duration,
    /// How long to watch the commits; make it longer than the consumer's commit interval
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub watch: Duration,
    /// How long a record may wait for the consumer before that is reported
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = time)]
    pub max_delay: Duration,
    /// How long the whole topic may receive no records before that is reported
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = time)]
    pub max_silence: Duration,
    /// Kinds of finding to leave out
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Kind::ALL.map(Kind::name)))]
    pub ignore: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// A TOML file of settings, for [kafka.client] and passwords
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub destination: Destination,
}

#[derive(Args)]
#[command(next_help_heading = "The ClickHouse table")]
pub struct Destination {
    /// The table that the records end up in
    #[arg(long, value_name = "[DATABASE.]TABLE")]
    pub table: Option<String>,
    /// The table's server [or clickhouse.url, or WEIR_CLICKHOUSE_URL]
    #[arg(long, value_name = "URL", requires = "table")]
    pub clickhouse: Option<String>,
    /// The column that holds the record's partition
    #[arg(long, value_name = "NAME", default_value = "_partition", requires = "table")]
    pub partition_column: String,
    /// The column that holds the record's offset
    #[arg(long, value_name = "NAME", default_value = "_offset", requires = "table")]
    pub offset_column: String,
    /// The column that holds the record's topic, if several topics fill the table
    #[arg(long, value_name = "NAME", requires = "table")]
    pub topic_column: Option<String>,
    /// The time column in which 1970 reveals a row that holds only default values [default:
    /// timestamp, or the first date or time]
    #[arg(long, value_name = "NAME", requires = "table")]
    pub time_column: Option<String>,
}

fn time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time >= Duration::from_secs(1), "the least is 1s");
    Ok(time)
}
