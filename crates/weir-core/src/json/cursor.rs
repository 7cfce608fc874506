use std::borrow::Cow;

use super::string::{Escape, plain_len, read_escape};
use super::value::{Kind, Value};
use crate::Warnings;

/// The deepest nesting in one event. Common JSON readers stop at 128, and must be able to
/// read whatever Weir stores.
pub const MAX_DEPTH: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} at byte {at}")]
pub struct SyntaxError {
    expected: &'static str,
    at: usize,
}

/// What the scanner tolerated in an item, although it cannot be stored as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flaws {
    /// The flaws that `repair` would fix.
    pub repairable: Warnings,
    /// Whether the item is nested past `MAX_DEPTH`. The deeper levels have not been validated.
    pub is_too_deep: bool,
}

#[derive(Clone, Copy)]
pub struct Key<'a> {
    quoted: &'a [u8],
    has_escapes: bool,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn name(self) -> Cow<'a, [u8]> {
        if self.has_escapes {
            Cow::Owned(Value(self.quoted).text().into_owned().into_bytes())
        } else {
            Cow::Borrowed(self.as_written())
        }
    }

    /// The text between the quotes, escapes and all.
    #[inline]
    pub fn as_written(self) -> &'a [u8] {
        &self.quoted[1..self.quoted.len() - 1]
    }
}

impl<'a> Value<'a> {
    /// Visits each member of an object, and does nothing for other values. May panic if the value
    /// is nested past `MAX_DEPTH`.
    pub fn for_each_member(self, mut visit: impl FnMut(Key<'a>, Value<'a>)) {
        if self.kind() != Kind::Object {
            return;
        }
        Cursor::new(self.0)
            .object(|key, cursor| cursor.value().map(|value| visit(key, value)))
            .expect("a value scans again as it did before");
    }

    /// The values of the members with these names. All are `None` if this is not an object.
    pub fn members<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        if self.kind() != Kind::Object {
            return [None; N];
        }
        Cursor::new(self.0).members(names).expect("a value scans again as it did before")
    }
}

type Scan<T> = Result<T, SyntaxError>;

pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u32,
    flaws: Flaws,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, depth: 0, flaws: Flaws::default() }
    }

    /// The kind of the next value, judged by its first byte.
    pub fn peek(&mut self) -> Kind {
        Kind::of(self.next_token())
    }

    /// Consumes and validates the next value.
    #[inline]
    pub fn value(&mut self) -> Scan<Value<'a>> {
        let first = self.next_token();
        let start = self.at;
        match first {
            b'"' => drop(self.string()?),
            b'{' | b'[' => self.container(first)?,
            b't' => self.word(b"true")?,
            b'f' => self.word(b"false")?,
            b'n' => self.word(b"null")?,
            _ => self.number()?,
        }
        Ok(self.since(start))
    }

    /// Consumes an object, and returns its members with these names. A `null` counts as absent.
    pub fn members<const N: usize>(&mut self, names: [&str; N]) -> Scan<[Option<Value<'a>>; N]> {
        let mut found = [None; N];
        self.object(|key, cursor| {
            let (key, value) = (key.name(), cursor.value()?);
            let slots = found.iter_mut().zip(names).filter(|(_, name)| name.as_bytes() == &*key);
            slots.for_each(|(slot, _)| *slot = Some(value).filter(|it| it.kind() != Kind::Null));
            Ok(())
        })?;
        Ok(found)
    }

    /// Consumes an object, calling `member` for each key. `member` must consume that key's value.
    #[inline]
    pub fn object(
        &mut self,
        mut member: impl FnMut(Key<'a>, &mut Self) -> Scan<()>,
    ) -> Scan<Value<'a>> {
        self.sequence(b'{', b'}', |cursor| {
            if cursor.next_token() != b'"' {
                return Err(cursor.expected("a name in double quotes"));
            }
            let start = cursor.at;
            let has_escapes = cursor.string()?;
            let key = Key { quoted: cursor.since(start).0, has_escapes };
            if cursor.next_token() != b':' {
                return Err(cursor.expected("a colon"));
            }
            cursor.at += 1;
            member(key, cursor)
        })
    }

    /// Consumes an array, calling `element` for each element, which it must consume.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Scan<()>) -> Scan<Value<'a>> {
        self.sequence(b'[', b']', element)
    }

    /// Scans one event with `read`, counting its depth and its flaws apart from the batch's.
    pub fn item(
        &mut self,
        read: impl FnOnce(&mut Self) -> Scan<Value<'a>>,
    ) -> Scan<(Value<'a>, Flaws)> {
        let (outer_depth, outer_flaws) = (self.depth, self.flaws);
        (self.depth, self.flaws) = (0, Flaws::default());
        let value = read(self)?;
        let mut flaws = self.flaws;
        if simdutf8::basic::from_utf8(value.0).is_err() {
            flaws.repairable |= Warnings::INVALID_UTF8;
        }
        (self.depth, self.flaws) = (outer_depth, outer_flaws);
        Ok((value, flaws))
    }

    /// Checks that only white space is left.
    pub fn end(mut self) -> Scan<()> {
        self.next_token();
        if self.at < self.bytes.len() { Err(self.expected("the end of the text")) } else { Ok(()) }
    }

    #[inline]
    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut entry: impl FnMut(&mut Self) -> Scan<()>,
    ) -> Scan<Value<'a>> {
        if self.next_token() != open {
            return Err(self.expected(if open == b'{' { "an object" } else { "an array" }));
        }
        let start = self.at;
        self.at += 1;
        self.depth += 1;
        if self.next_token() != close {
            loop {
                entry(self)?;
                match self.next_token() {
                    b',' => self.at += 1,
                    token if token == close => break,
                    _ => return Err(self.expected("a comma or a closing bracket")),
                }
            }
        }
        self.at += 1;
        self.depth -= 1;
        Ok(self.since(start))
    }

    #[inline(never)]
    fn container(&mut self, open: u8) -> Scan<()> {
        if self.depth >= MAX_DEPTH {
            self.too_deep()
        } else if open == b'{' {
            self.object(|_, cursor| cursor.value().map(drop)).map(drop)
        } else {
            self.array(|cursor| cursor.value().map(drop)).map(drop)
        }
    }

    /// Finds the end of a container by counting brackets, which takes no stack.
    #[cold]
    fn too_deep(&mut self) -> Scan<()> {
        self.flaws.is_too_deep = true;
        let mut open = 0_usize;
        loop {
            match self.bytes.get(self.at) {
                None => return Err(self.expected("a closing bracket")),
                Some(b'"') => {
                    self.string()?;
                    continue;
                }
                Some(b'{' | b'[') => open += 1,
                Some(b'}' | b']') => open -= 1,
                Some(_) => {}
            }
            self.at += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }

    /// Consumes a string, and returns whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Scan<bool> {
        let mut has_escapes = false;
        self.at += 1;
        loop {
            self.at += plain_len(&self.bytes[self.at..]);
            match self.byte() {
                b'"' => {
                    self.at += 1;
                    return Ok(has_escapes);
                }
                b'\\' => {
                    has_escapes = true;
                    self.escape()?;
                }
                _ => return Err(self.expected("a closing quote")),
            }
        }
    }

    #[inline(never)]
    fn escape(&mut self) -> Scan<()> {
        let (escape, len) =
            read_escape(&self.bytes[self.at..]).ok_or_else(|| self.expected("a valid escape"))?;
        if escape == Escape::LoneSurrogate {
            self.flaws.repairable |= Warnings::LONE_SURROGATE;
        }
        self.at += len;
        Ok(())
    }

    fn number(&mut self) -> Scan<()> {
        self.at += usize::from(self.byte() == b'-');
        match self.byte() {
            b'0' => self.at += 1,
            b'1'..=b'9' => self.digits()?,
            first @ (b'N' | b'I') => {
                self.flaws.repairable |= Warnings::NON_FINITE_NUMBER;
                return self.word(if first == b'N' { b"NaN" } else { b"Infinity" });
            }
            _ => return Err(self.expected("a value")),
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Scan<()> {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at == start { Err(self.expected("a digit")) } else { Ok(()) }
    }

    #[inline]
    fn word(&mut self, word: &[u8]) -> Scan<()> {
        if !self.bytes[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    /// The byte under the cursor. The end of the input reads as NUL, which is never valid JSON.
    #[inline]
    fn byte(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(0)
    }

    #[inline]
    fn next_token(&mut self) -> u8 {
        loop {
            let byte = self.byte();
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.at += 1;
        }
    }

    #[inline]
    fn since(&self, start: usize) -> Value<'a> {
        Value(&self.bytes[start..self.at])
    }

    #[cold]
    fn expected(&self, expected: &'static str) -> SyntaxError {
        SyntaxError { expected, at: self.at }
    }
}
