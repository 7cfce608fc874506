//! Canaries (test events) go through `event_rows`, so a fault of that table shows without traffic.

use std::iter::once;

use weir_core::{DedupKey, Event, Timestamp, uuid_from_parts};

use super::block::Block;
use super::connection::Result;
use super::database::{Database, key_list};
use super::rows::{EventRow, Origin};

/// Dedup keys below this belong to canaries and the probe row. Events' keys are 128-bit hashes.
pub(super) const FIRST_EVENT_KEY: u128 = 1 << 48;

const ECHOED: &str = "uuid, event, distinct_id, received_at, properties, origin_topic, \
                      origin_partition, origin_offset";

/// Inserts canaries into `event_rows`, and copies what reads back to `canary_rows`. `probe` inserts
/// a known-good row, and runs only if the canaries' insert fails.
pub(super) async fn write_canaries(
    db: &Database,
    canaries: &[EventRow<'_>],
    probe: impl Future<Output = Result<()>>,
) -> Result<()> {
    let Some(since) = canaries.iter().map(|(_, it)| it.received_at).min() else { return Ok(()) };
    let hidden = Vec::from_iter(canaries.iter().map(|&(origin, event)| {
        // An empty log id keeps these rows out of the event counts. With one key and one day, each
        // replaces the one before.
        (
            Origin { log: "", ..origin },
            Event { dedup_key: dedup_key_of(origin), timestamp: Timestamp(0), ..*event },
        )
    }));
    // With the default version, the table would keep the earliest canary and not the latest.
    let versions = hidden.iter().map(|it| u128::from(it.0.offset).to_le_bytes());
    let block = Block::for_event_rows(&Vec::from_iter(hidden.iter().map(|it| (it.0, &it.1))));
    match db.insert_blocks("event_rows", once(block.with(("version", "UInt128"), versions))).await {
        // A user's constraint or view may reject a canary's odd values, yet accept events.
        Err(failure) if failure.may_be_the_rows() => {
            probe.await?;
            db.insert_blocks("canary_rows", once(Block::of(canaries))).await
        }
        Err(failure) => Err(failure),
        Ok(()) => {
            let sql = format!(
                "INSERT INTO canary_rows (origin_log, {ECHOED}) SELECT {}, {ECHOED}
                 FROM event_rows WHERE project = '' AND identity IN ({}) AND received_at >= {}",
                db.log_literal(),
                key_list(hidden.iter().map(|(_, event)| event.dedup_key)),
                since.to_sql()
            );
            db.execute_in_database(&sql).await
        }
    }
}

fn dedup_key_of(Origin { log, topic, partition, .. }: Origin) -> DedupKey {
    let hash = uuid_from_parts(&[log.as_bytes(), topic.as_bytes(), &partition.to_le_bytes()]);
    DedupKey(hash.as_u128() % FIRST_EVENT_KEY)
}
