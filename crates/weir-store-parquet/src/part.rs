//! Writing and reading the Parquet file of one part.

use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder as ReaderBuilder,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use serde::{Deserialize, Serialize};
use weir_core::{Record, Timestamp};
use weir_fs::{File, FileWriter, Fs};
use weir_store::Outcome;

use super::file::PartFile;
use super::keys::{self, Key, KeyFile, KeyRange, key_of};
use super::rows::{self, Row, upgraded};
use super::source::Source;
use super::table::Table;

/// Rows pass through Arrow this many at a time, which keeps them in the processor's cache.
const ROWS_AT_ONCE: usize = 1_024;
/// Caps a row group's size, because a query holds one row group in memory per thread.
const ROW_GROUP_LIMIT_BYTES: u64 = 64 << 20;

/// A part as the manifest describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub id: u64,
    pub table: Table,
    /// When the part's oldest rows were first written.
    pub written_at: Timestamp,
    pub rows: u64,
    pub row_groups: u64,
    /// The size of the rows before encoding.
    pub raw_bytes: u64,
    pub size: u64,
    pub crc32: u32,
    /// Counts of this part's receipts that have no row. All zero unless the part holds receipts.
    pub rowless: Rowless,
    /// The lowest and highest dedup key, if the part holds events.
    pub keys: Option<KeyRange>,
}

/// How many receipts have each of the outcomes that leave no row.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Rowless {
    pub duplicate: u64,
    pub filtered: u64,
    pub retried: u64,
    #[serde(default)]
    pub erased: u64,
}

impl Rowless {
    pub fn count(outcomes: impl Iterator<Item = Outcome> + Clone) -> Self {
        let [duplicate, filtered, retried, erased] =
            [Outcome::Duplicate, Outcome::Filtered, Outcome::Retried, Outcome::Erased]
                .map(|outcome| outcomes.clone().filter(|it| *it == outcome).count() as u64);
        Self { duplicate, filtered, retried, erased }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            duplicate: self.duplicate + other.duplicate,
            filtered: self.filtered + other.filtered,
            retried: self.retried + other.retried,
            erased: self.erased + other.erased,
        }
    }
}

impl Part {
    pub fn file_name(&self) -> String {
        format!("{}-{:012}.parquet", self.table.name(), self.id)
    }
}

pub(super) struct PartDir {
    pub fs: Arc<dyn Fs>,
    pub path: PathBuf,
    pub next_id: AtomicU64,
}

type Output = BufWriter<FileWriter>;

impl PartDir {
    pub fn path_of(&self, part: &Part) -> PathBuf {
        self.path.join(part.file_name())
    }

    pub fn keys_path_of(&self, part: &Part) -> PathBuf {
        self.path_of(part).with_extension("keys")
    }

    pub fn sums_path_of(&self, part: &Part) -> PathBuf {
        self.path_of(part).with_extension("sums")
    }

    pub fn file_of(&self, part: &Part) -> PartFile {
        PartFile::new(self.path_of(part), part.size, part.crc32)
    }

    pub fn remove(&self, part: &Part) -> io::Result<()> {
        self.fs.remove(&self.path_of(part))?;
        if part.size > PartFile::SMALL_BYTES {
            self.fs.remove(&self.sums_path_of(part))?;
        }
        self.fs.remove(&self.keys_path_of(part))
    }

    /// Writes the part's file. `fill` supplies the rows by calling the function that it is given.
    pub fn write(
        &self,
        part: &mut Part,
        fill: impl FnOnce(&mut dyn FnMut(Vec<ArrayRef>) -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut writer, schema) = (self.create(part)?, part.table.schema());
        let mut group_bytes = 0;
        fill(&mut |columns| {
            let batch = RecordBatch::try_new(schema.clone(), columns).map_err(io::Error::other)?;
            writer.write(&batch).map_err(to_io)?;
            let bytes = batch.get_array_memory_size() as u64;
            part.raw_bytes += bytes;
            group_bytes += bytes;
            if group_bytes >= ROW_GROUP_LIMIT_BYTES {
                group_bytes = 0;
                writer.flush().map_err(to_io)?;
            }
            Ok(())
        })?;
        self.finish(writer.into_serialized_writer().map_err(to_io)?.0, part)
    }

    /// Writes the part's file from the row groups of others, without decoding them.
    pub fn concatenate(&self, part: &mut Part, inputs: &[Arc<Part>]) -> io::Result<()> {
        let (mut writer, _) = self.create(part)?.into_serialized_writer().map_err(to_io)?;
        for input in inputs {
            let (source, metadata) = self.open_parquet(input)?;
            for group in metadata.metadata().row_groups() {
                let mut copy = writer.next_row_group().map_err(to_io)?;
                for column in group.columns() {
                    let chunk = ColumnCloseResult {
                        bytes_written: column.compressed_size() as u64,
                        rows_written: group.num_rows() as u64,
                        metadata: column.clone(),
                        bloom_filter: None,
                        column_index: None,
                        offset_index: None,
                    };
                    copy.append_column(&source, chunk).map_err(|error| source.cause_of(error))?;
                }
                copy.close().map_err(to_io)?;
            }
            part.raw_bytes += input.raw_bytes;
        }
        self.finish(writer, part)
    }

    /// Passes the part's rows to `visit` in order. Fails rather than pass on a damaged row.
    pub fn read(
        &self,
        part: &Part,
        visit: impl FnMut(RecordBatch) -> io::Result<()>,
    ) -> io::Result<()> {
        self.read_groups(part, None, 0..usize::MAX, visit)
    }

    /// Like [`Self::read`], but `visit` cannot fail, and `columns` can limit what is read.
    pub fn scan(
        &self,
        part: &Part,
        columns: Option<&[&str]>,
        mut visit: impl FnMut(&RecordBatch),
    ) -> io::Result<()> {
        self.read_groups(part, columns, 0..usize::MAX, |rows| {
            visit(&rows);
            Ok(())
        })
    }

    /// Visits each event or quarantined item with its topic, partition and offset. Skips
    /// properties.
    pub fn read_records(
        &self,
        part: &Part,
        mut visit: impl FnMut((&str, u32, u64), Record),
    ) -> io::Result<()> {
        let schema = part.table.schema();
        let columns = schema.fields().iter().map(|field| field.name().as_str());
        let columns = Vec::from_iter(columns.filter(|name| *name != "properties"));
        self.scan(part, Some(&columns), |rows| {
            let records = rows::read_records(part.table, rows);
            rows::origins(rows).zip(records).for_each(|(origin, record)| visit(origin, record));
        })
    }

    /// The keys of a part of events, in the order of its rows.
    pub fn keys_in(&self, part: &Part) -> io::Result<Vec<Key>> {
        let mut keys = Vec::with_capacity(part.rows as usize);
        self.read_records(part, |_, record| {
            if let Record::Event(event) = record {
                keys.push(key_of(&event));
            }
        })?;
        Ok(keys)
    }

    pub fn open_keys(&self, part: &Part) -> io::Result<KeyFile> {
        KeyFile::open(&*self.fs, &self.keys_path_of(part))
    }

    pub fn write_keys(&self, part: &mut Part, mut keys: Vec<Key>) -> io::Result<()> {
        keys.sort_unstable();
        let path = self.keys_path_of(part);
        part.keys = keys::write(&*self.fs, &path, keys.into_iter().map(Ok))?;
        Ok(())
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
    pub fn write_rest(&self, rest: &mut Part, part: &Part, stays: Vec<bool>) -> io::Result<()> {
        let (mut stays, mut keys) = (stays.into_iter(), Vec::new());
        self.write(rest, |write| {
            self.read(part, |rows| {
                let kept = BooleanArray::from_iter(stays.by_ref().take(rows.num_rows()));
                let rows = filter_record_batch(&rows, &kept).map_err(io::Error::other)?;
                if part.table == Table::Events {
                    keys.extend(rows::read_events(&rows).map(|event| key_of(&event)));
                }
                write(rows.into_parts().1)
            })
        })?;
        if part.table == Table::Events { self.write_keys(rest, keys) } else { Ok(()) }
    }

    /// For each row group, a range that has all its offsets.
    pub fn offsets_by_group(&self, part: &Part) -> io::Result<Vec<Range<u64>>> {
        let offsets = |group: &RowGroupMetaData| match group.columns().last()?.statistics()? {
            Statistics::Int64(it) => Some(*it.min_opt()? as u64..*it.max_opt()? as u64 + 1),
            _ => None,
        };
        let (_, metadata) = self.open_parquet(part)?;
        let groups = metadata.metadata().row_groups().iter();
        Ok(groups.map(|group| offsets(group).unwrap_or(0..u64::MAX)).collect())
    }

    pub fn read_groups(
        &self,
        part: &Part,
        columns: Option<&[&str]>,
        groups: Range<usize>,
        mut visit: impl FnMut(RecordBatch) -> io::Result<()>,
    ) -> io::Result<()> {
        let (source, metadata) = self.open_parquet(part)?;
        let columns = columns.map_or(ProjectionMask::all(), |columns| {
            ProjectionMask::columns(metadata.parquet_schema(), columns.iter().copied())
        });
        // Read one row group at a time, so that a batch of large rows never exceeds a group's size.
        for group in groups.start..groups.end.min(metadata.metadata().num_row_groups()) {
            let batches = ReaderBuilder::new_with_metadata(source.clone(), metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(columns.clone())
                .with_batch_size(ROWS_AT_ONCE);
            for batch in batches.build().map_err(|error| source.cause_of(error))? {
                visit(batch.and_then(upgraded).map_err(|error| source.cause_of(error))?)?;
            }
        }
        Ok(())
    }

    pub fn open(&self, part: &Part) -> io::Result<Arc<dyn File>> {
        self.file_of(part).open(&*self.fs)
    }

    pub fn verify(&self, part: &Part) -> io::Result<()> {
        self.file_of(part).verify(&*self.fs)
    }

    fn create(&self, part: &Part) -> io::Result<ArrowWriter<Output>> {
        let file = FileWriter::create(&*self.fs, &self.path_of(part))?;
        let (schema, properties) = (part.table.schema(), part.table.writer_properties());
        ArrowWriter::try_new(BufWriter::with_capacity(1 << 18, file), schema, Some(properties))
            .map_err(to_io)
    }

    fn open_parquet(&self, part: &Part) -> io::Result<(Source, ArrowReaderMetadata)> {
        let source = Source::open(self.fs.clone(), self.file_of(part))?;
        let metadata = ArrowReaderMetadata::load(&source, Default::default());
        let metadata = metadata.map_err(|error| source.cause_of(error))?;
        Ok((source, metadata))
    }

    /// Syncs the file and records its size in `part`. Verifies it, since it may replace other
    /// parts.
    fn finish(&self, writer: SerializedFileWriter<Output>, part: &mut Part) -> io::Result<()> {
        let groups = writer.flushed_row_groups();
        part.row_groups = groups.len() as u64;
        part.rows = groups.iter().map(|group| group.num_rows() as u64).sum();
        (part.size, part.crc32) = writer.into_inner().map_err(to_io)?.into_inner()?.finish()?;
        self.verify(part)
    }
}

fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        error => io::Error::other(error),
    }
}
