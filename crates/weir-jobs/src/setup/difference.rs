//! Says how two set-ups differ, and shows no secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_api_types::{Applied, ApplyRequest, Setup, SetupChange};
use weir_core::Mistake;

/// The sections that are one thing, and not things by name.
const WHOLE: [&str; 3] = ["rules", "plan", "segment_group_type"];
const SECRET: [&str; 3] = ["value", "secret", "url"];
const MAX_DETAILS: usize = 40;
const MAX_VALUE_CHARS: usize = 200;

fn keys_of(values: [&Value; 2]) -> BTreeSet<&str> {
    values
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|it| it.keys().map(String::as_str))
        .collect()
}

/// Fails if the request removes by name what does not exist.
pub fn difference(
    before: &Setup,
    after: &Setup,
    request: &ApplyRequest,
) -> Result<Applied, Mistake> {
    let [before, after, asked] = [before, after, &request.setup].map(|it| json!(it.projects));
    for path in &request.removals {
        if path.iter().fold(&before, |outer, name| &outer[name]).is_null() {
            return Err(Mistake { path: path.clone(), message: "that does not exist".into() });
        }
    }
    let mut applied = Applied::default();
    for project in keys_of([&before, &after]) {
        let (old, new, asked) = (&before[project], &after[project], &asked[project]);
        if asked.is_null() {
            applied.unlisted.push(project.into());
            continue;
        }
        applied.changes.extend(old.is_null().then(|| SetupChange {
            sign: '+',
            place: project.into(),
            details: Vec::new(),
        }));
        for section in keys_of([old, new]) {
            let all = [old, new, asked].map(|it| &it[section]);
            let place = format!("{project}.{section}");
            if WHOLE.contains(&section) {
                compare(&mut applied, place, all, false);
                continue;
            }
            for name in keys_of([all[0], all[1]]) {
                compare(&mut applied, format!("{place}.{name}"), all.map(|it| &it[name]), true);
            }
        }
    }
    Ok(applied)
}

fn compare(
    applied: &mut Applied,
    place: String,
    [old, new, asked]: [&Value; 3],
    has_secrets: bool,
) {
    if old == new {
        return applied.unlisted.extend(asked.is_null().then_some(place));
    }
    let (sign, mut details) = (
        if old.is_null() {
            '+'
        } else if new.is_null() {
            '-'
        } else {
            '~'
        },
        Vec::new(),
    );
    match (old, new) {
        (Value::Array(_), _) | (_, Value::Array(_)) => list_details(old, new, &mut details),
        _ if sign == '~' => add_details("", [old, new], has_secrets, &mut details),
        _ => {}
    }
    if let Some(more @ 1..) = details.len().checked_sub(MAX_DETAILS) {
        details.splice(MAX_DETAILS.., [format!("and {more} more")]);
    }
    applied.changes.push(SetupChange { sign, place, details });
}

fn list_details(old: &Value, new: &Value, details: &mut Vec<String>) {
    let [old, new] = [old, new].map(|it| it.as_array().map_or(&[][..], Vec::as_slice));
    for (sign, these, those) in [('-', old, new), ('+', new, old)] {
        details
            .extend(these.iter().filter(|it| !those.contains(it)).map(|it| format!("{sign} {it}")));
    }
    details.extend(details.is_empty().then(|| "the order changes".into()));
}

fn add_details(path: &str, [old, new]: [&Value; 2], has_secrets: bool, details: &mut Vec<String>) {
    if old.is_object() && new.is_object() {
        for name in keys_of([old, new]).into_iter().filter(|it| old[it] != new[it]) {
            let path = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
            add_details(&path, [&old[name], &new[name]], has_secrets, details);
        }
    } else if has_secrets && SECRET.contains(&path) {
        details.push(format!("{path} changes"));
    } else {
        let shown = |it: &Value| {
            if it.is_null() {
                "nothing".into()
            } else {
                format!("{:.MAX_VALUE_CHARS$}", it.to_string())
            }
        };
        details.push(format!(
            "{path}{}{} becomes {}",
            if path.is_empty() { "" } else { ": " },
            shown(old),
            shown(new)
        ));
    }
}
