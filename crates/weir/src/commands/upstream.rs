use anyhow::{Context, Result, ensure};
use weir_api_types::{ProjectChange, UpstreamStatus};
use weir_capture::{Project, Upstream};
use weir_core::words::grouped;

use super::client::Client;
use super::{counted, print, printable_lines};
use crate::cli::{UpstreamAction, WithAction};

pub fn run(WithAction { action, target }: WithAction<UpstreamAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    let all = || client.get::<Vec<UpstreamStatus>>("/api/upstreams");
    let set = |protocol, upstream| {
        let change = ProjectChange::SetUpstream { project: project.clone(), protocol, upstream };
        client.post("/api/projects", &change)
    };
    match action {
        UpstreamAction::Set { protocol, url, assets, no_forward } => {
            let (url, forwards) = (Some(url), !no_forward);
            set(protocol, Upstream { url, assets_url: assets, forwards, ..Upstream::default() })?;
            print(format!(
                "{}The upstream is called with the keys that SDKs send, so it must know them too.\n",
                describe(&all()?)
            ))
        }
        UpstreamAction::Remove { protocol, drop_backlog } => {
            ensure!(
                project.is_some() || client.get::<Vec<Project>>("/api/projects")?.len() == 1,
                weir_capture::ProjectError::Ambiguous
            );
            let is_it = |it: &UpstreamStatus| {
                it.protocol == protocol && project.as_ref().is_none_or(|name| *name == it.project)
            };
            let found = all()?.into_iter().find(|it| is_it(it) && it.url.is_some());
            let found =
                found.context("there is no such upstream; `weir upstream list` shows them")?;
            let pending = found.events.pending;
            ensure!(
                pending == 0 || drop_backlog,
                "it has not got {} yet. Set it again with --no-forward and wait, or add --drop-backlog",
                counted(pending, "event")
            );
            set(protocol, Upstream::default())?;
            print("Removed. SDKs get no more flags, settings or scripts from it.\n")
        }
        UpstreamAction::List { json: true } => {
            all()?.iter().try_for_each(|it| print(serde_json::to_string(it)? + "\n"))
        }
        UpstreamAction::List { .. } => match describe(&all()?) {
            text if text.is_empty() => print("There is no upstream.\n"),
            text => print(text),
        },
    }
}

pub(super) fn describe(upstreams: &[UpstreamStatus]) -> String {
    let mut lines = Vec::new();
    for UpstreamStatus { project, protocol, url, assets_url, forwards, events, last_causes } in
        upstreams
    {
        let assets =
            assets_url.as_ref().map(|it| format!(", with assets from {it}")).unwrap_or_default();
        let role = if *forwards { "gets events too" } else { "gets no new events" };
        let state = url
            .as_ref()
            .map_or("was removed".into(), |url| format!("is {url}{assets}, and {role}"));
        lines.push(format!("The {protocol} upstream of `{project}` {state}."));
        let terms =
            events.terms().into_iter().enumerate().filter(|(at, (_, count))| *at < 3 || *count > 0);
        for (at, (term, count)) in terms.filter(|_| events.queued + events.skipped > 0) {
            let sign = match at {
                0 | 7 => ' ',
                1 => '=',
                _ => '+',
            };
            let cause = last_causes.get(term).map(|it| format!("  the last because {it}"));
            let cause = cause.unwrap_or_default();
            lines.push(format!("{sign} {term:<12}{:>16}{cause}", grouped(count)));
        }
    }
    lines.iter().map(|line| printable_lines(line) + "\n").collect()
}
