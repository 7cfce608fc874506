use clap::{Args, Subcommand};

use super::Server;

#[derive(Args)]
pub struct Nodes {
    #[command(subcommand)]
    pub action: NodeAction,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum NodeAction {
    /// Forget a dead node that will not return, so that erasures stop waiting for it
    Forget {
        /// The node's host and admin port, as `weir status` shows them
        name: String,
    },
}
