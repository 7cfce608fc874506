//! A lower bound on CPU cost: only the work that any such pipeline must do, on one thread.

use std::io::{Read, Write};

use anyhow::Result;
use flate2::bufread::GzDecoder;
use rustix::time::{ClockId, clock_gettime};
use serde::de::IgnoredAny;

use crate::workload::Request;

pub struct Floor {
    pub cpu_seconds: f64,
    pub text_bytes: u64,
    pub compressed_bytes: u64,
}

/// Gunzips, scans the JSON, writes and reads LZ4, and compresses with zstd at level 1.
pub fn measure(requests: &[Request]) -> Result<Floor> {
    let started = thread_cpu_seconds();
    let (mut text, mut text_bytes) = (Vec::new(), 0);
    let (mut stored, mut compressed_bytes) = (zstd::Encoder::new(Vec::new(), 1)?, 0);
    for request in requests {
        text.clear();
        text_bytes += GzDecoder::new(&*request.gzip).read_to_end(&mut text)? as u64;
        serde_json::from_slice::<IgnoredAny>(&text)?;
        stored.write_all(&lz4_flex::decompress(&lz4_flex::compress(&text), text.len())?)?;
        compressed_bytes += stored.get_mut().drain(..).len() as u64;
    }
    compressed_bytes += stored.finish()?.len() as u64;
    Ok(Floor { cpu_seconds: thread_cpu_seconds() - started, text_bytes, compressed_bytes })
}

fn thread_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
