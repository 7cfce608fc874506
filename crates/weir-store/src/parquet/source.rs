//! A file of ours as the Parquet library reads one.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_fs::File;

#[derive(Clone)]
pub(super) struct Source {
    file: Arc<dyn File>,
    position: u64,
    size: u64,
}

impl Source {
    pub fn new(file: Arc<dyn File>, size: u64) -> Self {
        Self { file, position: 0, size }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.size.saturating_sub(self.position) as usize);
        self.file.read_at(self.position, &mut buffer[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Source {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, position: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.file.read_vec(position, len)?.into())
    }
}
