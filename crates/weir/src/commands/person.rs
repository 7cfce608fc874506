use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::value::RawValue;
use weir_api_types::{PersonRequest, PersonsChecked, Rebuilt, Split};
use weir_identity::Person;

use super::client::{Client, result_in};
use super::{conclude, counted, erase, print, printable, printable_lines, privacy};
use crate::cli::{PersonAction, PersonOf, WithAction};

pub fn run(WithAction { action, target }: WithAction<PersonAction>) -> Result<()> {
    let (client, is_split) =
        (Client::find(&target.server)?, matches!(action, PersonAction::Split(_)));
    let (path, PersonOf { distinct_id, json }) = match action {
        PersonAction::Show(of) => ("/api/persons/show", of),
        PersonAction::Split(of) => ("/api/persons/split", of),
        PersonAction::Erase(arguments) => {
            return erase::persons(&client, target.project, arguments);
        }
        PersonAction::Find(arguments) => return privacy::find(&client, target.project, arguments),
        PersonAction::Export { distinct_id, file } => {
            return privacy::export(
                &client,
                &PersonRequest { project: target.project, distinct_id },
                file,
            );
        }
        PersonAction::Erasures => return erase::list(&client),
        PersonAction::Check => return check(&client),
        PersonAction::Rebuild => return rebuild(&client, "/api/persons/rebuild", "persons"),
    };
    let answer = client.post(path, &PersonRequest { project: target.project, distinct_id })?;
    let answer = std::io::read_to_string(answer.into_reader())?;
    let text = match is_split {
        // Keep values unparsed. In JSON a raw line break is only whitespace, so replacing is safe.
        _ if json => return print(answer.replace(['\n', '\r'], " ") + "\n"),
        false => describe(&serde_json::from_str(&answer)?)?,
        true => describe_split(&serde_json::from_str(&answer)?)?,
    };
    print(printable_lines(&text) + "\n")
}

fn check(client: &Client) -> Result<()> {
    match result_in(client.post("/api/persons/check", &())?, |_| {})? {
        PersonsChecked::Whole(ids) => {
            print(format!("Persons and groups are whole, with {}.\n", counted(ids, "id")))
        }
        PersonsChecked::Damaged(fault) => {
            let text = format!("DAMAGED: {}. Run `weir person rebuild`.\n", printable(&fault));
            conclude(text, false)
        }
    }
}

pub(super) fn rebuild(client: &Client, path: &str, what: &str) -> Result<()> {
    let progress = ProgressBar::new_spinner();
    let show = |events| progress.set_message(counted(events, "event"));
    let rebuilt = result_in(client.post(path, &())?, show);
    progress.finish_and_clear();
    let Rebuilt { events, differences, is_incomplete } = rebuilt?;
    let mut text = format!("Rebuilt the {what} from {}.\n", counted(events, "stored event"));
    differences.iter().try_for_each(|it| writeln!(text, "  {}", printable(it)))?;
    conclude(text, !is_incomplete)
}

fn describe(person: &Person) -> Result<String> {
    let kind = if person.is_identified { "identified" } else { "not identified" };
    let mut text =
        format!("Person {}, {kind}, since {}\n\nIds:\n", person.person_id, person.created_at);
    for id in &person.ids {
        writeln!(text, "  {:?}", id.distinct_id)?;
        if let Some(by) = &id.linked_by {
            let (to, event, at, uuid) = (&by.to, &by.event, &by.timestamp, &by.uuid);
            writeln!(text, "    linked to {to:?} by {event} at {at}, event {uuid}")?;
        }
    }
    let properties: BTreeMap<String, &RawValue> = serde_json::from_str(person.properties.get())?;
    text.push_str(if properties.is_empty() { "\nNo properties.\n" } else { "\nProperties:\n" });
    for (name, value) in properties {
        writeln!(text, "  {name:?}: {}", value.get().replace(['\n', '\r'], " "))?;
    }
    Ok(text)
}

fn describe_split(split: &Split) -> Result<String> {
    let mut text = String::new();
    for ids in &split.new_persons {
        let ids = Vec::from_iter(ids.iter().map(|id| format!("{id:?}"))).join(", ");
        writeln!(text, "A person of its own now, with its events and properties: {ids}")?;
    }
    Ok(text)
}
