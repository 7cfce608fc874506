use chrono_tz::Tz;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use weir_capture::DateOrder;

#[derive(Args, Debug, Default)]
pub struct Reading {
    /// The product that exported the file [default: told from the columns]
    #[arg(long, value_enum, value_name = "SOURCE", conflicts_with = "columns")]
    pub from: Option<ImportSource>,
    /// Which of Segment's warehouse tables it is [default: told from the file's name and columns]
    #[arg(long, value_enum, value_name = "TABLE", conflicts_with = "columns")]
    pub segment_table: Option<SegmentTable>,
    #[command(flatten)]
    pub columns: ColumnFlags,
    #[command(flatten)]
    pub spelling: Spelling,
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

#[derive(Args, Debug, Default)]
pub struct Spelling {
    /// The order of dates such as 01/02/2026: dmy, mdy or ymd [default: what the first rows allow]
    #[arg(long, value_name = "ORDER", value_parser = date_order)]
    pub date_order: Option<DateOrder>,
    /// The zone of times that name none, or of the Mixpanel project, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<Tz>,
    /// The decimal sign in CSV numbers such as 1,234 [default: what the first rows allow]
    #[arg(long, value_enum, value_name = "SIGN")]
    pub decimal: Option<Decimal>,
    /// Columns of CSV that stay text, whatever they look like
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub text: Vec<String>,
    /// Keep names such as Plan or PLAN in a CSV header, which otherwise become plan
    #[arg(long)]
    pub keep_case: bool,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

pub fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(label.as_bytes())
        .ok_or("it takes names such as windows-1252, shift_jis and utf-16le")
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

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum ImportSource {
    /// No export, but rows with columns of your own
    #[default]
    Rows,
    Weir,
    WeirPersons,
    Posthog,
    PosthogPersons,
    Segment,
    Mixpanel,
    /// Profiles or identity mappings
    MixpanelPersons,
    Amplitude,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum SegmentTable {
    /// The table `tracks`, or the table of one event
    Tracks,
    Pages,
    Screens,
    Identifies,
    Groups,
    Aliases,
}
