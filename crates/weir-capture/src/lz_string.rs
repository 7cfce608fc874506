//! Decodes LZ-String in its base64 form, as old browser SDKs send it.
//!
//! Existing libraries do not limit their output, which can grow with the square of the input. This
//! decoder does, and its dictionary holds only ranges of the output, so memory is bounded too.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Error {
    Invalid,
    TooLarge,
}

pub(crate) fn decode(base64: &[u8], limit_bytes: usize) -> Result<Vec<u8>, Error> {
    let sextets = base64.iter().map_while(|char| sextet(*char));
    let mut bits = sextets.flat_map(|sextet| (0..6).rev().map(move |bit| sextet >> bit & 1));
    let mut read = |width: u32| {
        (0..width).try_fold(0, |value, bit| {
            Ok(value | usize::from(bits.next().ok_or(Error::Invalid)?) << bit)
        })
    };

    let mut text = Vec::<u16>::new();
    // Codes 0 and 1 announce a new character of 8 or 16 bits, and 2 is the end.
    let mut dictionary: Vec<Range<u32>> = vec![0..0; 3];
    let mut previous = None::<Range<u32>>;
    loop {
        let start = text.len() as u32;
        // The next dictionary entry: the previous phrase plus the first character of the next.
        let extended = previous.map(|phrase| phrase.start..phrase.end + 1);
        let highest_code = dictionary.len() - usize::from(extended.is_none());
        match read(highest_code.ilog2() + 1)? {
            code @ (0 | 1) => {
                text.push(read(8 << code)? as u16);
                dictionary.push(start..start + 1);
            }
            2 => break,
            code => {
                let newest = extended.as_ref().filter(|_| code == dictionary.len());
                for index in dictionary.get(code).or(newest).ok_or(Error::Invalid)?.clone() {
                    text.push(text[index as usize]);
                }
            }
        }
        if text.len() > limit_bytes {
            return Err(Error::TooLarge);
        }
        dictionary.extend(extended);
        previous = Some(start..text.len() as u32);
    }

    let mut json = Vec::with_capacity(text.len());
    for char in char::decode_utf16(text) {
        match char {
            Ok(char) => json.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes()),
            // Escaped, a lone surrogate gets the same repair and warning as in other encodings.
            Err(half) => json.extend(format!("\\u{:04x}", half.unpaired_surrogate()).bytes()),
        }
    }
    if json.len() > limit_bytes { Err(Error::TooLarge) } else { Ok(json) }
}

fn sextet(char: u8) -> Option<u8> {
    Some(match char {
        b'A'..=b'Z' => char - b'A',
        b'a'..=b'z' => char - b'a' + 26,
        b'0'..=b'9' => char - b'0' + 52,
        b'+' => 62,
        b'/' => 63,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_library_encodes_decodes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let alphabet = &['a', 'b', '"', 'é', '語', '🦀'][..rng.usize(1..=6)];
            let len = rng.usize(1..400);
            let text = String::from_iter((0..len).map(|_| rng.choice(alphabet).unwrap()));
            let encoded = lz_str::compress_to_base64(&text);
            assert_eq!(decode(encoded.as_bytes(), 10_000).unwrap(), text.as_bytes());
        }
    }

    #[test]
    fn a_bomb_stops_at_the_limit_and_noise_never_panics() {
        let bomb = lz_str::compress_to_base64(&"a".repeat(20_000));
        assert_eq!(decode(bomb.as_bytes(), 19_999), Err(Error::TooLarge));
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5_000 {
            let noise = Vec::from_iter((0..rng.usize(..40)).map(|_| rng.alphanumeric() as u8));
            assert!(decode(&noise, 50).map_or(0, |text| text.len()) <= 50);
        }
    }
}
