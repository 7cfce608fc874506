//! Makes `\y`, `\m` and `\M` see words as PostgreSQL does.
//!
//! In the `regex` crates, combining marks, joiners and connecting punctuation are part of a word.
//! In PostgreSQL they are not. So the text is searched with each of them replaced by a character
//! that is part of no word and has as many bytes, which keeps every match's position.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::Result;

static DISPUTED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w--[\p{Alphabetic}\d_]]").expect("the pattern is valid"));
/// Unassigned or private characters of two, three and four bytes.
const SUBSTITUTES: [char; 3] = ['\u{378}', '\u{E000}', '\u{F0000}'];

/// The text to search for `pattern` in place of `text`.
pub(super) fn adapt<'a>(pattern: &Hir, text: &'a str) -> Result<Cow<'a, str>> {
    let mut adapted = Cow::Borrowed(text);
    if !pattern.properties().look_set().contains_word() {
        return Ok(adapted);
    }
    for found in DISPUTED.find_iter(text) {
        let substitute = SUBSTITUTES[found.len() - 2];
        if text[found.range()].chars().any(|it| tells_apart(pattern, [it, substitute])) {
            refuse!("a word boundary in a pattern that also names a combining mark of the text");
        }
        adapted.to_mut().replace_range(found.range(), substitute.encode_utf8(&mut [0; 4]));
    }
    Ok(adapted)
}

fn tells_apart(pattern: &Hir, chars: [char; 2]) -> bool {
    match pattern.kind() {
        HirKind::Literal(it) => String::from_utf8_lossy(&it.0).contains(chars),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |char| class.iter().any(|it| (it.start()..=it.end()).contains(&char));
            has(chars[0]) != has(chars[1])
        }
        other => other.subs().iter().any(|it| tells_apart(it, chars)),
    }
}
