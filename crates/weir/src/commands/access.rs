//! `weir token`, `weir audit-log` and `weir block`.

use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;
use weir_api_types::{
    AuditEntry, AuditLogRequest, IssuedToken, ListedPerson, ListedToken, PeopleChange,
    ProjectChange,
};

use super::client::Client;
use super::print;
use super::rows::print_values;
use crate::cli::{AuditLog, BlockAction, CreateToken, TokenAction, WithAction};

pub fn tokens(WithAction { action, target }: WithAction<TokenAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    match action {
        TokenAction::Create(CreateToken { name, role: None, .. }) => {
            let token = format!("weir_read_{}", weir_fs::random_hex::<24>());
            let change = ProjectChange::AddToken { project, name, token: token.clone() };
            client.post("/api/projects", &change)?;
            print(token + "\n")
        }
        TokenAction::Create(CreateToken { name, role: Some(role), projects, expires }) => {
            let projects =
                if projects.is_empty() { project.map(|it| vec![it]) } else { Some(projects) };
            let change = PeopleChange::CreateToken { name, role, projects, expires_at: expires };
            print(
                client.ask::<IssuedToken>("/api/people", &change)?.token.unwrap_or_default() + "\n",
            )
        }
        TokenAction::Revoke { name } => revoke(&client, project, name),
        TokenAction::List { format } => {
            let tokens = client.get::<Vec<ListedToken>>("/api/tokens")?.into_iter();
            let read =
                tokens.map(|it| json!([it.project, it.name, it.created_at, "read token", null]));
            let named = client.get::<Vec<ListedPerson>>("/api/people")?.into_iter();
            let named = named.map(|it| {
                json!([null, it.name, it.created_at, it.rights.to_string(), it.expires_at])
            });
            print_values(
                format,
                &["project", "name", "created_at", "role", "expires_at"],
                read.chain(named),
            )
        }
    }
}

/// A named token and a read token may share a name. Naming the project then means the read token.
fn revoke(client: &Client, project: Option<String>, name: String) -> Result<()> {
    let is_named = client.get::<Vec<ListedPerson>>("/api/people")?.iter().any(|it| it.name == name);
    let is_its =
        |it: &ListedToken| it.name == name && project.as_ref().is_none_or(|own| *own == it.project);
    let is_read = client.get::<Vec<ListedToken>>("/api/tokens")?.iter().any(is_its);
    let takes_named = is_named && !(is_read && project.is_some());
    if takes_named {
        client.post("/api/people", &PeopleChange::RevokeToken { name: name.clone() })?;
    } else {
        client.post("/api/projects", &ProjectChange::RevokeToken { project, name })?;
    }
    if is_named && is_read {
        eprintln!(
            "warning: a {} token of this name stays",
            if takes_named { "read" } else { "named" }
        );
    }
    print("Revoked. No further query runs with that token.\n")
}

pub fn audit_log(AuditLog { who, since, limit, format, target }: AuditLog) -> Result<()> {
    let request = AuditLogRequest { project: target.project, since, who, limit };
    let entries =
        Client::find(&target.server)?.ask::<Vec<AuditEntry>>("/api/audit-log", &request)?;
    let rows =
        entries.iter().map(|it| json!([it.at, it.who, it.action, it.project, it.detail, it.times]));
    print_values(format, &["at", "who", "action", "project", "detail", "times"], rows)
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
