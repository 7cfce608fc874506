//! Queries Kafka and ClickHouse. Commits are observed for a while, and then only records that
//! existed before that observation are checked, so records in flight are never reported.

mod holes;
mod keys;
mod probe;
mod sample;
mod table;
mod watch;

use weir_core::{Clock, Offsets, Ranges, Timestamp};
use weir_log::kafka::ForeignTopic;

pub use self::table::{Table, TableOptions};
use self::watch::Watched;
use crate::facts::{Facts, Partition, Stored};
use crate::{Result, Times};

/// Collects the facts about a topic and its table. Blocks its thread while it waits for Kafka.
pub async fn gather(
    topic: &mut ForeignTopic,
    table: Option<&Table>,
    times: Times,
    clock: &dyn Clock,
) -> Result<Facts> {
    let retention = topic.retention().await?;
    let highest_before = match table {
        Some(table) => table.highest_offsets(topic.ends()?.len()).await?,
        None => Offsets::new(),
    };
    let watched = watch::watch(topic, times.watch).await?;
    let now = clock.now();
    let mut facts = Facts {
        retention_seconds: retention.time.map(|time| time.as_secs()),
        retention_bytes: retention.bytes,
        is_silent: watched.before.ends == watched.after.ends
            && topic.firsts_since(now.minus(times.max_silence))?.is_empty(),
        partitions: positions(topic, &watched, times, now)?,
        ..Facts::default()
    };
    if retention.time.is_none() && retention.bytes.is_none() {
        let note = "Aging was not checked: the topic keeps everything, or hides its settings.";
        facts.notes.push(note.into());
    }
    // Query the table before the slow Kafka reads, since it keeps receiving rows meanwhile.
    if let Some(table) = table {
        let highest = table.highest_offsets(facts.partitions.len()).await?;
        add_awaited(topic, &watched, [&highest_before, &highest], now, &mut facts)?;
    }
    add_lag(topic, &watched, now, &mut facts)?;
    sample::add(topic, now, &mut facts)?;
    if let Some(table) = table {
        holes::add(topic, table, &watched.before.commits, &mut facts).await?;
        facts.default_rows = table.default_rows(&ranges(&facts, |it| it.window.clone())).await?;
        if facts.default_rows.is_none() {
            let note = "Rows of 1970 were not looked for: the table has no time column.";
            facts.notes.push(note.into());
        }
    }
    Ok(facts)
}

fn positions(
    topic: &ForeignTopic,
    watched: &Watched,
    times: Times,
    now: Timestamp,
) -> Result<Vec<Partition>> {
    let Watched { before, after, moved, falls } = watched;
    let in_window = topic.firsts_since(now.minus(times.since))?;
    let in_time = topic.firsts_since(now.minus(times.max_delay))?;
    let partitions = topic.starts()?.into_iter().map(|(id, start)| {
        let (end, stable_end) = (at(&after.ends, id), at(&after.stable_ends, id));
        let is_blocked = stable_end == at(&before.stable_ends, id)
            && stable_end < at(&before.ends, id).min(*in_time.get(&id).unwrap_or(&end));
        Partition {
            partition: id,
            start,
            end,
            window: in_window.get(&id).map_or(end, |first| start.max(*first)).min(stable_end)
                ..stable_end,
            commit: after.commits.get(&id).copied(),
            commit_moved: moved.contains(&id),
            commit_fell: falls.get(&id).copied(),
            blocked_at: is_blocked.then_some(stable_end),
            ..Partition::default()
        }
    });
    Ok(partitions.collect())
}

fn add_lag(
    topic: &mut ForeignTopic,
    watched: &Watched,
    now: Timestamp,
    facts: &mut Facts,
) -> Result<()> {
    let due = |it: &Partition| watched.due_end(it.partition);
    let unread = ranges(facts, |it| it.commit.unwrap_or(0).max(it.start)..due(it));
    let firsts = probe::first_records(topic, unread, now)?;
    for partition in &mut facts.partitions {
        partition.unread = firsts.get(&partition.partition).copied();
        partition.lag = partition.unread.map_or(0, |first| due(partition) - first.offset);
    }
    Ok(())
}

fn add_awaited(
    topic: &mut ForeignTopic,
    watched: &Watched,
    [highest_before, highest]: [&Offsets; 2],
    now: Timestamp,
    facts: &mut Facts,
) -> Result<()> {
    let beyond = ranges(facts, |it| {
        // Skip committed records older than `--since`: the table's TTL may have deleted their rows.
        let floor = it.commit.unwrap_or(0).min(it.window.start).max(it.start);
        let next = highest.get(&it.partition).map_or(0, |offset| offset.saturating_add(1));
        next.max(floor)..watched.due_end(it.partition)
    });
    let firsts = probe::first_records(topic, beyond, now)?;
    for partition in &mut facts.partitions {
        partition.stored = Some(Stored {
            highest_before_watch: highest_before.get(&partition.partition).copied(),
            awaited: firsts.get(&partition.partition).copied(),
            ..Stored::default()
        });
    }
    Ok(())
}

fn ranges(facts: &Facts, range_of: impl Fn(&Partition) -> std::ops::Range<u64>) -> Ranges {
    facts.partitions.iter().map(|it| (it.partition, range_of(it))).collect()
}

fn at(offsets: &Offsets, partition: u32) -> u64 {
    offsets.get(&partition).copied().unwrap_or(0)
}
