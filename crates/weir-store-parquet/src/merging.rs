//! Writing a part from the pages of others of its form, without decoding their rows.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArrayType;

use super::encoding::{Input, Merger};
use super::part::{Form, Part, PartDir};
use super::reader::{PartReader, RowGroup};
use super::table::{shredded_properties, shredded_schema};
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

    let mut file = dir.create(part, &shredded_schema(paths), shredded_properties([]))?;
    let (columns, properties) = (file.schema_descr().columns().to_vec(), file.properties().clone());
    let mut merger = Merger::new().map_err(to_io)?;
    for run in runs {
        let mut merged = file.next_row_group().map_err(to_io)?;
        for column in &columns {
            let inputs = Vec::from_iter(run.iter().map(|(reader, group)| {
                let chunk =
                    reader.column(&column.path().parts()[0]).map(|at| group.metadata().column(at));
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
    let (schema, properties) = match part.form {
        _ if paths.len() > MAX_PATH_COLUMNS => return Ok(false),
        Form::Shredded => (shredded_schema(paths), shredded_properties([])),
        _ => (part.table.schema(), part.table.writer_properties().build()),
    };
    let mut writer = dir.create(part, &schema, properties)?;
    for (reader, group) in
        readers.iter().flat_map(|it| it.clone().row_groups().map(move |group| (it, group)))
    {
        let (source, mut copy) =
            (reader.source.for_another_read(), writer.next_row_group().map_err(to_io)?);
        let mut copy_column = |name: &str| {
            let Some(column) = reader.column(name).map(|at| group.metadata().column(at)) else {
                let mut nulls = copy.next_column()?.expect("the schema has the column");
                nulls.typed::<ByteArrayType>().write_batch(
                    &[],
                    Some(&vec![0; group.rows()]),
                    None,
                )?;
                return nulls.close();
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
        let copied = schema.fields().iter().try_for_each(|it| copy_column(it.name()));
        copied.map_err(|error| source.cause_of(error))?;
        copy.close().map_err(to_io)?;
    }
    part.raw_bytes = inputs.iter().map(|it| it.raw_bytes).sum();
    dir.finish(writer, part).map(|()| true)
}
