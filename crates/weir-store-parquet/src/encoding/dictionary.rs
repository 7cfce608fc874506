//! Encodes a column of text as a Parquet chunk with a dictionary.
//!
//! The library's encoder compares each value three times, for the dictionary and for the statistics,
//! and needs it copied into an array first. That took a sixth of the CPU time of the whole pipeline.

use arrow::util::bit_util::set_bit;
use itertools::Itertools;
use parquet::basic::Encoding;
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{CompressedPage, Page};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use super::interner::Interner;
use super::pages::{self, Chunk};
use super::{Token, key_page};

/// Statistics leave out a lowest or highest token that is longer than this.
const MAX_BOUND_BYTES: usize = 64;
/// A dictionary is a series of zstd frames of this many entries, so that one can be read by itself.
pub(super) const FRAME_ENTRIES: usize = 2_048;

pub(super) struct DictionaryColumn {
    column: ColumnDescPtr,
    pub dictionary: Interner,
    /// The open page's keys, and a bit for each of its rows that has one, if the column is nullable.
    pub keys: Vec<u32>,
    pub present: Vec<u8>,
    pages: Vec<CompressedPage>,
    tokens: usize,
}

impl DictionaryColumn {
    pub fn new(column: ColumnDescPtr) -> Self {
        let (dictionary, keys, present, pages, tokens) = Default::default();
        Self { column, dictionary, keys, present, pages, tokens }
    }

    pub fn dictionary_bytes(&self) -> usize {
        self.dictionary.size_bytes()
    }

    pub fn is_nullable(&self) -> bool {
        self.column.max_def_level() > 0
    }

    /// Adds tokens from `text`, for rows that count from `first_row` of the open page.
    pub fn extend(&mut self, first_row: usize, text: &[u8], tokens: &[Token]) {
        if let Some(last) = tokens.last().filter(|_| self.is_nullable()) {
            self.present.resize((first_row + last.row as usize) / 8 + 1, 0);
            for run in tokens.chunks(8).map(|it| (first_row + it[0].row as usize, it)) {
                match run {
                    // Neighbouring rows mostly have the same paths.
                    (first, [.., last])
                        if run.1.len() == 8 && first_row + last.row as usize == first + 7 =>
                    {
                        let bits = 0xff_u16 << (first % 8);
                        self.present[first / 8] |= bits as u8;
                        self.present[first.div_ceil(8)] |= (bits >> 8) as u8;
                    }
                    (_, tokens) => tokens
                        .iter()
                        .for_each(|it| set_bit(&mut self.present, first_row + it.row as usize)),
                }
            }
        }
        self.dictionary.intern_all(text, tokens, &mut self.keys);
    }

    /// Closes the open page, which has this many rows.
    pub fn end_page(&mut self, rows: usize, zstd: &mut Compressor) -> Result<()> {
        self.present.resize(rows.div_ceil(8), 0);
        let present = self.is_nullable().then_some(&self.present[..]);
        let page = key_page::encode(rows, present, &self.keys, self.dictionary.len());
        self.pages.push(pages::data_page(&page, rows, Encoding::RLE_DICTIONARY, zstd)?);
        self.tokens += self.keys.len();
        self.keys.clear();
        self.present.clear();
        Ok(())
    }

    /// The chunk of a row group whose pages are all closed, and its metadata.
    pub fn finish(
        self,
        rows: usize,
        properties: &WriterProperties,
        zstd: &mut Compressor,
    ) -> Result<Chunk> {
        let first = self.dictionary_page(zstd)?;
        let wanted = properties.bloom_filter_properties(self.column.path());
        let empty = wanted.map(|it| Sbbf::new_with_ndv_fpp(self.dictionary.len() as u64, it.fpp()));
        let mut bloom_filter = empty.transpose()?;
        if let Some(filter) = &mut bloom_filter {
            self.dictionary.iter().for_each(|token| filter.insert(token));
        }
        let bounds = self.dictionary.iter().minmax().into_option();
        let bounds = bounds.filter(|(a, b)| a.len().max(b.len()) <= MAX_BOUND_BYTES);
        let (min, max) = bounds.map(|(a, b)| (a.to_vec().into(), b.to_vec().into())).unzip();
        let nulls = Some((rows - self.tokens) as u64);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_statistics(Statistics::byte_array(min, max, None, nulls, false));
        let (bytes, mut chunk) =
            pages::write([first].into_iter().chain(self.pages), rows, metadata)?;
        chunk.bloom_filter = bloom_filter;
        Ok((bytes, chunk))
    }

    /// Each token after its length in four bytes.
    fn dictionary_page(&self, zstd: &mut Compressor) -> Result<CompressedPage> {
        let (mut tokens, mut frames, mut frame, mut size) =
            (self.dictionary.iter(), Vec::new(), Vec::new(), 0);
        for _ in 0..self.dictionary.len().div_ceil(FRAME_ENTRIES).max(1) {
            frame.clear();
            for token in tokens.by_ref().take(FRAME_ENTRIES) {
                frame.extend_from_slice(&(token.len() as u32).to_le_bytes());
                frame.extend_from_slice(token);
            }
            frames.extend(zstd.compress(&frame)?);
            size += frame.len();
        }
        let (buf, num_values) = (frames.into(), self.dictionary.len() as u32);
        let page =
            Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        Ok(CompressedPage::new(page, size))
    }
}
