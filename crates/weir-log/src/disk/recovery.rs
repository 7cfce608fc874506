//! Opening a topic. Only the last segment is read whole, and of the others only the header.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_core::{Offsets, Topic};
use weir_fs::{File, Fs};

use super::Shared;
use super::chain::{Chain, Checkpoint, Segment, State, exceeds, raise, segment_name};
use super::frame::{Frames, header_len};

pub(super) fn recover(
    shared: Arc<Shared>,
    log_dir: &Path,
    topic: Topic,
    resume_from: Option<Offsets>,
) -> io::Result<Arc<Chain>> {
    let (fs, partitions) = (&*shared.fs, shared.options.partitions as usize);
    let dir = log_dir.join(topic.as_str());
    fs.create_dir_all(&dir)?;
    let document = Checkpoint::file(shared.fs.clone(), &dir);
    let checkpoint: Checkpoint = match document.load() {
        // Without a checkpoint, consumers start over. That repeats work and loses nothing.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::error!(%error, "going on without the log's checkpoint");
            Checkpoint::default()
        }
        loaded => loaded?.unwrap_or_default(),
    };

    let mut committed = vec![0; partitions];
    match resume_from {
        None => raise(&mut committed, &checkpoint.committed),
        Some(offsets) => (0..).zip(&mut committed).for_each(|(partition, committed)| {
            *committed = offsets.get(&partition).copied().unwrap_or(0);
        }),
    }
    let mut ends = committed.clone();
    raise(&mut ends, &checkpoint.ends);

    let mut segments = list_segments(fs, &dir, partitions)?;
    if let Some(last) = segments.back_mut() {
        let file = fs.open(&dir.join(segment_name(last.number)))?;
        settle_tail(&*file, last, &mut ends, &topic)?;
    }
    fs.sync_dir(&dir)?;

    shared.metrics.size_bytes.inc_by(segments.iter().map(|segment| segment.size as i64).sum());
    let canaries = checkpoint.canaries;
    let state = Mutex::new(State { segments, ends, committed, canaries, ..State::default() });
    let checkpoint = Mutex::new(document);
    Ok(Arc::new(Chain { shared, topic, dir, state, checkpoint, appended: Notify::new() }))
}

fn list_segments(fs: &dyn Fs, dir: &Path, partitions: usize) -> io::Result<VecDeque<Segment>> {
    let mut segments = VecDeque::new();
    for name in fs.list(dir)? {
        let Some(Ok(number)) = name.strip_suffix(".log").map(str::parse) else { continue };
        let path = dir.join(name);
        let file = fs.open(&path)?;
        let size = file.size()?;
        match (Frames { file: &*file, size, partitions }).next_header(0)? {
            Some(first) => {
                let (started_at, firsts) = (first.written_at, first.firsts);
                segments.push_back(Segment { number, started_at, firsts, size });
            }
            // Safe to remove: no record is written before a segment's opening frame is synced.
            None if size <= header_len(partitions) as u64 => fs.remove(&path)?,
            None => {
                tracing::error!(segment = %path.display(), "setting aside an unreadable segment");
                fs.rename(&path, &path.with_extension("damaged"))?;
            }
        }
    }
    Ok(segments)
}

/// Recovers the last segment: raises `ends` to its end offsets, truncates an unfinished frame, and
/// syncs the file.
fn settle_tail(
    file: &dyn File,
    segment: &mut Segment,
    ends: &mut [u64],
    topic: &Topic,
) -> io::Result<()> {
    let frames = Frames { file, size: segment.size, partitions: ends.len() };
    let (mut position, mut last_whole, mut found_ends) = (0, 0..0, segment.firsts.clone());
    while let Some(header) = frames.next_header(position)? {
        position = header.next_position();
        // Even a torn frame proves that everything before it was synced.
        raise(ends, &header.firsts);
        if frames.payload(&header)?.is_some() {
            (last_whole, found_ends) = (header.position..position, header.ends);
        }
    }
    let is_damaged = exceeds(ends, &found_ends);
    raise(ends, &found_ends);

    // If the last frame's fsync failed, the frame may be only in the page cache. Writing it again
    // gets it to the disk.
    let frame = file.read_vec(last_whole.start, (last_whole.end - last_whole.start) as usize)?;
    file.write_at(last_whole.start, &frame)?;
    // Truncate only an unfinished write. Damaged bytes stay for the reader to copy and report.
    if last_whole.end < segment.size && !is_damaged {
        let bytes = segment.size - last_whole.end;
        tracing::warn!(%topic, bytes, "trimming an unfinished write from the end of the log");
        file.truncate(last_whole.end)?;
        segment.size = last_whole.end;
    }
    file.sync()
}
