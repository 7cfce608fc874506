//! Splits a message into queries and session statements such as `SET`, `BEGIN` and `FETCH`.
//!
//! This runs in the server, so it only tokenizes: parsing deep nesting could overflow the stack.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};
use weir_core::tables::READ_ONLY;
use weir_sql_functions::settings::{DEFAULT_ISOLATION, ISOLATION, SEARCH_PATH, TIME_ZONE};
use weir_sql_functions::{Error, Interval, Result, quote_name};

use super::copy::CopyFormat;
use super::views::{self, ViewStatement};
use super::words::Word;

#[derive(Clone, Debug)]
pub(super) enum Statement {
    /// A query for a worker, and the command tag (such as `SELECT`) to report when it ends.
    Query(Sql, &'static str),
    Copy(Sql, CopyFormat),
    Declare {
        name: String,
        query: Sql,
        is_held: bool,
        is_binary: bool,
    },
    /// A `count` of `None` means all remaining rows. `MOVE` sends no rows.
    Fetch {
        name: String,
        count: Option<u64>,
        is_move: bool,
    },
    /// `CLOSE` of the named cursor, or of all cursors if `None`.
    Close(Option<String>),
    /// `BEGIN`, with its isolation level if it names one.
    Begin(Option<String>),
    Commit,
    /// `ROLLBACK` to the named savepoint, or of the whole transaction if `None`.
    Rollback(Option<String>),
    Savepoint(String),
    Release(String),
    /// Changes a setting. A `value` of `None` restores the value that the session began with.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
        tag: &'static str,
    },
    ResetAll,
    DiscardAll,
    View(ViewStatement),
    /// `DEALLOCATE` of the named prepared statement, or of all if `None`.
    Deallocate(Option<String>),
    /// A statement that is accepted and does nothing, with the command tag to report for it.
    Ignored(&'static str),
    Refused(Error),
    /// A statement about views that Weir cannot follow.
    RefusedView(Error),
}

#[derive(Clone, Debug)]
pub(super) struct Sql {
    pub text: String,
    /// How many characters of the client's message come before `text`.
    pub offset: usize,
}

/// The statement that changes views, if that is what `text` is.
pub fn view_statement(text: &str) -> Option<Result<ViewStatement>> {
    match <[_; 1]>::try_from(split(text)).ok()? {
        [Statement::View(statement)] => Some(Ok(statement)),
        [Statement::RefusedView(cause)] => Some(Err(cause)),
        _ => None,
    }
}

/// Splits a message into statements. Text that fails to tokenize goes to a worker for its error.
pub(super) fn split(text: &str) -> Vec<Statement> {
    let Ok(tokens) = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location() else {
        return vec![Statement::Query(Sql { text: text.into(), offset: 0 }, "SELECT")];
    };
    let (mut chars, mut place, mut offset) = (text.chars(), Location::new(1, 1), 0);
    let mut advance = |to: Location| {
        while place < to
            && let Some(char) = chars.next()
        {
            place = if char == '\n' {
                Location::new(place.line + 1, 1)
            } else {
                Location::new(place.line, place.column + 1)
            };
            offset += 1;
        }
        (text.len() - chars.as_str().len(), offset)
    };
    let statements = tokens.split(|it| it.token == Token::SemiColon).filter_map(|tokens| {
        let tokens =
            Vec::from_iter(tokens.iter().filter(|it| !matches!(it.token, Token::Whitespace(_))));
        let starts = Vec::from_iter(tokens.iter().map(|it| advance(it.span.start)));
        let end = advance(tokens.last()?.span.end).0;
        let words = tokens.iter().zip(starts).map(|(token, (start, offset))| {
            let (bare, value) = match &token.token {
                Token::Word(word) if word.quote_style.is_some() => {
                    (String::new(), word.value.clone())
                }
                Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => {
                    (String::new(), text.clone())
                }
                Token::DollarQuotedString(text) => (String::new(), text.value.clone()),
                other => {
                    (other.to_string().to_ascii_lowercase(), other.to_string().to_ascii_lowercase())
                }
            };
            Word { bare, value, rest: &text[start..end], offset }
        });
        Some(classify(&Vec::from_iter(words)).unwrap_or_else(Statement::Refused))
    });
    statements.collect()
}

impl Word<'_> {
    /// The SQL text from this word up to `end`, or to the end of the statement.
    fn until(&self, end: Option<&Self>) -> Sql {
        let len = self.rest.len() - end.map_or(0, |it| it.rest.len());
        Sql { text: self.rest[..len].into(), offset: self.offset }
    }
}

fn classify(words: &[Word]) -> Result<Statement> {
    let bare = Vec::from_iter(words.iter().map(|it| &*it.bare));
    let (last, find) =
        (words[words.len() - 1].value.clone(), |word| bare.iter().position(|it| *it == word));
    let isolation = find("level").map(|at| {
        let length = if bare.get(at + 1) == Some(&"serializable") { 1 } else { 2 };
        Vec::from_iter(bare.iter().copied().skip(at + 1).take(length)).join(" ")
    });
    if let Some(statement) = views::parse(words, &bare) {
        return Ok(statement.map_or_else(Statement::RefusedView, Statement::View));
    }
    Ok(match bare[..] {
        ["commit" | "end" | "rollback" | "abort", .., "and", "chain"] => {
            return Err(Error::unsupported("AND CHAIN"));
        }
        ["begin" | "start", ..] => Statement::Begin(isolation),
        ["commit" | "end", ..] => Statement::Commit,
        ["rollback" | "abort", ..] => Statement::Rollback(find("to").map(|_| last)),
        ["savepoint", _] => Statement::Savepoint(last),
        ["release", _, ..] => Statement::Release(last),
        ["set", "transaction", "snapshot", ..] => {
            return Err(Error::unsupported("SET TRANSACTION SNAPSHOT"));
        }
        ["set", "transaction", ..] | ["set", "session", "characteristics", ..]
            if isolation.is_some() =>
        {
            let is_local = bare[1] == "transaction";
            let name = if is_local { ISOLATION } else { DEFAULT_ISOLATION }.into();
            Statement::Set { name, value: isolation, is_local, tag: "SET" }
        }
        ["set", "session", "characteristics" | "authorization", ..]
        | ["set", "transaction" | "constraints" | "role", ..] => Statement::Ignored("SET"),
        ["set", "session" | "local", _, ..] => set(&words[2..], bare[1] == "local")?,
        ["set", _, ..] => set(&words[1..], false)?,
        ["reset", "all"] => Statement::ResetAll,
        ["reset", _, ..] => {
            let name = setting_name(&words[1..]);
            Statement::Set { name, value: None, is_local: false, tag: "RESET" }
        }
        ["close", "all"] => Statement::Close(None),
        ["close", _] => Statement::Close(Some(last)),
        ["unlisten", ..] => Statement::Ignored("UNLISTEN"),
        ["discard", "all"] => Statement::DiscardAll,
        ["discard", ..] => Statement::Ignored("DISCARD"),
        ["deallocate", .., "all"] => Statement::Deallocate(None),
        ["deallocate", _, ..] => Statement::Deallocate(Some(last)),
        ["prepare" | "execute", ..] => {
            return Err(
                Error::unsupported("PREPARE in SQL").hint("A driver's prepared statements work")
            );
        }
        ["declare", _, ..] if let Some(end) = find("for").filter(|it| it + 1 < words.len()) => {
            let has = |word| find(word).is_some_and(|at| at > 1 && at < end);
            Statement::Declare {
                name: words[1].value.clone(),
                query: words[end + 1].until(None),
                is_held: has("with"),
                is_binary: has("binary"),
            }
        }
        [verb @ ("fetch" | "move"), ref direction @ .., _] => {
            let ([direction @ .., "from" | "in"] | direction) = direction;
            let count = match direction.strip_prefix(&["forward"]).unwrap_or(direction) {
                [] | ["next"] => Some(1),
                ["all"] => None,
                [count] | ["+", count] if let Ok(count @ 1..) = count.parse() => Some(count),
                _ => return Err(Error::unsupported("moving a cursor in any way but forward")),
            };
            Statement::Fetch { name: last, count, is_move: verb == "move" }
        }
        ["copy", ..] => {
            let to = bare.windows(2).rposition(|it| it == ["to", "stdout"]).filter(|it| *it > 1);
            let to =
                to.ok_or_else(|| Error::new("25006", format!("{READ_ONLY}, or COPY … TO STDOUT")))?;
            let query = match find("(").filter(|it| *it < to) {
                Some(1) if to > 3 => words[2].until(Some(&words[to - 1])),
                Some(open) if open + 2 < to => {
                    let columns = words[open + 1].until(Some(&words[to - 1]));
                    select(&columns.text, words[1].until(Some(&words[open])))
                }
                _ => select("*", words[1].until(Some(&words[to]))),
            };
            let options = words[to + 2..].iter().map(|it| (&*it.bare, &*it.value));
            Statement::Copy(query, CopyFormat::parse(options)?)
        }
        ["show", ..] => Statement::Query(words[0].until(None), "SHOW"),
        ["explain", ..] => Statement::Query(words[0].until(None), "EXPLAIN"),
        _ => Statement::Query(words[0].until(None), "SELECT"),
    })
}

fn select(columns: &str, table: Sql) -> Sql {
    Sql { text: format!("SELECT {columns} FROM {}", table.text), offset: 0 }
}

fn setting_name(words: &[Word]) -> String {
    match &*String::from_iter(words.iter().map(|it| &*it.value)) {
        "timezone" => TIME_ZONE.into(),
        "names" => "client_encoding".into(),
        "schema" => SEARCH_PATH.into(),
        name => name.into(),
    }
}

fn set(words: &[Word], is_local: bool) -> Result<Statement> {
    let (name, values) = match words.iter().position(|it| it.bare == "to" || it.bare == "=") {
        _ if words[0].bare == "time" && words.len() > 2 => words.split_at(2),
        Some(at) => (&words[..at], &words[at + 1..]),
        None => words.split_at(1),
    };
    let name = setting_name(name);
    let value = match values {
        [] => return Err(Error::new("42601", "SET needs a value")),
        [only] if only.bare == "default" || only.bare == "local" => None,
        [first, text, ..] if first.bare == "interval" => {
            let unit = values.get(2).filter(|_| values.len() == 3).map(|it| &*it.value);
            let hours = Interval::parse(&text.value, unit)?.span() as f64 / 3.6e9;
            Some(hours.to_string())
        }
        _ if name == SEARCH_PATH => {
            let names = values.iter().filter(|it| it.bare != ",").map(|it| quote_name(&it.value));
            Some(Vec::from_iter(names).join(", "))
        }
        _ => Some(values.iter().map(|it| if it.bare == "," { ", " } else { &it.value }).collect()),
    };
    Ok(Statement::Set { name, value, is_local, tag: "SET" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_end_at_semicolons_outside_of_text_and_keep_their_spelling() {
        let query = "SELECT 'a'';', E'\\';', -- é;\r\n $$;$$ AS \";\"";
        let statements = split(&format!("BEGIN;; {query};/* ; */; COPY ({query}) TO STDOUT"));
        let [Statement::Begin(None), Statement::Query(first, _), Statement::Copy(second, _)] =
            &statements[..]
        else {
            panic!("{statements:?}");
        };
        assert_eq!((&*first.text, first.offset, &*second.text), (query, 8, query));
    }
}
