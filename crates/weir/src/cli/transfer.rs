//! The arguments of import, export and backup.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use chrono_tz::Tz;
use clap::{Args, Subcommand, ValueEnum};
use encoding_rs::Encoding;
use weir_capture::DateOrder;
use weir_core::Timestamp;

use super::{Server, Target, encoding, time};
use crate::api::ExportTable;

#[derive(Args)]
#[command(
    after_help = "Other columns become properties. Importing a file again adds nothing, and an \
                        import that was interrupted goes on where it stopped."
)]
pub struct Import {
    /// CSV, TSV, NDJSON, JSON arrays or Parquet, plain or compressed; directories of them; or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Whose export it is [default: told from the columns]
    #[arg(long, value_enum, value_name = "SOURCE", conflicts_with = "columns")]
    pub from: Option<ImportSource>,
    #[command(flatten)]
    pub columns: ColumnFlags,
    /// Only count the rows, name those that would be rejected, and estimate the space
    #[arg(long)]
    pub dry_run: bool,
    /// Send all rows again, and not only those behind an interruption
    #[arg(long)]
    pub restart: bool,
    #[command(flatten)]
    pub spelling: Spelling,
    #[command(flatten, next_help_heading = None)]
    pub target: Target,
}

#[derive(Args, Debug, Default, PartialEq)]
#[group(id = "columns")]
pub struct ColumnFlags {
    /// One event name for all rows
    #[arg(long, value_name = "NAME", conflicts_with = "event_from")]
    pub event: Option<String>,
    /// The column with the event's name [default: event]
    #[arg(long, value_name = "COL")]
    pub event_from: Option<String>,
    /// The column with the user's id [default: distinct_id]
    #[arg(long, value_name = "COL")]
    pub distinct_id_from: Option<String>,
    /// The column with the event's time [default: timestamp, or else the time of the import]
    #[arg(long, value_name = "COL")]
    pub timestamp_from: Option<String>,
    /// The column with the event's id [default: an id made from the row's values]
    #[arg(long, value_name = "COL")]
    pub uuid_from: Option<String>,
}

#[derive(Args, Debug)]
pub struct Spelling {
    /// Of dates such as 01/02/2026: dmy, mdy or ymd [default: what the first rows allow]
    #[arg(long, value_name = "ORDER", value_parser = date_order)]
    pub date_order: Option<DateOrder>,
    /// Of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<Tz>,
    /// Of numbers in CSV such as 1,234 [default: what the first rows allow]
    #[arg(long, value_enum, value_name = "SIGN")]
    pub decimal: Option<Decimal>,
    /// Columns of CSV that stay text, whatever they look like
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub text: Vec<String>,
    /// Keep names such as Plan or PLAN in a CSV header, which otherwise become plan
    #[arg(long)]
    pub keep_case: bool,
    /// Of text that is not UTF-8, such as windows-1252
    #[arg(long, value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

fn date_order(text: &str) -> Result<DateOrder, &'static str> {
    let found = DateOrder::ALL.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(text));
    found.ok_or("it takes dmy, mdy or ymd")
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ImportSource {
    /// No export, but rows with columns of your own
    Rows,
    Weir,
    WeirPersons,
    Posthog,
    PosthogPersons,
    Segment,
    Mixpanel,
    Amplitude,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  weir export all/                    events and persons, for `weir import all/`\n  \
                        weir export march.csv --since 2026-03-01 --until 2026-04-01\n  \
                        weir export new.parquet --since-cursor feed.json"
)]
pub struct Export {
    /// A file, perhaps with .gz; a directory, with / at its end; or - for standard output
    #[arg(value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// [default: by the file's name; for a directory parquet, and otherwise ndjson]
    #[arg(long, value_enum)]
    pub format: Option<ExportFormat>,
    /// The rows of this query
    #[arg(long, value_name = "SQL", conflicts_with_all = ["table", "since", "until", "since_cursor"])]
    pub query: Option<String>,
    /// [default: events]
    #[arg(long, value_enum, conflicts_with_all = ["since", "until", "since_cursor"])]
    pub table: Option<ExportTable>,
    /// Only events whose timestamp is this or later
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Only events whose timestamp is before this
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
    /// Only the events that were stored since the export that wrote this file, late ones too
    #[arg(long, value_name = "FILE", conflicts_with_all = ["since", "until"])]
    pub since_cursor: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    Parquet,
    #[value(alias = "json", alias = "jsonl")]
    Ndjson,
    /// With an apostrophe before text that a spreadsheet would run as a formula
    Csv,
    /// With all text as it is, for programs
    CsvRaw,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Backup {
    #[command(subcommand)]
    pub action: Option<BackupAction>,
    /// The directory of backups. Only what it lacks is copied
    #[arg(value_name = "DIR", required = true)]
    pub to: Option<PathBuf>,
    /// Afterwards, delete all but so many of the newest
    #[arg(long, value_name = "N")]
    pub keep: Option<NonZeroUsize>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum BackupAction {
    /// List the backups in a directory
    List {
        #[arg(value_name = "DIR")]
        from: PathBuf,
    },
    /// Read every file of every backup against its checksum. Exits with 3 if any is damaged
    Verify {
        #[arg(value_name = "DIR")]
        from: PathBuf,
    },
    /// Make a new data directory, at --data, from a backup
    Restore {
        #[arg(value_name = "DIR")]
        from: PathBuf,
        /// As `list` shows it [default: the newest]
        #[arg(long, value_name = "NAME")]
        backup: Option<String>,
    },
}
