//! Copies the log for a backup. Only records that are not in the store yet are copied, since the
//! stored ones may have been erased from the store, and a restore must not bring them back.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{Frontier, Timestamp, Topic};
use weir_fs::{FileWriter, Fs};

use super::DiskLog;
use super::chain::{Chain, Checkpoint, Segment, exceeds, raise, segment_name};
use super::frame::{self, Chunk, Frames};
use crate::{LogRecord, Records};

/// Returns a replacement for a record's value, if that value must not be copied.
pub type Replace<'a> = &'a dyn Fn(&Topic, &[u8]) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct FrozenLog {
    /// The bytes of each hard-linked segment that belong to the backup. The files may still grow.
    pub sizes: BTreeMap<PathBuf, u64>,
    /// A message for each segment whose needed records cannot be read.
    pub damage: Vec<String>,
}

/// A segment that has been hard-linked into the backup, unless its file is missing.
struct Linked {
    chain: Arc<Chain>,
    path: PathBuf,
    segment: Segment,
    /// The backup needs each partition's offsets from `firsts` up to `ends`.
    firsts: Vec<u64>,
    ends: Vec<u64>,
}

impl DiskLog {
    /// Copies to `into` all records after the stored offsets that `freeze_store` returns. A segment
    /// that is needed unchanged becomes a hard link, and other segments are rewritten.
    pub fn freeze(
        &self,
        into: &Path,
        freeze_store: impl FnOnce() -> io::Result<Frontier>,
        replace: Replace,
    ) -> io::Result<FrozenLog> {
        let no_deletions = self.shared.deleting.write();
        let (covered, mut linked, mut checkpoints) = (freeze_store()?, Vec::new(), Vec::new());
        for appender in self.all() {
            let (chain, dir) = (&appender.chain, into.join(appender.chain.topic.as_str()));
            std::fs::create_dir_all(&dir)?;
            let state = chain.state.lock();
            let offset = |partition| covered.get(&chain.topic).and_then(|it| it.get(&partition));
            let partitions = 0..self.shared.options.partitions;
            let committed = Vec::from_iter(partitions.map(|it| *offset(it).unwrap_or(&0)));
            for (index, segment) in state.segments.iter().cloned().enumerate() {
                let (mut firsts, ends) = (segment.firsts.clone(), state.ends_of(index).to_vec());
                raise(&mut firsts, &committed);
                if exceeds(&ends, &committed) || index + 1 == state.segments.len() {
                    let path = dir.join(segment_name(segment.number));
                    match std::fs::hard_link(chain.segment_path(segment.number), &path) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        result => result?,
                    }
                    linked.push(Linked { chain: chain.clone(), path, segment, firsts, ends });
                }
            }
            let (ends, canaries) = (state.ends.clone(), state.canaries.clone());
            checkpoints.push((dir, Checkpoint { committed, ends, canaries }));
        }
        drop(no_deletions);
        let (fs, mut frozen) = (&*self.shared.fs, FrozenLog::default());
        for linked in linked {
            let mut is_replaced = false;
            let is_whole = linked.read(fs, |_, _, records| {
                is_replaced |=
                    records.iter().any(|it| replace(&linked.chain.topic, &it.value).is_some());
                Ok(())
            })?;
            let is_all_needed =
                linked.firsts == linked.segment.firsts && linked.firsts != linked.ends;
            if is_whole && is_all_needed && !is_replaced {
                frozen.sizes.insert(linked.path, linked.segment.size);
            } else if !linked.rewrite(fs, replace)? {
                linked.chain.state.lock().damaged.insert(linked.segment.number);
                let (topic, name) = (&linked.chain.topic, segment_name(linked.segment.number));
                let message = format!("log/{topic}/{name} has pending events, and is damaged");
                frozen.damage.push(message);
            }
        }
        for (dir, checkpoint) in checkpoints {
            Checkpoint::file(self.shared.fs.clone(), &dir).save(&checkpoint)?;
        }
        Ok(frozen)
    }
}

impl Linked {
    /// Visits the needed records of each valid frame, with the frame's time and their first
    /// offsets. Returns whether every needed record was found.
    fn read(
        &self,
        fs: &dyn Fs,
        mut visit: impl FnMut(Timestamp, &[u64], &[LogRecord]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let file = match fs.open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(!exceeds(&self.ends, &self.firsts));
            }
            file => file?,
        };
        let size = self.segment.size.min(file.size()?);
        let frames = Frames { file: &*file, size, partitions: self.ends.len() };
        let (mut position, mut next, mut is_whole) = (0, self.firsts.clone(), true);
        // Stop at a frame with offsets past the segment's end: its write failed, so it is void.
        while let Some(header) =
            frames.next_header(position)?.filter(|it| !exceeds(&it.ends, &self.ends))
        {
            position = header.next_position();
            let payload =
                if exceeds(&header.ends, &next) { frames.payload(&header)? } else { None };
            let Some(mut records) = payload.and_then(|it| header.records(&it)) else { continue };
            is_whole &= !exceeds(&header.firsts, &next);
            raise(&mut next, &header.firsts);
            records.retain(|record| record.offset >= next[record.partition as usize]);
            visit(header.written_at, &next, &records)?;
            raise(&mut next, &header.ends);
        }
        Ok(is_whole && !exceeds(&self.ends, &next))
    }

    /// Replaces the hard link with a copy of the needed records. Returns false if any are missing.
    fn rewrite(&self, fs: &dyn Fs, replace: Replace) -> io::Result<bool> {
        let draft = self.path.with_extension("new");
        let (mut out, mut bytes, mut position) = (FileWriter::create(fs, &draft)?, Vec::new(), 0);
        let mut write = |at: Timestamp, firsts: &[u64], records: &[LogRecord]| {
            let (mut kept, mut partitions) = (Records::default(), records.iter());
            for LogRecord { key, value, .. } in records {
                match replace(&self.chain.topic, value) {
                    Some(other) => kept.push_again(None, |out| out.extend(other)),
                    None => kept.push_again(key.as_deref(), |out| out.extend_from_slice(value)),
                }
            }
            let choose = |_: Option<&[u8]>| partitions.next().map_or(0, |it| it.partition);
            let chunk =
                (!records.is_empty()).then(|| Chunk::new(kept, firsts.len() as u32, choose));
            frame::encode(&mut bytes, position, at, firsts, chunk.as_slice());
            position += bytes.len() as u64;
            out.write_all(&bytes)
        };
        write(self.segment.started_at, &self.firsts, &[])?;
        let is_whole = self.read(fs, write)?;
        fs.rename(&draft, &self.path).map(|()| is_whole)
    }
}
