//! A seal is a saved total of outcomes below an offset. Only later offsets are counted from rows.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_core::{Frontier, PartitionId, Ranges, Topic};

use super::connection::Result;
use super::counts::{Count, Counts, add};
use super::database::Database;
use super::dedup::hide_copies;
use super::rows;
use super::schema::literal;
use super::tail::{MAX_RANGES, count, ranks_query};

/// Offsets per partition in one step, so that a backlog is sealed in queries of bounded memory.
const SEAL_STEP: u64 = 50_000;

/// The counts below `next`.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub next: u64,
    pub counts: Counts,
}

impl Totals {
    fn extend(&mut self, count: Count) {
        add(&mut self.counts, count.counts);
        self.next = count.end;
    }
}

pub(super) type AllTotals = BTreeMap<PartitionId, Totals>;

/// Saves the totals for all offsets below `frontier`.
pub(super) async fn seal(db: &Database, frontier: &Frontier) -> Result<()> {
    while seal_a_step(db, frontier, true).await? {}
    Ok(())
}

/// Like [`seal`], but leaves a cached count that reaches past `frontier` whole, for the next time.
pub(super) async fn seal_counted(db: &Database, frontier: &Frontier) -> Result<()> {
    while seal_a_step(db, frontier, false).await? {}
    Ok(())
}

/// Seals each partition's cached counts, and up to `SEAL_STEP` more offsets. Returns whether more may be left.
async fn seal_a_step(db: &Database, frontier: &Frontier, is_exact: bool) -> Result<bool> {
    let sealed = read_seals(db).await?;
    let (mut totals, mut ranges) = (sealed.clone(), Vec::new());
    for (id, end) in ends(frontier) {
        let known = totals.entry(id.clone()).or_default();
        let mut end = end;
        while let Some((start, count)) = db.counts.from(&id, known.next).filter(|it| it.0 < end) {
            if start > known.next || !count.is_final || count.end > end {
                if start > known.next || count.is_final && !is_exact {
                    end = start;
                }
                break;
            }
            known.extend(count);
        }
        let range = known.next..end.min(known.next + SEAL_STEP);
        ranges.extend((!range.is_empty()).then_some((id, range)));
    }
    let (counts, mut doubtful) = (count(db, &ranges).await?, Vec::new());
    for (id, range) in &ranges {
        let (count, counted) = (counts[id], counts[id].counts.iter().sum());
        if counted < range.end - range.start && !note_holes(db, id, range.clone(), counted).await? {
            return Ok(true);
        }
        doubtful.extend((!count.is_final).then(|| (id.clone(), range.clone())));
        totals.entry(id.clone()).or_default().extend(count);
    }
    for ranges in doubtful.chunks(MAX_RANGES) {
        let written = format!(
            "SELECT identity FROM receipts WHERE outcome = 'written' AND {}",
            db.within(ranges)
        );
        hide_copies(db, "event_rows", &format!("identity IN ({written})")).await?;
    }
    let seals = totals.iter().filter(|(id, it)| it.next > sealed.get(id).map_or(0, |it| it.next));
    let seals = seals.map(|(id, it)| (db.origin(&id.topic, id.partition, it.next), it.counts));
    db.insert(rows::SEALS, &Vec::from_iter(seals), rows::seal).await?;
    Ok(!ranges.is_empty())
}

fn ends(frontier: &Frontier) -> Vec<(PartitionId, u64)> {
    let mut ends = Vec::new();
    for (topic, offsets) in frontier {
        let id = |partition| PartitionId { topic: topic.clone(), partition };
        ends.extend(offsets.iter().filter(|it| *it.1 > 0).map(|it| (id(*it.0), *it.1)));
    }
    ends
}

async fn read_seals(db: &Database) -> Result<AllTotals> {
    let sql = format!(
        "SELECT origin_topic, origin_partition, next_offset,
             [stored, duplicate, quarantined, filtered, retried, canaries, erased]
         FROM seals FINAL WHERE origin_log = {}",
        db.log_literal()
    );
    let mut totals = AllTotals::new();
    for (topic, partition, next, counts) in db.select(&sql).await? {
        let id = PartitionId { topic, partition };
        db.counts.forget_below(&id, next);
        totals.insert(id, Totals { next, counts });
    }
    Ok(totals)
}

/// Counts the outcomes below `frontier`: from the seals, then from the cache, and then from rows.
pub(super) async fn totals_below(db: &Database, frontier: &Frontier) -> Result<AllTotals> {
    let mut totals = read_seals(db).await?;
    loop {
        let mut ranges = Vec::new();
        for (id, mut end) in ends(frontier) {
            let known = totals.entry(id.clone()).or_default();
            while let Some((start, count)) = db.counts.from(&id, known.next) {
                if start > known.next {
                    end = end.min(start);
                }
                if start > known.next || count.end > end {
                    break;
                }
                known.extend(count);
            }
            ranges.extend((known.next < end).then_some((id, known.next..end)));
        }
        if ranges.is_empty() {
            return Ok(totals);
        }
        for (id, count) in count(db, &ranges).await? {
            let known = totals.entry(id.clone()).or_default();
            db.counts.keep(&id, known.next, count);
            known.extend(count);
        }
    }
}

/// Whether each of these offsets has a receipt, and also a row if its outcome requires one.
pub(super) async fn counts_all(db: &Database, topic: &Topic, ranges: &Ranges) -> Result<bool> {
    let longest = ranges.values().map(|it| it.end - it.start).max().unwrap_or(0);
    for done in (0..longest).step_by(SEAL_STEP as usize) {
        let step = Vec::from_iter(ranges.iter().map(|(&partition, range)| {
            let [start, end] = [done, done + SEAL_STEP].map(|it| range.end.min(range.start + it));
            (PartitionId { topic: topic.clone(), partition }, start..end)
        }));
        let counted: u64 = count(db, &step).await?.values().flat_map(|it| it.counts).sum();
        if counted != step.iter().map(|(_, it)| it.end - it.start).sum::<u64>() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Drops each day of receipts that is past retention, once saved totals include all of it.
pub(super) async fn expire_receipts(db: &Database) -> Result<()> {
    let seconds = db.options.receipt_retention.as_secs();
    let sql = format!(
        "SELECT toString(written_on) FROM receipts
         LEFT JOIN (SELECT * FROM seals FINAL) AS seals USING (origin_log, origin_topic, origin_partition)
         WHERE written_on < toDate(now() - {seconds}, 'UTC')
         GROUP BY written_on HAVING countIf(origin_offset >= next_offset) = 0"
    );
    for (day,) in db.select::<(String,)>(&sql).await? {
        let drop = format!(
            "ALTER TABLE receipts DROP PARTITION {} SETTINGS max_partition_size_to_drop = 0",
            literal(&day)
        );
        db.execute_in_database(&drop).await?;
    }
    Ok(())
}

/// Saves a range's offsets that have no outcome. `false` if its count is no longer `counted`.
async fn note_holes(
    db: &Database,
    id: &PartitionId,
    range: Range<u64>,
    counted: u64,
) -> Result<bool> {
    let ranks = ranks_query(&db.within(&[(id.clone(), range.clone())]));
    let sql = format!("SELECT origin_offset FROM ({ranks}) ORDER BY origin_offset");
    let offsets = db.select::<(u64,)>(&sql).await?;
    if offsets.len() as u64 != counted {
        return Ok(false);
    }
    let (mut holes, mut next) = (Vec::new(), range.start);
    for (offset,) in offsets.into_iter().chain([(range.end,)]) {
        let start = db.origin(&id.topic, id.partition, next);
        holes.extend((offset > next).then_some((start, offset)));
        next = offset + 1;
    }
    db.insert(rows::HOLES, &holes, rows::hole).await.map(|()| true)
}
