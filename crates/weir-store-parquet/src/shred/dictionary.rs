//! Encodes a column of tokens as a Parquet chunk with a dictionary.
//!
//! The library's encoder compares each value three times, for the dictionary and for the statistics,
//! and needs it copied into an array first. That took a sixth of the CPU time of the whole pipeline.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use weir_core::packed::{Packed, packed};
use zstd::bulk::Compressor;

/// Statistics leave out a lowest or highest token that is longer than this.
const MAX_BOUND_BYTES: usize = 64;

const TOKENS_AT_ONCE: usize = 32;
/// A table with fewer entries stays in the processor's cache.
const CACHED_ENTRIES: usize = 1_024;

/// A row's token, as a place in the text of a batch.
#[derive(Clone, Copy)]
pub(super) struct Token {
    pub row: u32,
    pub start: u32,
    pub end: u32,
}

impl Token {
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Default)]
pub(super) struct DictionaryColumn {
    /// The dictionary's page: each token after its length in four bytes.
    entries: Vec<u8>,
    /// The keys of tokens of under 16 bytes, each [`packed`].
    short: foldhash::HashMap<Packed, u32>,
    /// For each longer token, where it is in `entries`, and its key.
    long: HashTable<(u32, u32)>,
    hasher: RandomState,
    /// The open page's keys, and a bit for each of its rows that has one.
    keys: Vec<u32>,
    present: Vec<u8>,
    pages: Vec<CompressedPage>,
    tokens: usize,
}

fn entry_at(entries: &[u8], at: usize) -> &[u8] {
    let (length, rest) = entries[at..].split_first_chunk().expect("an entry has a length");
    &rest[..u32::from_le_bytes(*length) as usize]
}

impl DictionaryColumn {
    pub fn dictionary_bytes(&self) -> usize {
        self.entries.len()
    }

    /// Adds tokens from `text`, for rows that count from `first_row` of the open page.
    pub fn extend(&mut self, first_row: usize, text: &[u8], tokens: &[Token]) {
        let Self { entries, short, long, hasher, keys, present, .. } = self;
        let Some(last) = tokens.last() else { return };
        present.resize((first_row + last.row as usize) / 8 + 1, 0);
        for row in tokens.iter().map(|it| first_row + it.row as usize) {
            present[row / 8] |= 1 << (row % 8);
        }
        for tokens in tokens.chunks(TOKENS_AT_ONCE) {
            // These lookups do not wait for each other, so their cache misses overlap.
            let mut hashes = [0; TOKENS_AT_ONCE];
            for (token, hash) in tokens.iter().zip(&mut hashes) {
                match packed(text, token.span()) {
                    Some(_) if short.len() < CACHED_ENTRIES => {}
                    Some(packed) => _ = black_box(short.get(&packed).copied()),
                    None => *hash = hasher.hash_one(&text[token.span()]),
                }
            }
            if long.len() >= CACHED_ENTRIES {
                let first_byte =
                    |hash: &u64| long.find(*hash, |_| true).map_or(0, |it| entries[it.0 as usize]);
                black_box(hashes.iter().map(first_byte).fold(0, u8::wrapping_add));
            }
            for (token, hash) in tokens.iter().zip(hashes) {
                let (bytes, next) = (&text[token.span()], (short.len() + long.len()) as u32);
                let token_of = |it: &(u32, u32)| entry_at(entries, it.0 as usize);
                let known = match packed(text, token.span()) {
                    Some(packed) => {
                        short.get(&packed).copied().or_else(|| short.insert(packed, next))
                    }
                    None => {
                        long.find(hash, |it| token_of(it) == bytes).map(|it| it.1).or_else(|| {
                            long.insert_unique(hash, (entries.len() as u32, next), |it| {
                                hasher.hash_one(token_of(it))
                            });
                            None
                        })
                    }
                };
                if known.is_none() {
                    entries.extend((bytes.len() as u32).to_le_bytes());
                    entries.extend_from_slice(bytes);
                }
                keys.push(known.unwrap_or(next));
            }
        }
    }

    /// Closes the open page, which has this many rows. Both its parts are one bit-packed run.
    pub fn end_page(&mut self, rows: usize, zstd: &mut Compressor) -> Result<()> {
        self.present.resize(rows.div_ceil(8), 0);
        let mut levels = run_header(rows);
        levels.append(&mut self.present);
        let width = (self.short.len() + self.long.len()).max(2).next_power_of_two().ilog2();
        let mut page = [
            &(levels.len() as u32).to_le_bytes()[..],
            &levels,
            &[width as u8],
            &run_header(self.keys.len()),
        ]
        .concat();
        let end = page.len() + self.keys.len().div_ceil(8) * width as usize;
        let (mut word, mut bits) = (0_u64, 0);
        self.tokens += self.keys.len();
        for key in self.keys.drain(..) {
            (word, bits) = (word | u64::from(key) << bits, bits + width);
            if bits >= 32 {
                page.extend((word as u32).to_le_bytes());
                (word, bits) = (word >> 32, bits - 32);
            }
        }
        page.extend(word.to_le_bytes());
        page.resize(end, 0);
        let data = Page::DataPage {
            buf: zstd.compress(&page)?.into(),
            num_values: rows as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(data, page.len()));
        Ok(())
    }

    /// The chunk of a row group whose pages are all closed, and its metadata.
    pub fn finish(
        self,
        column: ColumnDescPtr,
        rows: usize,
        zstd: &mut Compressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let (buf, num_values) =
            (zstd.compress(&self.entries)?.into(), (self.short.len() + self.long.len()) as u32);
        let dictionary =
            Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut chunk);
        let first = writer.write_page(CompressedPage::new(dictionary, self.entries.len()))?;
        let sizes = self.pages.into_iter().map(|it| Ok(writer.write_page(it)?.uncompressed_size));
        let uncompressed_size = first.uncompressed_size + sizes.sum::<Result<usize>>()?;
        let chunk = Bytes::from(chunk.into_inner()?);

        let next = |at: &usize| {
            Some(at + 4 + entry_at(&self.entries, *at).len()).filter(|it| *it < self.entries.len())
        };
        let tokens = || {
            std::iter::successors((num_values > 0).then_some(0), next)
                .map(|at| entry_at(&self.entries, at))
        };
        let bounds = tokens()
            .min()
            .zip(tokens().max())
            .filter(|(a, b)| a.len().max(b.len()) <= MAX_BOUND_BYTES);
        let (min, max) = bounds.map(|(a, b)| (a.to_vec().into(), b.to_vec().into())).unzip();
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(first.bytes_written as i64)
            .set_statistics(Statistics::byte_array(
                min,
                max,
                None,
                Some((rows - self.tokens) as u64),
                false,
            ))
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        Ok((
            chunk,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        ))
    }
}

/// The header of a bit-packed run of this many values: a varint of its groups of eight, and a 1 bit.
fn run_header(values: usize) -> Vec<u8> {
    let (mut number, mut header) = (values.div_ceil(8) << 1 | 1, Vec::new());
    while number >= 0x80 {
        header.push(number as u8 | 0x80);
        number >>= 7;
    }
    header.push(number as u8);
    header
}
