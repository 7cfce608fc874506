/// Counts the bytes before the first quote, backslash or control character, scanning 8 at a time.
#[inline(always)]
pub(super) fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let stops = (below(word, 0x20) | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if stops != 0 {
            return index * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    let plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..0x20);
    words.len() * 8 + tail.iter().take_while(plain).count()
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

pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec accepts every write");
}

pub fn quoted(text: &str) -> Vec<u8> {
    serde_json::to_vec(text).expect("a Vec accepts every write")
}
