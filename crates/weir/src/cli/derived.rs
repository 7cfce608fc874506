use std::path::PathBuf;

use clap::Subcommand;
use encoding_rs::Encoding;
use weir_core::Timestamp;

use super::{Format, encoding, time};

#[derive(Subcommand)]
pub enum ReferenceAction {
    /// Load a snapshot of a lookup table. Later events get the matching row's columns as properties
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
    /// Stop applying a lookup to new events
    Remove {
        name: String,
        /// Also stop applying it to pending and replayed events, and delete its snapshots
        #[arg(long)]
        purge: bool,
    },
}

#[derive(Subcommand)]
pub enum WindowsAction {
    /// Recount closed windows to include late or imported events. Waits for pending events first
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
    /// Remove names with this prefix from the catalog. Events are kept, and a name that is sent
    /// again is listed again
    Forget {
        #[arg(allow_hyphen_values = true)]
        prefix: String,
    },
    /// Build the catalog again from the stored events, and the counts of windows if they are lost
    Rebuild,
}
