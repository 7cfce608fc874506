//! Imports Segment's warehouse tables. Each table has calls of one type, flattened into snake-case
//! columns. A row is turned back into a call, and then translated as a live call is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use weir_capture::is_no_value;
use weir_core::json::{Value, quoted};

use super::SegmentTable;
use crate::header::{listed, plain_name};

/// The columns that every table may have, with their names in a call.
const COMMON: [(&str, &str); 8] = [
    ("id", "messageId"),
    ("message_id", "messageId"),
    ("user_id", "userId"),
    ("anonymous_id", "anonymousId"),
    ("timestamp", "timestamp"),
    ("original_timestamp", "originalTimestamp"),
    ("received_at", "receivedAt"),
    ("sent_at", "sentAt"),
];
/// Columns about the warehouse's loading, which say nothing about the event.
const BOOKKEEPING: [&str; 3] = ["uuid", "uuid_ts", "loaded_at"];
const CONTEXT_OBJECTS: [&str; 11] = [
    "app", "campaign", "device", "library", "location", "network", "os", "page", "referrer",
    "screen", "traits",
];

/// A JSON object being built: each member's escaped name, and its value as JSON text.
type Object = BTreeMap<String, Vec<u8>>;

pub fn is_table(names: &BTreeSet<String>) -> bool {
    let names = lower_case(names);
    let has = |name: &str| names.contains(name);
    let is_segments = |it: &String| {
        it.starts_with("context_")
            || ["anonymous_id", "event_text", "previous_id", "sent_at", "uuid_ts"].contains(&&**it)
    };
    (has("id") || has("message_id"))
        && (has("received_at") || has("anonymous_id") || has("event_text"))
        && names.iter().any(is_segments)
        && names.iter().all(|it| plain_name(it) != "distinctid")
}

pub fn is_segments_tracks(file: &str) -> bool {
    table_named(file) == Some(SegmentTable::Tracks)
}

pub fn table_of(
    file: &str,
    names: &BTreeSet<String>,
    given: Option<SegmentTable>,
    notices: &mut Vec<String>,
) -> Result<SegmentTable> {
    let lower = lower_case(names);
    let has = |name: &str| lower.contains(name);
    ensure!(
        has("user_id") || has("anonymous_id"),
        "it has neither `user_id` nor `anonymous_id`. If it is Segment's table `users` or `accounts`, \
         leave it out: it repeats what `identifies` or `groups` has. {}",
        listed(names)
    );
    let named = table_named(file);
    if named == Some(SegmentTable::Tracks) {
        notices.push(
            "Segment's table `tracks` lacks the events' properties. Import the table of each event first, since the first copy stays.".into(),
        );
    }
    Ok(match (given, named) {
        (Some(table), _) => table,
        _ if has("event_text") => SegmentTable::Tracks,
        (_, Some(table)) => table,
        _ if has("event") => SegmentTable::Tracks,
        _ if has("previous_id") => SegmentTable::Aliases,
        _ => {
            let table = match () {
                _ if has("url") || has("path") => SegmentTable::Pages,
                _ if has("group_id") => SegmentTable::Groups,
                _ if has("email") || !has("name") => SegmentTable::Identifies,
                _ => bail!(
                    "it may be Segment's table `screens`, `pages` or `identifies`. Say which with --segment-table"
                ),
            };
            let name = format!("{table:?}").to_lowercase();
            notices.push(format!(
                "The columns are those of Segment's table `{name}`. If it is another, use --segment-table."
            ));
            table
        }
    })
}

pub fn call_of(table: SegmentTable, row: Value) -> Vec<u8> {
    let (kind, rest_name, own): (_, _, &[_]) = match table {
        SegmentTable::Tracks => ("track", "properties", &[("event_text", "event")]),
        SegmentTable::Pages => ("page", "properties", &[]),
        SegmentTable::Screens => ("screen", "properties", &[("name", "name")]),
        SegmentTable::Identifies => ("identify", "traits", &[]),
        SegmentTable::Groups => ("group", "traits", &[("group_id", "groupId")]),
        SegmentTable::Aliases => ("alias", "properties", &[("previous_id", "previousId")]),
    };
    let [mut call, mut context, mut rest] = <[Object; 3]>::default();
    let mut nested = BTreeMap::<&str, Object>::new();
    call.insert("type".into(), quoted(kind));
    row.for_each_member(|key, value| {
        // Snowflake has the names in upper case.
        let name = String::from_utf8_lossy(key.as_written()).to_ascii_lowercase();
        let raw = value.raw().to_vec();
        match COMMON.iter().chain(own).find(|(column, _)| *column == name) {
            _ if raw == b"null" || BOOKKEEPING.contains(&&*name) => {}
            Some((_, field)) if field.ends_with("Id") => {
                let id = value.as_key();
                call.extend((!is_no_value(&id)).then(|| (field.to_string(), quoted(&id))));
            }
            Some((_, field)) => drop(call.insert(field.to_string(), raw)),
            // `event` is the name of the event's table, so `event_text` wins if it is there.
            None if name == "event" && table == SegmentTable::Tracks => {
                call.entry(name).or_insert(raw);
            }
            None => match name.strip_prefix("context_") {
                None => drop(rest.insert(name, raw)),
                Some("user_agent") => drop(context.insert("userAgent".into(), raw)),
                Some("group_id") => drop(context.insert("groupId".into(), raw)),
                Some(path) => {
                    let (object, member) = path.split_once('_').unwrap_or(("", path));
                    match CONTEXT_OBJECTS.into_iter().find(|it| *it == object) {
                        Some(object) => {
                            nested.entry(object).or_default().insert(member.into(), raw)
                        }
                        None => context.insert(path.into(), raw),
                    };
                }
            },
        }
    });
    context.extend(nested.iter().map(|(name, object)| (name.to_string(), json_of(object))));
    call.extend([("context".into(), json_of(&context)), (rest_name.into(), json_of(&rest))]);
    json_of(&call)
}

/// The Segment table that the file's name mentions, or else the one that its directory's name does.
fn table_named(file: &str) -> Option<SegmentTable> {
    file.rsplit('/').take(2).find_map(|part| {
        let mut words = part.split(|it: char| !it.is_alphanumeric());
        words.find_map(|word| SegmentTable::from_str(word, true).ok())
    })
}

fn lower_case(names: &BTreeSet<String>) -> BTreeSet<String> {
    names.iter().map(|name| name.to_ascii_lowercase()).collect()
}

fn json_of(object: &Object) -> Vec<u8> {
    let members =
        object.iter().map(|(name, value)| [b"\"", name.as_bytes(), b"\":", value].concat());
    [b"{", &Vec::from_iter(members).join(&b',')[..], b"}"].concat()
}
