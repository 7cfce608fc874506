//! The arguments of `weir transform` and `weir overflow`.

use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum TransformAction {
    /// Replace the project's workers, and try each of them
    Set {
        #[arg(value_name = "URL", required = true)]
        urls: Vec<String>,
        /// The secret that signs calls [default: the current one, or a random one]
        #[arg(long, env = "WEIR_WORKER_SECRET", hide_env_values = true)]
        secret: Option<String>,
        /// What becomes of events while all workers are down [default: as before, at first wait]
        #[arg(long, value_enum)]
        when_down: Option<WhenDown>,
    },
    /// Stop calling workers. New events, and events waiting for a worker, are stored without them
    Off,
    /// List the workers, and try each of them
    Show,
    /// Print the secret that signs calls
    Secret,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum WhenDown {
    Wait,
    Quarantine,
}

#[derive(Subcommand)]
pub enum OverflowAction {
    /// Route a sender's or project's events to the overflow topic, where they update no persons
    Force(Sender),
    /// Stop forcing a sender's or project's events to the overflow topic
    Lift(Sender),
    /// List the senders and projects that are forced to overflow
    List,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Sender {
    /// A distinct id, or the address of cookieless visitors
    #[arg(allow_negative_numbers = true)]
    pub sender: Option<String>,
    /// The whole project
    #[arg(long)]
    all: bool,
}
