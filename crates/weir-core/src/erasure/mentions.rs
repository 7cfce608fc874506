//! Finding ids in text that need not be valid JSON.

use std::borrow::Cow;

use crate::json::Cursor;

/// Values at least this long may be an id anywhere. A shorter value, such as `7`, counts only in an
/// import, under one of `ID_NAMES`, or if it has a letter and the item has no such member.
const DISTINCTIVE_LEN: usize = 8;
/// Names of members that hold a person's id, reduced to their lower-case letters.
const ID_NAMES: [&str; 9] = [
    "distinctid",
    "anondistinctid",
    "userid",
    "anonymousid",
    "previousid",
    "deviceid",
    "anonid",
    "alias",
    "user",
];

/// Whether `text` contains an erased id. In an import, any column may hold an id.
pub(super) fn any_id(text: &[u8], is_import: bool, is_erased: impl Fn(&str) -> bool) -> bool {
    // An item that was encoded twice is one string, with the whole event in it.
    search(text, is_import, &is_erased, &|inner| {
        search(inner.as_bytes(), is_import, &is_erased, &|_| false)
    })
}

fn search(
    text: &[u8],
    is_import: bool,
    is_erased: &dyn Fn(&str) -> bool,
    is_in_string: &dyn Fn(&str) -> bool,
) -> bool {
    let (mut rest, mut is_named_as_id) = (text, false);
    let (mut has_sender, mut has_short_id) = (false, false);
    while let Some(token) = next_token(&mut rest) {
        let is_name = rest.trim_ascii_start().starts_with(b":");
        let may_be_id = token.len() >= DISTINCTIVE_LEN || !is_name && (is_import || is_named_as_id);
        has_sender |= is_named_as_id && !is_name && !["", "null"].contains(&token.trim());
        let letters =
            || token.bytes().filter(u8::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase());
        is_named_as_id = is_name && ID_NAMES.iter().any(|name| letters().eq(name.bytes()));
        // A member's name may be an id too, unless it is a plain identifier such as `properties`.
        let is_word = || token.bytes().all(|it| it.is_ascii_alphabetic() || b"_$".contains(&it));
        if may_be_id && !(is_name && is_word()) && is_erased(&token)
            || token.contains('"') && is_in_string(&token)
        {
            return true;
        }
        let is_short_text = !may_be_id && !is_name && letters().next().is_some();
        has_short_id = has_short_id || is_short_text && !has_sender && is_erased(&token);
    }
    // With no known id member, a short value may be the sender's id under an unknown name.
    has_short_id && !has_sender
}

fn next_token<'a>(rest: &mut &'a [u8]) -> Option<Cow<'a, str>> {
    let is_gap = |byte: &u8| b"{}[],:;|\\".contains(byte) || byte.is_ascii_whitespace();
    *rest = &rest[rest.iter().position(|byte| !is_gap(byte))?..];
    let (start, string) = (*rest, Cursor::new(rest));
    if start[0] == b'"'
        && let Ok(value) = { string }.value()
    {
        *rest = &start[value.raw().len()..];
        return Some(value.text());
    }
    let start = start.strip_prefix(b"\"").unwrap_or(start);
    let len = start.iter().position(|byte| is_gap(byte) || *byte == b'"').unwrap_or(start.len());
    *rest = &start[len..];
    Some(String::from_utf8_lossy(&start[..len]))
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| it.is_whitespace() || "\"'`()[]{}<>,;=".contains(it));
    words.map(|word| word.trim_end_matches(['.', ':', '!', '?'])).filter(|word| !word.is_empty())
}
