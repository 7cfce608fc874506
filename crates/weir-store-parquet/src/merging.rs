//! Writing a part from the pages of others of its form, without decoding their rows.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::encoding::{Input, Merger};
use super::part::{Form, Part, PartDir};
use super::reader::{PartReader, RowGroup};
use super::writer::{GroupSize, to_io};

/// The most columns of paths in a file whose row groups have different ones.
const MAX_PATH_COLUMNS: usize = 512;

fn open(
    dir: &PartDir,
    inputs: &[Arc<Part>],
) -> io::Result<(Vec<Arc<PartReader>>, BTreeSet<String>)> {
    let readers = inputs.iter().map(|it| dir.reader(it)).collect::<io::Result<Vec<_>>>()?;
    let paths = readers.iter().flat_map(|it| it.path_columns()).cloned().collect();
    Ok((readers, paths))
}

fn chunk_of<'a>(
    reader: &PartReader,
    group: &'a RowGroup,
    column: &ColumnDescPtr,
) -> Option<&'a ColumnChunkMetaData> {
    reader.column(&column.path().parts()[0]).map(|at| group.metadata().column(at))
}

/// Joins the row groups of parts that share a layout into as few as their limits allow.
pub(super) fn merge_groups(dir: &PartDir, part: &mut Part, inputs: &[Arc<Part>]) -> io::Result<()> {
    let (readers, paths) = open(dir, inputs)?;
    let (mut runs, mut size) = (Vec::<Vec<(&PartReader, RowGroup)>>::new(), GroupSize::default());
    for (input, reader) in inputs.iter().zip(&readers) {
        for group in reader.clone().row_groups() {
            let (rows, chunks) = (group.rows(), group.metadata().columns().iter());
            let with_dictionary = chunks.filter(|it| it.dictionary_page_offset().is_some());
            // With the keys and before repeats are dropped, the chunks are about twice their dictionaries.
            let dictionary_bytes =
                with_dictionary.map(|it| it.uncompressed_size() as usize).sum::<usize>() / 2;
            let raw_bytes = (input.raw_bytes * rows as u64 / input.rows) as usize;
            let own = GroupSize::new(rows, raw_bytes, dictionary_bytes);
            size = size.plus(own);
            if size.is_full() || runs.is_empty() {
                size = own;
                runs.push(Vec::new());
            }
            runs.last_mut().expect("a run is open").push((reader, group));
        }
    }

    let mut file = dir.create_shredded(part, paths)?;
    let (columns, properties) = (file.schema_descr().columns().to_vec(), file.properties().clone());
    let mut merger = Merger::new().map_err(to_io)?;
    for run in runs {
        let mut merged = file.next_row_group().map_err(to_io)?;
        for column in &columns {
            let inputs = Vec::from_iter(run.iter().map(|(reader, group)| {
                let chunk = chunk_of(reader, group, column);
                Input { source: &reader.source, chunk, rows: group.rows() }
            }));
            let (bytes, chunk) =
                merger.merge(column.clone(), &inputs, &properties).map_err(to_io)?;
            merged.append_column(&bytes, chunk).map_err(to_io)?;
        }
        merged.close().map_err(to_io)?;
    }
    (part.raw_bytes, part.layout) = (inputs.iter().map(|it| it.raw_bytes).sum(), inputs[0].layout);
    dir.finish(file, part)
}

/// Copies the row groups of the parts as they are.
/// Returns `false` and writes nothing if they have too many different columns.
pub(super) fn concatenate(
    dir: &PartDir,
    part: &mut Part,
    inputs: &[Arc<Part>],
) -> io::Result<bool> {
    let (readers, paths) = open(dir, inputs)?;
    let mut writer = match part.form {
        _ if paths.len() > MAX_PATH_COLUMNS => return Ok(false),
        Form::Shredded => dir.create_shredded(part, paths)?,
        _ => dir.create(part, &part.table.schema(), part.table.writer_properties().build())?,
    };
    let (columns, mut merger) =
        (writer.schema_descr().columns().to_vec(), Merger::new().map_err(to_io)?);
    for (reader, group) in
        readers.iter().flat_map(|it| it.clone().row_groups().map(move |group| (it, group)))
    {
        let (source, mut copy) =
            (reader.source.for_another_read(), writer.next_row_group().map_err(to_io)?);
        let copy_column = |column: &ColumnDescPtr| {
            let Some(column) = chunk_of(reader, &group, column) else {
                let absent = Input { source: &source, chunk: None, rows: group.rows() };
                let (bytes, chunk) = merger.copy(column.clone(), &[absent])?;
                return copy.append_column(&bytes, chunk);
            };
            let chunk = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: group.rows() as u64,
                metadata: column.clone(),
                bloom_filter: Sbbf::read_from_column_chunk(column, &source)?,
                column_index: None,
                offset_index: None,
            };
            copy.append_column(&source, chunk)
        };
        columns.iter().try_for_each(copy_column).map_err(|error| source.cause_of(error))?;
        copy.close().map_err(to_io)?;
    }
    part.raw_bytes = inputs.iter().map(|it| it.raw_bytes).sum();
    dir.finish(writer, part).map(|()| true)
}
