//! Data that is gone, about to go, or stored as garbage.

use weir_core::words::grouped;

use super::{Verdict, worst};
use crate::facts::{Facts, Partition};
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
        let lines = [
            format!(
                "The table has no row for {total}; partition {} lacks {} (at {offsets}{more}).{padding}",
                it.partition,
                grouped(stored.missing)
            ),
            "Unless a view filters them out or the table merges them away, they were dropped, and \
             only the topic has them until they age out."
                .into(),
            "Read those offsets to see why, and load them again. kafka_handle_error_mode = 'stream' \
             keeps messages that do not parse."
                .into(),
        ];
        Some((stored.missing, lines))
    })
}

pub fn aged_out(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        // A group that has read everything may rest just before a transaction's marker.
        let gone = it.start.checked_sub(it.commit?).filter(|gone| *gone > 1)?;
        let lines = [
            format!(
                "Partition {} now begins at offset {}, which is {} past the group's commit.",
                it.partition,
                it.start,
                grouped(gone)
            ),
            "Kafka deleted those records before they were committed, and cannot give them back."
                .into(),
            "Send them again from their source, and raise the topic's retention.".into(),
        ];
        Some((gone, lines))
    })
}

pub fn aging_out(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        let (used_percent, what) = aging_by_time(facts, it).max(aging_by_size(facts, it))?;
        let lines = [
            what,
            format!(
                "Kafka deletes records whether they were read or not: {} at risk.",
                counted(it.lag, "offset")
            ),
            "Raise the topic's retention now, then get the consumer to catch up.".into(),
        ];
        (used_percent >= AGING_PERCENT).then_some((used_percent, lines))
    })
}

fn aging_by_time(facts: &Facts, it: &Partition) -> Option<(u64, String)> {
    let (age, limit) = (it.unread?.age_seconds?, facts.retention_seconds?);
    let what = format!(
        "The oldest unread record of partition {} is {} old, and the topic keeps records for {}.",
        it.partition,
        span(age),
        span(limit)
    );
    Some((percent(age, limit.max(1)), what))
}

/// The limit is on compressed bytes, which only the broker knows. But while much of what the
/// partition holds has been read, that goes first.
fn aging_by_size(facts: &Facts, it: &Partition) -> Option<(u64, String)> {
    let limit = facts.retention_bytes?;
    let bytes = scaled(it.bytes?, it.lag, it.window.end.saturating_sub(it.window.start));
    let what = format!(
        "Partition {} has about {} unread, before compression, and the topic keeps {} of each partition.",
        it.partition,
        size(bytes),
        size(limit)
    );
    Some((percent(bytes, limit.max(1)).min(percent(it.lag, it.end.saturating_sub(it.start))), what))
}

pub fn default_rows(facts: &Facts) -> Option<Verdict> {
    let found = facts.default_rows.as_ref()?;
    let first = found.partitions.first()?;
    let lines = [
        format!(
            "The table has {} whose {:?} is in 1970 or before, as from offset {} of partition {}.",
            counted(found.partitions.iter().map(|it| it.rows).sum(), "row"),
            found.column,
            first.first_offset,
            first.partition
        ),
        "A message that lacks the expected fields is stored as defaults, so these rows count as \
         events and what was sent is not in them."
            .into(),
        "Read that offset to find the sender, and have the view set such rows aside.".into(),
    ];
    Some(Verdict { partitions: found.partitions.iter().map(|it| it.partition).collect(), lines })
}
