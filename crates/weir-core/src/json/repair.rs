use super::string::{Escape, plain_len, read_escape};
use super::value::Value;

/// The value as JSON that any store can hold. Invalid UTF-8 and half a surrogate pair become
/// U+FFFD, `NaN` and the infinities become `null`, and every other byte stays.
pub fn repair(value: Value) -> Vec<u8> {
    let text = String::from_utf8_lossy(value.raw());
    let mut rest = text.as_bytes();
    let mut out = Vec::with_capacity(rest.len());
    let mut is_in_string = false;
    while let Some(&first) = rest.first() {
        let (len, replacement): (usize, Option<&[u8]>) = match (is_in_string, read_escape(rest)) {
            (true, Some((Escape::LoneSurrogate, len))) => (len, Some("\u{fffd}".as_bytes())),
            (true, Some((Escape::Char(_), len))) => (len, None),
            (true, None) => (plain_len(rest).max(1), None),
            (false, _) => non_finite_len(rest).map_or((1, None), |len| (len, Some(b"null"))),
        };
        is_in_string ^= first == b'"';
        out.extend_from_slice(replacement.unwrap_or(&rest[..len]));
        rest = &rest[len..];
    }
    out
}

fn non_finite_len(bytes: &[u8]) -> Option<usize> {
    let words = ["NaN", "-NaN", "Infinity", "-Infinity"];
    words.into_iter().find(|word| bytes.starts_with(word.as_bytes())).map(str::len)
}
