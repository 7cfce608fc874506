//! The arguments of the commands for projects, for who may send and read, and for upstreams.

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use ipnet::IpNet;
use weir_capture::{AccessRole, Protocol};
use weir_core::{Clock, SystemClock, Timestamp};

use super::{Format, Target, time};
use crate::config::network;

#[derive(Clone, Copy, ValueEnum)]
pub enum PartitionBy {
    /// All events of a user stay in order
    User,
    /// Only a user's events of the same name stay in order, so a busy user spreads over partitions
    UserAndEvent,
}

#[derive(Subcommand)]
pub enum ProjectAction {
    /// List all projects and their keys
    List {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Create a project, and print its first key
    Create {
        name: String,
        /// The key's value [default: a random one]
        #[arg(long)]
        key: Option<String>,
    },
    /// Add a key to a project, and print it
    AddKey {
        /// What events will show in `key_name`, such as web or backend
        name: String,
        /// The key's value [default: a random one]
        #[arg(long)]
        key: Option<String>,
        /// Mark the key as public, as for a web page or an app
        #[arg(long)]
        public: bool,
        /// Keep the key private even if a browser or a phone uses it
        #[arg(long, conflicts_with = "public")]
        private: bool,
    },
    /// Mark a key as public or private, or give it quotas of its own
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    SetKey {
        /// The key's name or value
        key: String,
        /// Apply the quotas of public keys, and refuse historical migrations and forced merges
        #[arg(long, group = "change")]
        public: bool,
        /// Allow migrations and forced merges, and keep the key private even if a browser or a phone uses it
        #[arg(long, group = "change", conflicts_with = "public")]
        private: bool,
        /// Bytes per second for all the key's senders together, or off
        #[arg(long, group = "change", value_name = "SIZE", value_parser = rate)]
        quota: Option<u64>,
        /// Bytes per second for each client address, or off
        #[arg(long, group = "change", value_name = "SIZE", value_parser = rate)]
        address_quota: Option<u64>,
        /// Reset the key's quotas to those in the server's settings
        #[arg(long, group = "change")]
        default_quotas: bool,
    },
    /// Refuse a key from now on
    RevokeKey {
        /// The key's name or value
        key: String,
    },
    /// Name the group type that Segment's `groupId` stands for, as PostHog's SDKs call it
    #[command(
        after_help = "With `company`, Segment's group(\"acme\") and PostHog's group(\"company\", \"acme\") are one group."
    )]
    SetGroupType { name: String },
    /// Choose what decides an event's partition
    PartitionBy {
        #[arg(value_enum)]
        key: PartitionBy,
    },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token, and print it. It is not shown again
    #[command(after_help = "Examples:
  weir token create metabase                  # a read token: SQL and exports in one project
  weir token create dana --role analyst --projects shop,blog --expires 90d")]
    Create(CreateToken),
    /// List the tokens of all projects
    List {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Refuse a token from now on, also in connections that are open
    Revoke { name: String },
}

#[derive(Args)]
pub struct CreateToken {
    /// Who or what uses it. The audit log has this name
    pub name: String,
    /// viewer, analyst, operator or admin [default: a read token]
    #[arg(long)]
    pub role: Option<AccessRole>,
    /// The projects that the role holds in [default: that of --project, or else all, also future ones]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "role")]
    pub projects: Vec<String>,
    /// When it stops working: in 90d, or at 2027-06-01 [default: never]
    #[arg(long, value_name = "TIME", value_parser = expiry, requires = "role")]
    pub expires: Option<Timestamp>,
}

#[derive(Args)]
pub struct AuditLog {
    /// Only what this token or person has done
    #[arg(long, value_name = "NAME")]
    pub who: Option<String>,
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// How many of the latest entries to show
    #[arg(long, default_value = "100")]
    pub limit: u32,
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Subcommand)]
pub enum BlockAction {
    /// Refuse all requests from these addresses or networks, in all projects
    Add {
        #[arg(value_name = "ADDRESS", required = true, value_parser = network)]
        networks: Vec<IpNet>,
    },
    /// Unblock these addresses or networks
    Remove {
        #[arg(value_name = "ADDRESS", required = true, value_parser = network)]
        networks: Vec<IpNet>,
    },
    /// Print what is blocked
    List,
}

#[derive(Subcommand)]
pub enum UpstreamAction {
    /// Proxy SDK requests for feature flags, settings, scripts and session replay to PostHog or
    /// Segment, and forward each event there too
    Set {
        /// posthog or segment
        #[arg(value_parser = protocol)]
        protocol: Protocol,
        /// Where the SDKs have sent events so far, such as https://eu.i.posthog.com
        #[arg(id = "upstream_url", value_name = "URL")]
        url: String,
        /// Where the SDKs load scripts and settings, such as https://cdn.segment.com [default: URL]
        #[arg(long, value_name = "URL")]
        assets: Option<String>,
        /// Forward no new events. Queued events are still delivered
        #[arg(long)]
        no_forward: bool,
    },
    /// Stop calling an upstream
    Remove {
        /// posthog or segment
        #[arg(value_parser = protocol)]
        protocol: Protocol,
        /// Remove the upstream even if events are still queued for it
        #[arg(long)]
        drop_backlog: bool,
    },
    /// Show the upstreams of all projects, and account for their events
    List {
        /// Print one JSON object per upstream
        #[arg(long)]
        json: bool,
    },
}

fn expiry(text: &str) -> Result<Timestamp, &'static str> {
    let lasting =
        humantime::parse_duration(text).ok().filter(|it| it.as_secs() < 100 * 366 * 86_400);
    let at = lasting.map(|it| SystemClock.now().plus(it)).or_else(|| time(text).ok());
    at.ok_or("write it as 90d, or as 2027-06-01")
}

fn protocol(name: &str) -> Result<Protocol, &'static str> {
    serde_json::from_value(name.to_lowercase().into()).map_err(|_| "it is posthog or segment")
}

/// Parses a rate in bytes per second. `off` gives 0, which means no limit.
fn rate(text: &str) -> Result<u64, &'static str> {
    let size = text.trim_end_matches("/s");
    match size.parse::<ByteSize>() {
        _ if text == "off" => Ok(0),
        Ok(ByteSize(bytes @ 1..)) if size.ends_with(char::is_alphabetic) => Ok(bytes),
        _ => Err("write it as 500KiB, which is for each second, or as off"),
    }
}
