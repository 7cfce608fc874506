//! `weir person find` and `weir person export`, and what an erasure shows before it begins.

use std::fmt::Write as _;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_api_types::{
    FindRequest, Found, FoundPerson, MAX_FOUND, Me, Mention, PersonRequest, Sought,
};
use weir_capture::AccessRole;
use weir_import::replace_file;

use super::client::{Client, result_in};
use super::{counted, print, printable_lines, spinner};
use crate::cli::FindPersons;

const MAX_SHOWN_IDS: usize = 10;

pub fn find(
    client: &Client,
    project: Option<String>,
    FindPersons { value, property, json }: FindPersons,
) -> Result<()> {
    let sought = match property {
        Some(name) => Sought::Property { name, value },
        None => Sought::Value(value),
    };
    let roles = client.get::<Me>("/api/me")?.projects;
    let mut roles = roles.iter().filter(|it| project.as_ref().is_none_or(|own| own == it.0));
    let is_thorough = roles.all(|it| *it.1 == AccessRole::Admin);
    let found = search(client, FindRequest { project, sought, is_thorough })?;
    match json {
        // In JSON a raw line break is only whitespace.
        true => print(serde_json::to_string(&found)?.replace(['\n', '\r'], " ") + "\n"),
        false => print(printable_lines(&describe(&found)?) + "\n"),
    }
}

/// Shows who has this address, and returns an id of each person whose own it is.
pub fn ids_with(client: &Client, project: Option<String>, address: String) -> Result<Vec<String>> {
    ensure!(
        address.contains('@'),
        "{address:?} is no e-mail address. `weir person find` looks for any value"
    );
    let found =
        search(client, FindRequest { project, sought: Sought::Value(address), is_thorough: true })?;
    eprintln!("{}", printable_lines(&describe(&found)?));
    let subjects = found.persons.iter().filter(|it| it.is_subject);
    let ids = Vec::from_iter(subjects.filter_map(|it| it.distinct_ids.first().cloned()));
    ensure!(!ids.is_empty(), "nothing was erased, because that is nobody's own address");
    ensure!(
        ids.len() < MAX_FOUND || !found.has_more_persons,
        "nothing was erased, because over {MAX_FOUND} persons have that address. List their ids with `weir sql`, and use --file"
    );
    Ok(ids)
}

/// Shows who these ids are. A store that cannot be searched must not hold up an erasure.
pub fn preview(client: &Client, project: Option<String>, ids: &[String]) {
    if ids.len() <= MAX_FOUND {
        let request = FindRequest { project, sought: Sought::Ids(ids.into()), is_thorough: true };
        match search(client, request)
            .and_then(|it| (!it.persons.is_empty()).then(|| describe(&it)).transpose())
        {
            Ok(text) => text.iter().for_each(|it| eprintln!("{}", printable_lines(it))),
            Err(error) => eprintln!(
                "warning: the persons cannot be shown: {}",
                printable_lines(&format!("{error:#}"))
            ),
        }
    }
}

fn search(client: &Client, request: FindRequest) -> Result<Found> {
    let _spinner = spinner("Looking");
    result_in(client.post("/api/persons/find", &request)?, drop)
}

fn describe(found: &Found) -> Result<String> {
    let mut text =
        String::from(if found.persons.is_empty() { "No person has that.\n" } else { "" });
    for FoundPerson { person_id, distinct_ids, matched_by, is_subject, events, .. } in
        &found.persons
    {
        let events = events.map_or(String::new(), |it| format!(", with {}", counted(it, "event")));
        let how = if *is_subject { "found by" } else { "only mentions it, in" };
        writeln!(text, "Person {person_id}{events}: {how} {}", matched_by.join(", "))?;
        let ids =
            Vec::from_iter(distinct_ids.iter().take(MAX_SHOWN_IDS).map(|id| format!("{id:?}")));
        let more = distinct_ids.len().checked_sub(MAX_SHOWN_IDS).filter(|it| *it > 0);
        writeln!(
            text,
            "  ids: {}{}",
            ids.join(", "),
            more.map_or(String::new(), |it| format!(" and {it} more"))
        )?;
    }
    if found.has_more_persons {
        writeln!(
            text,
            "These are the first {MAX_FOUND}. `weir sql` lists all, from the table `persons`."
        )?;
    }
    if found.items > 0 {
        writeln!(text, "In quarantine, and theirs: {}.", counted(found.items, "item"))?;
    }
    if !found.mentions.is_empty() {
        text.push_str("These events have the address but belong to somebody else, so an erasure leaves them:\n");
        for Mention { distinct_id, event, events, latest, uuid } in &found.mentions {
            let count = counted(*events, "event");
            writeln!(
                text,
                "  {count} {event:?} of {distinct_id:?}, until {latest}, such as {uuid}"
            )?;
        }
        text.push_str(
            "`weir events fix` can redact them, and `weir events delete --where` deletes them.\n",
        );
    }
    if found.has_more_mentions {
        text.push_str("There may be more such events than these.\n");
    }
    if found.items_with_mentions > 0 {
        let items = counted(found.items_with_mentions, "item");
        writeln!(
            text,
            "In quarantine, with the address but none of their ids: {items}. An erasure leaves those."
        )?;
    }
    Ok(text)
}

pub fn export(client: &Client, request: &PersonRequest, file: Option<PathBuf>) -> Result<()> {
    #[derive(Deserialize)]
    struct Line {
        end: Option<u64>,
    }
    let copy = |write: &mut dyn FnMut(String) -> Result<()>| {
        let mut is_whole = false;
        client.follow("/api/persons/export", request, drop, |line: Box<RawValue>| {
            is_whole = serde_json::from_str::<Line>(line.get())?.end.is_some();
            if is_whole { Ok(()) } else { write(format!("{line}\n")) }
        })?;
        ensure!(is_whole, "the answer was cut short");
        Ok(())
    };
    match file.filter(|it| it.as_os_str() != "-") {
        None => copy(&mut print),
        Some(path) => replace_file(&path, |file| {
            let mut out = BufWriter::new(file);
            copy(&mut |line| Ok(out.write_all(line.as_bytes())?))?;
            Ok(out.flush()?)
        }),
    }
}
