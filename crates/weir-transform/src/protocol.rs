//! Both sides of a call to a worker. `docs/transforms.md` describes it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_core::json::{self, Cursor, Flaws, Kind, MAX_DEPTH, Value};
use weir_core::{Event, Timestamp};

use crate::{Changes, Rules, Verdict};

const VERSION: u8 = 1;
const MAX_REASON_CHARS: usize = 500;

pub(crate) fn request(project: &str, events: &[Event]) -> Vec<u8> {
    let mut out = format!(r#"{{"version":{VERSION},"project":"#).into_bytes();
    json::write_string(&mut out, project);
    out.extend_from_slice(br#","events":["#);
    for (index, event) in events.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        event.write_json(&mut out);
    }
    out.extend_from_slice(b"]}");
    out
}

/// Parses a worker's response into one verdict per event. Fails if the results cannot be matched to
/// the events. An invalid result rejects only its own event.
pub(crate) fn verdicts(
    answer: &[u8],
    events: &[Event],
    max_event_bytes: usize,
) -> Result<Vec<Verdict>, String> {
    let (mut cursor, mut results, mut count) = (Cursor::new(answer), Vec::new(), 0);
    let read = cursor.object(|key, cursor| {
        match &*key.name() {
            b"results" => cursor.array(|cursor| {
                count += 1;
                let result = cursor.item(Cursor::value);
                result.map(|it| results.extend((count <= events.len()).then_some(it)))
            }),
            _ => cursor.value(),
        }
        .map(drop)
    });
    read.and_then(|_| cursor.end()).map_err(|error| error.to_string())?;
    if count != events.len() {
        return Err(format!("it has {count} results for {} events", events.len()));
    }
    results.into_iter().zip(events).map(|(it, event)| verdict(it, event, max_event_bytes)).collect()
}

fn verdict(
    (result, flaws): (Value, Flaws),
    event: &Event,
    max_bytes: usize,
) -> Result<Verdict, String> {
    let invalid = |why: String| Verdict::Reject("invalid_worker_answer", why);
    if flaws.is_too_deep {
        return Ok(invalid(format!("the result is nested over {MAX_DEPTH} levels deep")));
    }
    let repaired = (!flaws.repairable.is_empty()).then(|| json::repair(result));
    let result = repaired.as_deref().map_or(Ok(result), |it| Cursor::new(it).value());
    let names = ["id", "action", "reason", "event", "distinct_id", "timestamp", "properties"];
    let [id, action, reason, changed @ ..] = result.map_err(|it| it.to_string())?.members(names);
    if id.is_none_or(|id| id.text() != format!("{:032x}", event.dedup_key.0)) {
        return Err("a result lacks the `id` of the event in its place".into());
    }
    let reason =
        || reason.map_or("none given".into(), |it| format!("{:.MAX_REASON_CHARS$}", it.text()));
    Ok(match action.map(Value::text).as_deref() {
        Some("keep") if changed.iter().all(Option::is_none) => Verdict::Keep,
        Some("keep") => changes(changed, max_bytes).map_or_else(invalid, |changes| {
            Verdict::Change(Changes { warnings: flaws.repairable, ..changes }.into())
        }),
        Some("filter") => Verdict::Filter(reason()),
        Some("retry") => Verdict::Retry(reason()),
        Some("reject") => Verdict::Reject("rejected_by_worker", reason()),
        _ => invalid("`action` must be keep, filter, retry or reject".into()),
    })
}

fn changes(fields: [Option<Value>; 4], max_bytes: usize) -> Result<Changes, String> {
    let size: usize = fields.iter().flatten().map(|it| it.raw().len()).sum();
    if size > max_bytes {
        return Err(format!("the changed event has {size} bytes, over capture.max_event"));
    }
    let [name, distinct_id, timestamp, properties] = fields;
    let text = |field: Option<Value>, name| match field {
        Some(it)
            if !matches!(it.kind(), Kind::String | Kind::Number) || it.text().trim().is_empty() =>
        {
            Err(format!("`{name}` must be text, and not blank"))
        }
        field => Ok(field.map(|it| it.text().into())),
    };
    let timestamp = timestamp.map(|it| {
        let time = Timestamp::parse(&it.text()).filter(|time| time.is_queryable());
        time.ok_or("`timestamp` must be an ISO 8601 time in the years 1900 to 2261")
    });
    if properties.is_some_and(|it| it.kind() != Kind::Object) {
        return Err("`properties` must be an object".into());
    }
    Ok(Changes {
        name: text(name, "event")?,
        distinct_id: text(distinct_id, "distinct_id")?,
        timestamp: timestamp.transpose()?,
        properties: properties.map(|it| it.text().into()),
        ..Changes::default()
    })
}

#[derive(Deserialize)]
struct Request<'a> {
    project: String,
    #[serde(borrow)]
    events: Vec<Sent<'a>>,
}

#[derive(Deserialize)]
struct Sent<'a> {
    id: &'a str,
    event: String,
    #[serde(borrow)]
    properties: &'a RawValue,
}

#[derive(Serialize)]
struct Answer<'a> {
    results: Vec<Outcome<'a>>,
}

#[derive(Serialize)]
struct Outcome<'a> {
    id: &'a str,
    action: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<Box<RawValue>>,
}

/// Answers a request as a worker would, by applying the built-in `rules` to each event.
pub fn answer(rules: &Rules, request: &[u8]) -> serde_json::Result<Vec<u8>> {
    let Request { project, events } = serde_json::from_slice(request)?;
    let results = events.into_iter().map(|Sent { id, event, properties }| {
        let (action, reason, properties) = match rules.apply(&project, &event, properties.get()) {
            Verdict::Keep => ("keep", None, None),
            Verdict::Change(changes) => ("keep", None, changes.properties),
            Verdict::Filter(reason) => ("filter", Some(reason), None),
            Verdict::Retry(reason) => ("retry", Some(reason), None),
            Verdict::Reject(_, reason) => ("reject", Some(reason), None),
        };
        let properties = properties.map(RawValue::from_string).transpose()?;
        Ok(Outcome { id, action, reason, properties })
    });
    serde_json::to_vec(&Answer { results: results.collect::<serde_json::Result<_>>()? })
}

#[cfg(test)]
mod tests {
    use weir_core::Warnings;

    use super::*;
    use crate::worker::probe_event;

    fn judge(members: &str) -> Result<Verdict, String> {
        let event = probe_event(Timestamp(0));
        let answer = format!(r#"{{"results":[{{"id":"{:032x}",{members}}}]}}"#, event.dedup_key.0);
        verdicts(answer.as_bytes(), &[event], 1_000).map(|mut it| it.remove(0))
    }

    #[test]
    fn a_changed_event_keeps_its_digits_and_is_repaired_like_any_other() {
        let verdict = judge(r#""action":"keep","event":"e","properties":{"n":1e400,"m":NaN}"#);
        let (name, properties) = (Some("e".into()), Some(r#"{"n":1e400,"m":null}"#.into()));
        let warnings = Warnings::NON_FINITE_NUMBER;
        assert_eq!(
            verdict,
            Ok(Verdict::Change(
                Changes { name, properties, warnings, ..Changes::default() }.into()
            ))
        );
    }

    #[test]
    fn a_result_that_makes_no_event_spoils_only_its_own() {
        let deep = format!(r#""properties":{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        let large = format!(r#""event":"{}""#, "e".repeat(1_000));
        let wrong = [
            r#""event":" ""#,
            r#""distinct_id":[]"#,
            r#""properties":7"#,
            r#""timestamp":"0001-01-01""#,
        ];
        for member in wrong.into_iter().chain([r#""action":"drop""#, &deep, &large]) {
            let verdict = judge(&format!(r#""action":"keep",{member}"#));
            assert!(matches!(verdict, Ok(Verdict::Reject("invalid_worker_answer", _))), "{member}");
        }
    }

    #[test]
    fn results_that_cannot_be_matched_to_their_events_are_no_answer() {
        for members in [r#""id":"another""#, r#""action":"keep"},{"a":1"#, r#""action":"#] {
            assert!(judge(members).is_err(), "{members}");
        }
    }
}
