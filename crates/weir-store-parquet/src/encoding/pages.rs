//! The pages of a column chunk as they are stored, which is with zstd.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

use super::malformed;
use crate::source::Source;

/// A column chunk's bytes, and its metadata.
pub(crate) type Chunk = (Bytes, ColumnCloseResult);

/// Reads a chunk's pages without decompressing them.
pub(super) fn read(
    source: &Source,
    chunk: &ColumnChunkMetaData,
) -> Result<impl Iterator<Item = Result<Page>> + use<>> {
    let stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
    SerializedPageReader::new(
        Arc::new(source.for_another_read()),
        &stored,
        chunk.num_values() as _,
        None,
    )
}

pub(super) fn write(
    pages: impl IntoIterator<Item = CompressedPage>,
    rows: usize,
    metadata: ColumnChunkMetaDataBuilder,
) -> Result<Chunk> {
    let mut bytes = TrackedWrite::new(Vec::new());
    let (mut writer, mut size, mut values, mut data_at) =
        (SerializedPageWriter::new(&mut bytes), 0, 0, 0);
    for page in pages {
        let is_dictionary = page.compressed_page().is_dictionary_page();
        let written = writer.write_page(page)?;
        size += written.uncompressed_size as i64;
        match is_dictionary {
            true => data_at = written.bytes_written as i64,
            false => values += i64::from(written.num_values),
        }
    }
    let bytes = Bytes::from(bytes.into_inner()?);
    let metadata = metadata
        .set_compression(Compression::ZSTD(Default::default()))
        .set_num_values(values)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(size)
        .set_dictionary_page_offset((data_at > 0).then_some(0))
        .set_data_page_offset(data_at)
        .build()?;
    let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
    let (bloom_filter, column_index, offset_index) = (None, None, None);
    Ok((
        bytes,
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

pub(super) fn data_page(
    page: &[u8],
    rows: usize,
    encoding: Encoding,
    zstd: &mut Compressor,
) -> Result<CompressedPage> {
    let compressed = Page::DataPage {
        buf: zstd.compress(page)?.into(),
        num_values: rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    Ok(CompressedPage::new(compressed, page.len()))
}

pub(super) fn content_size(frame: &[u8]) -> Result<usize> {
    Ok(get_frame_content_size(frame).map_err(|_| malformed())?.ok_or_else(malformed)? as usize)
}

pub(super) fn decompress(frame: &[u8], zstd: &mut Decompressor) -> io::Result<Bytes> {
    zstd.decompress(frame, content_size(frame)?).map(Bytes::from)
}

/// The zstd frames of a dictionary's page.
pub(super) fn frames(mut page: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    std::iter::from_fn(move || {
        let size = (!page.is_empty()).then(|| find_frame_compressed_size(page))?;
        Some(size.ok().and_then(|size| page.split_off(..size)).ok_or_else(malformed))
    })
}

/// Where each entry is in a decompressed frame of a dictionary.
pub(super) fn entries(frame: &[u8]) -> Vec<super::Token> {
    let (mut entries, mut end) = (Vec::new(), 0);
    while let Some(length) = frame.get(end as usize..).and_then(<[u8]>::first_chunk) {
        let start = end + 4;
        end = start + u32::from_le_bytes(*length);
        entries.push(super::Token { row: 0, start, end });
    }
    entries
}
