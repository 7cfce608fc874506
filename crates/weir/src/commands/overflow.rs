use anyhow::Result;
use weir_capture::Project;

use super::client::Client;
use super::{print, printable};
use crate::api::ProjectChange;
use crate::cli::{OverflowAction, WithAction};

pub fn run(WithAction { action, target }: WithAction<OverflowAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    let change = match action {
        OverflowAction::Force(it) => {
            Some(ProjectChange::ForceOverflow { project, sender: it.sender })
        }
        OverflowAction::Lift(it) => {
            Some(ProjectChange::LiftOverflow { project, sender: it.sender })
        }
        OverflowAction::List => None,
    };
    change.map(|change| client.post("/api/projects", &change)).transpose()?;
    match describe_forced(&forced(&client.get::<Vec<Project>>("/api/projects")?)) {
        text if text.is_empty() => print("Nothing is forced to overflow.\n"),
        text => print(text),
    }
}

/// The names of whole projects, and the keys of single senders.
pub fn forced(projects: &[Project]) -> Vec<String> {
    let of_project = |Project { name, routing, .. }: &Project| {
        let senders = routing.forced_senders.iter().map(|sender| format!("{name}:{sender}"));
        Vec::from_iter(
            routing.is_forced_to_overflow.then(|| name.clone()).into_iter().chain(senders),
        )
    };
    projects.iter().flat_map(of_project).collect()
}

pub(super) fn describe_forced(forced: &[String]) -> String {
    let lines = forced.iter().map(|it| {
        format!("  {}{}\n", printable(it), if it.contains(':') { "" } else { " (all of it)" })
    });
    let title =
        forced.first().map(|_| "Forced to overflow, in no order and changing no person:\n".into());
    title.into_iter().chain(lines).collect()
}
