//! Data that is gone, about to go, or stored as garbage.

use weir_core::words::grouped;

use super::{Verdict, worst};
use crate::facts::{DefaultRows, DefaultsOf, Facts, Partition};
use crate::words::{counted, percent, scaled, size, span};

const AGING_PERCENT: u64 = 75;

pub fn holes(facts: &Facts) -> Option<Verdict> {
    let all = facts.partitions.iter().filter_map(|it| it.stored.as_ref());
    let total = counted(all.map(|stored| stored.missing).sum(), "committed record");
    worst(facts, |it| {
        let stored = it.stored.as_ref().filter(|stored| stored.missing > 0)?;
        let offsets = Vec::from_iter(stored.first_missing.iter().map(u64::to_string)).join(", ");
        let more = if stored.missing > stored.first_missing.len() as u64 { ", ..." } else { "" };
        let padding = match stored.rows.saturating_sub(stored.distinct_offsets) {
            0 => String::new(),
            extra => {
                format!(" A plain count is padded there by {}.", counted(extra, "duplicate row"))
            }
        };
        let (id, missing) = (it.partition, grouped(stored.missing));
        let message = format!(
            "The table has no row for {total}; partition {id} lacks {missing} \
             (at {offsets}{more}).{padding}\n\
             Unless a view filters them out or the table merges them away, they were dropped, and \
             only the topic has them until they age out.\n\
             Read those offsets to see why, and load them again. kafka_handle_error_mode = \
             'stream' keeps messages that do not parse."
        );
        Some((stored.missing, message))
    })
}

pub fn aged_out(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        // Ignore a gap of one: a caught-up group's commit may sit just before a transaction marker.
        let gone = it.start.checked_sub(it.commit?).filter(|gone| *gone > 1)?;
        let (id, start, gap) = (it.partition, it.start, grouped(gone));
        let message = format!(
            "Partition {id} now begins at offset {start}, which is {gap} past the group's commit.\n\
             Kafka deleted those records before they were committed, and cannot give them back.\n\
             Send them again from their source, and raise the topic's retention."
        );
        Some((gone, message))
    })
}

pub fn aging_out(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        let (used_percent, what) = aging_by_time(facts, it).max(aging_by_size(facts, it))?;
        let lag = counted(it.lag, "offset");
        let message = format!(
            "{what}\n\
             Kafka deletes records whether they were read or not: {lag} at risk.\n\
             Raise the topic's retention now, then get the consumer to catch up."
        );
        (used_percent >= AGING_PERCENT).then_some((used_percent, message))
    })
}

fn aging_by_time(facts: &Facts, it: &Partition) -> Option<(u64, String)> {
    let (age, limit) = (it.unread?.age_seconds?, facts.retention_seconds?);
    let (id, old, kept) = (it.partition, span(age), span(limit));
    let what = format!(
        "The oldest unread record of partition {id} is {old} old, and the topic keeps records for {kept}."
    );
    Some((percent(age, limit.max(1)), what))
}

/// Estimates unread data as a percentage of `retention.bytes`. That limit is on compressed bytes,
/// which only the broker knows. Kafka deletes the records already read first, so the estimate is
/// capped at the partition's unread share.
fn aging_by_size(facts: &Facts, it: &Partition) -> Option<(u64, String)> {
    let limit = facts.retention_bytes?;
    let bytes = scaled(it.bytes?, it.lag, it.window.end.saturating_sub(it.window.start));
    let (id, unread, kept) = (it.partition, size(bytes), size(limit));
    let what = format!(
        "Partition {id} has about {unread} unread, before compression, and the topic keeps {kept} of each partition."
    );
    Some((percent(bytes, limit.max(1)).min(percent(it.lag, it.end.saturating_sub(it.start))), what))
}

pub fn default_rows(facts: &Facts) -> Option<Verdict> {
    let found @ DefaultRows { column, .. } = facts.default_rows.as_ref()?;
    let DefaultsOf { partition, first_offset, .. } = found.partitions.first()?;
    let rows = counted(found.partitions.iter().map(|it| it.rows).sum(), "row");
    let message = format!(
        "The table has {rows} whose {column:?} is in 1970 or before, as from offset \
         {first_offset} of partition {partition}.\n\
         A message that lacks the expected fields is stored as defaults, so these rows count as \
         events and what was sent is not in them.\n\
         Read that offset to find the sender, and have the view set such rows aside."
    );
    Some(Verdict { partitions: found.partitions.iter().map(|it| it.partition).collect(), message })
}
