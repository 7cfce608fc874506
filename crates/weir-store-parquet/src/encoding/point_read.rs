//! Reads a few rows of a column that [`super::dictionary`] encoded.
//!
//! The library decodes a whole dictionary first, which takes 20 ms for the columns of one row group.
//! This decompresses only the pages and the frames of the dictionary that the rows use.

use arrow::array::{BinaryArray, StringArray};
use itertools::Itertools;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use zstd::bulk::Decompressor;

use super::dictionary::FRAME_ENTRIES;
use super::key_page::KeyPage;
use super::{malformed, pages};
use crate::source::Source;

/// The tokens of `rows`, which must ascend.
pub(crate) fn read_rows(
    source: &Source,
    chunk: &ColumnChunkMetaData,
    rows: &[usize],
    zstd: &mut Decompressor,
) -> Result<StringArray> {
    let (mut stored, is_nullable) =
        (pages::read(source, chunk)?, chunk.column_descr().max_def_level() > 0);
    let dictionary = stored.next().ok_or_else(malformed)??;

    let (mut keys, mut first_row) = (Vec::with_capacity(rows.len()), 0);
    while keys.len() < rows.len() {
        let page = stored.next().ok_or_else(malformed)??;
        let end = first_row + page.num_values() as usize;
        let wanted = &rows[keys.len()..rows.partition_point(|row| *row < end)];
        if !wanted.is_empty() {
            let page = KeyPage::parse(
                pages::decompress(page.buffer(), zstd)?,
                end - first_row,
                is_nullable,
            )?;
            keys.extend(wanted.iter().map(|row| page.key_of(row - first_row)));
        }
        first_row = end;
    }

    let frames = pages::frames(dictionary.buffer()).collect::<Result<Vec<_>>>()?;
    let by_key = keys.iter().zip(0..).filter_map(|(key, at)| Some(((*key)?, at))).sorted_unstable();
    let mut tokens = vec![None; rows.len()];
    for (index, keys) in &by_key.chunk_by(|(key, _)| key / FRAME_ENTRIES) {
        let frame = pages::decompress(frames.get(index).ok_or_else(malformed)?, zstd)?;
        let entries = pages::entries(&frame);
        for (key, at) in keys {
            tokens[at] =
                Some(frame.slice(entries.get(key % FRAME_ENTRIES).ok_or_else(malformed)?.span()));
        }
    }
    Ok(StringArray::try_from_binary(BinaryArray::from_iter(tokens))?)
}
