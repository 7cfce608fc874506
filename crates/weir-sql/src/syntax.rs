//! Parsing, with `sqlparser`. Its tokens are first brought in line with PostgreSQL's.

use sqlparser::ast::{Expr, Ident, ObjectName, Query};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Whitespace};
use weir_sql_functions::settings::spelling;
use weir_sql_functions::{Error, MAX_NAME_BYTES, Position, Result, bail, sql_error};

use crate::dialect::{Postgres, word};
use weir_core::tables::READ_ONLY;

const BAD_SYNTAX: &str = "syntax that is wrong or not supported";
const MAX_NESTING: usize = 200;

/// The only keywords. With more, `a semi JOIN b` or `top` would parse as in other dialects.
const KEYWORDS: &str = "ALL AND ANY ARRAY AS ASC AT BETWEEN BOTH BY CASE CAST CHAR CHARACTER COLLATE CROSS CUBE CURRENT \
    DAY DELETE DESC DISTINCT DOUBLE ELSE END ESCAPE EXCEPT EXISTS EXTRACT FALSE FETCH FILTER FIRST FOLLOWING FOR FROM \
    FULL GROUP GROUPING GROUPS HAVING HOUR ILIKE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LAST LATERAL LEADING \
    LEFT LIKE LIMIT MATERIALIZED MINUTE MONTH NATURAL NEXT NOT NOTNULL NULL NULLS OFFSET ON ONLY OPERATOR OR ORDER \
    ORDINALITY OUTER OVER OVERLAPS OVERLAY PARTITION PLACING POSITION PRECEDING PRECISION RANGE RECURSIVE RIGHT ROLLUP \
    ROW ROWS SECOND SELECT SETS SIMILAR SOME SUBSTRING TABLESAMPLE THEN TIES TIME TIMESTAMP TO TRAILING TRIM TRUE \
    TRY_CAST UNBOUNDED UNION UNKNOWN UPDATE USING VALUES VARYING WHEN WHERE WINDOW WITH WITHIN WITHOUT YEAR ZONE";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Explain {
    Plan,
    Analyze,
}

pub(crate) fn name(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(MAX_NAME_BYTES)];
    if ident.quote_style.is_some() { name.into() } else { name.to_ascii_lowercase() }
}

/// The unqualified name, without its schema or database.
pub(crate) fn last_part(name: &ObjectName) -> &Ident {
    parts(name)[name.0.len() - 1]
}

pub(crate) fn parts(name: &ObjectName) -> Vec<&Ident> {
    name.0.iter().filter_map(|it| it.as_ident()).collect()
}

pub(crate) fn position(span: Span) -> Option<Position> {
    (span.start.line > 0).then_some((span.start.line, span.start.column))
}

/// Parses a statement into a query. `SHOW` and `DESCRIBE` become queries of the catalog.
pub(crate) fn statement(sql: &str) -> Result<(Box<Query>, Option<Explain>)> {
    let mut tokens = tokens(sql)?;
    while tokens.pop_if(|it| it.token == Token::SemiColon).is_some() {}
    let words = Vec::from_iter(tokens.iter().take(5).map(|it| word(&it.token)));
    let last_name = || match tokens.last().map(|it| &it.token) {
        Some(Token::Word(last)) => name(&last.to_ident(Span::empty())).replace('\'', "''"),
        _ => String::new(),
    };
    let shown = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["explain", ..] => {
            let is_query =
                |it: &TokenWithSpan| matches!(&*word(&it.token), "select" | "with" | "values");
            let start = tokens.iter().position(is_query);
            let options = tokens.drain(..start.unwrap_or(tokens.len())).skip(1);
            let options = Vec::from_iter(options.map(|it| word(&it.token)));
            if start.is_none()
                || options.iter().any(|it| !matches!(&**it, "analyze" | "verbose" | ""))
            {
                bail!("25006", "{READ_ONLY}, whose only option is ANALYZE");
            }
            let explain =
                if options.contains(&"analyze".into()) { Explain::Analyze } else { Explain::Plan };
            return Ok((parse(tokens, Parser::parse_query)?, Some(explain)));
        }
        ["select" | "with" | "values" | "", ..] => {
            return Ok((parse(tokens, Parser::parse_query)?, None));
        }
        ["show", "tables"] => {
            "table_catalog, table_schema, table_name, table_type FROM information_schema.tables"
                .into()
        }
        ["show", "all"] => "name, setting, short_desc AS description FROM pg_settings".into(),
        ["describe" | "desc", _, ..] | ["show", "columns", _, _, ..] => format!(
            "attname AS column_name, format_type(atttypid, NULL) AS data_type, 'YES' AS is_nullable \
             FROM pg_attribute WHERE attrelid = '{}'::regclass ORDER BY attnum",
            last_name()
        ),
        ["show", ref rest @ ..] => {
            let name = spelling(&match rest {
                ["time", "zone"] => "timezone".into(),
                ["transaction", "isolation", "level"] => "transaction_isolation".into(),
                _ => String::from_iter(tokens[1..].iter().map(|it| it.token.to_string()))
                    .replace(['"', '\''], ""),
            });
            format!("current_setting('{name}') AS \"{name}\"")
        }
        [] => bail!("42601", "there is no statement"),
        ["set", ..] => {
            let message = format!("{READ_ONLY}. SET is not supported outside a PostgreSQL session");
            return Err(Error::new("25006", message).hint("For the time zone, use --timezone"));
        }
        [first, ..] => {
            let message = format!("{READ_ONLY}, and not {}", Error::quoted(&first.to_uppercase()));
            return Err(Error::new("25006", message).at(position(tokens[0].span)));
        }
    };
    Ok((query(&format!("SELECT {shown}"))?, None))
}

/// Parses an internal query. Its tokens get no positions, since they are not in the user's statement.
pub(crate) fn query(sql: &str) -> Result<Box<Query>> {
    parse(unplaced(sql)?, Parser::parse_query)
}

pub(crate) fn expression(sql: &str) -> Result<Expr> {
    parse(unplaced(sql)?, Parser::parse_expr)
}

fn unplaced(sql: &str) -> Result<Vec<TokenWithSpan>> {
    Ok(tokens(sql)?.into_iter().map(|it| TokenWithSpan::wrap(it.token)).collect())
}

fn parse<T>(
    tokens: Vec<TokenWithSpan>,
    read: fn(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Result<T> {
    let end = tokens.last().and_then(|it| position(Span::new(it.span.end, it.span.end)));
    let mut parser =
        Parser::new(&Postgres).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = read(&mut parser).and_then(|tree| match parser.peek_token() {
        last if last.token == Token::EOF => Ok(tree),
        next if next.token == Token::SemiColon => parser.expected("one statement", next),
        next => parser.expected("the end", next),
    });
    parsed.map_err(|error| {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return sql_error!("54001", "a statement may be nested {MAX_NESTING} deep");
        };
        let (text, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
        let place = place
            .split_once(", Column: ")
            .and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
        let message =
            match text.strip_prefix("Expected: ").and_then(|it| it.split_once(", found: ")) {
                Some((expected, "EOF")) => format!("syntax error at the end: expected {expected}"),
                Some((expected, found)) => {
                    format!("{BAD_SYNTAX} at {}: expected {expected}", Error::quoted(found))
                }
                None => format!("{BAD_SYNTAX}: {}", Error::quoted(text)),
            };
        Error::new("42601", message).at(place.or(end))
    })
}

/// Tokenizes as PostgreSQL does, and drops whitespace and comments.
fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let scanned =
        Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location().map_err(|error| {
            let cause = error.message.to_lowercase().replace(char::is_control, " ");
            let at = Some((error.location.line, error.location.column));
            sql_error!("42601", "{BAD_SYNTAX}: {cause}").at(at)
        })?;
    let scanned = scanned.into_iter().flat_map(without_trailing_sign);
    let (mut tokens, mut has_newline) = (Vec::<TokenWithSpan>::new(), false);
    for TokenWithSpan { mut token, span } in scanned {
        let (text, last) = (word(&token), tokens.last_mut().map(|it| &mut it.token));
        let is_label = last.as_deref().is_some_and(|it| *it == Token::Period || word(it) == "as");
        match (&mut token, last) {
            (Token::Whitespace(space), _) => {
                has_newline |=
                    matches!(space, Whitespace::Newline | Whitespace::SingleLineComment { .. });
                continue;
            }
            // Two string literals with a line break between them are one literal.
            (Token::SingleQuotedString(more), Some(Token::SingleQuotedString(text)))
                if has_newline =>
            {
                text.push_str(more)
            }
            _ if !is_label && matches!(&*text, "isnull" | "table" | "asymmetric") => {
                let spelled = match &*text {
                    "isnull" => vec![Token::make_keyword("IS"), Token::make_keyword("NULL")],
                    "table" => {
                        vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
                    }
                    _ => Vec::new(),
                };
                tokens.extend(spelled.into_iter().map(|it| TokenWithSpan::new(it, span)));
            }
            (next, last) => {
                if let Token::Word(word) = next
                    && (last.is_some_and(|it| *it == Token::Period)
                        || !KEYWORDS.split(' ').any(|it| it.eq_ignore_ascii_case(&text)))
                {
                    word.keyword = Keyword::NoKeyword;
                }
                // Before `ANY`, `ALL` or `SOME` the parser takes only a bare operator, so reduce
                // `OPERATOR(pg_catalog.=)` to `=`.
                if matches!(&*text, "any" | "all" | "some")
                    && let [.., operator, _, _, _, symbol, _] = &tokens[..]
                    && word(&operator.token) == "operator"
                {
                    let symbol = symbol.clone();
                    tokens.splice(tokens.len() - 6.., [symbol]);
                }
                tokens.push(TokenWithSpan::new(token, span));
            }
        }
        has_newline = false;
    }
    // `substring(a SIMILAR b ESCAPE c)` is `substring(a, b, c)`.
    for at in 1..tokens.len() {
        let is_similar = |it: &TokenWithSpan| matches!(&it.token, Token::Word(it) if it.keyword == Keyword::SIMILAR);
        if is_similar(&tokens[at - 1])
            && word(&tokens[at].token) != "to"
            && let Some(escape) = tokens[at..].iter().position(|it| word(&it.token) == "escape")
        {
            (tokens[at - 1].token, tokens[at + escape].token) = (Token::Comma, Token::Comma);
        }
    }
    Ok(tokens)
}

/// Splits a token such as the `->>-` of `->>-1` into an operator and a sign.
fn without_trailing_sign(it: TokenWithSpan) -> Vec<TokenWithSpan> {
    let Token::CustomBinaryOperator(symbol) = &it.token else { return vec![it] };
    let operator = symbol.trim_end_matches(['+', '-']);
    if operator.is_empty()
        || operator == symbol
        || !operator.chars().all(|it| "+-*/<>=".contains(it))
    {
        return vec![it];
    }
    let first = Tokenizer::new(&PostgreSqlDialect {}, operator).tokenize();
    let first = first.unwrap_or_else(|_| vec![it.token.clone()]);
    let sign = |it| if it == '-' { Token::Minus } else { Token::Plus };
    let signs = symbol[operator.len()..].chars().map(sign);
    first.into_iter().chain(signs).map(|token| TokenWithSpan::new(token, it.span)).collect()
}
