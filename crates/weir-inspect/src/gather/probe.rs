//! Finds the first record in each range of offsets. Leading offsets may hold no record.

use std::collections::BTreeMap;

use weir_core::{Ranges, Timestamp};
use weir_log::LogError;
use weir_log::kafka::ForeignTopic;

use crate::facts::Waiting;

/// Reads start small and grow by this factor until a record is found, to avoid reading a backlog.
const GROWTH: u64 = 8;

pub fn first_records(
    topic: &mut ForeignTopic,
    mut ranges: Ranges,
    now: Timestamp,
) -> Result<BTreeMap<u32, Waiting>, LogError> {
    let (mut found, mut length) = (BTreeMap::new(), 2_u64);
    loop {
        ranges.retain(|partition, range| !range.is_empty() && !found.contains_key(partition));
        if ranges.is_empty() {
            return Ok(found);
        }
        let heads = ranges.iter_mut().map(|(partition, range)| {
            let head = range.start..range.end.min(range.start.saturating_add(length));
            range.start = head.end;
            (*partition, head)
        });
        let (heads, wanted) = (heads.collect(), found.len() + ranges.len());
        topic.read(heads, |(record, time)| {
            let age_seconds = time.map(|time| now.since(time).as_secs());
            found.entry(record.partition).or_insert(Waiting { offset: record.offset, age_seconds });
            found.len() < wanted
        })?;
        length = length.saturating_mul(GROWTH);
    }
}
