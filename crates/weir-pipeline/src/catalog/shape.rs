//! Hashes the names and types of an event's properties, which are mostly those of the event before.

use std::hash::{BuildHasher, Hasher};

use weir_core::json::{Cursor, Key, Kind, Value, span_in, value_after};

#[derive(Default)]
pub(super) struct PropertyShape<'a> {
    /// For each of the last event's values, its type and the text between it and the value before.
    members: Vec<(&'a [u8], Kind)>,
    /// The text after the last value.
    end: &'a [u8],
    hash: u64,
}

impl<'a> PropertyShape<'a> {
    pub fn hash_of(&mut self, properties: &'a str, hasher: &impl BuildHasher) -> u64 {
        let text = properties.as_bytes();
        if self.after_last_value(text) != Some(self.end) {
            let (mut hasher, mut covered) = (hasher.build_hasher(), 0);
            self.members.clear();
            for_each_property(properties, |key, value| {
                hasher.write(key.as_written());
                hasher.write_u8(value.kind() as u8);
                let span = span_in(properties, value.raw());
                self.members.push((&text[covered..span.start], value.kind()));
                covered = span.end;
            });
            (self.end, self.hash) = (&text[covered..], hasher.finish());
        }
        self.hash
    }

    /// Skips the members of the last event in `text`.
    fn after_last_value<'b>(&self, text: &'b [u8]) -> Option<&'b [u8]> {
        self.members.iter().try_fold(text, |text, (before, kind)| {
            value_after(before, text).filter(|it| it.0.kind() == *kind).map(|it| it.1)
        })
    }
}

/// Calls `visit` with each property, stopping at a JSON syntax error. Capture validates properties,
/// so only a record from another producer can have such an error.
pub(super) fn for_each_property<'a>(
    properties: &'a str,
    mut visit: impl FnMut(Key<'a>, Value<'a>),
) {
    let mut cursor = Cursor::new(properties.as_bytes());
    if let Err(error) = cursor.object(|key, cursor| cursor.value().map(|value| visit(key, value))) {
        tracing::debug!(%error, "an event's properties are no JSON");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_does_not_depend_on_the_event_before() {
        let hasher = foldhash::quality::RandomState::default();
        let alone = |text| PropertyShape::default().hash_of(text, &hasher);
        let texts = [
            "{}",
            r#"{"a":1}"#,
            r#"{"a":"1"}"#,
            r#"{"a":1,"b":2}"#,
            r#"{"b":1}"#,
            r#"{"a":{"b":1}}"#,
            r#"{"a":22}"#,
            r#"{"a": 1 }"#,
            r#"{"a":1,"b"#,
        ];
        for (first, second) in texts.iter().flat_map(|first| texts.map(|second| (first, second))) {
            let mut shape = PropertyShape::default();
            shape.hash_of(first, &hasher);
            assert_eq!(shape.hash_of(second, &hasher), alone(second), "{first} {second}");
        }
        assert_eq!(std::collections::BTreeSet::from(texts.map(alone)).len(), 6);
    }
}
