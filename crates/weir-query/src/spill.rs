//! Temporary files for the sorts and aggregates that outgrow a query's memory.
//!
//! The files have no names, so their rows vanish with the worker however it ends. Nothing is left
//! for a backup to copy or for an erasure to miss.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use bytesize::ByteSize;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManagerMode;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use serde::{Deserialize, Serialize};
use weir_fs::{Fs, OsFs};
use weir_sql::failure;
use weir_sql_functions::Error;
use weir_store::sql::out_of_memory;

const READ_BYTES: u64 = 128 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct SpillOptions {
    pub dir: PathBuf,
    /// The most that one query's files may hold at once. With zero, no query spills.
    pub max_bytes: u64,
    /// The free space below which capture refuses events.
    pub reserve_bytes: u64,
}

impl SpillOptions {
    /// Fails unless a query's files may hold this much.
    pub(crate) fn check_room(&self, bytes: u64) -> io::Result<()> {
        let space = OsFs.space(&self.dir)?;
        // A query leaves as much free as it holds, so no number of them can fill the disk.
        let cause = if bytes > self.max_bytes {
            format!("they would take over {} (query.max_spill)", ByteSize(self.max_bytes))
        } else if bytes + self.reserve_bytes.min(space.total_bytes / 10) > space.free_bytes {
            format!("the disk has only {} free", ByteSize(space.free_bytes))
        } else {
            return Ok(());
        };
        Err(io::Error::other(cause))
    }

    pub(crate) fn mode(&self, memory_bytes: usize) -> DiskManagerMode {
        let quota = Quota { options: self.clone(), memory_bytes, used_bytes: AtomicU64::new(0) };
        match self.max_bytes {
            0 => DiskManagerMode::Disabled,
            _ => DiskManagerMode::Custom(Arc::new(Files(quota.into()))),
        }
    }
}

struct Quota {
    options: SpillOptions,
    memory_bytes: usize,
    used_bytes: AtomicU64,
}

impl Quota {
    /// Counts the bytes even if it refuses them, since the query then ends.
    fn take(&self, bytes: u64) -> io::Result<()> {
        self.options.check_room(self.used_bytes.fetch_add(bytes, Relaxed) + bytes)
    }

    fn explain(&self, cause: &io::Error) -> DataFusionError {
        let too_large = out_of_memory(self.memory_bytes);
        failure(Error::new(
            "53200",
            format!("{too_large}, and cannot use temporary files: {cause}"),
        ))
    }
}

struct Files(Arc<Quota>);

impl TempFileFactory for Files {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let quota = self.0.clone();
        let file = tempfile::tempfile_in(&quota.options.dir).map_err(|it| quota.explain(&it))?;
        Ok(Arc::new(Handle(Arc::new(Unnamed { file, size: AtomicU64::new(0), quota }))))
    }
}

struct Unnamed {
    file: File,
    size: AtomicU64,
    quota: Arc<Quota>,
}

impl Drop for Unnamed {
    fn drop(&mut self) {
        self.quota.used_bytes.fetch_sub(*self.size.get_mut(), Relaxed);
    }
}

#[derive(Clone)]
struct Handle(Arc<Unnamed>);

impl SpillFile for Handle {
    fn size(&self) -> Option<u64> {
        Some(self.0.size.load(Relaxed))
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        // The file may still grow while it is read.
        let read_at = async |(Self(it), at): (Self, u64)| {
            let mut bytes = vec![0; READ_BYTES.min(it.size.load(Relaxed) - at) as usize];
            it.file.read_exact_at(&mut bytes, at).map_err(|error| it.quota.explain(&error))?;
            let end = at + bytes.len() as u64;
            Ok((end > at).then(|| (bytes.into(), (Self(it), end))))
        };
        Ok(Box::pin(stream::try_unfold((self.clone(), 0), read_at)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (Unnamed { file, size, quota }, len) = (&*self.0, bytes.len() as u64);
        let written = quota.take(len).and_then(|()| file.write_all_at(bytes, size.load(Relaxed)));
        written.map_err(|it| io::Error::other(quota.explain(&it)))?;
        size.fetch_add(len, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Handle {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(max_bytes: u64) -> Files {
        let options = SpillOptions { dir: std::env::temp_dir(), max_bytes, reserve_bytes: 0 };
        Files(Quota { options, memory_bytes: 1 << 20, used_bytes: AtomicU64::new(0) }.into())
    }

    #[test]
    fn the_limit_is_for_the_files_that_are_open() {
        let files = files(100);
        let written = |bytes| {
            let file = files.create_temp_file("").unwrap();
            file.open_writer().unwrap().write_all(&vec![0; bytes]).map(|()| file)
        };
        drop(written(100).unwrap());
        let _open = written(60).unwrap();
        assert!(written(41).err().unwrap().to_string().contains("query.max_spill"));
    }

    #[test]
    fn a_query_cannot_take_all_the_free_space() {
        let Files(quota) = files(u64::MAX);
        let free_bytes = OsFs.space(&quota.options.dir).unwrap().free_bytes;
        assert!(quota.take(2 * free_bytes).unwrap_err().to_string().contains("the disk has only"));
    }
}
