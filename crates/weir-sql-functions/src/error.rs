//! An error as PostgreSQL reports it: a SQLSTATE, one line, and a place in the statement.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A line and a column, both counted from 1.
pub type Position = (u64, u64);

#[macro_export]
macro_rules! sql_error {
    ($code:literal, $($text:tt)+) => { $crate::Error::new($code, format!($($text)+)) };
}

/// Returns early with a [`sql_error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::sql_error!($($error)+)) };
}

/// Returns an error which says that the formatted text "is not supported".
#[macro_export]
macro_rules! refuse {
    ($($what:tt)+) => { return Err($crate::Error::unsupported(format!($($what)+))) };
}

const UNSUPPORTED: &str = "0A000";
/// How many characters of a value an error message shows, since the value may be a whole event.
const MAX_SHOWN_CHARS: usize = 100;

/// A SQL error. Boxed to keep `Result<Value>` small, since every function returns one for each row.
#[derive(Clone, Debug)]
pub struct Error(Box<(&'static str, String, Option<Position>)>);

impl Error {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into(), None)))
    }

    /// The error for SQL that PostgreSQL accepts but Weir does not implement.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(UNSUPPORTED, format!("{what} is not supported"))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("22023", message)
    }

    pub(crate) fn syntax(kind: impl fmt::Display, text: &str) -> Self {
        Self::new("22P02", format!("invalid input syntax for type {kind}: {}", Self::quoted(text)))
    }

    pub(crate) fn out_of_range(kind: impl fmt::Display) -> Self {
        Self::new("22003", format!("{kind} out of range"))
    }

    pub(crate) fn division_by_zero() -> Self {
        Self::new("22012", "division by zero").hint("Divide by nullif(x, 0) to get null instead")
    }

    /// Quotes a user's text for a message: on one line, and cut to a bounded length.
    pub fn quoted(text: &str) -> String {
        let mut shown = String::new();
        for char in text.chars().take(MAX_SHOWN_CHARS) {
            if char.is_control() { shown.extend(char.escape_default()) } else { shown.push(char) }
        }
        format!("\"{shown}{}\"", if text.chars().nth(MAX_SHOWN_CHARS).is_some() { "…" } else { "" })
    }

    pub fn hint(mut self, fix: impl fmt::Display) -> Self {
        self.0.1 += &format!(". {fix}");
        self
    }

    /// Sets the position, unless an inner expression has already set it.
    pub fn at(mut self, position: Option<Position>) -> Self {
        self.0.2 = self.0.2.or(position);
        self
    }

    pub fn code(&self) -> &'static str {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    pub fn position(&self) -> Option<Position> {
        self.0.2
    }

    pub fn is_unsupported(&self) -> bool {
        self.code() == UNSUPPORTED
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.message())?;
        let Some((line, column)) = self.position() else { return Ok(()) };
        write!(formatter, " (line {line}, column {column})")
    }
}

impl std::error::Error for Error {}
