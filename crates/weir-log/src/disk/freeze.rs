//! The part of the log that a backup needs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use weir_core::Frontier;

use super::DiskLog;
use super::chain::{Checkpoint, exceeds, segment_name};

impl DiskLog {
    /// Makes `into` a log, of hard links, with all that follows what `freeze_store` says it has.
    /// Returns how much of each segment belongs to it, since the last ones go on growing.
    pub fn freeze(
        &self,
        into: &Path,
        freeze_store: impl FnOnce() -> io::Result<Frontier>,
    ) -> io::Result<BTreeMap<PathBuf, u64>> {
        let no_deletions = self.shared.deleting.write();
        let (covered, mut sizes, mut checkpoints) = (freeze_store()?, BTreeMap::new(), Vec::new());
        for appender in self.all() {
            let (chain, dir) = (&appender.chain, into.join(appender.chain.topic.as_str()));
            std::fs::create_dir_all(&dir)?;
            let state = chain.state.lock();
            let offset = |partition| covered.get(&chain.topic).and_then(|it| it.get(&partition));
            let committed = Vec::from_iter(
                (0..self.shared.options.partitions).map(|it| *offset(it).unwrap_or(&0)),
            );
            for (index, segment) in state.segments.iter().enumerate() {
                if exceeds(state.ends_of(index), &committed) || index + 1 == state.segments.len() {
                    let path = dir.join(segment_name(segment.number));
                    std::fs::hard_link(chain.segment_path(segment.number), &path)?;
                    sizes.insert(path, segment.size);
                }
            }
            let (ends, canaries) = (state.ends.clone(), state.canaries.clone());
            checkpoints.push((dir, Checkpoint { committed, ends, canaries }));
        }
        drop(no_deletions);
        for (dir, checkpoint) in checkpoints {
            Checkpoint::file(self.shared.fs.clone(), &dir).save(&checkpoint)?;
        }
        Ok(sizes)
    }
}
