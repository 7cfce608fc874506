//! `weir token` and `weir block`.

use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;
use weir_api_types::{ListedToken, ProjectChange};

use super::client::Client;
use super::print;
use super::rows::print_values;
use crate::cli::{BlockAction, TokenAction, WithAction};

pub fn tokens(WithAction { action, target }: WithAction<TokenAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    match action {
        TokenAction::Create { name } => {
            let token = format!("weir_read_{}", weir_fs::random_hex::<24>());
            let change = ProjectChange::AddToken { project, name, token: token.clone() };
            client.post("/api/projects", &change)?;
            print(token + "\n")
        }
        TokenAction::Revoke { name } => {
            client.post("/api/projects", &ProjectChange::RevokeToken { project, name })?;
            print("Revoked. No further query runs with that token.\n")
        }
        TokenAction::List { format } => {
            let tokens = client.get::<Vec<ListedToken>>("/api/tokens")?;
            let rows = tokens.iter().map(|it| json!([it.project, it.name, it.created_at]));
            print_values(format, &["project", "name", "created_at"], rows)
        }
    }
}

pub fn block(WithAction { action, target }: WithAction<BlockAction>) -> Result<()> {
    let client = Client::find(&target.server)?;
    let (change, said) = match action {
        BlockAction::Add { networks } => {
            (ProjectChange::Block { networks }, "Blocked. Their requests now get 403.\n")
        }
        BlockAction::Remove { networks } => {
            (ProjectChange::Unblock { networks }, "Removed from the block list.\n")
        }
        BlockAction::List => {
            let networks = client.get::<Vec<IpNet>>("/api/blocked")?;
            return print(String::from_iter(networks.iter().map(|it| format!("{it}\n"))));
        }
    };
    client.post("/api/projects", &change)?;
    print(said)
}
