//! Short texts as keys of hash tables, with no pointer to follow.

use std::ops::Range;

pub type Packed = (u64, u64);

/// The bytes in a span of `text` and their number, if that is under 16.
#[inline]
pub fn packed(text: &[u8], span: Range<usize>) -> Option<Packed> {
    let (length, mut bytes) = (span.len(), [0; 16]);
    match text[span.start..].first_chunk() {
        _ if length >= 16 => return None,
        Some(first) => bytes = *first,
        None => bytes[..length].copy_from_slice(&text[span]),
    }
    let number = u128::from_le_bytes(bytes) & ((1 << (8 * length)) - 1) | (length as u128) << 120;
    Some((number as u64, (number >> 64) as u64))
}
