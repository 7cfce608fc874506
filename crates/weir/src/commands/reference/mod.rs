mod delimited;
mod output;
mod table;

use std::fs::File;

use anyhow::{Context, Result};
use serde_json::json;
use weir_api_types::{LoadRequest, Loaded, PersonsRequest, RemoveRequest};
use weir_capture::Project;
use weir_core::reference::{Kind, Lookup};

use super::client::{Client, result_in};
use super::rows::print_values;
use super::{counted, print, printable};
use crate::cli::{Format, ReferenceAction, WithAction};

pub fn run(WithAction { action, target }: WithAction<ReferenceAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    let upload = |request: LoadRequest, file: File| {
        result_in(client.upload("/api/reference/load", &request, file)?, drop)
    };
    let loaded = match action {
        ReferenceAction::Load { name, file, key, by, prefix, encoding } => {
            let load = |rows| {
                upload(LoadRequest { project, name, key: Some(key.clone()), by, prefix }, rows)
            };
            load(table::read(&file, encoding, &key)?).with_context(|| file.display().to_string())?
        }
        ReferenceAction::Geoip { file, name } => {
            let load = |bytes| {
                upload(LoadRequest { project, name, key: None, by: None, prefix: None }, bytes)
            };
            let opened = File::open(&file).map_err(anyhow::Error::from);
            opened.and_then(load).with_context(|| file.display().to_string())?
        }
        ReferenceAction::Persons { properties } => result_in(
            client.post("/api/reference/persons", &PersonsRequest { project, properties })?,
            drop,
        )?,
        ReferenceAction::Remove { name, purge } => {
            client.post("/api/reference/remove", &RemoveRequest { project, name, purge })?;
            return print("Removed. Stored events keep what they were given.\n");
        }
        ReferenceAction::List { format } => return list(&client, project, format),
    };
    print(printable(&describe(loaded)) + "\n")
}

fn describe(Loaded { version, lookup: Lookup { kind, by, prefix, snapshot } }: Loaded) -> String {
    let by = by.map_or("distinct id".into(), |property| format!("property `{property}`"));
    let rows =
        snapshot.rows.map(|rows| format!(", with {}", counted(rows, "row"))).unwrap_or_default();
    let is_renewed = matches!(kind, Kind::Persons(_));
    let renewal = if is_renewed { " The snapshot is renewed for each day." } else { "" };
    format!(
        "Version {version} is in force{rows}. Events are looked up by their {by}, and get properties that begin with `{prefix}`.{renewal}"
    )
}

fn list(client: &Client, chosen: Option<String>, format: Format) -> Result<()> {
    let columns = ["project", "version", "since", "name", "by", "prefix", "rows", "taken_at"];
    let mut rows = Vec::new();
    let projects = client.get::<Vec<Project>>("/api/projects")?;
    for project in projects.iter().filter(|it| chosen.as_ref().is_none_or(|name| *name == it.name))
    {
        for version in project.references.versions() {
            for (name, Lookup { by, prefix, snapshot, .. }) in &version.lookups {
                let by = by.as_deref().unwrap_or("distinct_id");
                let (number, since) = (&version.number, &version.since);
                let (count, taken_at) = (&snapshot.rows, &snapshot.taken_at);
                rows.push(json!([project.name, number, since, name, by, prefix, count, taken_at]));
            }
        }
    }
    print_values(format, &columns, rows.into_iter())
}
