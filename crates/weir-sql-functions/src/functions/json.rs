//! JSON functions. A `jsonb` result is normalized later, so most serve both `json` and `jsonb`.

use crate::definition::{Definition, List, Rest, sql};
use crate::json::{self, Json, Kind, Member, array, object};
use crate::order::contains;
use crate::to_json::{key_of, to_json};
use crate::{Call, Error, Result, Type, Value};

pub(super) const ALL: &[Definition] = &[
    f!("->(T, text) T; T: json jsonb", |a: Json, key: &str| a.member(key)),
    f!("->(T, int4) T; T: json jsonb", |call, a: Json, index: i64| element(call, a, index)),
    f!("->>(T, text) text; T: json jsonb", |call, a: Json, key: &str| {
        unquoted(call, a.member(key))
    }),
    f!("->>(T, int4) text; T: json jsonb", |call, a: Json, index: i64| {
        unquoted(call, element(call, a, index))
    }),
    f!("#>(T, text[]) T; T: json jsonb", |a: Json, path: List| a.at(path)),
    f!("#>>(T, text[]) text; T: json jsonb", |call, a: Json, path: List| {
        unquoted(call, a.at(path))
    }),
    f!("json_extract_path jsonb_extract_path(J, text...) J", |a: Json, path: Rest| a.at(path.0)),
    f!(
        "json_extract_path_text jsonb_extract_path_text(J, text...) text",
        |call, a: Json, path: Rest| unquoted(call, a.at(path.0))
    ),
    f!("? jsonb_exists(jsonb, text) bool", |a: Json, key: &str| a.has(key)),
    f!("?| jsonb_exists_any(jsonb, text[]) bool", |a: Json, keys: List| present(keys)
        .any(|it| a.has(it))),
    f!("?& jsonb_exists_all(jsonb, text[]) bool", |a: Json, keys: List| present(keys)
        .all(|it| a.has(it))),
    f!("@> jsonb_contains(jsonb, jsonb) bool", |a: Json, b: Json| contains(a, b)),
    sql("<@(jsonb, jsonb) bool", "$2 @> $1"),
    f!("json_typeof jsonb_typeof(J) text", |a: Json| a.kind().name()),
    f!("json_array_length jsonb_array_length(J) int4", |call, a: Json| elements(call, a)?.len()),
    f!("json_array_elements jsonb_array_elements(J) value:J, set", |call, a: Json| {
        Value::list(elements(call, a)?)
    }),
    f!("json_array_elements_text jsonb_array_elements_text(J) value:text, set", |call, a: Json| {
        Value::list(elements(call, a)?.into_iter().map(|it| unquoted(call, Some(it))))
    }),
    f!("json_object_keys jsonb_object_keys(J) text, set", |call, a: Json| {
        Value::list(members(call, a)?.into_iter().map(|it| it.0))
    }),
    f!("json_each jsonb_each(J) key:text value:J, set", |call, a: Json| {
        each(call, a, |it| if is_jsonb(call) { json::normalize(it).into() } else { it.into() })?
    }),
    f!("json_each_text jsonb_each_text(J) key:text value:text, set", |call, a: Json| {
        each(call, a, |it| unquoted(call, Some(it)))?
    }),
    f!("to_json row_to_json(any) json", |call, a: &Value| {
        to_json(a, &call.types[0], &call.context)?
    }),
    f!("array_to_json(anyarray) json", |call, a: &Value| {
        to_json(a, &call.types[0], &call.context)?
    }),
    f!("to_jsonb(any) jsonb", |call, a: &Value| to_json(a, &call.types[0], &call.context)?),
    f!("json_build_array jsonb_build_array(any?...) J, lax", |call, all: Rest| {
        let elements = all.0.iter().zip(&call.types).map(|it| to_json(it.0, it.1, &call.context));
        array(elements.collect::<Result<Vec<_>>>()?, ", ")
    }),
    f!("json_build_object jsonb_build_object(any?...) J, lax", |call, all: Rest| {
        build_object(call, all.0)?
    }),
    f!("||(jsonb, jsonb) jsonb", |a: Json, b: Json| json::concatenate(a, b)),
    f!("-(jsonb, text) jsonb", |a: Json, key: &Value| without(a, std::slice::from_ref(key))?),
    f!("-(jsonb, text[]) jsonb", |a: Json, keys: List| without(a, keys)?),
    f!("-(jsonb, int4) jsonb", |call, a: Json, index: i64| {
        json::set(of_kind(call, a, Kind::Array)?, &[index.to_string().into()], None, false)?
    }),
    f!("#-(jsonb, text[]) jsonb", |a: Json, path: List| set(a, path, None, false)?),
    f!(
        "jsonb_set(jsonb, text[], jsonb, bool?) jsonb",
        |a: Json, path: List, new: Json, creates: Option<bool>| {
            set(a, path, Some(new), creates.unwrap_or(true))?
        }
    ),
    f!("json_strip_nulls jsonb_strip_nulls(J) J", |call, a: Json| json::strip_nulls(
        a,
        is_jsonb(call)
    )),
    f!("jsonb_pretty(jsonb) text", |a: Json| json::pretty(a, 0)),
    f!("json_get_json(jsonb, any?...) text, own", |a: Json, path: Rest| a.at(path.0)),
    f!("json_get_str(jsonb, any?...) text, own", |a: Json, path: Rest| at(a, path, Kind::String)
        .map(Json::text)),
    f!("json_get_bool(jsonb, any?...) bool, own", |a: Json, path: Rest| at(a, path, Kind::Boolean)
        .map(|it| it.raw() == "true")),
    f!("json_get_int(jsonb, any?...) int8, own", |a: Json, path: Rest| at(a, path, Kind::Number)
        .and_then(|it| it.raw().parse::<i64>().ok())),
    f!("json_get_float(jsonb, any?...) float8, own", |a: Json, path: Rest| {
        at(a, path, Kind::Number).and_then(|it| it.raw().parse::<f64>().ok())
    }),
    f!("json_length(jsonb, any?...) int8, own", |a: Json, path: Rest| {
        a.at(path.0)
            .and_then(|it| container(it).ok())
            .map(|it| it.elements().len() + it.members().len())
    }),
    f!("json_object_keys(jsonb, any?...) text[], own", |a: Json, path: Rest| {
        at(a, path, Kind::Object).map(|it| Value::list(it.members().into_iter().map(|it| it.0)))
    }),
];

fn is_jsonb(call: &Call) -> bool {
    call.types[0] == Type::Jsonb
}

fn unquoted(call: &Call, json: Option<Json>) -> Value<'static> {
    json.and_then(|it| it.unquoted(is_jsonb(call))).into()
}

/// The array element at `index`. As in PostgreSQL, index 0 or -1 of a `jsonb` scalar is the scalar.
fn element<'a>(call: &Call, json: Json<'a>, index: i64) -> Option<Json<'a>> {
    let is_itself = is_jsonb(call) && matches!(index, 0 | -1) && container(json).is_err();
    if is_itself { Some(json) } else { json.element(index) }
}

fn at<'a>(json: Json<'a>, path: Rest, kind: Kind) -> Option<Json<'a>> {
    json.at(path.0).filter(|it| it.kind() == kind)
}

fn present<'a>(texts: &'a [Value]) -> impl Iterator<Item = &'a str> {
    texts.iter().filter(|it| !it.is_null()).map(|it| it.str())
}

fn of_kind<'a>(call: &Call, json: Json<'a>, kind: Kind) -> Result<Json<'a>> {
    let wrong = || {
        Error::invalid(format!("{} needs {kind}, and was given {}", call.name, json.kind()))
            .hint(format!("Keep the rows where jsonb_typeof(x) = '{}'", kind.name()))
    };
    if json.kind() == kind { Ok(json) } else { Err(wrong()) }
}

fn container(json: Json<'_>) -> Result<Json<'_>> {
    match json.kind() {
        Kind::Array | Kind::Object => Ok(json),
        kind => Err(Error::invalid(format!("cannot change a part of {kind}"))),
    }
}

/// Sets or removes the value at `path`. As in PostgreSQL, the path is not checked if `json` is
/// empty and `creates` is false.
fn set(json: Json, path: List, new: Option<Json>, creates: bool) -> Result<String> {
    let is_empty = container(json)?.elements().is_empty() && json.members().is_empty();
    json::set(json, if is_empty && !creates { &[] } else { path }, new, creates)
}

fn elements<'a>(call: &Call, json: Json<'a>) -> Result<Vec<Json<'a>>> {
    Ok(of_kind(call, json, Kind::Array)?.elements())
}

fn members<'a>(call: &Call, json: Json<'a>) -> Result<Vec<Member<'a>>> {
    let json = of_kind(call, json, Kind::Object)?;
    Ok(if is_jsonb(call) { json.sorted_members() } else { json.members() })
}

fn each(call: &Call, json: Json, value: impl Fn(Json) -> Value<'static>) -> Result<Value<'static>> {
    let members = members(call, json)?.into_iter();
    Ok(Value::list(members.map(|(name, it)| Value::list([name.into(), value(it)]))))
}

fn build_object(call: &Call, values: &[Value]) -> Result<String> {
    let members = values.chunks(2).zip(call.types.chunks(2)).map(|pair| match pair {
        ([key, value], [key_type, kind]) => {
            Ok((key_of(key, key_type, &call.context)?, to_json(value, kind, &call.context)?))
        }
        _ => Err(Error::invalid(format!("{} takes keys and values in pairs", call.name))),
    });
    Ok(object(members.collect::<Result<Vec<_>>>()?, " : ", ", "))
}

fn without(json: Json, keys: &[Value]) -> Result<String> {
    let is_kept = |name: &str| present(keys).all(|it| it != name);
    if container(json)?.kind() == Kind::Object {
        let kept = json.members().into_iter().filter(|it| is_kept(&it.0));
        return Ok(object(kept.map(|(name, it)| (name, it.raw())), ":", ","));
    }
    let stays = |it: &Json| it.kind() != Kind::String || is_kept(&it.text());
    Ok(array(json.elements().into_iter().filter(stays).map(Json::raw), ","))
}
