use anyhow::Result;
use serde_json::json;
use serde_json::value::RawValue;
use weir_capture::Project;

use super::client::Client;
use super::print;
use super::rows::printer;
use crate::api::ProjectChange;
use crate::cli::{Format, PartitionBy, ProjectAction, WithAction};
use crate::data_dir::random_bytes;

pub fn run(WithAction { action, target }: WithAction<ProjectAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    let change = match action {
        ProjectAction::List { format } => return list(&client, format),
        ProjectAction::Create { name, key } => {
            ProjectChange::Create { project: name, key: key.unwrap_or_else(random_key) }
        }
        ProjectAction::AddKey { name, key } => {
            ProjectChange::AddKey { project, name, key: key.unwrap_or_else(random_key) }
        }
        ProjectAction::RevokeKey { key } => ProjectChange::RevokeKey { project, key },
        ProjectAction::PartitionBy { key } => {
            ProjectChange::Partition { project, by_event: matches!(key, PartitionBy::UserAndEvent) }
        }
    };
    client.post("/api/projects", &change)?;
    match change {
        ProjectChange::Create { key, .. } | ProjectChange::AddKey { key, .. } => {
            print(format!("{}\n", key.trim()))
        }
        ProjectChange::RevokeKey { .. } => print("Revoked. Requests with that key now get 401.\n"),
        _ => print("Changed. Each user's events are briefly out of order.\n"),
    }
}

/// With the prefix of PostHog's project keys, which some of its SDKs look for.
pub fn random_key() -> String {
    format!("phc_{}", hex::encode(random_bytes::<16>()))
}

fn list(client: &Client, format: Format) -> Result<()> {
    let mut rows = printer(format);
    rows.columns(
        ["project", "key_name", "key", "created_at", "revoked_at"].map(String::from).into(),
    )?;
    for project in client.get::<Vec<Project>>("/api/projects")? {
        for key in project.keys {
            let row = json!([project.name, key.name, key.value, key.created_at, key.revoked_at]);
            rows.row(&serde_json::from_str::<Vec<&RawValue>>(&row.to_string())?)?;
        }
    }
    rows.end()
}
