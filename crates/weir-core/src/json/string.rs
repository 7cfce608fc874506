use wide::u8x16;

/// Counts the bytes before the first quote, backslash or control character, scanning 16 at a time.
#[inline(always)]
pub(super) fn plain_len(bytes: &[u8]) -> usize {
    let (blocks, tail) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let controls = block.min(u8x16::splat(0x1f)).simd_eq(block);
        let stops =
            controls | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'));
        if let stops @ 1.. = stops.to_bitmask() {
            return index * 16 + stops.trailing_zeros() as usize;
        }
    }
    let plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..0x20);
    blocks.len() * 16 + tail.iter().take_while(plain).count()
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
