//! Where a value stands in a person's ids and properties, and whether it stands for that person.

use std::collections::BTreeSet;

use anyhow::Result;
use weir_api_types::FoundPerson;
use weir_core::json::{Cursor, Kind, Value};

use crate::queries::Sql;

/// Properties that have a person's own address, in lower case and without punctuation.
const OWN_ADDRESS: [&str; 7] =
    ["email", "mail", "emailaddress", "useremail", "primaryemail", "initialemail", "emails"];
const MAX_DEPTH: usize = 8;

pub(super) struct Wanted<'a> {
    property: Option<&'a str>,
    value: String,
}

impl<'a> Wanted<'a> {
    pub fn new(property: Option<&'a str>, value: &str) -> Self {
        Self { property: property.map(str::trim), value: value.trim().to_lowercase() }
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    /// Fills in `matched_by` and `is_subject`.
    pub fn mark(&self, person: &mut FoundPerson) -> Result<()> {
        let is_it = |text: &str| text.trim().to_lowercase() == self.value;
        let ids = [
            ("distinct_id", person.distinct_ids.iter().any(|it| is_it(it))),
            ("person_id", is_it(&person.person_id)),
        ];
        let ids = ids.into_iter().filter(|it| it.1 && self.property.is_none());
        person.matched_by.extend(ids.map(|it| it.0.into()));
        person.is_subject = !person.matched_by.is_empty();
        let properties = Cursor::new(person.properties.get().as_bytes()).value()?;
        for_each_leaf(properties, &mut Vec::new(), &mut |path, text| {
            if is_it(text) && self.property.is_none_or(|it| it == path.join(".")) {
                person.is_subject |= self.property.is_some() || is_own_address(path);
                person.matched_by.push(path.join("."));
            }
        });
        Ok(())
    }
}

/// The person's own e-mail addresses.
pub(super) fn addresses_of(person: &FoundPerson) -> Vec<String> {
    let mut texts = person.distinct_ids.clone();
    if let Ok(properties) = Cursor::new(person.properties.get().as_bytes()).value() {
        for_each_leaf(properties, &mut Vec::new(), &mut |path, text| {
            texts.extend(is_own_address(path).then(|| text.into()));
        });
    }
    texts.retain(|it| it.trim().trim_matches('@').contains('@'));
    texts
}

/// A nested `email`, as in `manager.email`, may be anybody's.
fn is_own_address(path: &[String]) -> bool {
    let letters = |name: &String| String::from_iter(name.chars().filter(|it| it.is_alphanumeric()));
    matches!(path, [name] if OWN_ADDRESS.contains(&&*letters(name).to_lowercase()))
}

/// The elements of an array have its path.
fn for_each_leaf(value: Value, path: &mut Vec<String>, visit: &mut dyn FnMut(&[String], &str)) {
    match value.kind() {
        Kind::Object if path.len() < MAX_DEPTH => value.for_each_member(|key, inner| {
            path.push(String::from_utf8_lossy(&key.name()).into());
            for_each_leaf(inner, path, visit);
            path.pop();
        }),
        Kind::Array => {
            let element = |at: &mut Cursor| {
                at.value().map(|it| {
                    if it.kind() != Kind::Array {
                        for_each_leaf(it, path, visit)
                    }
                })
            };
            Cursor::new(value.raw()).array(element).expect("a value scans again as it did before");
        }
        Kind::String | Kind::Number | Kind::Boolean => visit(path, &value.text()),
        Kind::Object | Kind::Null => {}
    }
}

/// How a value in lower case may stand in JSON text or in a URL, in lower case.
pub(super) fn spellings(value: &str) -> BTreeSet<String> {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii = String::from_iter(json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    }));
    let in_url = String::from_iter(value.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02x}"),
    }));
    [value.into(), json.into(), ascii.replace('/', "\\/"), ascii, in_url].into()
}

/// SQL for whether `text` has one of the values, in any case and spelling.
pub(super) fn mentions<'v>(
    sql: &Sql,
    text: &str,
    values: impl IntoIterator<Item = &'v str>,
) -> String {
    let test = |it: String| format!("strpos(lower({text}), {}) > 0", sql.literal(&it));
    let tests = values.into_iter().flat_map(spellings).map(test);
    format!("({})", Vec::from_iter(tests).join(" OR "))
}

/// Whether `text` has the address, and not only a longer one: `ann@x.io` is not `joann@x.io`.
pub(super) fn has_address(text: &str, address: &str) -> bool {
    let text = text.to_lowercase();
    let is_whole = |(at, found): (usize, &str)| {
        let (before, after) = (&text.as_bytes()[..at], &text[at + found.len()..]);
        // The end of an escape, such as `%20` or `\n`, is no part of an address.
        let begins = match before {
            [.., b'%', _, _] | [.., b'\\', _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
            [.., last] => !last.is_ascii_alphanumeric() && !b"._-+".contains(last),
        };
        let goes_on = after.trim_start_matches(['.', '-']).starts_with(char::is_alphanumeric);
        begins && !goes_on
    };
    spellings(address).iter().any(|it| text.match_indices(it.as_str()).any(is_whole))
}
