//! Finding one member in the text of an object.

use super::{Cursor, Kind};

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

/// Where `part`, which a [`Cursor`] on `json` has returned, lies in `json`.
#[inline]
pub fn span_in(json: &str, part: &[u8]) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - json.as_ptr().addr();
    start..start + part.len()
}
