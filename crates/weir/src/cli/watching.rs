//! The arguments of the commands that report on health and on single events.

use clap::{Args, Subcommand};
use weir_api_types::MAX_TRACED;

use super::{Server, Target};

#[derive(Args)]
pub struct Status {
    /// Exit with 3 unless health is ok
    #[arg(long)]
    pub check: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
#[command(after_help = "It exits with 3 if anything is missing or unexplained afterwards.")]
pub struct Audit {
    /// Rewrite the records that are missing from the store, using the log
    #[arg(long)]
    pub repair: bool,
    /// Repair, and accept the loss of what is still missing, so that queries run without it
    #[arg(long)]
    pub accept_loss: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
#[command(after_help = "It exits with 3 if it finds nothing.")]
pub struct Trace {
    /// An event's uuid or message id, or a distinct id
    #[arg(allow_negative_numbers = true)]
    pub id: String,
    /// The most events to show, the newest first
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_TRACED)))]
    pub limit: u16,
    /// Read all that the log retains, and not only the recent part
    #[arg(long)]
    pub deep: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Tail {
    /// Only events with this name
    #[arg(long, value_name = "NAME")]
    pub event: Option<String>,
    /// Only events of this user
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    pub distinct_id: Option<String>,
    /// Print one JSON object per line, with all properties
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Alerts {
    #[command(subcommand)]
    pub action: AlertsAction,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum AlertsAction {
    /// List the alerts that are firing
    List,
    /// Have the server post a test message to alerts.webhook
    Test,
}
