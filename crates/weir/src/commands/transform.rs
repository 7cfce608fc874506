use std::fmt::Write;

use anyhow::{Context, Result};
use weir_api_types::{Workers, WorkersChange, WorkersRequest};

use super::client::Client;
use super::{print, printable_lines};
use crate::cli::{TransformAction, WhenDown, WithAction};

pub fn run(WithAction { action, target }: WithAction<TransformAction>) -> Result<()> {
    let change = match &action {
        TransformAction::Set { urls, secret, when_down } => Some(WorkersChange {
            urls: urls.clone(),
            secret: secret.clone().filter(|it| !it.is_empty()),
            quarantines_when_down: when_down.as_ref().map(|it| matches!(it, WhenDown::Quarantine)),
        }),
        TransformAction::Off => Some(WorkersChange::default()),
        TransformAction::Show | TransformAction::Secret => None,
    };
    let makes_secret = change.as_ref().is_some_and(|change| change.secret.is_none());
    let request = WorkersRequest { project: target.project, change };
    let workers: Workers =
        Client::find(&target.server)?.post("/api/transform", &request)?.read_json()?;
    if matches!(action, TransformAction::Secret) {
        return print(workers.secret.context("there is none until `weir transform set`")? + "\n");
    }
    print(printable_lines(&describe(&workers, makes_secret)?) + "\n")
}

fn describe(
    Workers { workers, secret, is_new, quarantines_when_down, has_rules }: &Workers,
    makes_secret: bool,
) -> Result<String> {
    if workers.is_empty() {
        return Ok("The project has no workers. Its events pass only the server's [rules].".into());
    }
    let mut text = String::new();
    for worker in workers {
        let state =
            worker.fault.as_ref().map_or("works".into(), |it| format!("does not work: {it}"));
        writeln!(text, "{} {state}", worker.url)?;
    }
    let fate = if *quarantines_when_down { "go to quarantine" } else { "wait in the log" };
    writeln!(text, "While no worker works, the project's events {fate}.")?;
    if *has_rules {
        writeln!(
            text,
            "The server's [rules] apply before the workers, and again to what they change."
        )?;
    }
    if let Some(secret) = secret.as_ref().filter(|_| *is_new && makes_secret) {
        writeln!(
            text,
            "\nCalls are signed. Give the workers this, which `weir transform secret` shows again:"
        )?;
        writeln!(text, "  WEIR_WORKER_SECRET={secret}")?;
    }
    Ok(text)
}
