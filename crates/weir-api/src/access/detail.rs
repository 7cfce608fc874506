//! What the audit log says of a request. It outlasts erasures, so it has no distinct id, no condition
//! and no query, and it has no secret.

use serde_json::Value;
use weir_capture::Projects;
use weir_core::{derived_person_id, tables};

/// Members whose lists have names alone, and are shown.
const LISTS_OF_NAMES: [&str; 3] = ["projects", "networks", "removals"];
/// Deeper names may be the user's own, such as those of properties.
const MAX_DEPTH: usize = 4;

pub fn describe(
    name: &str,
    value: &Value,
    project: Option<&str>,
    projects: &Projects,
) -> Option<String> {
    let text = match (name, value) {
        (_, Value::Null | Value::Bool(false)) => return None,
        // The hash that erasures keep too. It is the person's id, unless that was merged or erased.
        ("distinct_id", Value::String(id)) => {
            return Some(format!("id hash: {}", derived_person_id(project?, id)));
        }
        // A key may be given by its value.
        ("key", Value::String(key)) => {
            let mut keys = projects.all().iter().flat_map(|it| &it.keys);
            keys.find(|it| it.name == *key || it.value == key.trim())?.name.clone()
        }
        (_, Value::String(text)) => text.clone(),
        (_, Value::Array(all)) if all.is_empty() => return None,
        (_, Value::Array(all)) if !LISTS_OF_NAMES.contains(&name) => all.len().to_string(),
        (_, Value::Object(_)) => outline(value, "", 0).join(", "),
        _ => value.to_string(),
    };
    Some(format!("{name}: {text}"))
}

/// The paths that have a value, with the lengths of lists.
fn outline(value: &Value, path: &str, depth: usize) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(members) if depth < MAX_DEPTH && !members.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            let inner = |(name, value)| outline(value, &format!("{path}{dot}{name}"), depth + 1);
            let paths = Vec::from_iter(members.iter().flat_map(inner));
            if paths.is_empty() { vec![path.into()] } else { paths }
        }
        Value::Array(all) if path.ends_with("persons") || path.ends_with("list") => {
            vec![format!("{path} ({})", all.len())]
        }
        _ => vec![path.into()],
    }
}

/// The tables and views that a query names.
pub fn tables_in(sql: &str, project: Option<&str>, projects: &Projects) -> String {
    let views = projects.find(project).map(|it| &it.policy.views);
    let sql = sql.to_ascii_lowercase();
    let mut names = Vec::from_iter(sql.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
    names.retain(|it| {
        tables::is_reserved(it) && !it.starts_with("pg_")
            || views.as_ref().is_ok_and(|all| all.contains_key(*it))
    });
    names.sort_unstable();
    names.dedup();
    names.join(", ")
}
