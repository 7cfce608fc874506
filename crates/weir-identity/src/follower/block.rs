//! A block: entities with consecutive keys, compressed together to fit one page of the database.
//!
//! It begins with a hash of two bytes for each key, so that looking for a new id decompresses nothing.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;
use zstd::zstd_safe::{self, CCtx, DCtx};

/// A key and its value. An empty value deletes the key.
pub(crate) type Entry = (Bytes, Bytes);

/// A page of 4 KiB, less its header and the block's key.
const MAX_BYTES: usize = 3_950;
/// The most that a piece of a split block should have. Smaller pieces compress less well.
const SPLIT_BYTES: usize = 3_300;
/// Bounds the work of one lookup, however well the entities compress.
const MAX_RAW_BYTES: usize = 32 << 10;

thread_local! {
    /// Making a context takes longer than using it on a block.
    static ZSTD: RefCell<(CCtx<'static>, DCtx<'static>)> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Block {
    /// Each key and value after its length as a varint.
    raw: Bytes,
    spans: Vec<[Range<usize>; 2]>,
}

fn failure(code: zstd_safe::ErrorCode) -> io::Error {
    io::Error::other(zstd_safe::get_error_name(code))
}

fn hash_of(key: &[u8]) -> [u8; 2] {
    (xxh3_64(key) as u16).to_le_bytes()
}

/// A stored block's hashes, and its compressed entries.
fn split(block: &[u8]) -> io::Result<(&[u8], &[u8])> {
    postcard::take_from_bytes(block).map_err(io::Error::other)
}

pub(super) fn may_have(block: &[u8], key: &[u8]) -> io::Result<bool> {
    Ok(split(block)?.0.as_chunks().0.contains(&hash_of(key)))
}

impl Block {
    pub fn decode(block: &[u8]) -> io::Result<Self> {
        let block = split(block)?.1;
        let size = zstd_safe::get_frame_content_size(block)
            .map_err(|it| io::Error::other(it.to_string()))?;
        let (mut raw, mut spans) = (Vec::with_capacity(size.unwrap_or(0) as usize), Vec::new());
        ZSTD.with_borrow_mut(|it| it.1.decompress(&mut raw, block)).map_err(failure)?;
        let mut rest = &raw[..];
        while !rest.is_empty() {
            let pair: [&[u8]; 2];
            (pair, rest) = postcard::take_from_bytes(rest).map_err(io::Error::other)?;
            let start = |part: &[u8]| part.as_ptr().addr() - raw.as_ptr().addr();
            spans.push(pair.map(|part| start(part)..start(part) + part.len()));
        }
        Ok(Self { raw: raw.into(), spans })
    }

    /// The key's value, which is empty if it has none.
    pub fn get(&self, key: &[u8]) -> &[u8] {
        let found = self.spans.binary_search_by(|[known, _]| self.raw[known.clone()].cmp(key));
        found.map_or(&[], |at| &self.raw[self.spans[at][1].clone()])
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.spans.into_iter().map(move |[key, value]| (self.raw.slice(key), self.raw.slice(value)))
    }
}

/// Encodes sorted entries as blocks, and adds each to `blocks` with its last key.
pub(super) fn encode(entries: &[Entry], blocks: &mut Vec<(Bytes, Vec<u8>)>) -> io::Result<()> {
    let (Some((last, _)), mut raw) = (entries.last(), Vec::new()) else { return Ok(()) };
    for bytes in entries.iter().flat_map(|(key, value)| [key, value]) {
        raw = postcard::to_extend(&bytes.len(), raw).map_err(io::Error::other)?;
        raw.extend_from_slice(bytes);
    }
    let mut block = Vec::with_capacity(zstd_safe::compress_bound(raw.len()));
    ZSTD.with_borrow_mut(|it| it.0.compress(&mut block, &raw, 1)).map_err(failure)?;
    let hashes = Vec::from_iter(entries.iter().flat_map(|(key, _)| hash_of(key)));
    let block = [postcard::to_stdvec(&hashes).map_err(io::Error::other)?, block].concat();
    if entries.len() == 1 || block.len() <= MAX_BYTES && raw.len() <= MAX_RAW_BYTES {
        blocks.push((last.clone(), block));
        return Ok(());
    }
    let pieces = block.len().div_ceil(SPLIT_BYTES).max(raw.len().div_ceil(MAX_RAW_BYTES));
    entries.chunks(entries.len().div_ceil(pieces)).try_for_each(|piece| encode(piece, blocks))
}
