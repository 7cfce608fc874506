//! Spaces and integers as PostgreSQL reads them, for the parsers of every type.

use std::num::IntErrorKind;

pub(crate) fn is_space(char: char) -> bool {
    matches!(char, ' ' | '\t'..='\r')
}

/// Parses an integer, including forms such as `1_000` and `0x1F`.
pub(crate) fn integer(text: &str) -> Result<i64, IntErrorKind> {
    text.parse().or_else(|_| {
        let (sign, rest) = text.split_at(text.starts_with(['-', '+']).into());
        let (radix, digits) = match rest.as_bytes() {
            [b'0', b'x' | b'X', ..] => (16, &rest[2..]),
            [b'0', b'o' | b'O', ..] => (8, &rest[2..]),
            [b'0', b'b' | b'B', ..] => (2, &rest[2..]),
            _ => (10, rest),
        };
        if !digits.split('_').all(|it| it.starts_with(|it: char| it.is_digit(radix))) {
            return Err(IntErrorKind::InvalidDigit);
        }
        i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), radix)
            .map_err(|it| *it.kind())
    })
}
