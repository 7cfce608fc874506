//! `LIKE`, `SIMILAR TO` and regular expressions.

use std::ops::Range;

use crate::definition::{Definition, Rest, sql};
use crate::text::{Match, Pattern, Syntax, lower, similar_to_regex};
use crate::{Error, Result, Value};

pub(super) const ALL: &[Definition] =
    &[
        f!("~~ !~~(T, text) bool; T: text bpchar", |call, a: &str, pattern: &str| {
            Pattern::of(Syntax::Like, pattern, "")?.is_match(a)? != call.name.starts_with('!')
        }),
        f!("~~* !~~*(T, text) bool, ctype; T: text bpchar", |call, a: &str, pattern: &str| {
            let [a, pattern] = [a, pattern].map(|it| String::from_iter(it.chars().map(lower)));
            Pattern::of(Syntax::Like, &pattern, "")?.is_match(&a)? != call.name.starts_with('!')
        }),
        f!("like_escape(text, text) text", |pattern: &str, escape: &str| {
            let (escape, mut chars, mut out) =
                (escape_char(escape)?, pattern.chars(), String::new());
            while let Some(char) = chars.next() {
                match char {
                    _ if Some(char) == escape => out.extend(['\\'].into_iter().chain(chars.next())),
                    '\\' => out += r"\\",
                    _ => out.push(char),
                }
            }
            out
        }),
        f!("similar_to_escape(text, text?) text", |pattern: &str, escape: Option<&str>| {
            similar_to_regex(pattern, escape_char(escape.unwrap_or("\\"))?)
        }),
        f!("~ ~* !~ !~*(T, text) bool, ctype; T: text bpchar", |call, a: &str, pattern: &str| {
            let flags = if call.name.ends_with('*') { "i" } else { "" };
            Pattern::of(Syntax::Regex, pattern, flags)?.is_match(a)? != call.name.starts_with('!')
        }),
        f!(
            "regexp_like(text, text, text?) bool, ctype",
            |a: &str, pattern: &str, flags: Option<&str>| {
                Pattern::of(Syntax::Regex, pattern, flags.unwrap_or(""))?.is_match(a)?
            }
        ),
        sql("substring(text, text) text", "(regexp_match($1, $2))[1]"),
        sql("substring(text, text, text) text", "substring($1, similar_to_escape($2, $3))"),
        f!(
            "regexp_match(text, text, text?) text[], ctype",
            |a: &str, pattern: &str, flags: Option<&str>| {
                find(a, pattern, flags, 1, 1)?.first().map(|it| groups(a, it))
            }
        ),
        f!(
            "regexp_matches(text, text, text?) text[], set, ctype",
            |a: &str, pattern: &str, flags: Option<&str>| {
                let (flags, most) = without_global(flags);
                Value::list(find(a, pattern, Some(&flags), 1, most)?.iter().map(|it| groups(a, it)))
            }
        ),
        f!(
            "regexp_replace(text, text, text, text?) text, ctype",
            |a: &str, pattern: &str, new: &str, flags: Option<&str>| {
                let (flags, most) = without_global(flags);
                replace(a, &find(a, pattern, Some(&flags), 1, most)?, new)
            }
        ),
        f!("regexp_replace(text, text, text, int4, int4?, text?) text, ctype", |all: Rest| {
            let ([a, pattern, new], number) =
                ([0, 1, 2].map(|at| all.0[at].str()), all.0.get(4).map_or(1, Value::int));
            let flags = without_global(all.0.get(5).map(Value::str)).0;
            let most = if number == 0 { usize::MAX } else { positive(number)? };
            let found = find(a, pattern, Some(&flags), all.0[3].int(), most)?;
            replace(a, found.get(number.max(1) as usize - 1..).unwrap_or_default(), new)
        }),
        f!(
            "regexp_count(text, text, int4?, text?) int4, ctype",
            |a: &str, pattern: &str, start: Option<i64>, flags: Option<&str>| {
                find(a, pattern, flags, start.unwrap_or(1), usize::MAX)?.len()
            }
        ),
        f!(
            "regexp_substr(text, text, int4?, int4?, text?, int4?) text, ctype",
            |a: &str,
             pattern: &str,
             start: Option<i64>,
             number: Option<i64>,
             flags: Option<&str>,
             group: Option<i64>| {
                nth(a, pattern, flags, [start, number, group])?.map(|it| &a[it])
            }
        ),
        f!(
            "regexp_instr(text, text, int4?, int4?) int4, ctype",
            |a: &str, pattern: &str, start: Option<i64>, number: Option<i64>| {
                nth(a, pattern, None, [start, number, None])?
                    .map_or(0, |it| a[..it.start].chars().count() + 1)
            }
        ),
        f!(
            "regexp_split_to_array(text, text, text?) text[], ctype",
            |a: &str, pattern: &str, flags: Option<&str>| split(a, pattern, flags)?
        ),
        f!(
            "regexp_split_to_table(text, text, text?) text, set, ctype",
            |a: &str, pattern: &str, flags: Option<&str>| split(a, pattern, flags)?
        ),
    ];

fn escape_char(text: &str) -> Result<Option<char>> {
    let invalid = || Error::new("22025", "an escape string must be empty or one character");
    text.chars().nth(1).map_or(Ok(text.chars().next()), |_| Err(invalid()))
}

fn positive(number: i64) -> Result<usize> {
    let invalid = || Error::invalid(format!("invalid position or count: {number}"));
    usize::try_from(number).ok().filter(|it| *it > 0).ok_or_else(invalid)
}

/// Returns the flags without `g`, and how many matches to find.
fn without_global(flags: Option<&str>) -> (String, usize) {
    let flags = flags.unwrap_or("");
    (flags.replace('g', ""), if flags.contains('g') { usize::MAX } else { 1 })
}

fn find(
    text: &str,
    pattern: &str,
    flags: Option<&str>,
    start: i64,
    most: usize,
) -> Result<Vec<Match>> {
    let pattern = Pattern::of(Syntax::Regex, pattern, flags.unwrap_or(""))?;
    let from = text.char_indices().map(|it| it.0).chain([text.len()]).nth(positive(start)? - 1);
    from.map_or(Ok(Vec::new()), |from| pattern.find_all(text, from, most))
}

fn nth(
    text: &str,
    pattern: &str,
    flags: Option<&str>,
    [start, number, group]: [Option<i64>; 3],
) -> Result<Option<Range<usize>>> {
    let (number, group) = (positive(number.unwrap_or(1))?, positive(group.unwrap_or(0) + 1)? - 1);
    let found = find(text, pattern, flags, start.unwrap_or(1), number)?.into_iter().nth(number - 1);
    Ok(found.and_then(|(whole, groups)| match group {
        0 => Some(whole),
        1 if groups.is_empty() => Some(whole),
        _ => groups.get(group - 1)?.clone(),
    }))
}

/// The text of each group, or of the whole match if the pattern has no groups.
fn groups(text: &str, (whole, groups): &Match) -> Value<'static> {
    match groups[..] {
        [] => Value::list([&text[whole.clone()]]),
        _ => Value::list(groups.iter().map(|it| it.clone().map(|span| &text[span]))),
    }
}

fn replace(text: &str, matches: &[Match], new: &str) -> String {
    let (mut out, mut end) = (String::new(), 0);
    for (whole, groups) in matches {
        out += &text[std::mem::replace(&mut end, whole.end)..whole.start];
        let mut chars = new.chars().peekable();
        while let Some(char) = chars.next() {
            match chars.next_if(|next| char == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                Some('&') => out += &text[whole.clone()],
                Some(digit @ '1'..='9') => {
                    let span = groups.get(digit as usize - '1' as usize).cloned().flatten();
                    out.extend(span.map(|it| &text[it]));
                }
                _ => out.push(char),
            }
        }
    }
    out + &text[end..]
}

/// Splits `text` at each match, ignoring an empty match at either end or right after another match.
fn split(text: &str, pattern: &str, flags: Option<&str>) -> Result<Value<'static>> {
    let (mut parts, mut start, mut last_end) = (Vec::new(), 0, 0);
    for (found, _) in find(text, pattern, flags, 1, usize::MAX)? {
        if found.start < text.len() && found.end > last_end {
            parts.push(&text[std::mem::replace(&mut start, found.end)..found.start]);
        }
        last_end = found.end;
    }
    Ok(Value::list(parts.into_iter().chain([&text[start..]])))
}
