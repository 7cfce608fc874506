use anyhow::Result;
use weir_api_types::ProjectChange;

use super::client::Client;
use super::{print, printable};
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
    match describe_forced(&client.get::<Vec<String>>("/api/overflow")?) {
        text if text.is_empty() => print("Nothing is forced to overflow.\n"),
        text => print(text),
    }
}

pub(super) fn describe_forced(forced: &[String]) -> String {
    let lines = forced.iter().map(|it| {
        format!("  {}{}\n", printable(it), if it.contains(':') { "" } else { " (all of it)" })
    });
    let title =
        forced.first().map(|_| "Forced to overflow, in no order and changing no person:\n".into());
    title.into_iter().chain(lines).collect()
}
