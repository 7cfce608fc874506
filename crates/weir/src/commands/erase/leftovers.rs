//! Prints the changes that deleted events made to persons, and how to undo each change.

use std::fmt::{self, Write};

use serde_json::json;
use weir_api_types::{LeftLink, LeftProperties, Leftovers};

use crate::commands::{counted, printable};

pub fn describe(text: &mut String, left: &Leftovers, project: Option<&str>) -> fmt::Result {
    if !left.links.is_empty() {
        text.push_str(
            "They merged ids, which stay merged. These commands undo that, and the same events then \
             cannot merge them again:\n",
        );
    }
    let project = project.map_or(String::new(), |it| format!(" --project {}", quoted(it)));
    for LeftLink { distinct_id, linked_to } in &left.links {
        let dashes = if distinct_id.starts_with('-') { " --" } else { "" };
        let id = quoted(distinct_id);
        writeln!(text, "  weir person split{project}{dashes} {id}  # from {}", quoted(linked_to))?;
    }
    if !left.properties.is_empty() {
        text.push_str(
            "They set properties, which stay. Sending these events takes them away, but brings no \
             earlier value back:\n",
        );
    }
    for LeftProperties { distinct_id, names } in &left.properties {
        let properties = json!({"$unset": names});
        let event = json!({"event": "$set", "distinct_id": distinct_id, "properties": properties});
        writeln!(text, "  {event}")?;
    }
    if left.group_updates > 0 {
        let events = counted(left.group_updates, "event");
        writeln!(
            text,
            "What {events} set on groups stays, until another $groupidentify replaces it."
        )?;
    }
    if left.is_partial {
        text.push_str("They changed too many persons to list all.\n");
    }
    Ok(())
}

/// Quotes the text as one shell word.
fn quoted(text: &str) -> String {
    match text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.@".contains(&it)) {
        true => text.into(),
        false => format!("'{}'", printable(text).replace('\'', r"'\''")),
    }
}
