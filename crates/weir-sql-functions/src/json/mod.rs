//! `json` and `jsonb`. Both are kept as text that is known to be valid.

mod change;

use std::borrow::Cow;

pub(crate) use weir_core::json::Kind;
use weir_core::json::{Cursor, MAX_DEPTH, Value as Scanned, member, span_in};

pub(crate) use self::change::{concatenate, pretty, set, strip_nulls};
use crate::numeric::Numeric;
use crate::{Error, Result, Value};

const VALID: &str = "JSON is checked before it becomes a value";

/// Valid JSON text, without surrounding whitespace.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

pub(crate) type Member<'a> = (Cow<'a, str>, Json<'a>);

pub(crate) fn check(text: &str, is_jsonb: bool) -> Result<Json<'_>> {
    let invalid = || Error::syntax("json", text);
    let mut cursor = Cursor::new(text.as_bytes());
    let (_, flaws) = cursor.item(Cursor::value).map_err(|_| invalid())?;
    cursor.end().map_err(|_| invalid())?;
    if flaws.is_too_deep {
        refuse!("JSON that is nested over {MAX_DEPTH} deep");
    }
    let has_nul = is_jsonb && text.replace("\\\\", "").contains("\\u0000");
    if flaws != Default::default() || has_nul { Err(invalid()) } else { Ok(Json::new(text)) }
}

impl<'a> Json<'a> {
    #[inline]
    pub fn new(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        self.cursor().peek()
    }

    fn cursor(self) -> Cursor<'a> {
        Cursor::new(self.0.as_bytes())
    }

    fn part(self, bytes: &[u8]) -> &'a str {
        &self.0[span_in(self.0, bytes)]
    }

    fn inner(self, value: Scanned) -> Self {
        Self(self.part(value.raw()))
    }

    /// The content of a string, or the text of anything else.
    pub fn text(self) -> Cow<'a, str> {
        if self.kind() == Kind::String {
            self.cursor().value().expect(VALID).text()
        } else {
            self.0.into()
        }
    }

    /// The value as `->>` returns it: text, or `None` for JSON's null. Numbers stay as written.
    pub fn unquoted(self, is_jsonb: bool) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::Null => None,
            Kind::Array | Kind::Object if is_jsonb => Some(normalize(self)),
            _ => Some(self.text()),
        }
    }

    /// The elements of an array. Empty for any other JSON value.
    pub fn elements(self) -> Vec<Self> {
        let mut elements = Vec::new();
        if self.kind() == Kind::Array {
            let element =
                |cursor: &mut Cursor<'a>| cursor.value().map(|it| elements.push(self.inner(it)));
            self.cursor().array(element).expect(VALID);
        }
        elements
    }

    /// The members in written order. Empty for anything but an object.
    pub fn members(self) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        if self.kind() == Kind::Object {
            let scanned = self.cursor().object(|key, cursor| {
                let name = match key.name() {
                    Cow::Borrowed(name) => self.part(name).into(),
                    Cow::Owned(name) => String::from_utf8_lossy(&name).into_owned().into(),
                };
                cursor.value().map(|it| members.push((name, self.inner(it))))
            });
            scanned.expect(VALID);
        }
        members
    }

    /// The members in `jsonb` order, shorter keys first. A repeated key keeps its last value.
    pub fn sorted_members(self) -> Vec<Member<'a>> {
        let mut members = self.members();
        members.reverse();
        members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup_by(|a, b| a.0 == b.0);
        members
    }

    pub fn member(self, name: &str) -> Option<Self> {
        member(self.0, name).map(Self)
    }

    /// The array element at `index`. A negative index counts from the end.
    pub fn element(self, index: i64) -> Option<Self> {
        let elements = self.elements();
        elements.get(position(index, elements.len())?).copied()
    }

    /// Follows a path of keys and array indexes.
    pub fn at(self, path: &[Value]) -> Option<Self> {
        path.iter().try_fold(self, |json, step| match (step, json.kind()) {
            (Value::Int(index), _) => json.element(*index),
            (Value::Text(index), Kind::Array) => json.element(index.trim_start().parse().ok()?),
            (Value::Text(name), _) => json.member(name),
            _ => None,
        })
    }

    /// The `?` operator: whether `name` is a key, a top-level array element, or the string itself.
    pub fn has(self, name: &str) -> bool {
        let is_it = |it: &Self| it.kind() == Kind::String && it.text() == name;
        self.member(name).is_some() || is_it(&self) || self.elements().iter().any(is_it)
    }
}

/// A valid `jsonb` value as `->>` returns it.
pub fn unquote(json: &str) -> Option<Cow<'_, str>> {
    Json(json).unquoted(true)
}

pub(crate) fn position(index: i64, length: usize) -> Option<usize> {
    let from_start = if index < 0 { index + length as i64 } else { index };
    usize::try_from(from_start).ok().filter(|it| *it < length)
}

/// Formats JSON as PostgreSQL prints `jsonb`. A number too large for `numeric` keeps its spelling.
pub(crate) fn normalize(json: Json<'_>) -> Cow<'_, str> {
    match json.kind() {
        Kind::Object => {
            let members = json.sorted_members().into_iter();
            object(members.map(|(name, it)| (name, normalize(it))), ": ", ", ").into()
        }
        Kind::Array => array(json.elements().into_iter().map(normalize), ", ").into(),
        Kind::String if json.0.contains('\\') => quote(&json.text()).into(),
        Kind::Number if json.0.contains(['e', 'E', '-']) => {
            json.0.parse::<Numeric>().map_or(json.0.into(), |it| it.to_string().into())
        }
        _ => json.0.into(),
    }
}

impl From<Json<'_>> for Value<'static> {
    fn from(json: Json) -> Self {
        json.0.into()
    }
}

pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(crate) fn array(elements: impl IntoIterator<Item = impl Into<String>>, comma: &str) -> String {
    format!("[{}]", Vec::from_iter(elements.into_iter().map(Into::into)).join(comma))
}

pub(crate) fn object(
    members: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    colon: &str,
    comma: &str,
) -> String {
    let members =
        members.into_iter().map(|(name, it)| [&quote(name.as_ref()), colon, it.as_ref()].concat());
    format!("{{{}}}", Vec::from_iter(members).join(comma))
}
