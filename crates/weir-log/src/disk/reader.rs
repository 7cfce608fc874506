//! Reads a topic in order. Damaged records are reported as lost, and reading continues.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use weir_core::{Loss, PartitionId};
use weir_fs::{File, blocking};

use super::chain::{Chain, Segment, exceeds, raise, segment_name};
use super::frame::Frames;
use crate::LogRecord;

#[derive(Debug)]
pub(super) enum Step {
    CaughtUp,
    Records(Vec<LogRecord>),
    Lost(Vec<Loss>),
}

pub(super) struct Reader {
    pub chain: Arc<Chain>,
    /// The next offset of each partition.
    next: Vec<u64>,
    open: Option<OpenSegment>,
}

struct OpenSegment {
    number: u64,
    file: Arc<dyn File>,
    position: u64,
}

impl Reader {
    pub fn from_commit(chain: Arc<Chain>) -> Self {
        let next = chain.state.lock().committed.clone();
        Self::from_offsets(chain, next)
    }

    pub fn from_offsets(chain: Arc<Chain>, next: Vec<u64>) -> Self {
        Self { chain, next, open: None }
    }

    /// Stops reading the partitions that have reached `ends`. Returns whether any is left.
    pub fn stop_at(&mut self, ends: &[u64]) -> bool {
        let done = self.next.iter_mut().zip(ends).filter(|(next, end)| **next >= **end);
        done.map(|(next, _)| *next = u64::MAX).count() < ends.len()
    }

    /// Like [`Self::step`], but when caught up, waits up to `wait` for an append before returning.
    pub async fn step_or_wait(&mut self, wait: Duration) -> io::Result<Step> {
        let chain = self.chain.clone();
        let appended = chain.appended.notified();
        let step = blocking(|| self.step())?;
        if matches!(step, Step::CaughtUp) {
            drop(tokio::time::timeout(wait, appended).await);
        }
        Ok(step)
    }

    /// Reads the next frame's records, or reports the offsets that are missing before that frame.
    pub fn step(&mut self) -> io::Result<Step> {
        let (segment, ends) = {
            let state = self.chain.state.lock();
            if !exceeds(&state.ends, &self.next) {
                return Ok(Step::CaughtUp);
            }
            let mut indexes = 0..state.segments.len();
            match indexes.find(|index| exceeds(state.ends_of(*index), &self.next)) {
                Some(index) => (Some(state.segments[index].clone()), state.ends_of(index).to_vec()),
                None => (None, state.ends.clone()),
            }
        };
        const GONE: &str = "they are no longer in the log";
        match segment {
            None => Ok(self.lose_up_to(&ends, GONE)),
            Some(segment) if exceeds(&segment.firsts, &self.next) => {
                Ok(self.lose_up_to(&segment.firsts, GONE))
            }
            Some(segment) => self.step_in(&segment, &ends),
        }
    }

    fn step_in(&mut self, segment: &Segment, ends: &[u64]) -> io::Result<Step> {
        let chain = self.chain.clone();
        let note_damage = || {
            chain.state.lock().damaged.insert(segment.number);
            format!("segment {} is damaged or missing", segment_name(segment.number))
        };
        let open = match self.open.take().filter(|open| open.number == segment.number) {
            Some(open) => open,
            None => match self.chain.shared.fs.open(&self.chain.segment_path(segment.number)) {
                Ok(file) => OpenSegment { number: segment.number, file, position: 0 },
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(self.lose_up_to(ends, &note_damage()));
                }
                Err(error) => return Err(error),
            },
        };
        let size = segment.size.min(open.file.size()?);
        let frames = Frames { file: &*open.file, size, partitions: ends.len() };
        let mut position = open.position;
        let step = loop {
            // Ignore a frame with offsets past the segment's end: its write failed, so it is void.
            let header = frames.next_header(position)?.filter(|next| !exceeds(&next.ends, ends));
            let Some(header) = header else {
                self.set_aside(&open, position..size)?;
                position = segment.size;
                break self.lose_up_to(ends, &note_damage());
            };
            self.set_aside(&open, position..header.position)?;
            position = header.position;
            if exceeds(&header.firsts, &self.next) {
                break self.lose_up_to(&header.firsts, &note_damage());
            }
            position = header.next_position();
            if !exceeds(&header.ends, &self.next) {
                continue;
            }
            match frames.payload(&header)?.and_then(|payload| header.records(&payload)) {
                None => self.set_aside(&open, header.position..position.min(size))?,
                Some(mut records) => {
                    records.retain(|record| record.offset >= self.next[record.partition as usize]);
                    raise(&mut self.next, &header.ends);
                    break Step::Records(records);
                }
            }
        };
        self.open = Some(OpenSegment { position, ..open });
        Ok(step)
    }

    fn lose_up_to(&mut self, offsets: &[u64], cause: &str) -> Step {
        let ranges = self.next.iter().zip(offsets).map(|(next, end)| *next..*end);
        let missing = (0..).zip(ranges).filter(|(_, offsets)| !offsets.is_empty());
        let losses = Vec::from_iter(missing.map(|(partition, offsets)| {
            let place = PartitionId { topic: self.chain.topic.clone(), partition };
            Loss { place, offsets, cause: cause.into() }
        }));
        raise(&mut self.next, offsets);
        Step::Lost(losses)
    }

    /// Copies damaged bytes to a `.damaged` file, which retention does not delete.
    fn set_aside(&self, segment: &OpenSegment, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let fs = &self.chain.shared.fs;
        let path = self.chain.segment_path(segment.number);
        let path = path.with_extension(format!("at-{}.damaged", range.start));
        tracing::error!(file = %path.display(), "setting aside damaged bytes of the log");
        let copy = fs.create(&path)?;
        copy.write_at(0, &segment.file.read_vec(range.start, (range.end - range.start) as usize)?)?;
        copy.sync()?;
        fs.sync_dir(&self.chain.dir)
    }
}
