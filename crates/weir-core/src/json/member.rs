//! Finding one member in the text of an object.

use super::{Cursor, Kind, Value};

/// The text of the value that `json`, which must be valid, has under `name`. Of repeated keys the
/// last counts. `None` if there is no such key, or if `json` is no object.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let (bytes, mut found) = (json.as_bytes(), None);
    let mut cursor = Cursor::new(bytes);
    // Most events lack most keys, and a substring search is several times as fast as parsing.
    let may_have_it = || {
        memchr::memmem::find(bytes, name.as_bytes()).is_some()
            || memchr::memchr(b'\\', bytes).is_some()
    };
    if cursor.peek() == Kind::Object && may_have_it() {
        let scanned = cursor.object(|key, cursor| {
            let value = cursor.value()?;
            found = if *key.name() == *name.as_bytes() { Some(value) } else { found };
            Ok(())
        });
        scanned.expect("JSON is checked before it is stored or becomes a value");
    }
    found.map(|it| &json[span_in(json, it.raw())])
}

/// The value that directly follows `prefix` in `text`, and the text after that value. This skips
/// the keys of an object that is spelled like an earlier one, without parsing them.
#[inline]
pub fn value_after<'a>(prefix: &[u8], text: &'a [u8]) -> Option<(Value<'a>, &'a [u8])> {
    // A cursor would skip whitespace, which `prefix` does not have.
    let text = text.strip_prefix(prefix).filter(|it| it.first() > Some(&b' '))?;
    let value = Cursor::new(text).value().ok()?;
    Some((value, &text[value.raw().len()..]))
}

/// Where `part`, which a [`Cursor`] on `json` has returned, lies in `json`.
#[inline]
pub fn span_in(json: &str, part: &[u8]) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - json.as_ptr().addr();
    start..start + part.len()
}
