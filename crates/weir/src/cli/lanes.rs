//! The arguments of the commands that give events another lane: workers and overflow.

use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum TransformAction {
    /// Replace the project's workers, and try each of them
    Set {
        #[arg(value_name = "URL", required = true)]
        urls: Vec<String>,
        /// What calls are signed with [default: the one so far, or a random one]
        #[arg(long, env = "WEIR_WORKER_SECRET", hide_env_values = true)]
        secret: Option<String>,
        /// What becomes of events while all workers are down [default: as before, at first wait]
        #[arg(long, value_enum)]
        when_down: Option<WhenDown>,
    },
    /// Store events without workers from now on, also those that wait for them
    Off,
    /// List the workers, and try each of them
    Show,
    /// Print what calls are signed with
    Secret,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum WhenDown {
    Wait,
    Quarantine,
}

#[derive(Subcommand)]
pub enum OverflowAction {
    /// Spread these events over the overflow topic, and let them change no person
    Force(Sender),
    /// Undo that
    Lift(Sender),
    /// List what is forced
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
