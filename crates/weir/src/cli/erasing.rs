use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use encoding_rs::Encoding;
use weir_core::Timestamp;

use super::{encoding, time};

#[derive(Args)]
pub struct Consent {
    /// Do it without asking
    #[arg(long)]
    pub yes: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("whom").required(true).args(["distinct_ids", "file", "list"])))]
pub struct ErasePersons {
    /// Any one id of each person
    #[arg(value_name = "DISTINCT_ID", allow_negative_numbers = true)]
    pub distinct_ids: Vec<String>,
    /// A file with an id on each line, or a table with the column distinct_id; - is standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// The table's column of ids, if it has another name
    #[arg(long, value_name = "COL", requires = "file")]
    pub column: Option<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_parser = encoding, requires = "file")]
    pub encoding: Option<&'static Encoding>,
    /// A file of `weir person erasures` output, to repeat those erasures after restoring a backup
    #[arg(long, value_name = "FILE")]
    pub list: Option<PathBuf>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Subcommand)]
pub enum EventsAction {
    /// Delete the events that match all of the flags, for good. They count as erased
    #[command(group(ArgGroup::new("which").required(true).multiple(true).args(["event", "key_name", "since", "until", "all"])))]
    Delete {
        /// Only events with this name
        #[arg(long, value_name = "NAME")]
        event: Option<String>,
        #[command(flatten)]
        deletion: Deletion,
    },
}

#[derive(Args)]
pub struct Deletion {
    /// Only data that was sent with the key of this name, or by the import of this name
    #[arg(long, value_name = "NAME")]
    pub key_name: Option<String>,
    /// Only from this time on: an event's timestamp, or when an item was received
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
    /// Delete without a filter, in the whole project
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    pub consent: Consent,
}
