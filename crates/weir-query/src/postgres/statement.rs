//! Telling queries from the statements that only concern a session.
//!
//! This runs in the server, so it goes by tokens. A parser's tree could overflow the stack.

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::SERVER_VERSION;

/// What `SHOW` says. All are fixed.
pub(super) const SETTINGS: [(&str, &str); 18] = [
    ("client_encoding", "UTF8"),
    ("datestyle", "ISO, MDY"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "on"),
    ("integer_datetimes", "on"),
    ("jit", "off"),
    ("max_identifier_length", "63"),
    ("max_index_keys", "32"),
    ("search_path", "public"),
    ("server_encoding", "UTF8"),
    ("server_version", SERVER_VERSION),
    ("server_version_num", "160000"),
    ("standard_conforming_strings", "on"),
    ("time_zone", "UTC"),
    ("timezone", "UTC"),
    ("transaction_isolation", "read committed"),
    ("transaction_isolation_level", "read committed"),
    ("transaction_read_only", "on"),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Statement {
    Query(String),
    /// Each query sees the store as it is then, so a transaction is only a state to report.
    Begin,
    /// With its tag.
    End(&'static str),
    /// Of one prepared statement, or of all.
    Deallocate(Option<String>),
    /// With its tag, and whether it asks for another time zone.
    Ignored(&'static str, bool),
}

/// Text that has no tokens is one query, whose worker then says what is wrong with it.
pub(super) fn split(text: &str) -> Vec<Statement> {
    let Ok(tokens) = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location() else {
        return vec![Statement::Query(text.into())];
    };
    let (mut chars, mut place) = (text.chars(), Location::new(1, 1));
    let mut text_until = |end: Location| {
        let mut piece = String::new();
        while place < end
            && let Some(char) = chars.next()
        {
            piece.push(char);
            place = if char == '\n' {
                Location::new(place.line + 1, 1)
            } else {
                Location::new(place.line, place.column + 1)
            };
        }
        piece
    };
    let statements =
        tokens.split_inclusive(|it| it.token == Token::SemiColon).filter_map(|tokens| {
            let text = text_until(tokens.last()?.span.end);
            let words = tokens.iter().filter_map(|it| match &it.token {
                Token::Whitespace(_) | Token::SemiColon => None,
                Token::Word(word) if word.quote_style.is_some() => Some(word.value.clone()),
                token => Some(token.to_string().to_lowercase()),
            });
            classify(&Vec::from_iter(words.take(6)), text)
        });
    statements.collect()
}

fn classify(words: &[String], text: String) -> Option<Statement> {
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let has = |all: &[&str]| words.iter().any(|word| all.contains(word));
    Some(match words[..] {
        [] => return None,
        ["begin" | "start", ..] => Statement::Begin,
        ["commit" | "end", ..] => Statement::End("COMMIT"),
        ["rollback", ..] if has(&["to"]) => Statement::Ignored("ROLLBACK", false),
        ["rollback" | "abort", ..] => Statement::End("ROLLBACK"),
        ["savepoint", ..] => Statement::Ignored("SAVEPOINT", false),
        ["release", ..] => Statement::Ignored("RELEASE", false),
        ["set", ..] => Statement::Ignored(
            "SET",
            has(&["zone", "timezone"]) && !has(&["'utc'", "utc", "'etc/utc'", "default"]),
        ),
        ["reset", ..] => Statement::Ignored("RESET", false),
        ["close", ..] => Statement::Ignored("CLOSE CURSOR", false),
        ["unlisten", ..] => Statement::Ignored("UNLISTEN", false),
        ["discard" | "deallocate", .., "all"] => Statement::Deallocate(None),
        ["discard", ..] => Statement::Ignored("DISCARD", false),
        ["deallocate", .., name] => Statement::Deallocate(Some(name.into())),
        ["show", ref name @ ..] => {
            Statement::Query(match SETTINGS.iter().find(|it| it.0 == name.join("_")) {
                Some((name, value)) => format!("SELECT '{value}' AS {name}"),
                None => text,
            })
        }
        _ => Statement::Query(text),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_end_at_semicolons_outside_of_text_and_keep_their_spelling() {
        let query = " -- é;\r\n SELECT 'a'';', E'\\';', $$;$$ AS \";\";";
        let expected = [
            Statement::Begin,
            Statement::Query(query.into()),
            Statement::Query(" SELECT 1".into()),
        ];
        assert_eq!(split(&format!("BEGIN;;{query}/* ; */; SELECT 1")), expected);
        assert_eq!(split("SET TIME ZONE 'Asia/Tokyo'"), [Statement::Ignored("SET", true)]);
    }
}
