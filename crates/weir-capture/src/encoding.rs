//! Decompresses and decodes a request's body into JSON text.
//!
//! The encoding is detected from the bytes, since SDKs send gzip with no header and proxies leave
//! headers on bodies that they have inflated. Only Brotli and LZ-String must be declared.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytesize::ByteSize;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use percent_encoding::percent_decode;

use crate::{Reason, Refusal, lz_string};

/// Spare capacity for the output, since zlib's fast loop does not run near the end of its buffer.
const INFLATE_SLACK_BYTES: usize = 512;

pub(crate) struct Hints<'a> {
    pub content_encoding: &'a str,
    pub query: &'a [u8],
}

pub(crate) fn decode<'a>(
    body: &'a [u8],
    hints: &Hints,
    limit: usize,
) -> Result<Cow<'a, [u8]>, Refusal> {
    let body = match hints.content_encoding.eq_ignore_ascii_case("br") {
        false => inflate(body.into(), limit)?,
        // A Brotli stream can begin with a bracket, so try Brotli first and plain JSON second.
        true => match read_within("brotli", brotli::Decompressor::new(body, 1 << 14), 0, limit) {
            Err(Refusal { reason: Reason::Undecodable, .. }) if is_json(body) => body.into(),
            inflated => inflated?.into(),
        },
    };
    if is_json(&body) { Ok(body) } else { unwrap_text(&body, hints, limit).map(Cow::Owned) }
}

/// Strips the UTF-8 byte order mark that editors on Windows put before a file's text.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn is_json(text: &[u8]) -> bool {
    matches!(without_bom(text).trim_ascii_start().first(), Some(b'{' | b'['))
}

fn inflate(bytes: Cow<[u8]>, limit: usize) -> Result<Cow<[u8]>, Refusal> {
    // Batches shrink about tenfold.
    let guess = bytes.len().saturating_mul(16).min(1 << 22);
    let inflated = match *bytes {
        [0x1f, 0x8b, ..] => {
            // gzip's trailer gives the inflated size, which for one event is far below the guess.
            let claimed = bytes.last_chunk().map_or(0, |it| u32::from_le_bytes(*it) as usize);
            let guess = guess.min(claimed) + INFLATE_SLACK_BYTES;
            read_within("gzip", MultiGzDecoder::new(&*bytes), guess, limit)
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let decoder = zstd::Decoder::with_buffer(&*bytes);
            read_within("zstd", decoder.map_err(|error| invalid("zstd", error))?, guess, limit)
        }
        [method, flags, ..]
            if method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0 =>
        {
            read_within("deflate", ZlibDecoder::new(&*bytes), guess, limit)
        }
        _ => return Ok(bytes),
    };
    inflated.map(Cow::Owned)
}

/// Decodes a URL-encoded form, base64 or LZ-String. The form may also be in the query string.
fn unwrap_text(body: &[u8], hints: &Hints, limit: usize) -> Result<Vec<u8>, Refusal> {
    let field = |name| form_field(body, name).or_else(|| form_field(hints.query, name));
    let mut data = field("data").unwrap_or_else(|| body.to_vec());
    if is_json(&data) {
        return Ok(data);
    }
    // A plus that was not escaped has become a space.
    data.iter_mut().filter(|byte| **byte == b' ').for_each(|space| *space = b'+');
    data.retain(|byte| !byte.is_ascii_whitespace());
    if data.is_empty() {
        return Err(Reason::Malformed.because("the request has no body"));
    }
    if matches!(field("compression").as_deref(), Some(b"lz64" | b"lz-string")) {
        return lz_string::decode(&data, limit).map_err(|error| match error {
            lz_string::Error::Invalid => invalid("lz64", "it ends early or has a wrong code"),
            lz_string::Error::TooLarge => too_large(limit),
        });
    }
    let decoded = STANDARD_PAD_INDIFFERENT.decode(&data).map_err(|_| {
        Reason::Undecodable.because("the body is not a JSON object or array, in any known encoding")
    })?;
    inflate(decoded.into(), limit).map(Cow::into_owned)
}

/// A field of a form or a query string, as bytes: its value need not be UTF-8.
pub(crate) fn form_field(form: &[u8], name: &str) -> Option<Vec<u8>> {
    let mut pairs = form.split(|byte| *byte == b'&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    let spaced = Vec::from_iter(value.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    Some(percent_decode(&spaced).collect())
}

fn read_within(
    encoding: &str,
    decoder: impl Read,
    guess: usize,
    limit: usize,
) -> Result<Vec<u8>, Refusal> {
    let mut out = Vec::with_capacity(guess);
    let read = decoder.take(limit as u64 + 1).read_to_end(&mut out);
    if read.map_err(|error| invalid(encoding, error))? > limit {
        return Err(too_large(limit));
    }
    Ok(out)
}

fn invalid(encoding: &str, cause: impl std::fmt::Display) -> Refusal {
    Reason::Undecodable.because(format!("the body is damaged {encoding}: {cause}"))
}

fn too_large(limit: usize) -> Refusal {
    let limit = ByteSize(limit as u64);
    Reason::TooLarge.because(format!("the body inflates to over {limit} (capture.max_inflated)"))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::{GzEncoder, ZlibEncoder};
    use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

    use super::*;

    const JSON: &[u8] = r#"{"event":"a + b = c?>>> 🦀","distinct_id":"~~~"}"#.as_bytes();

    fn all(mut encoder: impl Read) -> Vec<u8> {
        let mut out = Vec::new();
        encoder.read_to_end(&mut out).unwrap();
        out
    }

    fn compressed(text: &[u8]) -> [(&'static str, Vec<u8>); 4] {
        [
            ("", all(GzEncoder::new(text, Compression::default()))),
            ("deflate", all(ZlibEncoder::new(text, Compression::default()))),
            ("zstd", zstd::encode_all(text, 1).unwrap()),
            ("br", all(brotli::CompressorReader::new(text, 4_096, 5, 22))),
        ]
    }

    fn decoded(content_encoding: &str, query: &str, body: &[u8]) -> Result<Vec<u8>, Reason> {
        let hints = Hints { content_encoding, query: query.as_bytes() };
        decode(body, &hints, 1_000).map(Cow::into_owned).map_err(|refusal| refusal.reason)
    }

    #[test]
    fn every_compression_decodes_and_none_hides_damage_or_size() {
        for (encoding, body) in compressed(JSON) {
            assert_eq!(decoded(encoding, "", &body).unwrap(), JSON, "{encoding}");
            let cut = &body[..body.len() - 3];
            assert_eq!(decoded(encoding, "", cut), Err(Reason::Undecodable), "{encoding}");
        }
        for (encoding, body) in compressed(&[b'['; 1_001]) {
            assert_eq!(decoded(encoding, "", &body), Err(Reason::TooLarge), "{encoding}");
        }
    }

    #[test]
    fn a_wrong_hint_changes_nothing() {
        for hint in ["gzip", "gzip-js", "deflate", "zstd", "br", "base64", "lz64"] {
            assert_eq!(decoded(hint, &format!("compression={hint}"), JSON).unwrap(), JSON);
        }
    }

    #[test]
    fn every_text_form_decodes() {
        let escaped = |text: &[u8]| percent_encode(text, NON_ALPHANUMERIC).to_string();
        let base64 = STANDARD_PAD_INDIFFERENT.encode(JSON);
        assert!(base64.contains('+'));
        let gzip = STANDARD_PAD_INDIFFERENT.encode(&compressed(JSON)[0].1);
        let lz64 = escaped(lz_str::compress_to_base64(str::from_utf8(JSON).unwrap()).as_bytes());
        for (query, body) in [
            ("", base64.clone()),
            ("", format!("{base64}\n")),
            ("", gzip),
            ("", format!("data={base64}")),
            ("compression=base64", format!("data={}", escaped(base64.as_bytes()))),
            ("", format!("ver=1&data={}", escaped(JSON).replace("%20", "+"))),
            (&format!("data={base64}"), String::new()),
            ("compression=lz64", format!("data={lz64}")),
            ("", format!("data={lz64}&compression=lz-string")),
        ] {
            assert_eq!(decoded("", query, body.as_bytes()).unwrap(), JSON, "?{query} {body}");
        }
    }
}
