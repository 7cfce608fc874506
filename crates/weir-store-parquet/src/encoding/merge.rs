//! Joins the chunks of one column from several row groups, without decoding any row's value.
//!
//! Pages without a dictionary are copied. The others get new keys for a joint dictionary.

use std::collections::BTreeSet;

use parquet::basic::Encoding;
use parquet::column::page::CompressedPage;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::{Compressor, Decompressor};

use super::dictionary::DictionaryColumn;
use super::key_page::{self, KeyPage};
use super::pages::{self, Chunk};
use super::{has_values, malformed};
use crate::source::Source;

pub(crate) struct Input<'a> {
    pub source: &'a Source,
    /// `None` if the row group lacks the column, which is then null there.
    pub chunk: Option<&'a ColumnChunkMetaData>,
    pub rows: usize,
}

pub(crate) struct Merger {
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
}

impl Merger {
    pub fn new() -> Result<Self> {
        Ok(Self { compressor: Compressor::new(1)?, decompressor: Decompressor::new()? })
    }

    /// Of the inputs' chunks that have values, either all must have a dictionary, or none.
    pub fn merge(
        &mut self,
        column: ColumnDescPtr,
        inputs: &[Input],
        properties: &WriterProperties,
    ) -> Result<Chunk> {
        if !inputs.iter().filter_map(|it| it.chunk).any(|it| it.dictionary_page_offset().is_some())
        {
            return self.copy(column, inputs);
        }
        let mut merged = DictionaryColumn::new(column);
        for input in inputs {
            // The chunk of nulls that an earlier merge wrote for an absent column has no dictionary.
            match input.chunk.filter(|it| has_values(it)) {
                Some(chunk) => self.add_keys(&mut merged, input.source, chunk)?,
                None => merged.end_page(input.rows, &mut self.compressor)?,
            }
        }
        merged.finish(inputs.iter().map(|it| it.rows).sum(), properties, &mut self.compressor)
    }

    fn add_keys(
        &mut self,
        merged: &mut DictionaryColumn,
        source: &Source,
        chunk: &ColumnChunkMetaData,
    ) -> Result<()> {
        let (mut stored, mut new_keys) = (pages::read(source, chunk)?, Vec::new());
        let dictionary = stored
            .next()
            .transpose()?
            .filter(|it| it.is_dictionary_page())
            .ok_or_else(malformed)?;
        for frame in pages::frames(dictionary.buffer()) {
            let frame = pages::decompress(frame?, &mut self.decompressor)?;
            merged.dictionary.intern_all(&frame, &pages::entries(&frame), &mut new_keys);
        }
        for page in stored {
            let page = page?;
            let (rows, bytes) = (
                page.num_values() as usize,
                pages::decompress(page.buffer(), &mut self.decompressor)?,
            );
            let page = KeyPage::parse(bytes, rows, merged.is_nullable())?;
            match new_keys[..] {
                [only] => merged.keys.resize(page.keys().len(), only),
                _ => merged.keys.extend(page.keys().map(|key| new_keys[key])),
            }
            merged.present.extend_from_slice(page.present.as_deref().unwrap_or_default());
            merged.end_page(rows, &mut self.compressor)?;
        }
        Ok(())
    }

    /// Joins chunks that have no dictionary.
    pub fn copy(&mut self, column: ColumnDescPtr, inputs: &[Input]) -> Result<Chunk> {
        let mut all = Vec::new();
        for Input { source, chunk, rows } in inputs {
            let Some(chunk) = chunk else {
                all.push(pages::data_page(
                    &key_page::nulls(*rows),
                    *rows,
                    Encoding::PLAIN,
                    &mut self.compressor,
                )?);
                continue;
            };
            for page in pages::read(source, chunk)? {
                let page = page?;
                let size = pages::content_size(page.buffer())?;
                all.push(CompressedPage::new(page, size));
            }
        }
        let encodings =
            BTreeSet::from_iter(all.iter().map(CompressedPage::encoding).chain([Encoding::RLE]));
        let mut metadata =
            ColumnChunkMetaData::builder(column).set_encodings(Vec::from_iter(encodings));
        if let Some(statistics) = statistics_of(inputs) {
            metadata = metadata.set_statistics(statistics);
        }
        pages::write(all, inputs.iter().map(|it| it.rows).sum(), metadata)
    }
}

/// The joint statistics of the types that a reader uses them for: times, offsets and text.
fn statistics_of(inputs: &[Input]) -> Option<Statistics> {
    let (mut nulls, mut with_values, mut first) = (0, Vec::new(), None);
    for Input { chunk, rows, .. } in inputs {
        let Some(chunk) = chunk else {
            nulls += *rows as u64;
            continue;
        };
        let statistics = chunk.statistics()?;
        nulls += statistics.null_count_opt()?;
        with_values.extend(has_values(chunk).then_some(statistics));
        first.get_or_insert(statistics);
    }
    match first {
        Some(Statistics::Int64(_)) => {
            let bounds = |it: &Statistics| match it {
                Statistics::Int64(it) => Some((*it.min_opt()?, *it.max_opt()?)),
                _ => None,
            };
            let (min, max) = widest(with_values.into_iter().map(bounds));
            Some(Statistics::int64(min, max, None, Some(nulls), false))
        }
        // Only a path's column can be absent. Readers tell by its nulls that the path is in the rest.
        Some(Statistics::ByteArray(_)) | None => {
            let (min, max) = widest(
                with_values.into_iter().map(|it| it.min_bytes_opt().zip(it.max_bytes_opt())),
            );
            let [min, max] = [min, max].map(|it| it.map(|it| it.to_vec().into()));
            // The library shortens a long bound.
            let bounds = ValueStatistics::new(min, max, None, Some(nulls), false);
            Some(Statistics::ByteArray(bounds.with_min_is_exact(false).with_max_is_exact(false)))
        }
        _ => None,
    }
}

/// The lowest and the highest of all bounds, unless one is unknown.
fn widest<T: Ord>(bounds: impl Iterator<Item = Option<(T, T)>>) -> (Option<T>, Option<T>) {
    let wider =
        |a: Option<(T, T)>, b: Option<(T, T)>| a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
    bounds.reduce(wider).flatten().unzip()
}
