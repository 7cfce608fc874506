//! Shreds new events into a part of one row group.
//!
//! Such parts share one layout for as long as it fits the events, so that compaction can merge them
//! without decoding their rows.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{Event, Topic};

use super::part::{Form, Part, PartDir, ROWS_AT_ONCE};
use super::rows::{self, Row};
use super::shred::{self, Layout, SAMPLE_BYTES, Sample, sampled_runs};
use super::writer::{ROW_GROUP_BYTES, Visit, shredding, to_io};

/// Fewer rows than this, with fewer KiB of text, are as quick to query as columns are.
pub(super) const LEAST_SHREDDED: u64 = 1 << 12;
/// A sample of this size is enough to see that the layout still fits.
const CHECK_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct FreshWriter {
    /// The shared layout, with the id of the first part that had it.
    layout: Mutex<Option<(u64, Arc<Layout>)>>,
}

impl FreshWriter {
    /// Writes a batch of events. It stays text if it is too small to shred, or too large for a row group.
    pub fn write_batch(
        &self,
        dir: &PartDir,
        part: &mut Part,
        topic: &Topic,
        events: &[Row<&Event>],
    ) -> io::Result<()> {
        let bytes = events.iter().map(|it| it.value.properties.len() as u64).sum::<u64>();
        if (events.len() as u64).max(bytes >> 10) < LEAST_SHREDDED || bytes > ROW_GROUP_BYTES as u64
        {
            return dir.write_rows(part, events, |rows| rows::events(topic, rows));
        }
        let sample = |sample_bytes| {
            let mut sample = Sample::new();
            let chosen =
                events.iter().zip(sampled_runs(bytes / sample_bytes + 1)).filter(|it| it.1);
            chosen.for_each(|(row, _)| sample.add(row.value.properties));
            Ok(sample)
        };
        let batches = events.chunks(ROWS_AT_ONCE).map(|rows| rows::events(topic, rows));
        self.write(dir, part, sample, |visit| batches.into_iter().try_for_each(visit))
    }

    /// `sample` gets the bytes of text that it should take, and `fill` supplies the rows.
    pub fn write(
        &self,
        dir: &PartDir,
        part: &mut Part,
        sample: impl Fn(u64) -> io::Result<Sample>,
        fill: impl FnOnce(Visit) -> io::Result<()>,
    ) -> io::Result<()> {
        let current = self.layout.lock().clone();
        let (id, layout) = match current {
            Some(current) if current.1.fits(&sample(CHECK_BYTES)?) => current,
            _ => {
                let layout = sample(SAMPLE_BYTES)?.layout();
                let layout =
                    current.iter().fold(layout, |layout, earlier| layout.extended_by(&earlier.1));
                self.layout.lock().insert((part.id, layout.into())).clone()
            }
        };
        let (mut shredder, mut encoder) = shredding(&layout)?;
        fill(&mut |columns| {
            part.count_raw_bytes(&columns)?;
            encoder.write(columns[0].len(), shredder.columns_of(&columns)).map_err(to_io)
        })?;
        // A key may be personal data, so a part must not name one that none of its rows has.
        let mut file = dir.create_shredded(part, shredder.used_paths().map(shred::column_of))?;
        encoder.end_group(&mut file).map_err(to_io)?;
        (part.form, part.layout) = (Form::Shredded, Some(id));
        dir.finish(file, part)
    }
}
