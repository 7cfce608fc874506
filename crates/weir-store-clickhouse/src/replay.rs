//! Reads the saved request context of quarantined items, for a replay.

use std::collections::BTreeMap;

use weir_core::{PartitionId, Timestamp, Topic};
use weir_store::Quarantined;

use super::connection::Result;
use super::database::{Database, IS_RELEASED, MAX_LOOKED_UP};

pub(super) async fn read_requests(
    db: &Database,
    items: &[Quarantined],
) -> Result<Vec<Option<String>>> {
    let mut requests = BTreeMap::new();
    for items in items.chunks(MAX_LOOKED_UP) {
        let pair = |it: &Quarantined| format!("({},{})", it.place.partition, it.offset);
        let sql = format!(
            "SELECT origin_topic, origin_partition, origin_offset,
                 toUnixTimestamp64Micro(received_at), request
             FROM quarantine_rows
             WHERE (origin_partition, origin_offset) IN ({}) AND NOT {IS_RELEASED}",
            Vec::from_iter(items.iter().map(pair)).join(",")
        );
        let rows = db.select::<(Topic, u32, u64, i64, String)>(&sql).await?;
        for (topic, partition, offset, micros, request) in rows {
            let (place, received_at) = (PartitionId { topic, partition }, Timestamp(micros));
            requests.insert(Quarantined { offset, place, received_at }, request);
        }
    }
    // If an item is named twice, only the first gets its request, so it is replayed once.
    Ok(items.iter().map(|item| requests.remove(item)).collect())
}
