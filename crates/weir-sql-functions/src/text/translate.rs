//! PostgreSQL's patterns in the syntax of the `regex` crates.

use std::str::Chars;

use super::{lower, upper};
use crate::{Error, Result};

const ALPHA: &str = r"\p{Alphabetic}";
const SPACE: &str =
    r"\t-\r \x{1680}\x{2000}-\x{2006}\x{2008}-\x{200A}\x{2028}\x{2029}\x{205F}\x{3000}";

pub(super) fn invalid(cause: &str) -> Error {
    sql_error!("2201B", "invalid regular expression: {cause}")
}

pub(super) fn too_large() -> Error {
    Error::unsupported("a pattern so large")
}

fn literal(char: char) -> String {
    format!("\\x{{{:X}}}", u32::from(char))
}

pub(super) fn like(pattern: &str) -> Result<String> {
    let (mut chars, mut pieces) = (pattern.chars(), vec![r"\A".to_owned()]);
    while let Some(char) = chars.next() {
        let dangling = || Error::new("22025", "LIKE pattern must not end with escape character");
        pieces.push(match char {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => literal(chars.next().ok_or_else(dangling)?),
            _ => literal(char),
        });
    }
    // Drop a leading or trailing `%` with its anchor, so that `%word%` becomes a substring search.
    let regex = pieces.concat() + r"\z";
    Ok(format!("(?s){}", regex.trim_start_matches(r"\A.*").trim_end_matches(r".*\z")))
}

/// Translates `SIMILAR TO` to a PostgreSQL regular expression. The text between two escaped double
/// quotes becomes the only group.
pub(crate) fn similar_to_regex(pattern: &str, escape: Option<char>) -> String {
    let (mut chars, mut regex) = (pattern.chars(), String::from("^(?:"));
    let (mut is_in_class, mut separators) = (false, ["){1,1}?(", "){1,1}(?:"].into_iter());
    while let Some(char) = chars.next() {
        match char {
            _ if Some(char) == escape => match chars.next() {
                Some('"') if !is_in_class => regex += separators.next().unwrap_or(")"),
                next => regex.extend(next.into_iter().flat_map(|it| ['\\', it])),
            },
            '\\' => regex += r"\\",
            '[' if is_in_class && chars.as_str().starts_with(':') => {
                regex.push(char);
                regex.extend(chars.by_ref().take_while(|it| *it != ']').chain([']']));
            }
            _ if is_in_class || char == '[' => {
                is_in_class = char != ']' || regex.ends_with('[') || regex.ends_with("[^");
                regex.push(char);
            }
            '%' => regex += ".*",
            '_' => regex.push('.'),
            '(' => regex += "(?:",
            '.' | '^' | '$' => regex.extend(['\\', char]),
            _ => regex.push(char),
        }
    }
    regex + ")$"
}

/// Matches the empty string, and makes the group that starts with it greedy.
const GREEDY: &str = r"[^\x00-\x{10FFFF}]?";

/// Translates a PostgreSQL regular expression, and counts its groups, named `g0`, `g1` and so on.
/// The `regex` crates simplify `a|b` and `a{1,1}` and drop non-capturing parentheses, although
/// these decide a match's length. So each becomes an unnamed group that starts with [`GREEDY`].
pub(super) fn regex(pattern: &str, flags: &str) -> Result<(String, usize)> {
    let embedded = pattern.strip_prefix("(?").and_then(|it| it.split_once(')'));
    let embedded = embedded.filter(|it| it.0.bytes().all(|it| it.is_ascii_alphabetic()));
    let (more_flags, pattern) = embedded.unwrap_or(("", pattern));
    let (mut ignores_case, mut has_lines, mut is_literal) = (false, false, false);
    for flag in flags.chars().chain(more_flags.chars()) {
        match flag {
            'i' | 'c' => ignores_case = flag == 'i',
            'n' | 'm' | 's' => has_lines = flag != 's',
            'q' => is_literal = true,
            't' => {}
            _ => refuse!("the regular expression option {}", Error::quoted(&flag.to_string())),
        }
    }
    let (mut chars, mut out, mut groups) = (pattern.chars(), String::new(), 0);
    // `open` has each open group's start, its content's start, and whether it has a `|`. `atom` is
    // the start of what a quantifier would repeat.
    let (mut open, mut atom) = (vec![(0, 0, false)], None);
    let as_written = |char: char| match [upper(char), lower(char)] {
        cases if ignores_case => format!("[{}]", cases.map(literal).concat()),
        _ => literal(char),
    };
    let case_flag = if ignores_case { "i" } else { "" };
    let close = |out: &mut String, (_, content, has_branches): (usize, usize, bool)| {
        if has_branches {
            out.insert_str(content, &format!("{GREEDY}(?:"));
            out.push(')');
        }
    };
    while let Some(char) = chars.next() {
        let rest = chars.as_str();
        let is_bound = char == '{' && rest.starts_with(|it: char| it.is_ascii_digit());
        let is_atom = is_literal || !"(|^$".contains(char);
        let last = std::mem::replace(&mut atom, is_atom.then_some(out.len()));
        match char {
            _ if is_literal => out += &as_written(char),
            _ if is_bound || "*+?".contains(char) => {
                let start = last.ok_or_else(|| invalid("quantifier operand invalid"))?;
                let unbalanced = || invalid("braces {} not balanced");
                let end = if is_bound { rest.find('}').ok_or_else(unbalanced)? + 1 } else { 0 };
                let (bounds, lazy) =
                    (&rest[..end], if rest[end..].starts_with('?') { "?" } else { "" });
                out.extend([char].into_iter().chain(bounds.chars()));
                match bounds.trim_end_matches('}').split_once(',') {
                    // `{n}` is as greedy as what it repeats, so a `?` after it is dropped.
                    None if is_bound => {}
                    Some((least, most)) if least == most => {
                        out = format!("{}({GREEDY}{lazy}{})", &out[..start], &out[start..])
                    }
                    _ => out += lazy,
                }
                (chars, atom) = (rest[end + lazy.len()..].chars(), None);
            }
            '(' => {
                let start = out.len();
                match rest.strip_prefix("?:") {
                    Some(after) => {
                        chars = after.chars();
                        out.push('(');
                    }
                    None if rest.starts_with('?') => {
                        refuse!("lookahead or lookbehind in a regular expression")
                    }
                    None => {
                        out += &format!("(?<g{groups}>");
                        groups += 1;
                    }
                }
                open.push((start, out.len(), false));
            }
            ')' => {
                let group = open.pop().filter(|_| !open.is_empty());
                let group = group.ok_or_else(|| invalid("parentheses () not balanced"))?;
                close(&mut out, group);
                out.push(')');
                atom = Some(group.0);
            }
            '|' => {
                open.last_mut().into_iter().for_each(|it| it.2 = true);
                out.push(char);
            }
            '^' | '$' | '.' => out.push(char),
            '[' => out += &format!("(?{case_flag}:{})", class(&mut chars, has_lines)?),
            '\\' => out += &format!("(?{case_flag}:{})", escape(&mut chars)?),
            _ => out += &as_written(char),
        }
    }
    close(&mut out, open[0]);
    Ok((format!("(?{}){out}", if has_lines { 'm' } else { 's' }), groups))
}

fn escape(chars: &mut Chars) -> Result<String> {
    let char = chars.next().ok_or_else(|| invalid("invalid escape \\ sequence"))?;
    let mut code = |most: usize| {
        let rest = chars.as_str();
        let (digits, after) =
            rest.split_at(rest.bytes().take(most).take_while(u8::is_ascii_hexdigit).count());
        *chars = after.chars();
        let char = u32::from_str_radix(digits, 16).ok().and_then(char::from_u32);
        char.map(literal).ok_or_else(|| invalid("invalid escape \\ sequence"))
    };
    let negation = if char.is_uppercase() { "^" } else { "" };
    Ok(match char {
        'd' | 'D' => format!("[{negation}0-9]"),
        's' | 'S' => format!("[{negation}{SPACE}]"),
        'w' | 'W' => format!("[{negation}{ALPHA}\\d_]"),
        'a' | 'f' | 'n' | 'r' | 't' | 'v' | 'A' => format!("\\{char}"),
        'Z' => r"\z".into(),
        'y' => r"\b".into(),
        'Y' => r"\B".into(),
        'm' => r"\b{start}".into(),
        'M' => r"\b{end}".into(),
        'b' => literal('\u{8}'),
        'B' => literal('\\'),
        'e' => literal('\u{1b}'),
        'u' => code(4)?,
        'U' | 'x' => code(8)?,
        '1'..='9' => refuse!("a back reference in a regular expression"),
        _ if char.is_ascii_alphanumeric() => refuse!("\\{char} in a regular expression"),
        _ => literal(char),
    })
}

/// Translates a bracket expression. `chars` starts after the `[`.
fn class(chars: &mut Chars, has_lines: bool) -> Result<String> {
    let is_negated = chars.as_str().starts_with('^');
    let mut members = String::new();
    if is_negated {
        chars.next();
    }
    loop {
        let (char, rest) =
            (chars.next().ok_or_else(|| invalid("brackets [] not balanced"))?, chars.as_str());
        match char {
            ']' if !members.is_empty() => break,
            '-' if !members.is_empty() && !members.ends_with('-') && !rest.starts_with(']') => {
                members.push('-')
            }
            '\\' => members += &escape(chars)?,
            '[' if rest.starts_with([':', '.', '=']) => {
                let (name, after) = rest[1..].split_once(":]").unwrap_or_default();
                members += &match name {
                    "alpha" => ALPHA.into(),
                    "alnum" => format!("{ALPHA}\\d"),
                    "word" => format!("{ALPHA}\\d_"),
                    "space" => SPACE.into(),
                    "upper" | "lower" => format!("\\p{{{name}case}}"),
                    "punct" => r"[\p{P}\p{S}]".into(),
                    "cntrl" => r"\p{Cc}".into(),
                    "print" => r"[^\p{Cc}\p{Cn}\p{Zl}\p{Zp}]".into(),
                    "digit" | "xdigit" | "blank" | "ascii" => format!("[:{name}:]"),
                    _ => refuse!("that class in a regular expression"),
                };
                *chars = after.chars();
            }
            _ => members += &literal(char),
        }
    }
    let (negation, newline) =
        (if is_negated { "^" } else { "" }, if is_negated && has_lines { r"\n" } else { "" });
    Ok(format!("[{negation}{members}{newline}]"))
}
