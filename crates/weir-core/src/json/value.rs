use std::borrow::Cow;
use std::fmt;

use super::cursor::{Cursor, Key, plain_len};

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
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

/// The text of one value that a `Cursor` has passed over.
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

    /// Visits the members of an object. Any other value has none. The value must not be part
    /// of an item that is too deep.
    pub fn for_each_member(self, mut visit: impl FnMut(Key<'a>, Value<'a>)) {
        if self.kind() != Kind::Object {
            return;
        }
        Cursor::new(self.0)
            .object(|key, cursor| cursor.value().map(|value| visit(key, value)))
            .expect("a value scans again as it did before");
    }

    /// See [`Cursor::members`]. As with [`Self::for_each_member`], any other value has none.
    pub fn members<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        if self.kind() != Kind::Object {
            return [None; N];
        }
        Cursor::new(self.0).members(names).expect("a value scans again as it did before")
    }
}

/// The strict check comes first because it is several times faster on ASCII.
fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Escape {
    Char(char),
    LoneSurrogate,
}

/// The escape at the start of `bytes`, and its length. A surrogate pair is one escape.
pub(super) fn read_escape(bytes: &[u8]) -> Option<(Escape, usize)> {
    let char = match bytes.strip_prefix(b"\\")?.first()? {
        b'u' => {
            let units = [Some(code_unit(bytes)?), code_unit(&bytes[6..])];
            return Some(match char::decode_utf16(units.into_iter().flatten()).next()? {
                Ok(char) => (Escape::Char(char), 6 * char.len_utf16()),
                Err(_) => (Escape::LoneSurrogate, 6),
            });
        }
        literal @ (b'"' | b'\\' | b'/') => char::from(*literal),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return None,
    };
    Some((Escape::Char(char), 2))
}

fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    digits
        .iter()
        .try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

/// Appends `text` as a JSON string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec accepts every write");
}
