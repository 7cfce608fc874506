use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use weir_api_types::{ListedKey, ProjectChange};
use weir_capture::{Key, Rates};
use weir_jobs::projects::random_key;

use super::client::Client;
use super::print;
use super::rows::print_values;
use crate::cli::{Format, PartitionBy, ProjectAction, WithAction};

pub fn run(WithAction { action, target }: WithAction<ProjectAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    let change = match action {
        ProjectAction::List { format } => return list(&client, format),
        ProjectAction::Create { name, key } => {
            ProjectChange::Create { project: name, key: key.unwrap_or_else(random_key) }
        }
        ProjectAction::AddKey { name, key, public, private } => ProjectChange::AddKey {
            project,
            name,
            key: key.unwrap_or_else(random_key),
            is_public: public,
            is_private: private,
        },
        ProjectAction::SetKey { key, public, private, quota, address_quota, default_quotas } => {
            let is_public = (public || private).then_some(public);
            let quota = Rates { key: quota, address: address_quota };
            ProjectChange::SetKey { project, key, is_public, quota, resets_quota: default_quotas }
        }
        ProjectAction::RevokeKey { key } => ProjectChange::RevokeKey { project, key },
        ProjectAction::SetGroupType { name } => ProjectChange::SetGroupType { project, name },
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
        ProjectChange::SetKey { .. } => {
            print("Changed. `weir project list` shows the quotas that now hold.\n")
        }
        ProjectChange::SetGroupType { .. } => {
            print("Changed, for the events that arrive from now on.\n")
        }
        _ => print("Changed. Each user's events are briefly out of order.\n"),
    }
}

fn list(client: &Client, format: Format) -> Result<()> {
    let keys = client.get::<Vec<ListedKey>>("/api/keys")?;
    let rows = keys.into_iter().map(|ListedKey { project, key, rates }| {
        let Key { name, value, created_at, revoked_at, is_public, is_private, .. } = &key;
        let per_second = |bytes: u64| format!("{}/s", ByteSize(bytes));
        let (quota, address) = (rates.key.map(per_second), rates.address.map(per_second));
        json!([project, name, value, created_at, revoked_at, is_public, quota, address, is_private])
    });
    let columns = [
        "project",
        "key_name",
        "key",
        "created_at",
        "revoked_at",
        "is_public",
        "quota",
        "address_quota",
        "is_private",
    ];
    print_values(format, &columns, rows)
}
