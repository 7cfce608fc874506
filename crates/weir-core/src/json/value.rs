use std::borrow::Cow;
use std::fmt;

use super::string::{Escape, plain_len, read_escape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) fn of(first_byte: u8) -> Self {
        match first_byte {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean,
            b'"' => Self::String,
            b'[' => Self::Array,
            b'{' => Self::Object,
            _ => Self::Number,
        }
    }

    pub fn name(self) -> &'static str {
        ["null", "boolean", "number", "string", "array", "object"][self as usize]
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let article = match self {
            Self::Null => "",
            Self::Array | Self::Object => "an ",
            _ => "a ",
        };
        write!(f, "{article}{}", self.name())
    }
}

/// The raw text of one JSON value that a `Cursor` has scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a>(pub(super) &'a [u8]);

impl<'a> Value<'a> {
    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    pub fn kind(self) -> Kind {
        Kind::of(self.0[0])
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// The content of a string, or the JSON text of anything else.
    pub fn text(self) -> Cow<'a, str> {
        let [b'"', inner @ .., b'"'] = self.0 else {
            return lossy(self.0);
        };
        if plain_len(inner) == inner.len() {
            return lossy(inner);
        }
        let mut text = String::with_capacity(inner.len());
        let mut rest = inner;
        loop {
            let (plain, escaped) = rest.split_at(plain_len(rest));
            text.push_str(&lossy(plain));
            let Some((escape, len)) = read_escape(escaped) else {
                return Cow::Owned(text);
            };
            text.push(match escape {
                Escape::Char(char) => char,
                Escape::LoneSurrogate => char::REPLACEMENT_CHARACTER,
            });
            rest = &escaped[len..];
        }
    }

    /// Like [`Self::text`], but `7.0` is `7`, since data frames turn whole numbers into floats.
    pub fn as_key(self) -> Cow<'a, str> {
        let text = self.text();
        let is_float = self.kind() == Kind::Number && text.contains(['.', 'e', 'E']);
        let is_whole =
            |it: &f64| it.fract() == 0.0 && it.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64;
        let whole = is_float.then(|| text.parse().ok()).flatten().filter(is_whole);
        whole.map_or(text, |it| (it as i64).to_string().into())
    }
}

/// Like `from_utf8_lossy`, but tries the strict check first, which is several times faster on
/// ASCII.
fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
