use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use encoding_rs::Encoding;
use weir_core::Timestamp;

use super::{Format, encoding, time};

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
#[command(group(ArgGroup::new("whom").required(true).args(["distinct_ids", "email", "file", "list"])))]
pub struct ErasePersons {
    /// Any one id of each person
    #[arg(value_name = "DISTINCT_ID", allow_negative_numbers = true)]
    pub distinct_ids: Vec<String>,
    /// Erase the persons whose own e-mail address this is
    #[arg(long, value_name = "ADDRESS")]
    pub email: Option<String>,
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
    #[command(group(ArgGroup::new("which").required(true).multiple(true).args(["event", "condition", "key_name", "since", "until", "all"])))]
    Delete {
        /// Only events with this name
        #[arg(long, value_name = "NAME")]
        event: Option<String>,
        /// Only events that meet this condition in SQL, as in "properties->>'env' = 'test'"
        #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
        condition: Option<String>,
        #[command(flatten)]
        deletion: Deletion,
    },
    /// Apply rules to stored events. Their ids, times and keys stay
    #[command(
        after_help = "Example:\n  weir events fix --where \"event = 'report exported'\" --rules rename.yaml"
    )]
    Fix(Fix),
    /// List the fixes that are under way or can be undone
    Fixes {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Restore the events that a fix has changed
    Undo { id: u64 },
}

#[derive(Args)]
pub struct Fix {
    /// A condition in SQL on the table `events`; `true` is all of them
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    pub condition: String,
    /// A list of rules in YAML or JSON [default: the project's that change names and properties]
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Only show the count and some samples
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: Consent,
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
    /// Only show how much would be deleted
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: Consent,
}
