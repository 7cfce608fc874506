//! Functions that return an edited copy of JSON. For `jsonb`, the caller normalizes the result.

use std::borrow::Cow;

use super::{Json, Kind, array, normalize, object, position, quote};
use crate::{Error, Result, Value};

pub(crate) fn concatenate(left: Json, right: Json) -> String {
    if (left.kind(), right.kind()) == (Kind::Object, Kind::Object) {
        let members = left.members().into_iter().chain(right.members());
        return object(members.map(|(name, it)| (name, it.raw())), ":", ",");
    }
    let elements =
        [left, right].map(|it| if it.kind() == Kind::Array { it.elements() } else { vec![it] });
    array(elements.concat().into_iter().map(Json::raw), ",")
}

/// Puts `new` at the path, or with `None` removes what is there.
pub(crate) fn set(json: Json, path: &[Value], new: Option<Json>, creates: bool) -> Result<String> {
    let Some((step, rest)) = path.split_first() else { return Ok(json.raw().into()) };
    let Value::Text(step) = step else { bail!("22004", "a path element is null") };
    let changed = |old: Json| match rest {
        [] => Ok(new.map(|it| it.raw().to_owned())),
        _ => set(old, rest, new, creates).map(Some),
    };
    let created = new.filter(|_| creates && rest.is_empty()).map(|it| it.raw().to_owned());
    Ok(match json.kind() {
        Kind::Object => {
            let value = json.member(step).map_or(Ok(created), changed)?;
            let others = json.members().into_iter().filter(|it| it.0 != *step);
            let others = others.map(|(name, it)| (name, Cow::from(it.raw())));
            object(others.chain(value.map(|it| (step.clone(), it.into()))), ":", ",")
        }
        Kind::Array => {
            let index: i32 =
                step.trim_start().parse().map_err(|_| Error::syntax("integer", step))?;
            let old = json.elements();
            let mut elements = Vec::from_iter(old.iter().map(|it| it.raw().to_owned()));
            match position(index.into(), old.len()) {
                Some(at) => drop(elements.splice(at..=at, changed(old[at])?)),
                None if index < 0 => drop(elements.splice(..0, created)),
                None => elements.extend(created),
            }
            array(elements, ",")
        }
        _ => json.raw().into(),
    })
}

pub(crate) fn strip_nulls(json: Json, is_jsonb: bool) -> String {
    match json.kind() {
        Kind::Object => {
            let members = if is_jsonb { json.sorted_members() } else { json.members() };
            let kept = members.into_iter().filter(|it| it.1.kind() != Kind::Null);
            object(kept.map(|(name, it)| (name, strip_nulls(it, is_jsonb))), ":", ",")
        }
        Kind::Array => array(json.elements().into_iter().map(|it| strip_nulls(it, is_jsonb)), ","),
        Kind::String => quote(&json.text()),
        _ => json.raw().into(),
    }
}

pub(crate) fn pretty(json: Json, depth: usize) -> String {
    let (open, close, lines) = match json.kind() {
        Kind::Object => {
            let line =
                |(name, it): super::Member| format!("{}: {}", quote(&name), pretty(it, depth + 1));
            ('{', '}', Vec::from_iter(json.sorted_members().into_iter().map(line)))
        }
        Kind::Array => {
            ('[', ']', json.elements().into_iter().map(|it| pretty(it, depth + 1)).collect())
        }
        _ => return normalize(json).into(),
    };
    let indent = "    ".repeat(depth);
    let lines = Vec::from_iter(lines.iter().map(|it| format!("\n{indent}    {it}")));
    format!("{open}{}\n{indent}{close}", lines.join(","))
}
