//! Counts the outcomes of offsets from their receipts and rows.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_core::PartitionId;

use super::connection::Result;
use super::counts::{Count, Counts};
use super::database::Database;

/// Hashes a row's log position. Joining on the hash costs half as much as on the four columns.
const ORIGIN: &str = "cityHash64(origin_log, origin_topic, origin_partition, origin_offset)";
/// The most ranges in one query, which ClickHouse limits to 256 KiB.
pub(super) const MAX_RANGES: usize = 256;

/// Counts each outcome in these ranges. At most one range per partition is allowed.
pub(super) async fn count(
    db: &Database,
    ranges: &[(PartitionId, Range<u64>)],
) -> Result<BTreeMap<PartitionId, Count>> {
    let mut found = BTreeMap::new();
    for ranges in ranges.chunks(MAX_RANGES) {
        let sql = format!(
            "SELECT origin_topic, origin_partition, [countIf(best = 0), countIf(best = 1),
                 countIf(best = 2), countIf(best = 3), countIf(best = 4), countIf(best = 5),
                 countIf(best = 7)], max(most_rows) > 1 ? true : false
             FROM ({}) GROUP BY origin_topic, origin_partition
             SETTINGS max_threads = 1, join_algorithm = 'hash'",
            ranks_query(&db.within(ranges))
        );
        for (topic, partition, counts, has_copies) in
            db.select::<(_, _, Counts, bool)>(&sql).await?
        {
            if has_copies {
                db.counts.doubt_all();
            }
            found.insert(PartitionId { topic, partition }, (counts, has_copies));
        }
    }
    let count = |(id, Range { start, end }): &(PartitionId, Range<u64>)| {
        let (counts, has_copies) = found.get(id).copied().unwrap_or_default();
        let is_final = !has_copies && counts.iter().sum::<u64>() == end - start;
        (id.clone(), Count { end: *end, counts, is_final })
    };
    Ok(ranges.iter().map(count).collect())
}

/// Builds a query for one outcome (`best`) per offset, so that duplicate rows cannot hide a missing
/// offset. An offset with a `written` receipt but no row gets no outcome.
pub(super) fn ranks_query(within: &str) -> String {
    format!(
        "SELECT origin_topic, origin_partition, origin_offset, min(rank) AS best, max(copies) AS most_rows
         FROM (
             SELECT origin_topic, origin_partition, origin_offset,
                 if(outcome = 'written', survivor != {ORIGIN}, toUInt8(outcome)) AS rank, copies
             FROM (SELECT * FROM receipts WHERE {within}) AS tail LEFT ANY JOIN (
                 SELECT identity, argMax({ORIGIN}, version) AS survivor, count() AS copies FROM event_rows
                 WHERE identity IN (SELECT identity FROM receipts WHERE outcome = 'written' AND {within})
                 GROUP BY identity
             ) AS survivors USING identity
             WHERE outcome != 'written' OR copies > 0
             UNION ALL
             SELECT origin_topic, origin_partition, origin_offset, 2, 0 FROM quarantine_rows WHERE {within}
         )
         GROUP BY origin_topic, origin_partition, origin_offset"
    )
}
