//! `sqlparser`'s PostgreSQL dialect, corrected where its operator precedence is wrong.

use std::any::TypeId;

use sqlparser::ast::{CastKind, DataType, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// The precedence of unary `+` and `-`: above `AT TIME ZONE` and `^`, and below `::`.
const SIGN_PRECEDENCE: u8 = 125;
const CLAUSES: [Keyword; 4] = [Keyword::FROM, Keyword::WHERE, Keyword::GROUP, Keyword::ORDER];
/// Marks the lower bound of a `BETWEEN SYMMETRIC`, which the syntax tree cannot otherwise express.
pub(crate) const SYMMETRIC: UnaryOperator = UnaryOperator::BangNot;

/// An unquoted word in lower case, or an empty string for any other token.
pub(crate) fn word(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
        _ => String::new(),
    }
}

#[derive(Debug)]
pub(crate) struct Postgres;

macro_rules! as_in_the_library {
    ($($name:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $name(&self, $($argument: $type),*) -> bool {
            PostgreSqlDialect {}.$name($($argument),*)
        }
    )*};
}

impl Dialect for Postgres {
    as_in_the_library! {
        is_identifier_start(char: char) is_identifier_part(char: char) is_reserved_for_identifier(word: Keyword)
        is_interval_qualifier(word: Keyword) is_table_alias(word: &Keyword, parser: &mut Parser)
        supports_string_literal_column_alias(is_explicit: bool) supports_string_literal_table_alias(is_explicit: bool)
        supports_cte_materialization() supports_filter_during_aggregation() supports_group_by_expr()
        allow_extract_custom() allow_extract_single_quotes() supports_bitwise_shift_operators()
        supports_named_fn_args_with_assignment_operator() supports_empty_projections()
        supports_array_typedef_with_brackets() supports_order_by_using_operator() supports_notnull_operator()
        supports_left_associative_joins_without_parens() supports_interval_options() supports_comma_separated_trim()
        supports_table_inheritance_markers()
    }

    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let next = &parser.peek_token_ref().token;
        let is_match = !matches!(next, Token::Word(_))
            && next.to_string().trim_start_matches('!').starts_with('~');
        match word(next) == "operator" && parser.peek_nth_token_ref(1).token == Token::LParen {
            is_named if is_named || is_match => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ if word(next) == "operator" => Some(Ok(self.prec_unknown())),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [first, second] = parser.peek_tokens_with_location();
        let is_string = matches!(
            second.token,
            Token::SingleQuotedString(_)
                | Token::EscapedStringLiteral(_)
                | Token::DollarQuotedString(_)
        );
        let other = self.prec_value(Precedence::PgOther);
        let (op, precedence) = match &first.token {
            Token::Minus => (UnaryOperator::Minus, SIGN_PRECEDENCE),
            Token::Plus => (UnaryOperator::Plus, SIGN_PRECEDENCE),
            Token::AtSign => (UnaryOperator::PGAbs, other),
            Token::Tilde => (UnaryOperator::BitwiseNot, other),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, other),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, other),
            token if word(token) == "symmetric" => {
                (SYMMETRIC, self.prec_value(Precedence::Between))
            }
            Token::Word(name) if name.keyword == Keyword::NoKeyword && is_string => {
                parser.advance_token();
                let data_type =
                    DataType::Custom(vec![name.to_ident(first.span)].into(), Vec::new());
                let cast =
                    |expr| Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None };
                return Some(parser.parse_value().map(|it| cast(Box::new(Expr::Value(it)))));
            }
            Token::Word(name) if name.keyword == Keyword::INTERVAL && !is_string => {
                parser.advance_token();
                return Some(Ok(Expr::Identifier(name.to_ident(first.span))));
            }
            // `sqlparser` would take the keyword for a column, and report an error at the wrong token.
            Token::Word(name) if CLAUSES.contains(&name.keyword) => {
                return Some(parser.expected("an expression", first));
            }
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|it| Expr::UnaryOp { op, expr: Box::new(it) }))
    }
}
