//! `weir person erase`, `weir events delete` and `weir quarantine delete`.

mod ids;
mod leftovers;

use std::fmt::Write;

use anyhow::{Result, ensure};
use weir_api_types::{Erase, EraseRequest, Erased};
use weir_core::erasure::{Filter, Order};

use super::client::{Client, result_in};
use super::{confirm, counted, destination, fix, print, printable_lines, privacy, spinner};
use crate::cli::{Consent, Deletion, ErasePersons, EventsAction, WithAction};

/// The most unknown ids that the text output lists. `--json` lists all of them.
const MAX_UNKNOWN_SHOWN: usize = 20;

pub fn persons(client: &Client, project: Option<String>, arguments: ErasePersons) -> Result<()> {
    let ErasePersons { mut distinct_ids, email, file, column, encoding, list, consent } = arguments;
    ensure!(distinct_ids.iter().all(|id| !id.trim().is_empty()), "an id is blank");
    let is_by_address = email.is_some();
    if let Some(address) = email {
        distinct_ids = privacy::ids_with(client, project.clone(), address)?;
    }
    let what = match (list, file) {
        (Some(list), _) => Erase::List(ids::read_list(&list)?),
        (_, Some(file)) => Erase::Persons(ids::read(&file, column.as_deref(), encoding)?),
        _ => Erase::Persons(distinct_ids),
    };
    if let (Erase::Persons(ids), false) = (&what, consent.yes || is_by_address) {
        privacy::preview(client, project.clone(), ids);
    }
    carry_out(client, project, what, consent)
}

pub fn events(WithAction { action, target }: WithAction<EventsAction>) -> Result<()> {
    let (client, project) = (Client::find(&target.server)?, target.project);
    match action {
        EventsAction::Delete { event, condition: None, deletion } => {
            delete(&client, project, Erase::Events, event, deletion)
        }
        EventsAction::Delete { event, condition: Some(sql), deletion } => {
            delete(&client, project, |filter| Erase::EventsWhere(filter, sql), event, deletion)
        }
        EventsAction::Fix(arguments) => fix::fix(&client, project, arguments),
        EventsAction::Fixes { format } => fix::list(&client, format),
        EventsAction::Undo { id } => fix::undo(&client, id),
    }
}

pub fn delete(
    client: &Client,
    project: Option<String>,
    of: impl FnOnce(Filter) -> Erase,
    name: Option<String>,
    Deletion { key_name, since, until, dry_run, consent, .. }: Deletion,
) -> Result<()> {
    let what = of(Filter { name, key_name, since, until });
    if !dry_run {
        return carry_out(client, project, what, consent);
    }
    let request = EraseRequest { project, what, is_dry_run: true };
    let found = send(client, &request, "Looking")?;
    print(if consent.json {
        serde_json::to_string(&found)? + "\n"
    } else {
        printable_lines(&plan_of(&request, &found)?) + ".\n"
    })
}

fn send(client: &Client, request: &EraseRequest, doing: &'static str) -> Result<Erased> {
    let _spinner = spinner(doing);
    result_in(client.post("/api/erasures", request)?, drop)
}

fn plan_of(request: &EraseRequest, found: &Erased) -> Result<String> {
    Ok(format!("{}This would remove {} for good", doubts(found)?, subject(&request.what, found)))
}

pub fn list(client: &Client) -> Result<()> {
    let orders = client.get::<Vec<Order>>("/api/erasures")?;
    orders.iter().try_for_each(|order| print(serde_json::to_string(order)? + "\n"))
}

fn carry_out(
    client: &Client,
    project: Option<String>,
    what: Erase,
    consent: Consent,
) -> Result<()> {
    let mut request = EraseRequest { project, what, is_dry_run: true };
    if !consent.yes {
        confirm(&plan_of(&request, &send(client, &request, "Looking")?)?)?;
    }
    request.is_dry_run = false;
    let erased = send(client, &request, "Erasing. The server goes on with it if you stop this")?;
    match consent.json {
        true => print(serde_json::to_string(&erased)? + "\n"),
        false => print(printable_lines(&describe(&request, &erased)?) + "\n"),
    }
}

fn subject(what: &Erase, found: &Erased) -> String {
    match what {
        Erase::Persons(_) => {
            let ids = counted(found.distinct_ids as u64, "distinct id");
            format!("{} with {ids}", counted(found.persons as u64, "person"))
        }
        Erase::Events(_) | Erase::EventsWhere(..) => counted(found.removed.events, "event"),
        Erase::Quarantine(_) => counted(found.removed.items, "item"),
        Erase::List(all) => format!(
            "what {} of the list's {} cover",
            found.orders,
            counted(all.len() as u64, "erasure")
        ),
    }
}

/// Warnings that the given ids may not be the intended ones.
fn doubts(Erased { unknown_ids, warnings, .. }: &Erased) -> Result<String> {
    let mut text = String::new();
    for id in unknown_ids.iter().take(MAX_UNKNOWN_SHOWN) {
        writeln!(text, "{id:?} is unknown: no stored event or person has this id.")?;
    }
    if let Some(rest @ 1..) = unknown_ids.len().checked_sub(MAX_UNKNOWN_SHOWN) {
        writeln!(text, "So are {rest} more, which --json lists.")?;
    }
    if !unknown_ids.is_empty() {
        text.push_str(
            "Check the spelling and the project. An erasure blocks an unknown id all the same, so \
             that no import brings in its earlier events.\n",
        );
    }
    warnings.iter().try_for_each(|warning| writeln!(text, "{warning}"))?;
    Ok(text)
}

fn describe(EraseRequest { what, project, .. }: &EraseRequest, erased: &Erased) -> Result<String> {
    let (events, items) =
        (counted(erased.removed.events, "event"), counted(erased.removed.items, "item"));
    let mut text = match what {
        Erase::List(_) if erased.orders == 0 => {
            return Ok("The server has all of these erasures already.".into());
        }
        Erase::Events(_) | Erase::EventsWhere(..) | Erase::Quarantine(_) => {
            format!("Deleted {}.\n", subject(what, erased))
        }
        Erase::Persons(_) if erased.persons == 0 && erased.removed.total() == 0 => {
            "Found nobody to erase.\n".into()
        }
        _ => format!("Erased {}: {events}, and {items} in quarantine.\n", subject(what, erased)),
    };
    text += &doubts(erased)?;
    for name in &erased.missing_nodes {
        writeln!(
            text,
            "The node {name} is missing, and does not know of this. It is done again when that node \
             returns, or after `weir node forget {name}`."
        )?;
    }
    if !erased.is_done && erased.missing_nodes.is_empty() {
        text.push_str("Events from before are still pending. What this covers is erased as they are stored.\n");
    }
    match erased.log_until.map(|it| it.to_utc().format("%Y-%m-%d %H:%M:%S UTC")) {
        Some(time) if erased.is_done => writeln!(text, "The last copy leaves the log by {time}.")?,
        Some(time) => writeln!(
            text,
            "The last copy leaves the log by {time}, or once they are stored if that is later."
        )?,
        None => text.push_str(
            "A topic has no retention.ms, so Kafka keeps its copies until you set one.\n",
        ),
    }
    if let Some(time) = erased.bucket_until.map(|it| it.to_utc().format("%Y-%m-%d %H:%M:%S UTC")) {
        writeln!(
            text,
            "The last copy leaves the bucket by {time}, unless health reports the bucket."
        )?;
    }
    text += &destination::describe_confirmations(&erased.destinations);
    for path in &erased.unsearched {
        writeln!(text, "{path} was not searched. Delete it when you no longer need it.")?;
    }
    leftovers::describe(&mut text, &erased.leftovers, project.as_deref())?;
    Ok(text)
}
