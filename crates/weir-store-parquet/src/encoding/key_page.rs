//! A data page of a column with a dictionary. Its levels are one run, and so are its keys.

use arrow::buffer::{BooleanBuffer, Buffer};
use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::malformed;

pub(super) struct KeyPage {
    /// A bit for each row that has a key. `None` if the column is not nullable.
    pub present: Option<Bytes>,
    rows: usize,
    count: usize,
    /// Bit-packed, and empty for a run of repeats of the key 0.
    keys: Bytes,
    width: usize,
}

/// Encodes a page of `rows` rows. All `keys` are below `dictionary_len`.
pub(super) fn encode(
    rows: usize,
    present: Option<&[u8]>,
    keys: &[u32],
    dictionary_len: usize,
) -> Vec<u8> {
    let mut page = Vec::new();
    if let Some(present) = present {
        let header = bit_packed_header(rows);
        page.extend(((header.len() + present.len()) as u32).to_le_bytes());
        page.extend(header);
        page.extend_from_slice(present);
    }
    let width = dictionary_len.max(2).next_power_of_two().ilog2();
    page.push(width as u8);
    if dictionary_len == 1 && present.is_none() {
        // A run of repeats is the quickest to read.
        page.extend(varint(rows << 1));
        page.push(0);
        return page;
    }
    page.extend(bit_packed_header(keys.len()));
    let end = page.len() + keys.len().div_ceil(8) * width as usize;
    let (mut word, mut bits) = (0_u64, 0);
    for key in keys.iter().filter(|_| dictionary_len > 1) {
        (word, bits) = (word | u64::from(*key) << bits, bits + width);
        if bits >= 32 {
            page.extend((word as u32).to_le_bytes());
            (word, bits) = (word >> 32, bits - 32);
        }
    }
    page.extend(word.to_le_bytes());
    page.resize(end, 0);
    page
}

impl KeyPage {
    pub fn parse(mut page: Bytes, rows: usize, is_nullable: bool) -> Result<Self> {
        let mut take = |skipped: usize, len: usize| {
            if page.len() < skipped + len {
                return Err(malformed());
            }
            page.advance(skipped);
            Ok(page.split_to(len))
        };
        let present = is_nullable
            .then(|| take(4 + bit_packed_header(rows).len(), rows.div_ceil(8)))
            .transpose()?;
        let count = present.as_ref().map_or(rows, |it| bits(it, rows).count_set_bits());
        let start = take(0, 2)?;
        let width = if start[1] & 1 == 0 { 0 } else { usize::from(start[0]) };
        let keys = take(bit_packed_header(count).len() - 1, count.div_ceil(8) * width)?;
        Ok(Self { present, rows, count, keys, width })
    }

    /// The key of each row that has one.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.count).map(|index| self.key_at(index))
    }

    pub fn key_of(&self, row: usize) -> Option<usize> {
        let Some(present) = &self.present else { return Some(self.key_at(row)) };
        let present = bits(present, self.rows);
        present.value(row).then(|| self.key_at(present.slice(0, row).count_set_bits()))
    }

    #[inline]
    fn key_at(&self, index: usize) -> usize {
        let (rest, shift) = (&self.keys[index * self.width / 8..], index * self.width % 8);
        let word = match rest.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        (word >> shift & ((1 << self.width) - 1)) as usize
    }
}

fn bits(bytes: &Bytes, len: usize) -> BooleanBuffer {
    BooleanBuffer::new(Buffer::from(bytes.clone()), 0, len)
}

/// A page of a nullable column without a dictionary, in which all rows are null.
pub(super) fn nulls(rows: usize) -> Vec<u8> {
    let header = varint(rows << 1);
    [&(header.len() as u32 + 1).to_le_bytes()[..], &header, &[0]].concat()
}

/// The header of a bit-packed run of this many values: its groups of eight, and a 1 bit.
fn bit_packed_header(values: usize) -> Vec<u8> {
    varint(values.div_ceil(8) << 1 | 1)
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
