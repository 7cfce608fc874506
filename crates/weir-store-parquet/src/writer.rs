//! Writing the Parquet file of one part: from new rows, or from other parts.

use std::collections::BTreeSet;
use std::io::{self, BufWriter};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use weir_fs::FileWriter;

use super::part::{Form, Part, PartDir, ROWS_AT_ONCE};
use super::reader::Field;
use super::rows::Row;
use super::shred::{self, Sample, ShreddedWriter, TEXT};
use super::table::{Table, shredded_properties, shredded_schema};

/// Caps a row group of large rows, so that no batch that is read from it exceeds this.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A shredded row group is larger, since each has its own dictionaries.
const SHREDDED_GROUP_BYTES: usize = 320 << 20;
const SHREDDED_GROUP_ROWS: usize = 400_000;
const DICTIONARIES_BYTES: usize = 32 << 20;
const LARGE_ROW_BYTES: usize = 4 << 10;
/// Roughly how much text decides which paths get a column.
const SAMPLE_BYTES: u64 = 4 << 20;
const SAMPLE_RUN_ROWS: usize = 64;
/// The most columns of paths in a file whose row groups have different ones.
const MAX_PATH_COLUMNS: usize = 512;

type Output = BufWriter<FileWriter>;
type Visit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>) -> io::Result<()>;

impl PartDir {
    /// Writes the part's file. `fill` supplies the rows by calling the function that it is given.
    pub fn write(
        &self,
        part: &mut Part,
        fill: impl FnOnce(Visit) -> io::Result<()>,
    ) -> io::Result<()> {
        let schema = part.table.schema();
        let mut writer = self.create(part, &schema, part.table.writer_properties().build())?;
        let mut group_bytes = 0;
        fill(&mut |columns| {
            group_bytes += part.count_raw_bytes(&columns)?;
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(io::Error::other)?;
            writer.write(&batch).map_err(to_io)?;
            if group_bytes >= ROW_GROUP_BYTES {
                group_bytes = 0;
                writer.flush().map_err(to_io)?;
            }
            Ok(())
        })?;
        self.finish(writer.into_serialized_writer().map_err(to_io)?.0, part)
    }

    pub fn write_rows<T>(
        &self,
        part: &mut Part,
        rows: &[Row<T>],
        to_columns: impl Fn(&[Row<T>]) -> Vec<ArrayRef>,
    ) -> io::Result<()> {
        self.write(part, |write| rows.chunks(ROWS_AT_ONCE).map(to_columns).try_for_each(write))
    }

    /// Writes `rest` from the rows of `part` for which `stays` is true.
    pub fn write_rest(
        &self,
        rest: &mut Part,
        part: &Arc<Part>,
        stays: Vec<bool>,
    ) -> io::Result<()> {
        let is_events = part.table == Table::Events;
        if is_events && part.form != Form::Text {
            rest.form = Form::Shredded;
        }
        self.rewrite(rest, std::slice::from_ref(part), Some(stays.into()))?;
        if is_events { self.write_keys(rest, self.keys_in(rest)?) } else { Ok(()) }
    }

    /// Writes the part's file in its own form, from all rows of `inputs` or from those that stay.
    pub fn rewrite(
        &self,
        part: &mut Part,
        inputs: &[Arc<Part>],
        stays: Option<BooleanArray>,
    ) -> io::Result<()> {
        let read = |visit: Visit| {
            let mut position = 0;
            let mut filter = |mut rows: RecordBatch| {
                if let Some(kept) = stays.as_ref().map(|it| it.slice(position, rows.num_rows())) {
                    position += kept.len();
                    rows = filter_record_batch(&rows, &kept).map_err(io::Error::other)?;
                }
                visit(rows.into_parts().1)
            };
            inputs.iter().try_for_each(|it| self.read(it, &mut filter))
        };
        if part.form != Form::Shredded {
            return self.write(part, read);
        }
        let layout = self.sample(inputs, stays.as_ref())?.layout();
        let schema = shredded_schema(layout.columns.iter().map(|it| shred::column_of(&it.path)));
        let file =
            self.create(part, &schema, shredded_properties(&schema))?.into_serialized_writer();
        let (mut writer, mut group_bytes) =
            (file.and_then(|it| ShreddedWriter::new(it, schema, &layout)).map_err(to_io)?, 0);
        read(&mut |columns| {
            let (bytes, rows) = (part.count_raw_bytes(&columns)?, columns[0].len());
            writer.write(columns).map_err(to_io)?;
            group_bytes += bytes;
            let limit = if bytes <= rows * LARGE_ROW_BYTES {
                SHREDDED_GROUP_BYTES
            } else {
                ROW_GROUP_BYTES
            };
            if group_bytes >= limit
                || writer.group_rows >= SHREDDED_GROUP_ROWS
                || writer.dictionary_bytes() >= DICTIONARIES_BYTES
            {
                group_bytes = 0;
                writer.end_group().map_err(to_io)?;
            }
            Ok(())
        })?;
        writer.end_group().map_err(to_io)?;
        self.finish(writer.file, part)
    }

    /// Samples the properties of the rows that stay, in short runs, so that few pages are read. The
    /// runs are chosen at random, since a sender's events may come in a cycle.
    fn sample(&self, inputs: &[Arc<Part>], stays: Option<&BooleanArray>) -> io::Result<Sample> {
        let share = stays.map_or(1, |it| it.len() / it.true_count().max(1)) as u64;
        let one_in = inputs.iter().map(|it| it.raw_bytes).sum::<u64>() / share / SAMPLE_BYTES + 1;
        let (mut sample, mut random, mut position) =
            (Sample::new(), fastrand::Rng::with_seed(0), 0);
        for input in inputs {
            for group in self.reader(input)?.row_groups() {
                let runs = Vec::from_iter(
                    (0..=group.rows() / SAMPLE_RUN_ROWS).map(|_| random.u64(..one_in) == 0),
                );
                let is_chosen = |row| {
                    runs[row / SAMPLE_RUN_ROWS] && stays.is_none_or(|it| it.value(position + row))
                };
                let chosen = BooleanBuffer::collect_bool(group.rows(), is_chosen);
                position += group.rows();
                for batch in
                    group.read(&[Field::Column(TEXT.into())], Some(chosen), ROWS_AT_ONCE)?
                {
                    batch?.columns[0]
                        .as_string::<i32>()
                        .iter()
                        .flatten()
                        .for_each(|text| sample.add(text));
                }
            }
        }
        Ok(sample)
    }

    /// Writes the part's file from the row groups of others of its form, without decoding them.
    /// Returns `false` and writes nothing if they have too many different columns.
    pub fn concatenate(&self, part: &mut Part, inputs: &[Arc<Part>]) -> io::Result<bool> {
        let readers = inputs.iter().map(|it| self.reader(it)).collect::<io::Result<Vec<_>>>()?;
        let paths = BTreeSet::from_iter(readers.iter().flat_map(|it| it.path_columns()).cloned());
        let (schema, properties) = match part.form {
            _ if paths.len() > MAX_PATH_COLUMNS => return Ok(false),
            Form::Shredded => (shredded_schema(paths), shredded_properties(&Schema::empty())),
            _ => (part.table.schema(), part.table.writer_properties().build()),
        };
        let (mut writer, _) =
            self.create(part, &schema, properties)?.into_serialized_writer().map_err(to_io)?;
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
        self.finish(writer, part).map(|()| true)
    }

    fn create(
        &self,
        part: &Part,
        schema: &SchemaRef,
        properties: WriterProperties,
    ) -> io::Result<ArrowWriter<Output>> {
        let file =
            BufWriter::with_capacity(1 << 18, FileWriter::create(&*self.fs, &self.path_of(part))?);
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(file, schema.clone(), options).map_err(to_io)
    }

    /// Syncs the file and records its size in `part`. Verifies it, since it may replace other parts.
    fn finish(&self, writer: SerializedFileWriter<Output>, part: &mut Part) -> io::Result<()> {
        let groups = writer.flushed_row_groups();
        part.row_groups = groups.len() as u64;
        part.rows = groups.iter().map(|group| group.num_rows() as u64).sum();
        (part.size, part.crc32) = writer.into_inner().map_err(to_io)?.into_inner()?.finish()?;
        self.verify(part)
    }
}

impl Part {
    /// Adds the size of these rows to the part's, and returns it.
    fn count_raw_bytes(&mut self, columns: &[ArrayRef]) -> io::Result<usize> {
        let sizes = columns.iter().map(|it| it.to_data().get_slice_memory_size());
        let bytes = sizes.sum::<Result<usize, _>>().map_err(io::Error::other)?;
        self.raw_bytes += bytes as u64;
        Ok(bytes)
    }
}

fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        error => io::Error::other(error),
    }
}
