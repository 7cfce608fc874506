//! The command line.

mod access;
mod bucket;
mod derived;
mod destination;
mod erasing;
mod inspect;
mod lanes;
mod nodes;
mod person;
mod quarantine;
mod setup;
mod store;
mod transfer;
mod watching;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use weir_core::Timestamp;
use weir_import::encoding;
use weir_store::sql::DialectName;

pub use self::access::{
    AuditLog, BlockAction, CreateToken, PartitionBy, ProjectAction, TokenAction, UpstreamAction,
};
pub use self::bucket::{Bucket, BucketAction};
pub use self::derived::{CatalogAction, ReferenceAction, WindowsAction};
pub use self::destination::{AddDestination, DestinationAction};
pub use self::erasing::{Consent, Deletion, ErasePersons, EventsAction, Fix};
pub use self::inspect::{Destination, Inspect};
pub use self::lanes::{OverflowAction, TransformAction, WhenDown};
pub use self::nodes::{NodeAction, Nodes};
pub use self::person::{FindPersons, PersonAction, PersonOf};
pub use self::quarantine::{QuarantineAction, QuarantineFilter, Replay};
pub use self::setup::{
    AddSource, Apply, PlanAction, RulesAction, SourceAction, SourceKind, ViewAction,
};
pub use self::store::{Store, StoreAction};
pub use self::transfer::{Backup, BackupAction, Export, ExportFormat, Import};
pub use self::watching::{AlertsAction, Audit, Status, Tail, Trace};
pub use crate::config::Serve;

/// An analytics event pipeline that does not fail silently
#[derive(Parser)]
#[command(name = "weir", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// The name of [`Command::QueryWorker`].
pub const QUERY_WORKER: &str = "query-worker";

#[derive(Subcommand)]
pub enum Command {
    /// Run the server
    Serve(Serve),
    /// Run a scratch server with made-up traffic, and print the address of its console
    Demo(Demo),
    /// Query `events` and the other tables, which `SHOW TABLES` lists
    Sql(Sql),
    /// Show whether events are moving, and account for all of them
    Status(Status),
    /// Say what is wrong, whether anything is lost, and what to do
    #[command(after_help = "It exits with 3 if there are findings. Risks alone leave it at 0.")]
    Doctor(Status),
    /// Watch a scratch server survive or report six faults, in about a minute
    Drill,
    /// Look up the log's records in the store, and the store's in each warehouse, and name what is missing
    Audit(Audit),
    /// Show where an event is, and how it got there
    Trace(Trace),
    /// Show events and refusals as they come
    Tail(Tail),
    /// List the alerts that are firing, mute one, add your own in SQL, or try the webhook
    Alerts(WithAction<AlertsAction>),
    /// Look for faults in a Kafka pipeline that is not Weir, reading only
    Inspect(Inspect),
    /// Load events from CSV, JSON or Parquet files, or from another product's export
    Import(Import),
    /// Write events, persons or a query's rows as Parquet, NDJSON or CSV
    Export(Export),
    /// Deliver events to Delta Lake, PostgreSQL, Kafka or a webhook, and account for them
    Destination(WithAction<DestinationAction>),
    /// Back up a running server, check a backup, or restore one
    Backup(Backup),
    /// Restore a bucket to a time, rescue a replaced server's events, or leave a bucket
    Bucket(Bucket),
    /// Make projects, keys, rules, plans, alerts, sources, views and destinations match a file
    Apply(Apply),
    /// Print the present set-up as a file for `weir apply`, without its secrets
    Setup(Server),
    /// Drop, redact, hash, rename and cast as events come, and honour consent
    Rules(WithAction<RulesAction>),
    /// Infer a tracking plan, try it, or check every event against it
    Plan(WithAction<PlanAction>),
    /// Take the webhooks of Stripe, GitHub or another service as events
    Source(WithAction<SourceAction>),
    /// Save queries as views
    View(WithAction<ViewAction>),
    /// Fix stored events, undo that, or delete junk events
    Events(WithAction<EventsAction>),
    /// Look at items that were accepted but not stored, and send them again
    Quarantine(WithAction<QuarantineAction>),
    /// Find a person, export what is held on one, undo a wrong merge, or erase a person
    Person(WithAction<PersonAction>),
    /// Enrich events from your own tables, from persons' properties or from a GeoIP file
    Reference(WithAction<ReferenceAction>),
    /// Count closed windows of `event_counts` again
    Windows(WithAction<WindowsAction>),
    /// Take names out of `event_definitions` and `property_definitions`
    Catalog(WithAction<CatalogAction>),
    /// Manage projects and their keys
    Project(WithAction<ProjectAction>),
    /// Manage tokens: for people, with a role, and for BI tools and notebooks
    Token(WithAction<TokenAction>),
    /// Show who has changed, exported or erased what, and when
    AuditLog(AuditLog),
    /// Refuse addresses and networks
    Block(WithAction<BlockAction>),
    /// Run beside PostHog or Segment: keep flags working, and forward events
    Upstream(WithAction<UpstreamAction>),
    /// Send a project's events through your own HTTP workers
    Transform(WithAction<TransformAction>),
    /// Route the events of a sender or a whole project to the overflow topic
    Overflow(WithAction<OverflowAction>),
    /// Forget a node of a cluster that is gone for good
    Node(Nodes),
    /// Move to ClickHouse or to a cluster, or print the SQL that sets up ClickHouse
    Store(Store),
    /// Print the script with which a shell completes these commands
    #[command(after_help = "Examples:
  weir completions bash > ~/.local/share/bash-completion/completions/weir
  weir completions zsh > \"${fpath[1]}/_weir\"
  weir completions fish > ~/.config/fish/completions/weir.fish")]
    Completions { shell: Shell },
    #[command(name = QUERY_WORKER, hide = true)]
    QueryWorker,
    #[command(hide = true)]
    DrillServer(Serve),
}

#[derive(Args)]
pub struct Demo {
    /// Where SDKs send events; port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    pub listen: String,
    /// Where the console is
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    pub admin: String,
}

/// How a command finds the server.
#[derive(Args)]
#[command(next_help_heading = "Finding the server")]
pub struct Server {
    /// The running server's directory [default: ./weir-data, or WEIR_DATA]
    #[arg(long, value_name = "DIR", global = true, conflicts_with = "url")]
    pub data: Option<PathBuf>,
    /// The server's admin address, with a token in WEIR_TOKEN or WEIR_ADMIN_TOKEN [or WEIR_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
}

#[derive(Args)]
pub struct Target {
    /// The project, where there are several
    #[arg(long, value_name = "NAME", global = true, env = "WEIR_PROJECT")]
    pub project: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct WithAction<A: Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    /// One object per line
    Json,
    /// CSV, with an apostrophe before text that a spreadsheet would run as a formula
    Csv,
    /// CSV with all text unchanged, for programs
    CsvRaw,
}

#[derive(Args)]
#[command(
    after_help = "Example:\n  weir sql \"SELECT event, properties->>'plan' AS plan, count(*) \
                        FROM events GROUP BY 1, 2\""
)]
pub struct Sql {
    /// One statement, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    pub query: String,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    /// The time zone of the query's dates and times, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<String>,
    /// The dialect of the query
    #[arg(long, value_enum, default_value_t)]
    pub dialect: DialectName,
    #[command(flatten)]
    pub target: Target,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let time = Timestamp::parse(text).filter(|time| time.is_queryable());
    time.ok_or("write it as 2026-03-01 or 2026-03-01T10:00Z")
}
