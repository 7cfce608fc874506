use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Args)]
pub struct Store {
    #[command(subcommand)]
    pub action: StoreAction,
    /// A TOML file of the server's settings, used together with WEIR_* variables
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG", global = true)]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum StoreAction {
    /// Move a stopped server's data to the ClickHouse, and the cluster, that the settings name
    Move {
        /// The server's directory [default: ./weir-data, or WEIR_DATA]
        #[arg(long, value_name = "DIR")]
        data: Option<String>,
    },
    /// Let a stopped server start again although files of its data directory are lost for good
    #[command(after_help = "docs/damage.md says what each loss costs.")]
    AcceptLoss {
        /// The lost path, as the error or `weir status` names it, such as log or erasures
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// The server's directory [default: ./weir-data, or WEIR_DATA]
        #[arg(long, value_name = "DIR")]
        data: Option<String>,
    },
    /// Print the SQL for the tables and views, which the server otherwise creates by itself
    Ddl,
    /// Print the extra SQL that clickhouse.writer = "kafka_engine" needs
    EngineDdl,
    /// Print the SQL for a ClickHouse user who can only read one project's views
    ReaderDdl { project: String },
}
