use anyhow::Result;

use super::client::Client;
use super::print;
use crate::cli::{NodeAction, Nodes};

pub fn run(Nodes { action, server }: Nodes) -> Result<()> {
    let NodeAction::Forget { name } = action;
    Client::find(&server)?.post("/api/nodes/forget", &name)?;
    print("Forgotten. If it reports again, it is a node again.\n")
}
