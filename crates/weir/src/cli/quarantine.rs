use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use weir_core::Timestamp;

use super::{Deletion, Format, time};

#[derive(Subcommand)]
pub enum QuarantineAction {
    /// Count the items by reason, or with --reason list the newest
    List {
        #[command(flatten)]
        filter: QuarantineFilter,
        /// List the newest items of all reasons
        #[arg(long)]
        items: bool,
        /// The most rows to print
        #[arg(long, default_value = "50")]
        limit: u32,
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Show one item with its original text
    Show {
        /// The item's id, as `list` shows it
        id: String,
        /// Print only the original, byte for byte
        #[arg(long)]
        raw: bool,
    },
    /// Send items through the pipeline again. Items that are still invalid stay in quarantine
    #[command(after_help = "To correct items first:\n  weir sql \"SELECT id, original FROM \
                            quarantine\" --format json > items.ndjson\n  $EDITOR items.ndjson\n  \
                            weir quarantine replay --file items.ndjson")]
    Replay(Replay),
    /// Delete items for good. They count as erased
    #[command(group(ArgGroup::new("which").required(true).multiple(true).args(["reason", "key_name", "since", "until", "all"])))]
    Delete {
        /// Only items with this reason
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        deletion: Deletion,
    },
}

#[derive(Args)]
pub struct QuarantineFilter {
    /// Only items with this reason
    #[arg(long)]
    pub reason: Option<String>,
    /// Only items received from this time on, such as 2026-03-01T10:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Only items received before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
}

#[derive(Args)]
pub struct Replay {
    /// The items' ids, as `list` shows them
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: QuarantineFilter,
    /// Replay every item
    #[arg(long, conflicts_with_all = ["ids", "file"])]
    pub all: bool,
    /// Lines of JSON with `id` and a corrected `original`, or - for standard input
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// Only report whether capture would accept each item. Transform workers are not called
    #[arg(long)]
    pub dry_run: bool,
}
