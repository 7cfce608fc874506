//! Adapts a part's checksummed file to the Parquet library's reader traits.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_fs::{File, Fs};

use super::file::{Blocks, PartFile};

#[derive(Clone)]
pub(super) struct Source {
    open: Arc<Open>,
    position: u64,
}

struct Open {
    fs: Arc<dyn Fs>,
    part: PartFile,
    file: Arc<dyn File>,
    /// The blocks last read, cached because the library reads page headers in tiny pieces.
    latest: Mutex<Blocks>,
    failure: Mutex<Option<io::Error>>,
}

impl Source {
    pub fn open(fs: Arc<dyn Fs>, part: PartFile) -> io::Result<Self> {
        let (file, latest, failure) = (part.open(&*fs)?, Mutex::default(), Mutex::default());
        Ok(Self { open: Arc::new(Open { fs, part, file, latest, failure }), position: 0 })
    }

    /// The I/O error behind a Parquet error. Callers need its kind to recognise damage.
    pub fn cause_of(&self, error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
        self.open.failure.lock().take().unwrap_or_else(|| io::Error::other(error))
    }

    fn checked(&self, range: Range<u64>) -> io::Result<Bytes> {
        let Open { fs, part, file, latest, failure } = &*self.open;
        let mut latest = latest.lock();
        if !latest.covers(&range) {
            *latest = part.read_blocks(&**fs, &**file, &range).inspect_err(|error| {
                *failure.lock() = Some(io::Error::new(error.kind(), error.to_string()));
            })?;
        }
        Ok(latest.slice(range))
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.len().saturating_sub(self.position) as usize);
        buffer[..len].copy_from_slice(&self.checked(self.position..self.position + len as u64)?);
        self.position += len as u64;
        Ok(len)
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.open.part.size()
    }
}

impl ChunkReader for Source {
    type T = Self;

    fn get_read(&self, position: u64) -> Result<Self, ParquetError> {
        Ok(Self { position, ..self.clone() })
    }

    fn get_bytes(&self, position: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.checked(position..position + len as u64)?)
    }
}
