//! The arguments of the commands for reference data, windows and the catalog.

use std::path::PathBuf;

use clap::Subcommand;
use encoding_rs::Encoding;
use weir_core::Timestamp;

use super::{Format, encoding, time};

#[derive(Subcommand)]
pub enum ReferenceAction {
    /// Make a snapshot of a table. Events get its columns from then on
    #[command(
        after_help = "Example:\n  weir reference load account accounts.csv --key id --by account_id\n\
                            gives an event with the property account_id the properties account_tier, account_region, ..."
    )]
    Load {
        /// The lookup's name. A new snapshot replaces an older one of the same name
        name: String,
        /// CSV with a header, NDJSON, a JSON array or Parquet, plain or compressed
        file: PathBuf,
        /// The column that rows are found by
        #[arg(long, value_name = "COLUMN")]
        key: String,
        /// The event's property that holds the key, or distinct_id [default: as before, at first the key's name]
        #[arg(long, value_name = "PROPERTY")]
        by: Option<String>,
        /// What to put before each column's name [default: as before, at first NAME_]
        #[arg(long)]
        prefix: Option<String>,
        /// The encoding of text that is not UTF-8, such as windows-1252
        #[arg(long, value_parser = encoding)]
        encoding: Option<&'static Encoding>,
    },
    /// Give events these properties of their person as person_NAME, as they were at the start of the day
    Persons {
        #[arg(value_name = "PROPERTY", required = true)]
        properties: Vec<String>,
    },
    /// Give events $geoip_country_code and the like, by their $ip
    Geoip {
        /// A City, Country or ASN database in MaxMind's format (.mmdb)
        file: PathBuf,
        /// The lookup's name. Choose another to use a second database beside the first
        #[arg(long, default_value = "geoip")]
        name: String,
    },
    /// List the versions that are kept, with their lookups
    List {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// End a lookup for the events that come from now on
    Remove {
        name: String,
        /// Also end it for pending and replayed events, and delete its snapshots
        #[arg(long)]
        purge: bool,
    },
}

#[derive(Subcommand)]
pub enum WindowsAction {
    /// Take late events into the counts, as after an import. It first waits for pending events
    Recompute {
        /// Only windows from this time on, such as 2026-03-01
        #[arg(long, value_name = "TIME", value_parser = time)]
        since: Option<Timestamp>,
        /// Only windows that begin before this time
        #[arg(long, value_name = "TIME", value_parser = time)]
        until: Option<Timestamp>,
    },
}

#[derive(Subcommand)]
pub enum CatalogAction {
    /// Remove the names that begin with this. Events stay as they are, and names that come again return
    Forget {
        #[arg(allow_hyphen_values = true)]
        prefix: String,
    },
    /// Build the catalog again from the stored events, and the counts of windows if they are lost
    Rebuild,
}
